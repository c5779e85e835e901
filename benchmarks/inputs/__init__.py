"""Generates the clusters that the benchmarks measure, from a seed."""
