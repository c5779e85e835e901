"""Finds, reads and resizes the node pools and instance pools."""
