"""CapacityBuffers: their size, their status, and the nodes that are added for them."""
