"""Judges and shows whether nodetide is working, from the status that it publishes."""
