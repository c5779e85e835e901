"""The one view of a pass: nodes matched to instances, and what each pod and node is."""
