"""Reads and writes of single objects, which bypass the cache."""
