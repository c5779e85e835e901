"""Every purchase of a node."""
