"""Random small clusters, as Kubernetes JSON, each with pending pods to judge against it.

Values come from short lists and amounts from a coarse grid, so that selectors often match and
requests often fit exactly.
"""

from decimal import Decimal
from random import Random

from nodetide.cluster.kinds import KINDS
from nodetide.model.keys import CORDON_TAINT, HOSTNAME, LEGACY_ZONE, ZONE
from tests.scheduling.storage_scenarios import DELETED_AT, ZONES, StorageScenario

NAMESPACES = {"shop": {"team": "web"}, "blog": {"team": "web"}, "mill": {"team": "data"}}
GPU = "nvidia.com/gpu"
HUGE_PAGES = "hugepages-2Mi"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_STEPS = {"cpu": Decimal("0.5"), "memory": Decimal(2**29), "ephemeral-storage": Decimal(10**9)}
_SCALES = {
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate([*"num", "", *"kMG"], -3)},
    **{suffix: Decimal(1024) ** power for power, suffix in enumerate(["Ki", "Mi", "Gi"], 1)},
    "e3": Decimal(1000),
    "E+6": Decimal(10**6),
    "e-3": Decimal("0.001"),
}
_NODE_LABELS = {ZONE: ZONES, "disk": ("ssd", "hdd"), "generation": ("3", "5", "07", "12", "old")}
_POD_LABELS = {"app": ("web", "db", "cache"), "revision": ("1", "2")}
_TAINTS = {"dedicated": ("", "batch", "ml"), "spot": ("", "true")}
_EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
_TOPOLOGIES = (HOSTNAME, ZONE, ZONE, "disk")
_THEMES = ("volumes", "resources", "spread", "anything")


def scenario(seed, *, pending, nodes=None):
    """Objects by kind. Seeds take the themes in turn."""
    return _Scenario(seed, nodes).objects(pending)


class _Scenario:
    def __init__(self, seed, nodes):
        self.theme = _THEMES[seed % len(_THEMES)]
        self.random = random = Random(seed)
        self.pick = random.choice
        self.names = [f"node-{number}" for number in range(nodes or random.randint(4, 7))]

    def objects(self, pending):
        objects = {kind: [] for kind in KINDS}
        objects["namespaces"] = [
            {"metadata": {"name": name, "labels": labels}} for name, labels in NAMESPACES.items()
        ]
        objects["runtimeclasses"] = [
            {"metadata": {"name": "vm"}, "handler": "vm", "overhead": {"podFixed": _overhead()}}
        ]
        objects["nodes"] = [self.node(name) for name in self.names]
        running = [self.running_pod(f"running-{i}") for i in range(3 * len(self.names))]
        queued = [self.pending_pod(f"pending-{i}") for i in range(pending)]
        objects["pods"] = running + queued
        if self.theme == "volumes":
            StorageScenario(self.random, objects).furnish(running, queued)
        return objects

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, choices, most=2):
        return self.random.sample(list(choices), self.random.randint(1, min(most, len(choices))))

    def labels(self, choices):
        return {key: self.pick(values) for key, values in choices.items() if self.chance(0.88)}

    def spell(self, value):
        suffix = self.pick(list(_SCALES))
        number = f"{Decimal(value) / _SCALES[suffix]:f}"
        if number.startswith("0.") and self.chance(0.5):
            number = number[1:]
        return self.pick(("", "", "", "+", "0")) + number + suffix

    def amounts(self, most, resources=("cpu", "memory")):
        return {
            name: self.spell(_STEPS[name] * self.random.randint(0, most))
            for name in self.some(resources)
        }

    def node(self, name):
        labels = {HOSTNAME: name, **self.labels(_NODE_LABELS)}
        if self.chance(0.2):
            labels[LEGACY_ZONE] = labels.get(ZONE, ZONES[0])
        taints = [
            {"key": key, "value": self.pick(values), "effect": self.pick(_EFFECTS)}
            for key, values in _TAINTS.items()
            if self.chance(0.17)
        ]
        allocatable = {
            **{key: self.spell(step * self.random.randint(6, 12)) for key, step in _STEPS.items()},
            "pods": self.pick(("3", "5", "8", "20", *["110"] * 5)),
        }
        if self.chance(0.5):
            allocatable |= {GPU: self.pick("124"), HUGE_PAGES: self.pick(("4Mi", "8Mi"))}
        return {
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": taints, "unschedulable": self.chance(0.06)},
            "status": {"capacity": allocatable | {"cpu": "64"}, "allocatable": allocatable},
        }

    def pod(self, name):
        namespace = self.pick((*["shop"] * (15 if self.theme == "spread" else 3), *NAMESPACES))
        return {
            "metadata": {"name": name, "namespace": namespace, "labels": self.labels(_POD_LABELS)},
            "spec": {"containers": [_container("main", {})]},
        }

    def running_pod(self, name):
        pod = self.pod(name)
        spec = pod["spec"]
        spec["nodeName"] = self.pick(self.names)
        spec["containers"] = [_container("main", self.amounts(2, _STEPS))]
        for add, probability in (
            (self.add_init_containers, 0.1),
            (self.add_extended_resources, 0.1),
            (self.add_overhead, 0.05),
            (self.add_ports, 0.35),
            (self.add_anti_affinity, 0.12 if self.theme == "anything" else 0.02),
            (self.add_affinity, 0.05),
        ):
            if self.chance(probability):
                add(spec)
        if self.chance(0.25):
            self.resize(pod)
        elif self.chance(0.1):
            pod["status"] = {"phase": self.pick(("Succeeded", "Failed"))}
        elif self.chance(0.2):
            pod["metadata"]["deletionTimestamp"] = DELETED_AT
        return pod

    def demands(self):
        resources = [self.add_requests, self.add_init_containers, self.add_extended_resources]
        labels = [self.add_node_selector, self.add_node_affinity]
        neighbours = [self.add_ports, self.add_affinity, self.add_anti_affinity, self.add_spread]
        match self.theme:
            case "volumes":
                return self.some(resources + labels + neighbours, 1) if self.chance(0.2) else []
            case "resources":
                return self.some([*resources, self.add_ports], 3)
            case "spread":
                return [self.add_spread, *(self.some(labels, 1) if self.chance(0.7) else ())]
        return self.some(resources + labels + neighbours, 3)

    def pending_pod(self, name):
        pod = self.pod(name)
        for add in self.demands():
            add(pod["spec"])
        if self.chance(0.4):
            self.add_tolerations(pod["spec"])
        if self.chance(0.15):
            self.add_overhead(pod["spec"])
        if self.chance(0.15):
            self.add_pod_level_requests(pod["spec"])
        if self.chance(0.1):
            self.add_preferences(pod["spec"])
        return pod

    def add_requests(self, spec):
        extra = _container("extra", self.amounts(9, _STEPS))
        if self.chance(0.25):
            extra["resources"] = {"limits": extra["resources"]["requests"]}
        crumbs = {"cpu": self.pick(("1m", "100u", "1n")), "memory": self.pick(("1", "100m"))}
        spec["containers"].append(extra)
        spec["containers"][0] = spec["containers"][0] | {
            "resources": {"requests": crumbs if self.chance(0.4) else self.amounts(3)}
        }

    def add_init_containers(self, spec):
        most = 2 if "nodeName" in spec else 6
        spec["initContainers"] = [
            _container(f"init-{number}", self.amounts(most))
            | ({"restartPolicy": "Always"} if self.chance(0.45) else {})
            for number in range(self.random.randint(1, 3))
        ]

    def add_extended_resources(self, spec):
        amounts = self.pick(({GPU: self.pick("0123")}, {HUGE_PAGES: self.pick(("2Mi", "6Mi"))}))
        device = _container("device", amounts | {"cpu": "0"})
        device["resources"]["limits"] = amounts
        spec["containers"].append(device)

    def add_overhead(self, spec):
        spec |= {"runtimeClassName": "vm", "overhead": _overhead()}

    def add_pod_level_requests(self, spec):
        """The API server refuses a pod that asks for less than its containers do."""
        if len(spec["containers"]) == 1 and "initContainers" not in spec:
            spec["containers"][0]["resources"] = {"requests": {"cpu": "500m", "memory": "512Mi"}}
            name = self.pick(("cpu", "memory"))
            amount = self.spell(_STEPS[name] * self.random.randint(3, 10))
            spec["resources"] = {"requests": {name: amount}}

    def resize(self, pod):
        spec = pod["spec"]
        if self.chance(0.5):
            spec["containers"][0]["resources"] = {"requests": self.amounts(6)}

        def status(container):
            return {
                "name": container["name"],
                "image": "app",
                "imageID": "",
                "ready": True,
                "resources": {"requests": self.amounts(4)},
                "allocatedResources": self.amounts(4),
            }

        reason = self.pick(("Infeasible", "Deferred"))
        pod["status"] = {
            "phase": "Running",
            "containerStatuses": [status(spec["containers"][0])],
            "initContainerStatuses": [status(each) for each in spec.get("initContainers", ())],
            "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
        }

    def add_ports(self, spec):
        number = self.pick((80, 80, 443))
        port = {"containerPort": number, "protocol": self.pick(("TCP", "TCP", "UDP"))}
        if self.chance(0.2):
            spec["hostNetwork"] = True
        else:
            port |= {
                "hostPort": number,
                "hostIP": self.pick(("", "0.0.0.0", *["10.0.0.1", "::1"] * 2)),
            }
        if self.chance(0.3):
            holder = _container("proxy", {}) | self.pick(({}, {"restartPolicy": "Always"}))
            spec.setdefault("initContainers", []).append(holder)
        else:
            holder = spec["containers"][0]
        holder["ports"] = [port]

    def add_tolerations(self, spec):
        def toleration():
            key = self.pick((*_TAINTS, *_TAINTS, CORDON_TAINT, ""))
            effect = {"key": key, "effect": self.pick(("", "", *_EFFECTS))}
            if key in _TAINTS and self.chance(0.6):
                return effect | {"value": self.pick(_TAINTS[key])}
            return effect | {"operator": "Exists"}

        spec["tolerations"] = [toleration() for _ in range(self.random.randint(1, 3))]

    def add_node_selector(self, spec):
        keys = self.random.sample((ZONE, "disk"), self.pick((1, 1, 1, 2)))
        spec["nodeSelector"] = {key: self.pick(_NODE_LABELS[key]) for key in keys}

    def add_node_affinity(self, spec):
        def expression():
            if self.chance(0.3):
                bound = self.pick(("3", "5", "7", "10"))
                return {"key": "generation", "operator": self.pick(("Gt", "Lt")), "values": [bound]}
            return self.expression(_NODE_LABELS)

        def term():
            term = {}
            if self.chance(0.85):
                term["matchExpressions"] = [expression() for _ in range(self.pick((1, 1, 2)))]
            if self.chance(0.25):
                field = {"key": "metadata.name", "operator": self.pick(("In", "NotIn"))}
                term["matchFields"] = [field | {"values": [self.pick(self.names)]}]
            return term

        terms = [term() for _ in range(self.pick((1, 1, 2)))]
        _affinity(spec, "nodeAffinity")[REQUIRED] = {"nodeSelectorTerms": terms}

    def expression(self, choices):
        key = self.pick(list(choices))
        operator = self.pick(("In", "In", "NotIn", "Exists", "DoesNotExist"))
        values = {"values": self.some(choices[key])} if operator.endswith("In") else {}
        return {"key": key, "operator": operator} | values

    def pod_selector(self, key_fields):
        if self.chance(0.04):
            return {}
        if self.chance(0.07):
            return {"labelSelector": {}}
        apps = {"app": _POD_LABELS["app"]}
        if self.chance(0.5):
            selector = {"matchLabels": {"app": self.pick(apps["app"])}}
        else:
            selector = {"matchExpressions": [self.expression(apps)]}
        keyed = {self.pick(key_fields): ["revision"]} if self.chance(0.3) else {}
        return {"labelSelector": selector} | keyed

    def pod_terms(self):
        def term():
            term = {"topologyKey": self.pick(_TOPOLOGIES)}
            if self.chance(0.25):
                term["namespaces"] = self.some(NAMESPACES)
            if self.chance(0.3):
                teams = [{"matchLabels": labels} for labels in NAMESPACES.values()]
                term["namespaceSelector"] = self.pick(({}, *teams))
            return term | self.pod_selector(("matchLabelKeys", "mismatchLabelKeys"))

        return [term() for _ in range(self.pick((1, 1, 1, 2)))]

    def add_affinity(self, spec):
        _affinity(spec, "podAffinity")[REQUIRED] = self.pod_terms()

    def add_anti_affinity(self, spec):
        _affinity(spec, "podAntiAffinity")[REQUIRED] = self.pod_terms()

    def add_spread(self, spec):
        def constraint(key):
            constraint = {"topologyKey": key, "maxSkew": self.pick((1, 1, 1, 2))}
            if self.chance(0.1):
                constraint["whenUnsatisfiable"] = "ScheduleAnyway"
            else:
                constraint["whenUnsatisfiable"] = "DoNotSchedule"
                if self.chance(0.3):
                    constraint["minDomains"] = self.random.randint(2, 5)
            for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
                if self.chance(0.85):
                    constraint[policy] = self.pick(("Honor", "Ignore"))
            if self.chance(0.6):
                wide = {"matchExpressions": [{"key": "app", "operator": "Exists"}]}
                keyed = {"matchLabelKeys": ["revision"]} if self.chance(0.3) else {}
                return constraint | {"labelSelector": wide} | keyed
            return constraint | self.pod_selector(("matchLabelKeys",))

        keys = self.random.sample((HOSTNAME, ZONE, "disk"), self.pick((1, 1, 2)))
        spec["topologySpreadConstraints"] = [constraint(key) for key in keys]

    def add_preferences(self, spec):
        _affinity(spec, "podAntiAffinity")["preferredDuringSchedulingIgnoredDuringExecution"] = [
            {"weight": 100, "podAffinityTerm": term} for term in self.pod_terms()
        ]


def _container(name, requests):
    return {"name": name, "image": "app", "resources": {"requests": requests}}


def _overhead():
    return {"cpu": "1", "memory": "1Gi"}


def _affinity(spec, kind):
    return spec.setdefault("affinity", {}).setdefault(kind, {})
