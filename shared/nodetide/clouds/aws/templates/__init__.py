"""Estimates the node that a group would launch, before one has been seen."""
