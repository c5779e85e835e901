"""Finds a Cluster Autoscaler that could scale the same groups."""

from nodetide.model.groups import Fleet
from nodetide.model.pods import Pod
from nodetide.model.world import Picture
from nodetide.settings import Settings


def running_cluster_autoscaler(picture: Picture, fleet: Fleet, settings: Settings) -> Pod | None:
    pods = (
        pod
        for pod in picture.pods
        if pod.is_cluster_autoscaler and not pod.unschedulable and not pod.finished
    )
    return min(pods, key=lambda pod: pod.key, default=None)
