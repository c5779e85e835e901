"""Explains one object. A plan gives only the first reason that applies; this finds all of them."""
