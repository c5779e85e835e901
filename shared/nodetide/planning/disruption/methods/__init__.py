"""The reasons to remove a node. Each only proposes candidates."""
