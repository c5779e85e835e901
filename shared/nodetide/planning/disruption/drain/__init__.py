"""Carries out a drain, one step in each pass, and cancels it if it stops being safe."""
