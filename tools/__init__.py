"""What the Makefile runs. It needs a checkout, and is not part of the wheel."""
