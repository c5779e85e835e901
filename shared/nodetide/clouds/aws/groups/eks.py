"""What EKS says of the cluster and of its managed node groups."""

from nodetide.clouds.aws.api.cache import CHANGEABLE, Cache
from nodetide.clouds.aws.api.clients import Json
from nodetide.clouds.aws.groups.asg import CLUSTER_TAG, NODE_GROUP_TAG, is_managed, tags_of
from nodetide.model.scoring import DEFAULT_WEIGHTS, LEAST_ALLOCATED, Scoring


class Eks:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._tags: dict[tuple[str, str], dict[str, str]] = {}

    def cluster(self, name: str) -> Json:
        """The cluster's description. Empty unless it is an EKS cluster."""
        cluster: Json = self._cache.get_if_exists(
            "eks:DescribeCluster", f"find cluster {name}", "cluster", name=name
        ).get("cluster", {})
        return cluster

    def scoring(self, cluster: str) -> Scoring:
        """The scoring strategy of its scheduler. EKS leaves out what was never configured."""
        fit = self.cluster(cluster).get("kubeSchedulerConfig", {}).get("nodeResourcesFit", {})
        strategy = fit.get("scoringStrategy", {})
        named = (each for each in strategy.get("resources", ()) if "name" in each)
        weights = tuple(sorted((each["name"], each.get("weight") or 1) for each in named))
        return Scoring(strategy.get("type", LEAST_ALLOCATED), weights or DEFAULT_WEIGHTS)

    def node_group(self, asg: Json) -> Json:
        """The managed node group that owns the Auto Scaling group. Empty if it is self-managed."""
        if not is_managed(asg):
            return {}
        key = cluster, name = _key(asg)

        def fetch() -> Json:
            return self._cache.clients.read(
                "eks:DescribeNodegroup",
                f"read managed node group {name}",
                "nodegroup",
                clusterName=cluster,
                nodegroupName=name,
            )

        described = self._cache.get("eks", ("node group", *key), CHANGEABLE, fetch)
        self._tags[key] = described.get("tags", {})
        return described

    def last_node_group_tags(self, asg: Json) -> dict[str, str]:
        """The tags as last read, however long ago, so that a failed read does not end a pause."""
        return self._tags.get(_key(asg), {})

    def forget_node_group(self, asg: Json) -> None:
        self._cache.forget(("node group", *_key(asg)))


def _key(asg: Json) -> tuple[str, str]:
    tags = tags_of(asg)
    return tags.get(CLUSTER_TAG, ""), tags.get(NODE_GROUP_TAG, "")
