import re

import pytest

from nodetide.cli.arguments import parse_command_line
from nodetide.cli.command_table import COMMANDS
from nodetide.version import __version__


def test_the_version_is_printed(nodetide):
    assert nodetide("--version") == (0, f"nodetide {__version__}\n", "")


@pytest.mark.parametrize("command", [each.name for each in COMMANDS])
def test_help_lists_each_command_and_each_has_its_own(nodetide, command):
    assert re.search(rf"\n    {command}\s", nodetide("--help").out)
    assert nodetide(command, "--help").out.startswith(f"usage: nodetide {command}")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "a command is needed"),
        ("paln", "unknown command 'paln' (did you mean plan?)"),
        ("version", "did you mean --version?"),
        ("--dry-run run", "the command comes first"),
        ("demo --dry-run", "demo takes only --cloud-provider"),
        ("run --onec", "unknown flag --onec (did you mean --once?)"),
        ("run -- --once", "--once must be an argument of its own"),
        ("plan --snapshto=a.json", "unknown flag --snapshto (did you mean --snapshot?)"),
        ("plan --once", "--once is an option of run, not of plan"),
        (
            "run -o json",
            "-o is an option of status, history, explain, plan, savings, snapshot, config",
        ),
        ("plan -o yaml", "invalid choice: 'yaml'"),
        ("plan --snapshot", "expected one argument"),
        ("invoke reconcile", "required: EVENT.json"),
        ("invoke other event.json", "invalid choice: 'other'"),
    ],
)
def test_a_faulty_command_line_gets_one_line(nodetide, line, cause):
    assert cause in nodetide(*line.split()).error()


def test_options_and_flags_mix_in_any_order():
    line = "plan -v 4 --scale-down-delay-after-add -1s -ojson --ok-total-unready-count 2 --dry-run"

    options = parse_command_line(line.split())

    assert options.output == "json"
    assert options.flags == line.replace("-ojson", "").split()[1:]
