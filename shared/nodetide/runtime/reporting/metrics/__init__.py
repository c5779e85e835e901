"""The metrics: one table, exported to CloudWatch, OCI Monitoring and Prometheus."""
