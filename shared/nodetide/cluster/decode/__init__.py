"""Translates wire objects to the model. A malformed value raises ValueError, naming its field."""
