"""`nodetide explain`: prints why a pod, request or buffer is pending, or why a node stays."""

from argparse import Namespace

import msgspec

from nodetide.cli.common import files
from nodetide.cli.common.pass_input import pass_input_for
from nodetide.cli.common.terminal import new_console, print_mode
from nodetide.cli.explain.buffers import BufferExplanation, explain_buffer
from nodetide.cli.explain.nodes import NodeExplanation, explain_node
from nodetide.cli.explain.pods import PodExplanation, explain_pod
from nodetide.cli.explain.requests import RequestExplanation, explain_request
from nodetide.cli.explain.subjects import (
    Subject,
    find_buffer,
    find_node,
    find_pod,
    find_request,
    parse_subject,
)
from nodetide.cli.explain.text import print_buffer, print_node, print_pod, print_request
from nodetide.planning import Decision
from nodetide.runtime.reporting.json_output import VERSION


def execute(options: Namespace) -> None:
    subject = parse_subject(options.subject, options.pod_namespace)
    with pass_input_for(options) as inputs:
        explanation = _explain(inputs.decision(), subject)
    if options.output == "json":
        heading = {"version": VERSION, "at": inputs.at, "standby": inputs.standby}
        files.print_json(heading | msgspec.to_builtins(explanation))
        return
    console = new_console()
    print_mode(console, inputs.mode)
    if isinstance(explanation, PodExplanation):
        print_pod(console, explanation)
    elif isinstance(explanation, BufferExplanation):
        print_buffer(console, explanation)
    elif isinstance(explanation, RequestExplanation):
        print_request(console, explanation, inputs.at)
    else:
        print_node(console, explanation, inputs.at)


def _explain(
    decision: Decision, subject: Subject
) -> PodExplanation | NodeExplanation | RequestExplanation | BufferExplanation:
    if subject.kind == "buffer":
        return explain_buffer(decision, find_buffer(decision.inventory, subject))
    if subject.kind == "provreq":
        return explain_request(decision, find_request(decision.inventory, subject))
    if subject.kind == "pod":
        return explain_pod(decision, find_pod(decision.inventory.world.cluster, subject))
    return explain_node(decision, find_node(decision.inventory, subject))
