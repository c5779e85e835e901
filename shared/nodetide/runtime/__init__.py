"""Runs the autoscaler: takes the Lease, observes, decides, acts and reports."""
