"""Chooses among the groups that could serve a pod: --expander and balancing."""
