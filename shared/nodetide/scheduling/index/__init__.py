"""The nodes and pods in the form that the filters read quickly."""
