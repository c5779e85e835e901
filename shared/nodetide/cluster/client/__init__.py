"""The HTTP client for the API server, with its credentials, deadlines and errors."""
