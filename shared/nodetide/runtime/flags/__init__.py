"""Flags that come from the cluster: those in a ConfigMap, and those that the function publishes."""
