"""Shows a plan, as text or as a web page."""
