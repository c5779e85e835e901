"""Keeps pods that must share a topology domain, such as a zone, in one domain."""
