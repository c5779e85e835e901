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


def sizes(text):
    """Nodes and dollars an hour, each time that the cluster is shown."""
    rows = re.findall(r"At \d\d:\d\d: (\d+) nodes?[^$]*\$([\d.]+)", text)
    return [(int(nodes), float(dollars)) for nodes, dollars in rows]


def row(text, title):
    return [float(each) for each in re.search(rf"{title} +\$?([\d.]+)\D+([\d.]+)", text).groups()]


def monday(until_hour, every_minute_from=None):
    week = Week("aws", with_features=True)
    with week.world:
        if every_minute_from:
            week.play_until(MONDAY + every_minute_from * HOUR)
            week.skips = False
        week.play_until(MONDAY + until_hour * HOUR)
    return week.totals


@pytest.mark.parametrize("cloud", ["aws", "oci"])
def test_the_demos_week_grows_shrinks_sleeps_and_returns_to_spot(cloud, caplog):
    console = Console(file=io.StringIO(), width=80)
    run_demo(console, cloud)
    text = console.file.getvalue()

    window, morning, afternoon, night, shortage, recovered = sizes(text)
    assert window[0] == 6
    # Three of the 24 web pods fill a node.
    assert morning[0] == shortage[0] == recovered[0] == 8
    assert afternoon[0] < morning[0]
    assert night == (0, 0)
    assert shortage[1] > 1.9 * recovered[1]
    for reason in ("--schedule asks", "pending pods", "at least $", "to sleep", "backed off"):
        assert reason in " ".join(text.split())
    ours, plain = row(text, "Bill")
    assert row(text, "Saved:")[0] == pytest.approx(plain - ours)
    assert ours < plain
    assert row(text, "Pods lost with a node") == [0, 0]
    assert len(text.splitlines()) <= 50
    assert not [each for each in caplog.records if each.name == "nodetide"]


def test_the_demo_takes_cluster_autoscalers_other_name_for_oci(nodetide, monkeypatch):
    clouds = []
    monkeypatch.setattr(
        "nodetide.cli.commands.demo.run_demo", lambda _, cloud: clouds.append(cloud)
    )

    nodetide("demo", "--cloud-provider=oci-oke")

    assert clouds == ["oci"]


def test_skipping_idle_stretches_changes_no_figure():
    """From the morning's window to the afternoon's consolidation. Both skip the night before."""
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
    ("flags", "added"),
    [(("--max-nodes-total=3",), 2), (("--cloud-provider=oci", "--max-nodes-total=3"), 2)],
)
def test_the_demo_autoscaler_finds_pending_pods_and_obeys_its_flags(flags, added):
    actions = demo_autoscaler(parse_settings(flags)).preview().plan.actions

    assert sum(each.target - each.current for each in actions if isinstance(each, Grow)) == added
