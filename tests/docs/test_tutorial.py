import pytest

from tests.docs.pages import Step, steps_in, tokens_of
from tests.docs.terminals import Terminals
from tools.paths import ROOT


@pytest.mark.usefixtures("start_control_plane")
def test_the_tutorial_works_as_written_and_leaves_nothing_behind():
    tokens = tokens_of(ROOT / "docs" / "tutorial.md")
    first, *steps = (step for token in tokens for step in steps_in(token))
    assert len(steps) > 10

    with Terminals() as terminals:
        greeting = terminals.start_sandbox(first.command)
        assert first.matches(greeting), greeting
        for step in steps:
            if step.command.startswith("nodetide run "):
                terminals.start_nodetide(step.command)
            else:
                terminals.follow(step)
        refusal = "interrupt: there is no spot node named 'typo': choose from ip-..."
        terminals.follow(Step("interrupt typo", refusal), statuses=[1])

    assert not terminals.directory.exists()


@pytest.mark.parametrize(
    ("shown", "matches"),
    [
        ("Nodes (2)\n...\n  ip-...   Ready ...", True),
        ("... Ready for 1s", True),
        ("Nodes (3)", False),
        ("Nodes", False),
        ("... Ready ...\nNodes (2)", False),
        ("... Ready ...\n... Ready ...", False),
    ],
)
def test_shown_output_may_differ_only_in_spacing_durations_and_omissions(shown, matches):
    printed = "Nodes (2)\nother\nip-10-0-1-9.ec2.internal Ready for 1m5s\n"
    assert Step("", shown).matches(printed) is matches
