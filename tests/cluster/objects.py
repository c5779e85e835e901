"""Kubernetes JSON in few words, and cluster views in a form that can be compared."""

import json
import time

import msgspec

from nodetide.cluster.cache.store import view_of
from nodetide.cluster.kinds import KINDS

UNSCHEDULABLE = {
    "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]
}


class FastForwardClock:
    """The wall clock, but a sleep is noted and skipped."""

    def __init__(self):
        self.sleeps = []

    def now(self):
        return time.time() + sum(self.sleeps)

    def sleep(self, seconds):
        self.sleeps.append(seconds)


def container(name="main", requests=None, limits=None, **fields):
    resources = {"requests": requests or {}, "limits": limits or {}}
    return {"name": name, "image": "app", "resources": resources, **fields}


def pod(name="web", *, metadata=None, status=None, **spec):
    return {
        "metadata": {"name": name, "namespace": "default", **(metadata or {})},
        "spec": {"containers": [container()], **spec},
        "status": status or {},
    }


def node(name="node-1", *, metadata=None, status=None, **spec):
    capacity = {"cpu": "4", "memory": "16Gi", "pods": "110"}
    ready = [{"type": "Ready", "status": "True"}]
    return {
        "metadata": {"name": name, **(metadata or {})},
        "spec": spec,
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": ready,
            **(status or {}),
        },
    }


def daemon_set(name="agent", **spec):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container()], **spec}}
    return {
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }


def view(**objects):
    return view_of({kind: [] for kind in KINDS} | objects)


def comparable(source):
    """Shapes compare by identity, and no sequence of a view has a meaningful order."""
    plain = json.loads(msgspec.json.encode(source, order="deterministic"))
    for section in (plain, plain["storage"]):
        for value in section.values():
            if isinstance(value, list):
                value.sort(key=json.dumps)
    return plain


def names(objects):
    return sorted(each.name for each in objects)
