"""CapacityBuffers: how many pods each stands for, and its status."""
