"""The checks before acting: is this the right cluster, and is nodetide in charge of it?"""
