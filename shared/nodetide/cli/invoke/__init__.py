"""Calls a function with an event, as its cloud's platform would."""
