"""Adds random classes, claims, volumes and attach limits to a scenario."""

from nodetide.model.keys import HOSTNAME, LEGACY_ZONE, ZONE

ZONES = ("zone-a", "zone-b", "zone-c")
DELETED_AT = "2030-01-01T00:00:00Z"
EBS = "ebs.csi.aws.com"
SELECTED_NODE = "volume.kubernetes.io/selected-node"

_NAMESPACE = "shop"
_FAULTS = ("missing", "immediate", "classless", "deleting", "lost", "half-bound")
_POOL = "pool.example.com"
_MODES = ("ReadWriteOnce", "ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod")


class StorageScenario:
    def __init__(self, random, objects):
        self.random = random
        self.pick = random.choice
        self.objects = objects
        self.nodes = [node["metadata"]["name"] for node in objects["nodes"]]

    def furnish(self, running, pending):
        self.add_classes()
        self.add_drivers()
        bound = [self.bound_claim(f"bound-{number}") for number in range(2 * len(self.nodes) + 2)]
        unbound = [self.unbound_claim(f"unbound-{number}") for number in range(12)]
        faulty = [self.faulty_claim(fault) for fault in _FAULTS]
        for number in range(5):
            self.spare_volume(f"spare-{number}", unbound)
        for volume in self.random.sample(bound, 3):
            self.attach(volume)
        for pod in running:
            if self.chance(0.5):
                self.mount(pod, _claimed(self.pick(bound)))
            elif self.chance(0.5):
                self.mount(pod, self.inline_disk())
        for pod in pending:
            for _ in range(self.pick((1, 1, 1, 1, 2, 2, 3))):
                if self.chance(0.15):
                    self.mount(pod, self.inline_disk())
                elif self.chance(0.08):
                    self.mount_ephemeral(pod)
                else:
                    claims = self.pick((*[bound, unbound] * 3, faulty))
                    self.mount(pod, _claimed(self.pick(claims)))

    def chance(self, probability):
        return self.random.random() < probability

    def add(self, kind, name, metadata=(), **fields):
        obj = {"metadata": {"name": name, **dict(metadata)}, **fields}
        self.objects[kind].append(obj)
        return obj

    def size(self):
        return self.pick(("1Gi", "5Gi", "5G", "10Gi"))

    def zones(self):
        return self.random.sample(ZONES, self.pick((1, 2)))

    def add_classes(self):
        late = {"volumeBindingMode": "WaitForFirstConsumer"}
        topologies = [{"matchLabelExpressions": [{"key": ZONE, "values": self.zones()}]}]
        self.add("storageclasses", "immediate", provisioner=EBS)
        self.add("storageclasses", "late", provisioner=EBS, **late)
        self.add("storageclasses", "in-tree", provisioner="kubernetes.io/aws-ebs", **late)
        self.add("storageclasses", "zonal", provisioner=EBS, allowedTopologies=topologies, **late)
        self.add("storageclasses", "local", provisioner="kubernetes.io/no-provisioner", **late)
        self.add("storageclasses", "pooled", provisioner=_POOL, **late)

    def add_drivers(self):
        self.add("csidrivers", _POOL, spec={"storageCapacity": self.chance(0.85)})
        for zone in ZONES:
            capacity = self.add(
                "csistoragecapacities",
                zone,
                {"namespace": _NAMESPACE},
                storageClassName="pooled",
                capacity=self.size(),
            )
            if self.chance(0.9):
                capacity["nodeTopology"] = {"matchLabels": {ZONE: zone}}
            if self.chance(0.3):
                capacity["maximumVolumeSize"] = self.size()
        for node in self.nodes:
            if self.chance(0.9):
                drivers = [{"name": name, "nodeID": node} for name in (EBS, _POOL)]
                for driver in drivers:
                    if self.chance(0.85):
                        driver["allocatable"] = {"count": self.pick((0, 1, 2, 2, 3, 3, 4))}
                self.add("csinodes", node, spec={"drivers": drivers})

    def claim(self, name, storage_class, modes=_MODES):
        spec = {
            "storageClassName": storage_class,
            "accessModes": [self.pick(modes)],
            "resources": {"requests": {"storage": self.size()}},
        }
        metadata = {"namespace": _NAMESPACE, "annotations": {}}
        return self.add("persistentvolumeclaims", name, metadata, spec=spec)

    def volume(self, name, storage_class):
        spec = {
            "storageClassName": storage_class,
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": self.size()},
            "csi": {"driver": self.pick((EBS, EBS, EBS, _POOL)), "volumeHandle": f"vol-{name}"},
        }
        if self.chance(0.5):
            key, values = self.pick(((ZONE, self.zones()), (HOSTNAME, [self.pick(self.nodes)])))
            term = {"matchExpressions": [{"key": key, "operator": "In", "values": values}]}
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        return self.add("persistentvolumes", name, {"labels": {}}, spec=spec)

    def bound_claim(self, name):
        claim, volume = self.claim(name, "late"), self.volume(name, "late")
        claim["spec"]["volumeName"] = name
        claim["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"] = "yes"
        volume["spec"]["claimRef"] = {"namespace": _NAMESPACE, "name": name}
        if self.chance(0.3):
            volume["metadata"]["labels"][self.pick((ZONE, LEGACY_ZONE))] = "__".join(self.zones())
        if self.chance(0.2):
            del volume["spec"]["csi"]
            volume["spec"]["awsElasticBlockStore"] = {"volumeID": f"vol-{name}"}
        return name

    def unbound_claim(self, name):
        classes = ("late", "in-tree", "zonal", "zonal", "pooled", "pooled", *["local"] * 3)
        claim = self.claim(name, self.pick(classes), modes=("ReadWriteOnce",) * 4 + _MODES)
        if self.chance(0.15):
            claim["metadata"]["annotations"][SELECTED_NODE] = self.pick(self.nodes)
        if self.chance(0.15):
            claim["spec"]["selector"] = {"matchLabels": {"speed": "fast"}}
        return name

    def faulty_claim(self, fault):
        name = f"{fault}-claim"
        if fault in ("immediate", "classless"):
            self.claim(name, fault)
        elif fault != "missing":
            self.bound_claim(name)
            claim = self.objects["persistentvolumeclaims"][-1]
            if fault == "deleting":
                claim["metadata"]["deletionTimestamp"] = DELETED_AT
            elif fault == "lost":
                claim["status"] = {"phase": "Lost"}
            else:
                claim["metadata"]["annotations"].clear()
        return name

    def spare_volume(self, name, unbound):
        volume = self.volume(name, self.pick(("local", "local", "local", "zonal")))
        volume["status"] = {"phase": "Available" if self.chance(0.9) else "Released"}
        # The scheduler takes any one of several volumes of the same size.
        volume["spec"]["capacity"]["storage"] = f"{self.pick((1, 6, 11))}00{name[-1]}Mi"
        if self.chance(0.5):
            volume["metadata"]["labels"]["speed"] = "fast"
        if self.chance(0.1):
            volume["spec"]["volumeMode"] = "Block"
        if self.chance(0.2):
            volume["spec"]["claimRef"] = {"namespace": _NAMESPACE, "name": self.pick(unbound)}

    def attach(self, volume):
        source = {"persistentVolumeName": volume}
        spec = {"attacher": EBS, "nodeName": self.pick(self.nodes), "source": source}
        self.add("volumeattachments", volume, spec=spec)

    def inline_disk(self):
        name, read_only = self.pick(("one", "two")), {"readOnly": self.chance(0.5)}
        iscsi = {"targetPortal": "127.0.0.1", "iqn": f"iqn.2001-04.com.example:{name}", "lun": 0}
        return self.pick(
            (
                {"awsElasticBlockStore": {"volumeID": f"vol-{name}"} | read_only},
                {"awsElasticBlockStore": {"volumeID": f"vol-{name}"} | read_only},
                {"gcePersistentDisk": {"pdName": name} | read_only},
                {"iscsi": iscsi | read_only},
            )
        )

    def mount(self, pod, source):
        pod["metadata"]["namespace"] = _NAMESPACE
        volumes = pod["spec"].setdefault("volumes", [])
        volumes.append({"name": f"disk-{len(volumes)}", **source})
        return volumes[-1]

    def mount_ephemeral(self, pod):
        volume, owner = self.mount(pod, {}), pod["metadata"]["name"]
        claim = self.claim(f"{owner}-{volume['name']}", self.pick(("late", "zonal")))
        volume["ephemeral"] = {"volumeClaimTemplate": {"spec": claim["spec"]}}
        claim["metadata"]["ownerReferences"] = [
            {"apiVersion": "v1", "kind": "Pod", "name": owner, "controller": True}
        ]


def _claimed(name):
    return {"persistentVolumeClaim": {"claimName": name}}
