"""Estimates how many nodes of which groups pods need. Start at `estimator.py`."""
