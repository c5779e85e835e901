"""The DynamicResources filter: which devices a pod's ResourceClaims would get on each node."""
