"""Finds a Cluster Autoscaler that could scale the same groups. In doubt, assumes that it could."""

from nodetide.cluster.decode.cluster_autoscaler import UNKNOWN
from nodetide.model.groups import Fleet, Group
from nodetide.model.pods import Pod
from nodetide.model.world import ClusterView
from nodetide.settings import PoolRule, Settings
from nodetide.settings.discovery import DISCOVERY, STATIC_GROUPS

_ANY_CLOUD = "externalgrpc"


def running_cluster_autoscaler(view: ClusterView, fleet: Fleet, settings: Settings) -> Pod | None:
    pods = (
        pod
        for pod in view.pods
        if pod.is_cluster_autoscaler
        and not pod.unschedulable
        and not pod.finished
        and _could_scale(pod, fleet, settings)
    )
    return min(pods, key=lambda pod: pod.key, default=None)


def _could_scale(pod: Pod, fleet: Fleet, settings: Settings) -> bool:
    provider = dict(pod.autoscaler_flags).get("cloud-provider", UNKNOWN).lower()
    if provider != UNKNOWN.lower() and settings.cloud_provider not in provider:
        return provider == _ANY_CLOUD
    choices = [flag for flag in pod.autoscaler_flags if flag[0] != "cloud-provider"]
    if not choices or not fleet.groups:
        return True
    try:
        return any(_selects(name, value, fleet, settings) for name, value in choices)
    except ValueError:
        return True


def _selects(flag: str, value: str, fleet: Fleet, settings: Settings) -> bool:
    """Whether the flag may select one of our groups. Raises ValueError, as for UNKNOWN."""
    if flag == "nodes":
        (named,) = STATIC_GROUPS.parse(value)
        ours = {each.id for each in fleet.groups} | {each.id for each in settings.nodes}
        return named.id in ours
    discovery = DISCOVERY.parse(value)
    if discovery.pools:
        return any(_may_be_our_cluster(rule, settings) for rule in discovery.pools)
    return any(_may_have_tags(group, discovery.tags, settings) for group in fleet.groups)


def _may_have_tags(group: Group, tags: dict[str, str], settings: Settings) -> bool:
    if group.tag_keys and not tags.keys() <= set(group.tag_keys):
        return False
    # The only values known are those by which the group was discovered.
    is_named = any(each.id == group.id for each in settings.nodes)
    ours = {} if is_named else settings.auto_discovery.tags
    return all(ours[key] == value for key, value in tags.items() if value and ours.get(key))


def _may_be_our_cluster(rule: PoolRule, settings: Settings) -> bool:
    named = (settings.cluster_name, *(each.cluster for each in settings.auto_discovery.pools))
    ours = {each for each in named if each.startswith("ocid1.")}
    return not rule.cluster or not ours or rule.cluster in ours
