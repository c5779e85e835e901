"""Warnings that a cluster is outgrowing nodetide or its function. Scaling goes on."""

from collections.abc import Iterator

from nodetide.cluster import memory
from nodetide.model.world import ClusterView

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
    if tight := memory.why_tight():
        yield tight
