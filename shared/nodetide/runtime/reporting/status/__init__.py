"""The ConfigMap nodetide-status, which the function writes and the commands read."""
