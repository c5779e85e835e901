"""kube-scheduler's score plugins."""
