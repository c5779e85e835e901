"""What the user reads: the cost beforehand, and afterwards a report in Markdown."""

import math
import re
import time
from collections.abc import Iterator

import msgspec

from nodetide.cli.common.messages import printable_line
from nodetide.cli.common.wording import dollars
from nodetide.cli.explain.nodes import explain_node
from nodetide.cli.explain.pods import explain_pod
from nodetide.cluster.client.api import Api, translating
from nodetide.cluster.client.failures import Call
from nodetide.model.durations import format_duration
from nodetide.model.errors import NodetideError
from nodetide.model.groups import Fleet
from nodetide.settings.published import portable_arguments
from nodetide.version import __version__
from tools.smoke.choice import Choice
from tools.smoke.job import Job, events_of
from tools.smoke.run import Run, Verdict

_MOST_EVENTS = 10
_PRIVATE = {
    r"https?://[^\s\"]+": "URL",
    r"(?<![\w-])[0-9]{12}(?![\w-])": "ACCOUNT",
    r"(ocid1\.\w+)\.[\w.-]*(\w{8})": r"\1...\2",
    r"(Encoded authorization failure message:) \S+": r"\1 ...",
}


def offer(choice: Choice, job: Job) -> Iterator[str]:
    template, size = choice.template, choice.template.group.size
    hourly, minutes = template.price.usd_per_hour, math.ceil(choice.expected_seconds / 60)
    longest = math.ceil((choice.scale_up_limit + choice.scale_down_limit) / 60)
    yield (
        f"One small pod in the namespace {job.namespace} will wait for a new node of "
        f"{template.id}, which is at {size.target} of at most {size.maximum}."
    )
    if choice.alike:
        yield f"No label rules out {', '.join(choice.alike)}, so the node may come from there."
    yield (
        f"Time: about {minutes} minutes, of which the scale-down timers take "
        f"{format_duration(choice.timer_seconds)}. It times out after about {longest} minutes."
    )
    yield (
        f"Cost: about {dollars(hourly * minutes / 60)}, for one {template.machine.instance_type} "
        f"at {dollars(hourly)} an hour (price source: {template.price.source})."
    )
    yield "Other pods may be scheduled on that node, and are then moved or keep it, as on any node."


@translating()
def kubernetes_version(api: Api) -> str:
    return str(api.read(Call("get", "", "version"), {}, msgspec.json.decode)["gitVersion"])


def report(
    run: Run, verdict: Verdict, left: list[str], version: str, kubernetes: str, api: Api
) -> str:
    settings, template = run.pass_input.settings, run.choice.template
    flags = portable_arguments(settings)
    machine = f"{template.machine.instance_type}, {template.group.cloud.capacity_type}"
    facts = [
        f"nodetide:   {printable_line(version)} (tested from {__version__})",
        f"Kubernetes: {kubernetes}",
        f"Cloud:      {settings.cloud_provider}",
        f"Flags:      {' '.join(flags)}",
        f"Group:      {run.group_id} ({machine})",
        f"Started:    {time.strftime('%Y-%m-%d %H:%M:%S UTC', time.gmtime(run.started_at))}",
    ]
    sections = {
        "Verdict": [f"{verdict.word}: {printable_line(verdict.why)}"],
        "Set-up": facts,
        "Timeline": list(_timeline(run)),
        "Left behind": left or ["nothing"],
    }
    if verdict.word != "PASS":
        sections |= {"nodetide's reasons": list(_reasons(run)), "Events": list(_events(run, api))}
    # Indented, so that Markdown takes no message for markup.
    blocks = (
        f"### {title}\n\n" + "\n".join(f"    {line}" for line in lines)
        for title, lines in sections.items()
        if lines
    )
    return masked("\n\n".join([f"## nodetide smoke test: {verdict.word}", *blocks]))


def masked(text: str) -> str:
    """Without URLs, AWS account numbers and whole OCIDs, which messages may quote."""
    for pattern, replacement in _PRIVATE.items():
        text = re.sub(pattern, replacement, text)
    return text


def surplus(run: Run, fleet: Fleet) -> Iterator[str]:
    """The groups that are larger than before the test."""
    earlier = {group.id: group.size.target for group in run.before.groups}
    for group in fleet.groups:
        is_tested = group.id in (run.choice.template.id, *run.choice.alike)
        if is_tested and group.size.target > earlier[group.id]:
            wait = format_duration(run.choice.timer_seconds)
            yield (
                f"{group.id} is at {group.size.target}, and was at {earlier[group.id]}. A working "
                f"nodetide removes a node that is unneeded for {wait}: check that it does."
            )


def _timeline(run: Run) -> Iterator[str]:
    yield f"{'AT':>7} {'TOOK':>7}"
    previous = 0
    for what, at in run.timeline.items():
        seconds = round(at - run.started_at)
        yield f"{format_duration(seconds):>7} {format_duration(seconds - previous):>7}  {what}"
        previous = seconds


def _reasons(run: Run) -> Iterator[str]:
    """The reasons that nodetide gives for the cluster as last read before the clean-up."""
    decision = run.pass_input.decision()
    lines = [*decision.plan.warnings]
    lines += [f"group {g.group}: {g.hold}" for g in decision.plan.groups if g.hold]
    if pod := run.pod:
        explained = explain_pod(decision, pod)
        lines.append(f"pod: {explained.reason.code}: {explained.reason.message}")
        fits = (each for each in explained.groups if each.group == run.group_id)
        lines += [f"pod, on {run.group_id}: {why}" for each in fits for why in each.obstacles]
    for node in decision.inventory.nodes:
        is_new = node.name not in run.before.by_name
        if node.name == run.node_name or (is_new and node.group and node.group.id == run.group_id):
            reasons = explain_node(decision, node).reasons
            lines += [f"node {node.name}: {each.code}: {each.message}" for each in reasons]
    return map(printable_line, lines)


def _events(run: Run, api: Api) -> Iterator[str]:
    settings, job = run.pass_input.settings, run.job
    subjects = [
        ("Job", job.name, job.namespace),
        ("Pod", run.pod_name, job.namespace),
        ("Node", run.node_name, "default"),
        ("ConfigMap", settings.status_config_map_name, settings.namespace),
    ]
    try:
        for kind, name, namespace in (each for each in subjects if each[1]):
            events = sorted(events_of(api, kind, name, namespace), key=lambda each: each.at)
            for event in [each for each in events if each.at >= run.started_at - 1][-_MOST_EVENTS:]:
                at = format_duration(max(0, round(event.at - run.started_at)))
                yield f"{at:>7}  {printable_line(f'{kind} {event.reason}: {event.message}')}"
    except NodetideError as error:
        yield f"not read: {error}"
