"""Random small clusters with devices, and edits that each make one rule of claims be forgotten."""

from random import Random

from tests.scheduling.device_objects import (
    GPU,
    NIC,
    NUMA,
    OWN,
    api_node,
    api_pod,
    asking,
    claim,
    claim_spec,
    device_class,
    gpu,
    in_zone,
    no_objects,
    on_node,
    resource_slice,
    template,
)

EXTENDED = "example.com/gpu"
LINK = "link.example.com"

_MEMORY = f'device.capacity["{GPU}"].memory'
_MODELS = {"a100": "80Gi", "l4": "24Gi", "t4": "15360Mi"}
_VERSIONS = ("1.2.3", "1.10.0", "1.10.0-rc.2", "1.10.0-rc.11", "2.0.0+build5")
_SELECTORS = (
    f'{OWN}.model == "a100"',
    f"{OWN}['model'] in ['l4', 't4']",
    f"{OWN}.index % 2 == 0 || {OWN}.index > 4",
    f'{OWN}.model.upperAscii().startsWith("A") // "a" comment',
    f'{OWN}.model.matches(r"^[lt]\\d$")',
    f'{OWN}.uuid.split("-").exists(part, part == "1")',
    f'{OWN}.version.isGreaterThan(semver("1.10.0-rc.3"))',
    f'{OWN}.version == semver("2.0.0") || {OWN}.version.minor() == 2',
    f"has({OWN}.shared) && {OWN}.shared",
    f"{OWN}.?shared.orValue(true)",
    f'cel.bind(g, {OWN}, g.index < 3 && g.model != "t4")',
    f'{OWN}.exists(name, name == "shared")',
    f'{_MEMORY}.compareTo(quantity("24Gi")) >= 0',
    f'{_MEMORY} == quantity("15Gi")',
    f'{_MEMORY}.sub(quantity("20G")).add(1).isLessThan(quantity("1e10"))',
    f"{_MEMORY}.asInteger() > 20000000000",
    '"topology.example.com" in device.attributes',
    '!has(device.attributes["topology.example.com"].numa)',
)
_FAILS_ON_OLD_DRIVERS = f"{OWN}.firmware > 1"


def device_scenario(seed, *, pending):
    return _Scenario(seed).build(pending)


class _Scenario:
    def __init__(self, seed):
        self.random = Random(seed)
        self.pick = self.random.choice
        self.objects = no_objects()
        self.shared_claims = []
        self.has_device_plugins = seed % 2 == 1

    def chance(self, probability):
        return self.random.random() < probability

    def build(self, pending):
        self.objects["deviceclasses"] = [
            device_class("gpu", f'device.driver == "{GPU}"', extendedResourceName=EXTENDED),
            device_class("large", f'device.driver == "{GPU}"', _SELECTORS[12]),
            device_class("nic", f'device.driver == "{NIC}"'),
            device_class("link", f'device.driver == "{LINK}"'),
        ]
        for number in range(self.random.randint(5, 8)):
            self.add_node(f"node-{number}")
        for pool, where in (("a", in_zone("a")), ("b", in_zone("b")), ("all", None)):
            links = [{"name": f"link-{n}"} for n in range(self.random.randint(1, 3))]
            reach = {"nodeSelector": where} if where else {"allNodes": True}
            self.objects["resourceslices"].append(resource_slice(pool, links, LINK, **reach))
            if self.chance(0.7):
                self.allocate([(LINK, pool, "link-0")], "node-0", where)
        for number in range(3):
            self.objects["resourceclaims"].append(claim(f"unallocated-{number}", self.spec()))
            self.shared_claims.append(f"unallocated-{number}")
        self.objects["pods"] += [self.pending_pod(f"pending-{n}") for n in range(pending)]
        return self.objects

    def add_node(self, name):
        plugin = {EXTENDED: self.pick("12")} if self.has_device_plugins and self.chance(0.4) else {}
        self.objects["nodes"].append(api_node(name, self.pick("abc"), plugin))
        common = {"version": {"version": self.pick(_VERSIONS)}}
        common |= {"firmware": {"int": self.pick((1, 2))}} if self.chance(0.9) else {}
        models = self.random.sample(list(_MODELS), self.pick((1, 1, 2)))
        gpus = [
            gpu(
                number,
                model := self.pick(models),
                _MODELS[model],
                self.pick((0, 0, 0, 1, 1, 1, None)),
                uuid={"string": f"{name}-{number}"},
                **common | ({"shared": {"bool": self.chance(0.5)}} if self.chance(0.4) else {}),
            )
            for number in range(self.pick((0, 1, 2, 4, 4, 6, 6)))
        ]
        slices = self.objects["resourceslices"]
        if self.chance(0.3):
            slices.append(resource_slice(name, [gpu(n, **common) for n in range(6, 9)]))
        parts = [gpus[:1], gpus[1:]] if self.chance(0.4) else [gpus]
        for number, part in enumerate(parts):
            slices.append(resource_slice(name, part, part=number, parts=len(parts), generation=2))
        nics = [
            {"name": f"nic-{n}", "attributes": {NUMA: self.pick(({"int": n}, {"string": "0"}))}}
            for n in range(self.pick((0, 1, 2, 2)))
        ]
        slices.append(resource_slice(name, nics, NIC))
        for each in gpus:
            if self.chance(0.3):
                self.allocate([(GPU, name, each["name"])], name, on_node(name))

    def allocate(self, devices, node, where):
        name = f"running-{len(self.objects['pods'])}"
        spec = claim_spec(asking(**{"adminAccess": True} if self.chance(0.3) else {}))
        self.objects["resourceclaims"].append(claim(name, spec, devices, [name], where))
        self.objects["pods"].append(api_pod(name, claims=[name], node=node))
        self.shared_claims.append(name)

    def request(self, counts=(1, 1, 1, 2, 2, 3, "all")):
        of = self.pick((*["gpu"] * 8, "large", "large", "nic", "nic", "link", "link"))
        selectors = [self.pick(_SELECTORS)] if of == "gpu" and self.chance(0.7) else []
        return asking(self.pick(counts), *selectors, of=of)

    def spec(self):
        requests, constraints = [], []
        for _ in range(self.pick((1, 1, 1, 2, 2, 3))):
            if self.chance(0.25):
                # The scheduler of 1.34 loses its place in an All that is not the first alternative.
                requests.append([self.request(), self.request((1, 2)), self.request((1,))])
            else:
                requests.append(
                    self.request() | ({"adminAccess": True} if self.chance(0.15) else {})
                )
        # With All, a constraint that is not met on one node is an error for the pod on all.
        if "All" not in str(requests) and self.chance(0.6):
            names = [
                f"r{n}" + self.pick(("", "/a0", "/a1") if isinstance(each, list) else ("",))
                for n, each in enumerate(requests)
                if self.chance(0.4)
            ]
            attribute = self.pick((NUMA, NUMA, f"{GPU}/model"))
            constraints.append({"matchAttribute": attribute, "requests": names})
        return claim_spec(*requests, constraints=constraints)

    def pending_pod(self, name):
        if self.chance(0.04):
            odd = self.pick((asking(1, _FAILS_ON_OLD_DRIVERS), asking(of="unknown")))
            self.objects["resourceclaimtemplates"].append(template(name, claim_spec(odd)))
            return api_pod(name, [name])
        claims = [self.pick(self.shared_claims)] if self.chance(0.2) else []
        limits = {EXTENDED: self.pick("123")} if self.chance(0.12) else {}
        if limits and self.has_device_plugins:
            # Beside a claim, the scheduler of 1.34 wants devices of the class from a plugin's node.
            return api_pod(name, limits=limits)
        # The controller of 1.34 can lose one of two generated claims from a pod's status.
        if self.chance(0.2):
            self.objects["resourceclaims"].append(claim(name, self.spec()))
            claims.append(name)
        templates = [] if (claims or limits) and self.chance(0.5) else [name]
        self.objects["resourceclaimtemplates"] += [template(n, self.spec()) for n in templates]
        return api_pod(name, templates, claims, limits=limits)


def _each(objects, kind):
    def walk(value):
        if isinstance(value, dict):
            yield value
        if isinstance(value, dict | list):
            for child in list(value.values() if isinstance(value, dict) else value):
                yield from walk(child)

    return walk(objects[kind])


def _dropping(kind, field):
    def forget(objects):
        for each in _each(objects, kind):
            each.pop(field, None)

    return forget


def _editing(kind, field, edit):
    def forget(objects):
        for each in _each(objects, kind):
            if field in each:
                each[field] = edit(each[field])

    return forget


DEVICE_RULES = {
    **{
        f"{kind}: {field}": _dropping(kind, field)
        for kind, fields in {
            "deviceclasses": "selectors extendedResourceName",
            "resourceslices": "nodeSelector generation",
            "resourceclaims": "selectors count allocationMode constraints adminAccess allocation "
            "results",
        }.items()
        for field in fields.split()
    },
    "later alternatives": _editing("resourceclaims", "firstAvailable", lambda each: each[:1]),
    "a constraint's requests": _editing(
        "resourceclaims", "constraints", lambda some: [each | {"requests": []} for each in some]
    ),
    "pools of all nodes": _editing(
        "resourceslices",
        "spec",
        lambda spec: spec | {"devices": []} if "allNodes" in spec else spec,
    ),
}
