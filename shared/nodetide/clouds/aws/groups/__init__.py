"""Finds and reads the Auto Scaling groups and their instances."""
