"""Calls to AWS: timeouts, retries, caching and errors."""
