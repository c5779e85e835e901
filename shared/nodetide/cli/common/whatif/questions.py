"""Reads --add-group, --scale and --lose-zone, and applies them in that order."""

import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec import Struct

from nodetide.cli.common.whatif.groups import add_group_to, model_group, new_group
from nodetide.cli.common.whatif.replicas import Workload, find_replicas, scale
from nodetide.cli.common.whatif.sizing import offline_sizer
from nodetide.cli.common.whatif.zones import (
    LostPod,
    before_deletion,
    lose_zone,
    lost_pods,
    names_of_zone,
)
from nodetide.cli.common.wording import dollars
from nodetide.model.errors import BadInput
from nodetide.model.groups import Group
from nodetide.model.text import count_of
from nodetide.planning import price_of
from nodetide.runtime.autoscaler import Autoscaler
from nodetide.runtime.results import PassInput

_GROUP = re.compile(r"([^=,]+?)\s*=\s*([\w.-]+)(?:\s*,\s*like\s*=\s*(.+?))?(\s*,\s*min\s*=\s*0)?")
_SCALE = re.compile(r"([\w.]+)/(?:([\w.-]+)/)?([\w.-]+)\s*=\s*([0-9]{1,20})")
_KINDS = {
    **dict.fromkeys(("deploy", "deployment", "deployments"), "deploy"),
    **dict.fromkeys(("sts", "statefulset", "statefulsets"), "sts"),
}
_MOST_REPLICAS = 150_000
"""As many pods as Kubernetes supports in a cluster."""
_PRICES = {"file": "from --prices", "estimate": "an estimate"}


class Question(Struct, frozen=True):
    """Its JSON form is public, so only add fields."""

    option: str
    text: str
    lost_pods: tuple[LostPod, ...] = ()


class WhatIfOptions(NamedTuple):
    """The parsed what-if options, each keyed by the text that the user wrote."""

    groups: dict[str, tuple[str, str, str | None, bool]]
    replicas: dict[str, tuple[Workload, int]]
    zones: dict[str, str]


def parse_options(options: Namespace) -> WhatIfOptions:
    """Parses the options. It needs no cluster, so a typo is reported before anything is read."""
    asked = WhatIfOptions(
        {}, {}, {f"--lose-zone={text}": text.strip() for text in options.lose_zone}
    )
    for text in options.add_group:
        with _naming(option := f"--add-group={text}"):
            if not (match := _GROUP.fullmatch(text.strip())):
                raise BadInput("write NAME=TYPE or NAME=TYPE,like=GROUP, as in big=m6i.4xlarge")
            asked.groups[option] = match[1], match[2], match[3], bool(match[4] or not match[3])
    for text in options.scale:
        with _naming(option := f"--scale={text}"):
            match = _SCALE.fullmatch(text.strip())
            if not (match and (kind := _KINDS.get(match[1].lower().removesuffix(".apps")))):
                raise BadInput("write deploy/NAME=N, deploy/NAMESPACE/NAME=N, or the same with sts")
            asked.replicas[option] = Workload(kind, match[2] or "", match[3]), int(match[4])
            if sum(number for _, number in asked.replicas.values()) > _MOST_REPLICAS:
                raise BadInput(f"a cluster holds at most {_MOST_REPLICAS:,} pods")
    return asked


def apply_options(
    inputs: PassInput, asked: WhatIfOptions, live: Autoscaler | None = None
) -> tuple[PassInput, list[Question]]:
    """Applies the options to the input. With `live`, the cloud sizes and prices new groups."""
    inputs, groups = _with_groups(inputs, asked, live)
    inputs, replicas = _with_replicas(inputs, asked)
    inputs, zones = _without_zones(inputs, asked)
    return inputs, [*groups, *replicas, *zones]


@contextmanager
def _naming(option: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{option}: {error}") from None


def _with_groups(
    before: PassInput, asked: WhatIfOptions, live: Autoscaler | None
) -> tuple[PassInput, list[Question]]:
    inputs, questions = before, []
    size = live.estimate_type if live else offline_sizer(before)
    for option, (name, instance_type, like, from_zero) in asked.groups.items():
        with _naming(option):
            model = model_group(before, instance_type, like, size)
            group = new_group(before, name, instance_type, model, size, from_zero=from_zero)
            inputs = add_group_to(inputs, group, live)
        questions.append(Question(option, _about_group(group, model, inputs)))
    return inputs, questions


def _about_group(group: Group, model: Group, inputs: PassInput) -> str:
    (machine,) = group.machines
    price = price_of(group, machine, inputs.world)
    source = _PRICES.get(price.source, "the cloud's price")
    return (
        f"there were a group {group.id} of {group.size.minimum} to {group.size.maximum} "
        f"{group.capacity_type} {machine.instance_type} nodes, like {model.title}, "
        f"at {dollars(price.usd_per_hour)} an hour each ({source})"
    )


def _with_replicas(inputs: PassInput, asked: WhatIfOptions) -> tuple[PassInput, list[Question]]:
    view, questions = inputs.world.cluster, dict[Workload, Question]()
    for option, (wanted, replicas) in asked.replicas.items():
        with _naming(option):
            workload, pods = find_replicas(view, wanted)
            if workload in questions:
                raise BadInput(f"{questions[workload].option} scales it too: give only one")
        inputs = scale(inputs, pods, replicas)
        text = f"{workload} had {count_of(replicas, 'replica')}, not {len(pods):,}"
        questions[workload] = Question(option, text)
    return inputs, list(questions.values())


def _without_zones(inputs: PassInput, asked: WhatIfOptions) -> tuple[PassInput, Sequence[Question]]:
    before, losses = inputs.world, {}
    for option, zone in asked.zones.items():
        with _naming(option):
            inputs, losses[option] = lose_zone(inputs, names_of_zone(before, zone))
    verdicts = inputs.plan().pods if losses else ()
    earlier = before_deletion(inputs, losses.values()).plan().pods if losses else ()
    return inputs, [
        Question(
            option,
            f"zone {asked.zones[option]} were lost, with {count_of(len(loss.nodes), 'node')} "
            f"and {count_of(len(loss.pods), 'pod')}, not counting DaemonSets",
            tuple(lost_pods(loss, before.cluster, verdicts, earlier)),
        )
        for option, loss in losses.items()
    ]
