"""Code that more than one command uses."""
