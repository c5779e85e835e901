"""The state of the cluster in one pass: nodes matched to instances, and what each pod is."""
