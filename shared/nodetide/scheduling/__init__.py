"""Simulates kube-scheduler: whether a pod fits a node, and which node it would get.

Start at `Simulation` in simulation.py. Every rule is evaluated for all nodes at once, as numpy
arrays, and pods with the same spec are placed by count.
"""
