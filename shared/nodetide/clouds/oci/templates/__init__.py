"""Estimates the node that a pool would launch, before one has been seen."""
