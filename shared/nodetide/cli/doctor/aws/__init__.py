"""The checks that are specific to AWS."""
