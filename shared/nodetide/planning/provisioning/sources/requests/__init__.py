"""ProvisioningRequests: their classes, their conditions, and the nodes that are added for them."""
