"""Every Kubernetes permission, by feature. deploy/rbac.yaml and `doctor` are made from this."""

from typing import NamedTuple

from nodetide.cluster.client.failures import Call
from nodetide.cluster.kinds import (
    ADMISSION_KINDS,
    BUFFERS,
    DEVICE_KINDS,
    KINDS,
    KINDS_FOR_BUFFERS,
    POD_TEMPLATES,
    REQUESTS,
    SURGE_KINDS,
    Kind,
)
from nodetide.model import keys
from nodetide.settings import Settings

GROUP = "nodetide"
"""The Kubernetes group that the roles are bound to."""
POD_ROLE = "nodetide-patch-pods"
"""The name of the optional ClusterRole, of the policy that confines it, and of their bindings."""
POD_POLICY = tuple(
    Call("get", "/apis/admissionregistration.k8s.io/v1", resource, name=POD_ROLE)
    for resource in ("validatingadmissionpolicies", "validatingadmissionpolicybindings")
)
"""Only `doctor` reads these."""

_CORE = "/api/v1"
_COORDINATION = "/apis/coordination.k8s.io/v1"
_USUAL_PRICES = "nodetide-prices"


class Feature(NamedTuple):
    purpose: str
    calls: list[Call]
    is_used: bool = True
    is_opt_in: bool = False
    """Granted only while it is used. The others are granted whatever the flags say."""
    role: str = "nodetide"


def features(settings: Settings) -> list[Feature]:
    def config_map(verbs: str, name: str = "") -> list[Call]:
        return _calls(verbs, _CORE, "configmaps", settings.namespace, name)

    def lease(verbs: str, name: str = "") -> list[Call]:
        return _calls(verbs, _COORDINATION, "leases", settings.namespace, name)

    prices, cloud_config = settings.prices.config_map, settings.cloud_config.config_map
    return [
        Feature("Reading the cluster", _list_and_watch(*KINDS.values())),
        Feature(
            "Resource claims and their devices",
            _list_and_watch(*DEVICE_KINDS),
            is_used=settings.enable_dynamic_resource_allocation,
        ),
        Feature(
            "A drain: taint the node, then evict its pods",
            _calls("get patch", _CORE, "nodes") + _calls("create", _CORE, "pods/eviction"),
        ),
        Feature("Events", _calls("create", _CORE, "events")),
        Feature(
            "The Lease. RBAC cannot limit `create` to a name",
            lease("get update", settings.leader_elect_resource_name) + lease("create"),
        ),
        Feature(
            "The state, the status and the history",
            config_map("get update", keys.STATE_CONFIG_MAP)
            + config_map("get patch", settings.status_config_map_name)
            + config_map("get patch", keys.STATUS_CONFIG_MAP)
            + config_map("get patch", keys.HISTORY_CONFIG_MAP)
            + config_map("create"),
        ),
        Feature("Knowing the cluster behind a proxy", config_map("get", keys.ROOT_CA_CONFIG_MAP)),
        Feature("Pausing", config_map("get", keys.PAUSE_CONFIG_MAP)),
        Feature("The priority expander", config_map("get", keys.PRIORITY_CONFIG_MAP)),
        Feature(
            "Used only with --prices",
            config_map("get", prices or _USUAL_PRICES),
            is_used=bool(prices),
        ),
        Feature(
            "Used only with --args-from",
            config_map("get", settings.args_from.config_map),
            is_used=bool(settings.args_from),
            is_opt_in=True,
        ),
        Feature(
            "Used only with --cloud-config",
            config_map("get", cloud_config),
            is_used=bool(cloud_config),
            is_opt_in=True,
        ),
        Feature(
            "Used only with --sleep-after, for which `make deploy` also adds `delete` on pods",
            _list_and_watch(*ADMISSION_KINDS) + config_map("get", keys.WAKE_CONFIG_MAP),
            is_used=bool(settings.sleep_after),
        ),
        Feature(
            "The last step of sleep",
            _calls("delete", _CORE, "pods"),
            is_used=bool(settings.sleep_after),
            is_opt_in=True,
        ),
        Feature(
            "Used only with --patch-pods",
            _calls("get patch", _CORE, "pods") + _list_and_watch(*SURGE_KINDS),
            is_used=settings.patch_pods,
            is_opt_in=True,
            role=POD_ROLE,
        ),
        Feature(
            "Used only with --steer-placement",
            _calls("get patch", _CORE, "pods"),
            is_used=settings.steer_placement,
            is_opt_in=True,
            role=POD_ROLE,
        ),
        Feature(
            "Used only with --enable-provisioning-requests",
            _list_and_watch(POD_TEMPLATES, REQUESTS)
            + _calls("delete", REQUESTS.api, REQUESTS.name)
            + _calls("patch", REQUESTS.api, f"{REQUESTS.name}/status"),
            is_used=settings.enable_provisioning_requests,
        ),
        Feature(
            "Used only with a --capacity-buffer flag",
            _list_and_watch(
                BUFFERS, *(each for each in KINDS_FOR_BUFFERS if each.name not in KINDS)
            )
            + _calls("patch", BUFFERS.api, f"{BUFFERS.name}/status"),
            is_used=settings.reads_buffers,
        ),
    ]


def patches_pods(settings: Settings) -> bool:
    return settings.patch_pods or settings.steer_placement


def needed_calls(settings: Settings) -> list[Call]:
    used = (feature for feature in features(settings) if feature.is_used)
    return list(dict.fromkeys(call for feature in used for call in feature.calls))


def granted_features(settings: Settings) -> list[Feature]:
    return [each for each in features(settings) if each.is_used or not each.is_opt_in]


def _calls(verbs: str, api: str, resource: str, namespace: str = "", name: str = "") -> list[Call]:
    return [Call(verb, api, resource, namespace, name) for verb in verbs.split()]


def _list_and_watch(*kinds: Kind) -> list[Call]:
    return [call for kind in kinds for call in _calls("list watch", kind.api, kind.name)]
