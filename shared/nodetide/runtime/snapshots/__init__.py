"""Snapshots: a pass's input in a file, so that it can be planned again offline."""
