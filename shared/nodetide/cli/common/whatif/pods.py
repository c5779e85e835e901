"""Creates the pods that a controller would, and recounts budgets when pods are removed."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.pods import Pod, PodDisruptionBudget
from nodetide.model.storage import Claim, Storage
from nodetide.planning import PodDisruptionBudgets
from nodetide.runtime.results import PassInput


def pending_copies(
    inputs: PassInput, originals: Iterable[tuple[Pod, str]]
) -> tuple[list[Pod], Storage]:
    """Returns a pending copy of each pod under its new name, and the storage with their claims."""
    storage = inputs.world.cluster.storage
    claims = dict(storage.claims)
    created_at = inputs.at - inputs.settings.new_pod_scale_up_delay - 1
    copies = [
        Pod(
            uid=f"what-if/{pod.shape.namespace}/{name}",
            name=name,
            shape=pod.shape,
            created_at=created_at,
            scheduling="Unschedulable",
            grace_seconds=pod.grace_seconds,
            owner=pod.owner,
            annotations={k: v for k, v in pod.annotations.items() if k != keys.SCALE_UP_DELAY},
            claims=_claims_of_copy(pod, name, storage, claims),
            local_volumes=pod.local_volumes,
            host_paths=pod.host_paths,
            wants_surge=pod.wants_surge,
        )
        for pod, name in originals
    ]
    return copies, replace(storage, claims=claims)


def _claims_of_copy(
    pod: Pod, name: str, storage: Storage, claims: dict[str, Claim]
) -> tuple[str, ...]:
    """Returns the copy's claims. Adds ephemeral ones, and a StatefulSet's missing, to `claims`."""
    names, namespace = [], pod.shape.namespace
    for old in pod.claims:
        new, is_ephemeral = old, False
        if pod.is_stateful and old.endswith(f"-{pod.name}"):
            new = old.removesuffix(pod.name) + name
        elif is_ephemeral := old.startswith(f"{pod.name}-"):
            new = name + old.removeprefix(pod.name)
        claim = storage.claims.get(f"{namespace}/{old}")
        if claim and (is_ephemeral or f"{namespace}/{new}" not in storage.claims):
            storage_class = storage.classes.get(claim.storage_class)
            if storage_class and not storage_class.waits_for_consumer:
                continue  # Its driver chooses a zone, which cannot be predicted.
            claims[f"{namespace}/{new}"] = replace(
                claim, volume_name="", bound=False, lost=False, deleting=False, selected_node=""
            )
        names.append(new)
    return tuple(names)


def budgets_without(
    budgets: Sequence[PodDisruptionBudget], gone: Sequence[Pod], *, scaled: bool
) -> list[PodDisruptionBudget]:
    """Recounts the budgets without these pods. If `scaled`, the pods are no longer expected."""
    lost = PodDisruptionBudgets(budgets).disruptions(pod for pod in gone if pod.ready)
    result = []
    for budget in budgets:
        fewer = lost[budget]
        healthy, desired = max(budget.current_healthy - fewer, 0), budget.desired_healthy
        if scaled and fewer and desired > healthy:
            # The status does not say, but such a budget is likely a percentage or maxUnavailable.
            desired = max(desired - fewer, 0)
        allowed = min(budget.disruptions_allowed, max(healthy - desired, 0))
        after = replace(
            budget, current_healthy=healthy, desired_healthy=desired, disruptions_allowed=allowed
        )
        result.append(after if fewer else budget)
    return result
