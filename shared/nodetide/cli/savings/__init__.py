"""What `nodetide savings` reports, worked out by running the decision forward."""
