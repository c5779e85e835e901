"""The clouds, with one subpackage for each: see protocol.py. Importing this loads no SDK."""
