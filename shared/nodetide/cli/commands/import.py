"""`nodetide import`: writes the parameters of `make deploy` from Cluster Autoscaler's flags."""

import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from nodetide.cli.common import files
from nodetide.cli.common.messages import logging_to_stderr, tell
from nodetide.cli.importing import other_tools
from nodetide.cli.importing.arguments import arguments_of
from nodetide.cli.importing.cut_over import cut_over_for
from nodetide.cli.importing.flags import import_flags
from nodetide.cli.importing.parameters import group_notes, parameters_file
from nodetide.cli.importing.source import find_source, minor_version, workloads_in
from nodetide.cluster.decode.cluster_autoscaler import runs_cluster_autoscaler
from nodetide.cluster.operations.administration import Administration, Workload
from nodetide.cluster.protocol import Endpoint
from nodetide.model.errors import BadInput
from nodetide.runtime import bootstrap
from nodetide.settings import Settings
from nodetide.settings.inputs import MANIFESTS

_PLACEHOLDER = "<CONTEXT>"
_CLUSTER_UNSEEN = "the cluster was not read, so aws-node-termination-handler was not looked for"
_CONTEXT_UNKNOWN = f"replace {_PLACEHOLDER} in any kubectl command with the cluster's context"


def execute(options: Namespace) -> None:
    if options.output in ("json", "yaml", "text"):
        raise BadInput("the parameters are always YAML, and -o names a file, as in -o params.yaml")
    settings = bootstrap.load_settings(options.flags)
    with logging_to_stderr(settings.v):
        if options.output == "-":
            files.print_bytes(_import(options, settings))
        else:
            files.save(options.output, lambda: _import(options, settings))
            tell(f"saved {options.output}, for make deploy PARAMS={options.output}")


def _import(options: Namespace, settings: Settings) -> bytes:
    if options.manifest is None:
        place, (workloads, seen, endpoint) = "the cluster", _read_cluster(settings)
        # --kubernetes sends the calls to a server that is not the context's.
        context = "" if settings.kubernetes else endpoint.context
        name = endpoint.context or settings.cluster_name
        origin = f"the cluster {name} at {endpoint.server}" if name else endpoint.server
    else:
        place, seen = files.name_of(options.manifest), [_CLUSTER_UNSEEN]
        workloads = workloads_in(files.read(options.manifest, MANIFESTS), place)
        context, origin = settings.context, place
    source = find_source(workloads, options.deployment, place)
    minor = minor_version(source, options.autoscaler_version)
    try:
        imported = import_flags(arguments_of(source), minor)
    except BadInput as error:
        raise BadInput(f"{source.title}: {error}") from None
    for_kubectl = _for_kubectl(settings, context)
    cut_over = cut_over_for(source, live=options.manifest is None, options=for_kubectl)
    notes = [
        *imported.notes,
        *group_notes(imported),
        *other_tools.manager_notes(source.workload),
        *cut_over.notes,
        *([] if context else [_CONTEXT_UNKNOWN]),
        *seen,
    ]
    for note in notes:
        tell(f"note: {note}")
    steps = [f"To cut over: {cut_over.stop}", f"To roll back: {cut_over.start}"]
    for step in steps:
        tell(step)
    return parameters_file(source, origin, minor, imported, notes, steps)


def _for_kubectl(settings: Settings, context: str) -> list[str]:
    """Returns kubectl's flags. They always name a context, as the current one may change."""
    # Two files may give one name to different clusters. kubectl's flag takes only one file.
    path = settings.kubeconfig or (os.environ.get("KUBECONFIG", "") if context else "")
    file = (
        [f"--kubeconfig={Path(path).expanduser().absolute()}"]
        if path and os.pathsep not in path
        else []
    )
    return [*file, f"--context={context or _PLACEHOLDER}"]


def _read_cluster(settings: Settings) -> tuple[Sequence[Workload], list[str], Endpoint]:
    clock = bootstrap.SystemClock()
    connection = bootstrap.open_connection(settings, clock)
    workloads = Administration(connection, clock).workloads(_matters)
    notes = [*other_tools.termination_handler_notes(workloads)]
    return workloads, notes, connection.endpoint


def _matters(workload: Workload) -> bool:
    is_autoscaler = any(map(runs_cluster_autoscaler, workload.containers))
    return is_autoscaler or other_tools.runs_termination_handler(workload)
