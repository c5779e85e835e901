"""What nodetide tells its users: logs, Events, the status, the history and metrics."""
