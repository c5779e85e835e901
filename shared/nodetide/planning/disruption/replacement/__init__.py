"""Adds nodes before others are drained, for consolidation, drift and maximum age."""
