"""The in-memory copy of the cluster, kept current by lists and watches."""
