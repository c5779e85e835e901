"""Objects of resource.k8s.io as JSON, for tests."""

from nodetide.cluster.kinds import DEVICE_KINDS, KINDS
from nodetide.model.keys import HOSTNAME, ZONE

GPU = "gpu.example.com"
NIC = "nic.example.com"
NUMA = "topology.example.com/numa"
OWN = f'device.attributes["{GPU}"]'


def no_objects():
    return {name: [] for name in (*KINDS, *(kind.name for kind in DEVICE_KINDS))}


def named(name):
    return {"metadata": {"name": name, "namespace": "default"}}


def cel(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name, *expressions, **spec):
    return {"metadata": {"name": name}, "spec": {"selectors": cel(*expressions), **spec}}


def api_node(name, zone="a", allocatable=()):
    resources = {"cpu": "64", "memory": "256Gi", "pods": "500", **dict(allocatable)}
    return {
        "metadata": {"name": name, "uid": name, "labels": {HOSTNAME: name, ZONE: zone}},
        "status": {"capacity": resources, "allocatable": resources},
    }


def gpu(number, model="a100", memory="80Gi", numa=0, **attributes):
    attributes = {"model": {"string": model}, "index": {"int": number}, **attributes}
    return {
        "name": f"gpu-{number}",
        "attributes": attributes | ({} if numa is None else {NUMA: {"int": numa}}),
        "capacity": {"memory": {"value": memory}},
    }


def resource_slice(pool, devices, driver=GPU, part=0, parts=1, generation=1, **where):
    """Unless `where` says otherwise, the pool is that of the node with its name."""
    counts = {"name": pool, "generation": generation, "resourceSliceCount": parts}
    return {
        "metadata": {"name": f"{pool}-{driver}-{generation}-{part}"},
        "spec": {"driver": driver, "pool": counts, "devices": devices}
        | (where or {"nodeName": pool}),
    }


def in_zone(zone):
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    return {"nodeSelectorTerms": [term]}


def on_node(name):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
    return {"nodeSelectorTerms": [term]}


def asking(count=1, *expressions, of="gpu", **more):
    amount = {"allocationMode": "All"} if count == "all" else {"count": count}
    return {"deviceClassName": of, "selectors": cel(*expressions), **amount, **more}


def claim_spec(*requests, constraints=()):
    """A list among the requests holds the alternatives of firstAvailable."""
    listed = [
        {"name": f"r{number}", "exactly": each}
        if isinstance(each, dict)
        else {
            "name": f"r{number}",
            "firstAvailable": [one | {"name": f"a{n}"} for n, one in enumerate(each)],
        }
        for number, each in enumerate(requests)
    ]
    return {"devices": {"requests": listed, "constraints": list(constraints)}}


def template(name, spec):
    return named(name) | {"spec": {"spec": spec}}


def claim(name, spec, devices=(), pods=(), where=None):
    """It is allocated if it has `devices`, each a driver, a pool and a name."""
    if not devices:
        return named(name) | {"spec": spec}
    admin = spec["devices"]["requests"][0].get("exactly", {}).get("adminAccess")
    results = [
        {"request": "r0", "driver": driver, "pool": pool, "device": device}
        | ({"adminAccess": True} if admin else {})
        for driver, pool, device in devices
    ]
    status = {
        "allocation": {"devices": {"results": results}}
        | ({"nodeSelector": where} if where else {}),
        "reservedFor": [{"resource": "pods", "name": pod, "uid": pod} for pod in pods],
    }
    return named(name) | {"spec": spec, "status": status}


def api_pod(name, templates=(), claims=(), node=None, limits=()):
    entries = [{"resourceClaimTemplateName": each} for each in templates]
    entries += [{"resourceClaimName": each} for each in claims]
    container = {"name": "main", "image": "x"}
    spec = {
        "containers": [
            container | {"resources": {"requests": dict(limits), "limits": dict(limits)}}
        ],
        "resourceClaims": [each | {"name": f"c{n}"} for n, each in enumerate(entries)],
    }
    metadata = named(name)["metadata"] | {"uid": name}
    return {"metadata": metadata, "spec": spec | ({"nodeName": node} if node else {})}
