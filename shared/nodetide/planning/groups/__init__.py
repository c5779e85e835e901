"""Each group's upkeep, whatever the pods do: orders, failed launches, learned shapes and hooks."""
