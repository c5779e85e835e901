"""Adds the nodes that groups lack for their own minimum, or for that of --schedule."""

from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.provisioning.demand import Demand
from nodetide.planning.provisioning.provisioner import Provisioner


def provision_minimums(capacity: Capacity, provisioner: Provisioner, plan: PlanBuilder) -> None:
    scale_up = provisioner.scale_up
    for template in capacity.templates:
        group, scheduled = template.group, template.group.scheduled
        own = group.size.minimum if group.settings.enforce_node_group_min_size else 0
        if (lacking := max(own, scheduled.minimum) - scale_up.size(template)) <= 0:
            continue
        reason = f"to reach the minimum of {own}"
        if scheduled.minimum >= own:
            reason = f"as --schedule asks for {scheduled.minimum} until {scheduled.minimum_until}"
        provisioner.provision(
            Demand(nodes={template: -(-lacking // template.weight)}, reason=reason)
        )
        if scale_up.size(template) < scheduled.minimum:
            plan.warn(
                f"group {group.id} stays below the {scheduled.minimum} that --schedule asks for: "
                f"{scale_up.why_no_headroom(template)}"
            )
