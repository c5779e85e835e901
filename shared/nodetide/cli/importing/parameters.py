"""Writes the file for `make deploy PARAMS=`, with the notes and the cut-over as comments."""

import re
import textwrap
from collections.abc import Iterator, Sequence

import yaml

from nodetide.cli.common.messages import printable_line
from nodetide.cli.importing.flags import ImportedFlags
from nodetide.cli.importing.source import Source
from nodetide.settings import Settings
from nodetide.settings.inputs import ARGUMENTS

_PLAIN = re.compile(r"[\w=:,./*&+@-]*", re.ASCII)
_ARGS_KEYS = {"aws": "AutoscalerArgs:", "oci": "autoscaler_args:"}
_CLUSTER_TAG = "k8s.io/cluster-autoscaler/"
_ANY_GROUP_NAMED = "arn:*:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/"


def group_notes(imported: ImportedFlags) -> Iterator[str]:
    settings = imported.settings
    if settings.cloud_provider != "aws":
        return
    if "nodes" in imported.to_fix:
        yield f"once --nodes is fixed, add {_ANY_GROUP_NAMED}<NAME> to ExtraGroupArns"
    if imported.to_fix & {"nodes", "node-group-auto-discovery"}:
        return
    tags = settings.auto_discovery.tags
    if not (tags or settings.nodes):
        yield (
            "no flag names a group, so the function will manage those tagged "
            f"{_CLUSTER_TAG}enabled and {_CLUSTER_TAG}<CLUSTER>"
        )
    elif tags and not any(k.startswith(_CLUSTER_TAG) and not k.endswith("/enabled") for k in tags):
        yield (
            f"the function may resize only groups tagged {_CLUSTER_TAG}<CLUSTER>, and those in "
            "ExtraGroupArns: `nodetide doctor` names any that lack both"
        )


def parameters_file(
    source: Source,
    origin: str,
    minor: int,
    imported: ImportedFlags,
    notes: Sequence[str],
    steps: Sequence[str],
) -> bytes:
    lines = _comment(f"From {source.title}, Cluster Autoscaler 1.{minor}.")
    lines += _comment(f"Found in {origin}.")
    if region := source.environment.get("AWS_REGION") or source.environment.get("OCI_REGION"):
        lines += _comment(f"It runs in {region}.")
    for note in notes:
        lines += ["#", *_comment(f"Note: {note}.")]
    lines += ["#", *(f"# {printable_line(step)}" for step in steps)]
    lines += [_ARGS_KEYS[imported.settings.cloud_provider]]
    lines += ["  # Remove this once the logs show what you expect."]
    lines += _items(["--dry-run"])
    if imported.pinned:
        lines += [
            f"  # The defaults of 1.{minor}, where nodetide's differ.",
            *_items(imported.pinned),
        ]
    lines += [f"  # The {source.workload.kind}'s own.", *_items(imported.kept)]
    match imported.settings.cloud_provider:
        case "aws":
            lines += _for_aws(imported.settings)
        case "oci":
            lines += _for_oci(source, imported.settings)
    return "".join(f"{line}\n" for line in lines).encode()


def _for_aws(settings: Settings) -> list[str]:
    """Lists the groups of --nodes in ExtraGroupArns, as they may lack the tag the role needs."""
    arns = [_ANY_GROUP_NAMED + each.id for each in settings.nodes]
    return ["ExtraGroupArns:", *_items(arns)] if arns else []


def _for_oci(source: Source, settings: Settings) -> list[str]:
    known = [source.environment.get("OCI_COMPARTMENT_ID")]
    known += [rule.compartment for rule in settings.auto_discovery.pools]
    compartment = {"compartment_id": next(filter(None, known), None)}
    return [
        "# Fill in what is null: the pools' compartment, and subnets that reach the cluster.",
        *yaml.safe_dump(compartment | {"subnet_ids": None}).splitlines(),
    ]


def _comment(text: str) -> list[str]:
    wrapped = textwrap.wrap(
        printable_line(text), 98, break_long_words=False, break_on_hyphens=False
    )
    return [f"# {line}" for line in wrapped]


def _items(values: Sequence[str]) -> list[str]:
    return [f"  {line}" for value in values for line in _item(value).splitlines()]


def _item(value: str) -> str:
    """Returns a YAML list item, quoted unless it is plain, that also works in NODETIDE_ARGS."""
    style = None if _PLAIN.fullmatch(value) else "'"
    return yaml.safe_dump([value], default_style=style, allow_unicode=True, width=ARGUMENTS.size)
