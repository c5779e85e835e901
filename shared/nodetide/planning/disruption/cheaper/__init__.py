"""The search for a cheaper set of nodes."""
