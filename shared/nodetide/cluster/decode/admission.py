"""Webhooks and their Services."""

from nodetide.cluster.decode.common import namespace_of, selector
from nodetide.cluster.wire import admission as wire
from nodetide.cluster.wire.common import LabelSelector
from nodetide.model.admission import Service, Webhook, WebhookRule
from nodetide.model.selectors import Selector


def webhooks(source: wire.Configuration) -> tuple[Webhook, ...]:
    """Returns the webhooks that call a Service, but not those with failurePolicy Ignore."""
    return tuple(
        Webhook(
            each.name,
            f"{target.namespace}/{target.name}",
            tuple(WebhookRule(r.operations, r.api_groups, r.resources) for r in each.rules),
            selector(each.namespace_selector) or Selector(),
        )
        for each in source.webhooks
        if (target := each.client_config.service) and each.failure_policy != "Ignore"
    )


def service(source: wire.Service) -> Service:
    labels = source.spec.selector
    return Service(
        namespace_of(source.metadata),
        selector(LabelSelector(labels)) if labels else None,
        is_external=source.spec.type == "ExternalName",
    )
