"""`nodetide history`: prints the entries of the history ConfigMap."""

import time
from argparse import Namespace

from nodetide.cli.common import files
from nodetide.cli.common.installation import installation_for
from nodetide.cli.common.messages import tell
from nodetide.cli.common.options import seconds_of
from nodetide.cli.common.terminal import new_console, print_table
from nodetide.model import keys
from nodetide.model.errors import BadInput, NodetideError
from nodetide.runtime.reporting.history import Entry, decode_history
from nodetide.runtime.reporting.json_output import VERSION


def execute(options: Namespace) -> None:
    node = _node_in(options)
    seconds = None if options.since is None else seconds_of("--since", options.since)
    with installation_for(options) as (installation, cluster, _, clock):
        stored = cluster.read_config_map(installation.namespace, keys.HISTORY_CONFIG_MAP)
    try:
        everything = decode_history(stored)
    except ValueError as error:
        place = f"{installation.namespace}/{keys.HISTORY_CONFIG_MAP}"
        raise NodetideError(f"{place} is damaged, and will be started afresh: {error}") from None
    entries = [
        each
        for each in everything
        if (node is None or node in (each.node, each.instance))
        and (options.group is None or options.group in (each.group, each.group_name))
        and (seconds is None or each.at >= clock.now() - seconds)
    ]
    if options.output == "json":
        begins_at = everything[0].at if everything else None
        report = {"version": VERSION, "begins_at": begins_at, "entries": entries}
        files.print_json(report)
    elif entries:
        headers = ("TIME (UTC)", "EVENT", "GROUP", "NODE", "INSTANCE", "REASON")
        print_table(new_console(), headers, map(_row, entries))
    elif everything:
        tell(f"nothing matches in the history, which begins at {_time(everything[0].at)} UTC")
    else:
        why = "" if installation.data else ": this installation's release may not keep one"
        tell(f"the history is empty{why}")


def _node_in(options: Namespace) -> str | None:
    """Takes node/NAME out of the flags, since argparse cannot tell it from a flag's value."""
    subjects = [word for word in options.flags if word.lower().startswith(("node/", "nodes/"))]
    options.flags = [word for word in options.flags if word not in subjects]
    if len(subjects) + (options.group is not None) > 1:
        raise BadInput("give one node/NAME or one --group, not several")
    name = subjects[0].partition("/")[2] if subjects else None
    if "" in (name, options.group):
        raise BadInput("the name of the node or the group is empty")
    return name


def _row(entry: Entry) -> tuple[str, ...]:
    names = (entry.group_name or entry.group, entry.node, entry.instance)
    reason = ": ".join(filter(None, (entry.cause, entry.reason)))
    return _time(entry.at), entry.event, *(name or "-" for name in names), reason


def _time(at: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(at))
