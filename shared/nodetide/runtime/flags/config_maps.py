"""Where a flag takes a file, a function, which has none, names a ConfigMap with one key."""

from nodetide.cluster.protocol import Cluster
from nodetide.model.errors import BadInput


def read_only_key(cluster: Cluster, namespace: str, name: str) -> tuple[str, str]:
    """Its text, and what to call it in messages."""
    source = f"the ConfigMap {namespace}/{name}"
    found = cluster.read_config_map(namespace, name)
    if found is None:
        raise BadInput(f"{source} does not exist")
    if len(found.data) != 1:
        raise BadInput(f"{source} must have one key, and has {len(found.data)}")
    return next(iter(found.data.values())), source
