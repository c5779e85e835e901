import base64
import gzip
import hashlib
import json
from math import inf

import pytest

from nodetide.model.errors import Refused, TryLater
from nodetide.runtime import bootstrap
from nodetide.runtime.reporting import history as stored
from nodetide.runtime.reporting.history import Entry, History
from nodetide.sandbox.faults import Crash
from tests.runtime.records import GROW
from tests.support.clouds import CLOUDS
from tests.support.embedded import BIG, occupy, put_config_map, scale_in

PLACE = ("kube-system", "nodetide-history")
QUICK = ("--scale-down-unneeded-time=0s", "--scale-down-delay-after-add=0s")
LIFE = ["scale-up", "joined", "drain", "removed"]


def entries(world):
    return stored.decode_history(world.cluster.config_maps.get(PLACE))


def events(world):
    return [each.event for each in entries(world)]


def is_history(call):
    return "report" in call.params and call.params["report"].name == PLACE[1]


def live_and_go(world):
    """Returns the node that was added and removed."""
    world.deploy("app", cpu=BIG)
    world.run(5, every=30, until=lambda: world.running("app"))
    (node,) = world.nodes("g")
    world.remove("app")
    world.run(5, every=20, until=lambda: not world.nodes("g"))
    world.run(1, every=30)
    return node


@pytest.fixture
def cloud(request):
    cloud = CLOUDS[getattr(request, "param", "aws")](fresh=True)
    with cloud.world:
        cloud.add_group("g", (0, 0, 5), cheap=True)
        cloud.configure(*QUICK)
        yield cloud


@pytest.fixture
def history(cloud, nodetide, monkeypatch):
    monkeypatch.setattr(bootstrap, "open_cluster", lambda *_, **__: cloud.world.cluster)
    monkeypatch.setattr(bootstrap, "SystemClock", lambda: cloud.world.clock)
    return lambda *words: json.loads(nodetide("history", *words, "-o", "json").out)["entries"]


@pytest.mark.parametrize("cloud", CLOUDS, indirect=True)
def test_next_day_it_tells_why_a_node_came_and_went(cloud, history, nodetide):
    node = live_and_go(cloud.world)
    cloud.world.clock.sleep(86_400)

    joined, drain, removed = history(f"node/{node.name}")
    assert [each["event"] for each in history("--group", "g")] == LIFE
    assert "for 1 pending pod" in joined["reason"]
    assert removed["reason"] == drain["reason"] and "it is empty" in removed["reason"]
    assert [each["cause"] for each in (joined, drain, removed)] == ["", "unneeded", "unneeded"]
    assert (removed["instance"], removed["group"]) == (node.instance_id, joined["group"])
    assert history(f"node/{node.instance_id}", "--since", "25h") == [joined, drain, removed]
    assert history("--since", "23h") == history("--group=other") == []
    assert nodetide("history").out.count(node.instance_id) == 3


@pytest.mark.parametrize("cloud", CLOUDS, indirect=True)
def test_a_repeated_notice_gives_no_second_entry(cloud):
    world = cloud.world
    world.deploy("app", cpu=BIG)
    world.run(5, every=30, until=lambda: world.running("app"))
    (node,) = world.node_names("g")
    cloud.interrupt(cloud.managed["g"].instances[0])
    notices = world.take_events()
    for _ in range(2):
        world.deliver(notices)
    world.run(4, every=30)

    _, *told = (each for each in entries(world) if each.node == node)
    last = "detached" if cloud.name == "aws" else "removed"
    assert [each.event for each in told] == ["drain", last]
    assert all(each.reason.startswith("the cloud is reclaiming it") for each in told)


def test_a_node_that_its_group_terminates_is_removed_once_the_hook_lets_it(cloud):
    world = cloud.world
    group = cloud.add_group("hooked", (0, 1, 1))
    world.aws.add_hook(group, "nodetide-terminate", heartbeat=300)
    cloud.configure("--terminate-hook")
    (node,) = world.node_names()
    occupy(world, [node])
    scale_in(world, group.instances[0])
    world.deliver()
    assert [each.event for each in entries(world) if each.node == node] == ["drain"]
    world.run(5, every=30)
    assert [each.event for each in entries(world) if each.node == node] == ["drain", "removed"]


@pytest.mark.parametrize("error", [Crash(), TryLater("no answer")])
def test_a_kill_or_a_lost_reply_after_each_write_doubles_nothing(cloud, error):
    cloud.world.faults.after("write_report", error, when=is_history, times=inf)
    live_and_go(cloud.world)
    assert events(cloud.world) == LIFE


def test_a_drain_whose_pass_was_killed_is_recorded_from_its_node(cloud):
    def starts_one(call):
        return is_history(call) and "drain" in [
            each.event for each in stored.decode_history(call.params["report"])
        ]

    cloud.world.faults.before("write_report", Crash(), when=starts_one)
    live_and_go(cloud.world)
    assert events(cloud.world) == LIFE


@pytest.mark.parametrize("error", [Crash(), Refused("no")])
def test_a_scale_up_that_did_not_happen_is_not_recorded(cloud, error):
    cloud.world.deploy("app", cpu=BIG)
    cloud.world.faults.before(GROW, error)
    cloud.world.invoke()
    assert events(cloud.world) == []


def test_overlapping_writers_keep_each_others_entries(cloud):
    world = cloud.world
    ours, theirs = (History(world.cluster, world.settings) for _ in range(2))
    a, both, b = (Entry(at, "drain", instance=f"i-{at}") for at in (1, 2, 3))
    ours.add([a, both])
    theirs.add([both, b])
    world.faults.after("read_report", lambda _: theirs.write())
    ours.write()
    assert entries(world) == [a, both, b]


def test_nodes_fill_a_groups_scale_ups_in_turn():
    orders = [Entry(at, "scale-up", "g", reason=why, size=1) for at, why in enumerate("ab")]
    nodes = [Entry(60 + n, "joined", "g", f"n{n}", f"i-{n}", "none", 1) for n in range(3)]
    told = stored.merged(stored.merged(orders, nodes[:1], 900), nodes, 900)
    assert [each.reason for each in told[2:]] == ["a", "b", "none"]


def test_the_stored_format_is_read_with_or_without_later_fields(cloud):
    text = b'[{"at":1,"event":"drain","node":"n","reason":"why"},{"at":2,"event":"new","x":1}]'
    data = {"history.json.gz.base64": base64.b64encode(gzip.compress(text)).decode()}
    put_config_map(cloud.world, PLACE[1], **data)
    assert entries(cloud.world) == [Entry(1, "drain", node="n", reason="why"), Entry(2, "new")]


def test_a_damaged_history_is_reported_and_then_started_afresh(cloud, history, nodetide):
    cloud.world.invoke()
    put_config_map(cloud.world, PLACE[1], **{stored.KEY: "é, not base64"})
    assert "is damaged" in nodetide("history").error(1)
    live_and_go(cloud.world)
    assert events(cloud.world) == LIFE


def test_a_history_that_cannot_be_read_stops_nothing(cloud):
    cloud.world.faults.before("read_report", Refused("403"), times=inf)
    live_and_go(cloud.world)
    assert (cloud.world.sizes(), events(cloud.world)) == ({"g": 0}, [])


def test_it_holds_the_lives_of_5000_nodes_and_then_drops_the_oldest(cloud):
    def lives(first):
        for n in range(first, first + 5000):
            instance = f"i-{hashlib.sha256(str(n).encode()).hexdigest()[:17]}"
            for step, event in enumerate(LIFE[1:]):
                name = f"ip-10-0-{n // 250}-{n % 250}.ec2.internal"
                yield Entry(3 * n + step, event, f"g-{n % 200}", name, instance, "it is unneeded")

    world = cloud.world
    history = History(world.cluster, world.settings)
    history.add(lives(0))
    history.write()
    assert len(entries(world)) == 15_000
    history.add(lives(5000))
    history.write()
    assert entries(world)[-15_000:] == [*lives(5000)]
    assert len(entries(world)) <= stored.MOST_ENTRIES
    assert len(world.cluster.config_maps[PLACE].data[stored.KEY]) <= stored.MOST_BYTES


def test_entries_that_do_not_compress_are_bounded_too():
    noise = [Entry(n, "drain", reason=hashlib.sha512(bytes(n)).hexdigest()) for n in range(8000)]
    assert 0.8 * stored.MOST_BYTES < len(stored.encode_history(noise)) <= stored.MOST_BYTES


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--since", "2d"], "--since: '2d' is not a duration"),
        (["node/a", "--group", "g"], "not several"),
        (["node/"], "is empty"),
        (["pod/web"], "pod/web"),
    ],
)
def test_bad_arguments_name_their_cause(nodetide, words, cause):
    assert cause in nodetide("history", *words).error()
