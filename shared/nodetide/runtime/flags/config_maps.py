"""Reads the ConfigMap that a flag names in place of a file, as a function has no files."""

from nodetide.cluster.protocol import Cluster
from nodetide.model.errors import BadInput


def read_only_key(cluster: Cluster, namespace: str, name: str) -> tuple[str, str]:
    """Returns the value of the ConfigMap's only key, and the ConfigMap's name for messages."""
    source = f"the ConfigMap {namespace}/{name}"
    found = cluster.read_config_map(namespace, name)
    if found is None:
        raise BadInput(f"{source} does not exist")
    if len(found.data) != 1:
        raise BadInput(f"{source} must have one key, and has {len(found.data)}")
    return next(iter(found.data.values())), source
