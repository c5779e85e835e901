"""Finds the webhooks that, with their own pods asleep, would refuse whatever wakes the cluster."""

from collections.abc import Iterator

from nodetide.model.admission import Webhook
from nodetide.model.selectors import Labels
from nodetide.model.world import ClusterView
from nodetide.planning.inventory.build import Inventory
from nodetide.settings import Settings

_WORKLOADS = {
    "": ("replicationcontrollers",),
    "apps": ("deployments", "replicasets", "statefulsets"),
    "batch": ("jobs",),
}
_TO_RUN_A_POD = (
    ("CREATE", "", "pods"),
    ("CREATE", "", "pods/binding"),
    ("UPDATE", "", "pods/status"),
    ("CREATE", "", "persistentvolumeclaims"),
    ("CREATE", "apps", "controllerrevisions"),
    ("CREATE", "autoscaling.x-k8s.io", "provisioningrequests"),
    *(
        (operation, group, name + part)
        for group, names in _WORKLOADS.items()
        for name in names
        for operation, part in (("CREATE", ""), ("UPDATE", ""), ("UPDATE", "/scale"))
    ),
)
_TO_MAKE_A_PASS = tuple(
    (operation, group, name)
    for group, name in (("", "configmaps"), ("coordination.k8s.io", "leases"))
    for operation in ("CREATE", "UPDATE")
)
_TO_JOIN = (
    ("CREATE", "", "nodes"),
    ("UPDATE", "", "nodes"),
    ("UPDATE", "", "nodes/status"),
    ("CREATE", "certificates.k8s.io", "certificatesigningrequests"),
    ("UPDATE", "certificates.k8s.io", "certificatesigningrequests/approval"),
    ("UPDATE", "certificates.k8s.io", "certificatesigningrequests/status"),
)


def webhooks_against_sleep(inventory: Inventory) -> Iterator[str]:
    for webhook, refused in sleeping_webhooks(inventory):
        if refused:
            yield (
                f"the admission webhook {webhook.name} would refuse to {refused} while its Service "
                f"{webhook.service} sleeps: set its failurePolicy to Ignore, or run it on a node "
                "that stays"
            )


def sleeping_webhooks(inventory: Inventory) -> Iterator[tuple[Webhook, str | None]]:
    """Yields each webhook that would sleep, with a call that it would refuse and waking needs."""
    view, settings = inventory.cluster, inventory.settings
    for webhook in sorted(view.webhooks, key=lambda each: (each.name, each.service)):
        if not _outlasts_sleep(webhook, view, inventory):
            yield webhook, next(_refusals(webhook, view.namespaces, settings), None)


def _refusals(webhook: Webhook, namespaces: dict[str, Labels], settings: Settings) -> Iterator[str]:
    """Yields the calls that waking needs, and that the webhook covers.

    Object selectors and match conditions are taken to match: the next pod is unknown.
    """
    covers = webhook.namespace_selector.matches
    calls = [
        *(_TO_RUN_A_POD if any(map(covers, namespaces.values())) else ()),
        *(_TO_MAKE_A_PASS if covers(namespaces.get(settings.namespace, {})) else ()),
        *_TO_JOIN,
    ]
    for operation, group, resource in calls:
        if any(rule.matches(operation, group, resource) for rule in webhook.rules):
            yield f"{operation.lower()} {resource}"


def _outlasts_sleep(webhook: Webhook, view: ClusterView, inventory: Inventory) -> bool:
    service = view.services.get(webhook.service)
    if service is None or service.is_external or service.selector is None:
        return service is not None and service.is_external
    return any(
        pod.shape.namespace == service.namespace
        and pod.ready
        and pod.deleted_at is None
        and service.selector.matches(pod.shape.labels)
        for node in inventory.nodes
        # The calendar's minimum would not do, as its window closes.
        if node.status in ("ready", "ignored") and (not node.group or node.group.size.minimum)
        for pod in node.pods
    )
