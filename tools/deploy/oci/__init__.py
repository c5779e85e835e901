"""Deploys the function's image with Docker, and the module in deploy/oci with OpenTofu."""
