"""Admission webhooks that fail closed, and that the API server reaches through a Service."""

from msgspec import Struct

from nodetide.model.selectors import Selector


class WebhookRule(Struct, frozen=True):
    operations: tuple[str, ...]
    api_groups: tuple[str, ...]
    resources: tuple[str, ...]

    def matches(self, operation: str, api_group: str, resource: str) -> bool:
        name, _, part = resource.partition("/")
        patterns = {resource, f"*/{part}" if part else "*", f"{name}/*", "*/*"}
        return (
            not {operation, "*"}.isdisjoint(self.operations)
            and not {api_group, "*"}.isdisjoint(self.api_groups)
            and not patterns.isdisjoint(self.resources)
        )


class Webhook(Struct, frozen=True):
    name: str
    service: str
    """As namespace/name."""
    rules: tuple[WebhookRule, ...]
    namespace_selector: Selector


class Service(Struct, frozen=True):
    namespace: str
    selector: Selector | None
    is_external: bool = False
