import io
import re

import pytest
from rich.console import Console

from nodetide.cli.demo.reconcile import demo_autoscaler
from nodetide.cli.demo.week import run_demo
from nodetide.model.plan import Grow
from nodetide.sandbox.aws import prices
from nodetide.sandbox.week.run import Week
from nodetide.sandbox.week.script import HOUR, MONDAY
from nodetide.settings import parse_settings


def totals(text):
    """Nodes, running pods and dollars an hour, each time that the cluster is shown."""
    rows = re.findall(r"total +(\d+) nodes?, (\d+) pods? +\$([\d.]+)", text)
    return [(int(nodes), int(pods), float(dollars)) for nodes, pods, dollars in rows]


def row(text, title):
    return [float(each) for each in re.search(rf"{title} +\$?([\d.]+)\D+([\d.]+)", text).groups()]


def monday(until_hour, every_minute_from=None):
    week = Week("aws", with_features=True)
    with week.world:
        if every_minute_from:
            list(week.play(MONDAY + every_minute_from * HOUR))
            week.skips = False
        list(week.play(MONDAY + until_hour * HOUR))
    return week.totals


@pytest.mark.parametrize(("cloud", "virtual_nodes", "their_pods"), [("aws", 0, 0), ("oci", 2, 3)])
def test_the_demos_week_grows_shrinks_sleeps_and_returns_to_spot(
    cloud, virtual_nodes, their_pods, caplog
):
    console = Console(file=io.StringIO(), width=200)
    run_demo(console, cloud)
    text = console.file.getvalue()

    rush, afternoon, night, shortage, recovered, _ = totals(text)
    # Three of the 24 web pods fill a node, and CoreDNS has two more.
    assert rush[:2] == shortage[:2] == recovered[:2] == (8 + virtual_nodes, 26 + their_pods)
    assert afternoon[0] < rush[0]
    assert night == (virtual_nodes, their_pods, 0)
    assert shortage[2] > 1.9 * recovered[2]
    assert len(set(re.findall(r"grow \S*(spot-.) from", text))) == 3
    for reason in ("waiting pods", "--schedule asks", "in a trade", "goes to sleep", "backed off"):
        assert reason in text
    assert text.count("virtual nodes") == (6 if virtual_nodes else 0)
    ours, plain = row(text, "The week")
    assert ours < plain
    assert row(text, "Sunday")[0] == 0
    assert "0 pods lost" in text
    assert not [each for each in caplog.records if each.name == "nodetide"]


def test_skipping_idle_stretches_changes_no_figure():
    """From the calendar's window to the afternoon's trade. The night before is skipped in both."""
    skipping, complete = monday(15), monday(15, every_minute_from=7.5)

    assert skipping.passes < complete.passes / 4
    assert skipping.bill == pytest.approx(complete.bill)
    assert sorted(skipping.waits.values()) == sorted(complete.waits.values())
    assert len(skipping.evicted) == len(complete.evicted) > 2


def test_the_weeks_bill_follows_from_the_prices(monkeypatch):
    usual = monday(1).bill
    for name in ("_USD_PER_CPU", "_USD_PER_GIB"):
        monkeypatch.setattr(prices, name, 10 * getattr(prices, name))

    assert monday(1).bill == pytest.approx(10 * usual, rel=0.01)
    assert usual > 0


@pytest.mark.parametrize(
    ("flags", "bought"),
    [(("--max-nodes-total=3",), 2), (("--cloud-provider=oci", "--max-nodes-total=3"), 2)],
)
def test_the_demo_autoscaler_finds_pods_waiting_and_obeys_its_flags(flags, bought):
    actions = demo_autoscaler(parse_settings(flags)).preview().plan.actions

    assert sum(each.target - each.current for each in actions if isinstance(each, Grow)) == bought
