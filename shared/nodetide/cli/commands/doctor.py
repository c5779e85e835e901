"""`nodetide doctor`: runs the checks, and prints each finding with its fix."""

import re
from argparse import Namespace

from rich.console import Console

from nodetide.cli.common import files
from nodetide.cli.common.messages import printable_line
from nodetide.cli.common.pass_input import as_deployed
from nodetide.cli.common.terminal import new_console, print_line
from nodetide.cli.doctor.checks import run_checks
from nodetide.cli.doctor.findings import Finding
from nodetide.model.errors import BadInput, NodetideError
from nodetide.model.text import count_of
from nodetide.runtime.reporting.json_output import VERSION

_STYLES = {"ok": "green", "warning": "yellow", "fault": "red"}


def execute(options: Namespace) -> None:
    if options.role is not None and not re.fullmatch(r"arn:[^:]+:iam::\d{12}:.+", options.role):
        raise BadInput(f"--role: {options.role!r} is not the ARN of a role")
    console, findings = new_console(), []
    with as_deployed(options, despite_outage=True) as settings:
        if options.role is not None and settings.cloud_provider != "aws":
            raise BadInput("--role names an IAM role, and is only for AWS")
        for finding in run_checks(settings, options.role):
            findings.append(finding)
            if options.output == "text":
                _print(console, finding)
    if options.output == "json":
        files.print_json({"version": VERSION, "findings": findings})
    if faults := sum(finding.status == "fault" for finding in findings):
        raise NodetideError(f"found {count_of(faults, 'fault')}")


def _print(console: Console, finding: Finding) -> None:
    text = f"{finding.status}: {finding.check}: {finding.message}"
    print_line(console, text, style=_STYLES[finding.status])
    if finding.fix:
        # Unwrapped, so that a command can be copied.
        console.out(f"  fix: {printable_line(finding.fix)}")
