"""The room that the cluster has, may add, and must keep."""
