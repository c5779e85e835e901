"""Removes what nodetide has added to a cluster and its groups, and nothing else."""
