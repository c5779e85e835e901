"""Warns when a cluster is too large for nodetide or for its function. Scaling continues."""

from collections.abc import Iterator

from nodetide.model.world import ClusterView
from nodetide.runtime import memory

MOST_NODES = 10_000
MOST_PODS = 300_000


def warnings_of(view: ClusterView) -> Iterator[str]:
    counts = ("nodes", len(view.nodes), MOST_NODES), ("pods", len(view.pods), MOST_PODS)
    for kind, count, most in counts:
        if count > most:
            yield (
                f"the cluster has more than {most:,} {kind}, the most that nodetide is tested "
                "with; reconcile loops may be slow"
            )
    if warning := memory.warning():
        yield warning
