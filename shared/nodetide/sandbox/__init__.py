"""A simulated cluster and clouds in one process, for the demo and the tests. Never deployed."""
