"""The cluster's capacity: what it has, what each group can add, and its limits and minimums."""
