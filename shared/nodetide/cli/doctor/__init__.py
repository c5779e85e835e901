"""Checks of an installation, each with a fix for what it finds. None of them writes."""
