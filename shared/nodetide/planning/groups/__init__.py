"""What each group needs whatever the pods do: orders, failed launches, shapes and hooks."""
