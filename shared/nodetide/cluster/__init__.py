"""All calls to Kubernetes. protocol.py is the interface, and live.py implements it."""
