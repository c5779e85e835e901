"""Calls to OCI: signing in, timeouts, retries, replies and errors."""
