"""The searches for the cheapest nodes to buy. They work on arrays."""
