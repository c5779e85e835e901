"""Builds the self-contained web pages of `-o html`."""
