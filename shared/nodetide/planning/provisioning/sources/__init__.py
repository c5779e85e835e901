"""The kinds of demand."""
