"""Writes the tables and the chart of docs/performance.md from a run's JSON."""
