"""kube-scheduler's filter plugins, each run for one pod on every node at once."""
