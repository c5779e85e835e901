"""The bill that a burst of pods leads to on the real scheduler, at first and once settled."""
