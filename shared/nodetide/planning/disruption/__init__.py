"""Every removal of a node."""
