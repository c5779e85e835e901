"""Immutable values that every layer shares, and a few small helpers.

Times are seconds since the epoch, and durations are seconds.
"""
