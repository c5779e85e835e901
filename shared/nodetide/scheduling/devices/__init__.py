"""The filter for ResourceClaims: which devices a pod would be given on each node."""
