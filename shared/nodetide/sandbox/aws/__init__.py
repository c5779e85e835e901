"""A simulated AWS: moto keeps the configuration, and a layer above it adds the behaviour.

moto holds launch templates, instance types, tags and managed node groups. The layer adds size
bounds, launch delay and failure, weights, scale-in, instance protection, zone rebalancing,
lifecycle hooks, instance refresh, spot notices, warm pools, events and prices.
"""
