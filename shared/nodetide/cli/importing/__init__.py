"""Converts Cluster Autoscaler's workload into the parameters of `make deploy`."""
