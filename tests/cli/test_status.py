import json
from math import inf

import pytest

from nodetide.model.errors import Refused, TryLater
from nodetide.runtime import bootstrap
from nodetide.sandbox.aws.scaling_group import NO_CAPACITY
from tests.runtime.records import OTHER_HOLDER, keep_holding
from tests.support.embedded import delete_config_map, forbid_evictions, put_config_map

STATUS = ("kube-system", "nodetide-status")


@pytest.fixture
def status(world, nodetide, monkeypatch):
    """The exit status and the JSON. The text must begin with the same state."""
    monkeypatch.setattr(bootstrap, "open_cluster", lambda *_, **__: world.cluster)
    monkeypatch.setattr(bootstrap, "SystemClock", lambda: world.clock)

    def run(*flags):
        text, result = nodetide("status", *flags), nodetide("status", "-o", "json", *flags)
        report = json.loads(result.out)
        assert text.out.lower().startswith(report["state"]) and text.status == result.status
        return result.status, report | {"text": text.out}

    return run


def verdict(status):
    code, report = status()
    return code, report["state"], report["in_charge"]


def test_it_shows_a_scale_up_and_its_pods_and_then_the_nodes(world, status):
    world.invoke()
    world.clock.sleep(7)
    code, report = status()
    assert (code, report["state"], report["in_charge"]) == (0, "working", "nodetide")
    assert "Last loop 7s ago, by version" in report["text"]
    assert "$0.576 an hour" in report["text"]
    assert "workers, for 0s: to 3, waiting for the cloud to launch instances" in report["text"]
    assert "Pending pods (3)" in report["text"]

    world.run(5, every=60)
    last = status()[1]["last_pass"]
    assert (last["scale_ups"], last["pending_pods"], last["groups"][0]["ready"]) == ([], [], 3)


def test_it_shows_what_a_drain_waits_for(world, status):
    world.run(4, every=60)
    forbid_evictions(world, "web")
    instance = world.aws.groups["workers"].instances[0]
    world.aws.ec2.interrupt(instance, reclaim=False)
    world.deliver()
    (drain,) = status()[1]["last_pass"]["drains"]
    assert drain["name"] == instance.node_name
    assert "reclaiming" in drain["message"] and "budget" in drain["message"].lower()


def test_200_groups_fit_one_screen_with_the_one_in_trouble_first(world, status):
    world.aws.groups["workers"].launch_error = NO_CAPACITY
    world.run(3, every=60)
    last = status()[1]["last_pass"]
    calm = last["groups"][0] | {"problem": None, "backoff_until": None, "target": 5, "ready": 5}
    last["groups"][:0] = [calm | {"name": f"calm-{number}"} for number in range(199)]
    put_config_map(world, STATUS[1], **{"status.json": json.dumps(last)})
    report = status()[1]
    lines = report["text"].splitlines()
    assert len(lines) <= 40 and len(report["last_pass"]["groups"]) == 200
    assert lines[lines.index("Groups (8 of 200; see -o json)") + 2].split()[0] == "workers"
    assert lines[lines.index("Back-offs (1)") + 1].startswith("  workers, ")


@pytest.mark.parametrize("is_dry_run", [False, True])
def test_a_function_that_no_longer_scales_has_stopped(world, status, is_dry_run):
    world.invoke()
    world.clock.sleep(200)
    if is_dry_run:
        world.configure("--dry-run")
        world.invoke()
    assert verdict(status) == (1, "stopped", None)


def test_a_failing_function_says_why_until_a_pass_succeeds(world, status):
    world.invoke()
    world.faults.before("observe", Refused("pods are \x1b[31m[b]forbidden"))
    with pytest.raises(Refused):
        world.invoke()
    assert verdict(status) == (1, "failing", None)
    assert "pods are \\x1b[31m[b]forbidden" in status()[1]["text"]
    world.invoke()
    assert verdict(status) == (0, "working", "nodetide")


def test_a_state_that_cannot_be_written_is_degraded(world, status):
    world.faults.before("write_config_map", Refused("field is immutable"), times=inf)
    world.invoke()
    assert verdict(status) == (1, "degraded", "nodetide")


def test_on_standby_it_claims_none_of_the_plan(world, status):
    keep_holding(world, OTHER_HOLDER)
    world.invoke()
    assert verdict(status) == (3, "standby", OTHER_HOLDER)
    last = status()[1]["last_pass"]
    assert (last["scale_ups"], last["usd_per_hour"], last["groups"][0]["target"]) == ([], 0, 0)
    assert [pod["message"] for pod in last["pending_pods"]] == [""] * 3


def test_a_pause_shows_and_brings_back_nothing_that_was_uninstalled(world, status):
    world.invoke()
    put_config_map(world, "nodetide-pause")
    world.invoke()
    assert verdict(status) == (3, "paused", "nodetide")

    for name in ("state", "history", "status"):
        delete_config_map(world, f"nodetide-{name}")
    world.invoke()
    assert [*world.cluster.config_maps] == [("kube-system", "nodetide-pause")]


def test_it_names_a_paused_group_and_what_keeps_the_cluster_awake(world, status):
    world.configure("--sleep-after=10m")
    put_config_map(world, "nodetide-pause", group="workers")
    world.invoke()
    assert "\nPaused groups: workers\nAwake, as there is work: default/web" in status()[1]["text"]


def test_it_is_paused_once_every_group_is(world, status):
    world.aws.add_group("spare")
    put_config_map(world, "nodetide-pause", group="workers")
    world.invoke()
    assert verdict(status) == (0, "working", "nodetide")

    put_config_map(world, "nodetide-pause", **{"a.group": "workers", "b.group": "spare"})
    world.invoke()
    assert verdict(status) == (3, "paused", "nodetide")


def test_with_no_group_it_is_degraded(world, status):
    world.configure("--node-group-auto-discovery=asg:tag=typo")
    world.invoke()
    assert verdict(status) == (1, "degraded", "nodetide")
    assert status()[1]["message"] == "no group is managed"


def test_a_fault_of_args_from_is_printed_once(world, status):
    world.configure("--args-from=configmap:absent")
    world.invoke()
    assert status()[1]["text"].count("has no good flags") == 1


def test_a_sleeping_cluster_is_healthy(world, status):
    world.remove("web")
    world.configure("--sleep-after=10m")
    world.invoke()
    assert verdict(status) == (0, "asleep", "nodetide")


@pytest.mark.parametrize("published", [None, {"status.json": "{"}])
def test_a_release_that_publishes_nothing_is_known_by_its_lease(world, status, published):
    world.invoke()
    delete_config_map(world, STATUS[1])
    if published:
        put_config_map(world, STATUS[1], **published)
    assert verdict(status) == (1, "unknown", "nodetide")
    world.clock.sleep(200)
    assert verdict(status) == (1, "unknown", None)


def test_a_dry_run_leaves_nothing_to_find(world, status, nodetide):
    world.configure("--dry-run")
    world.invoke()
    assert "--dry-run" in nodetide("status").error(1)


def test_it_finds_the_namespace_or_asks_for_it(world, status, nodetide):
    world.configure("--namespace=ops")
    world.invoke()
    assert status()[1]["namespace"] == "ops"
    assert "in the namespace other" in nodetide("status", "--namespace=other").error(1)
    world.faults.before("namespaces_with", Refused("403"))
    assert "give --namespace" in nodetide("status").error(1)

    put_config_map(world, "nodetide-state")
    assert "kube-system, ops: choose one" in nodetide("status").error(2)
    assert status("--namespace=ops")[0] == 0


def test_a_status_that_cannot_be_written_costs_one_try_and_no_pass(world):
    world.remove("web")
    world.configure("--watch-seconds=50")
    tries = []

    def hang(call):
        tries.append(call)
        raise TryLater("no answer")

    world.faults.before("write_report", hang, times=inf)
    world.invoke()
    assert len(tries) == 1 and len(world.results) >= 5


def test_an_idle_minute_costs_two_writes(world):
    world.remove("web")
    world.configure("--watch-seconds=50")
    world.invoke()
    assert len(world.faults.written("write_report")) == 2


def test_it_shows_a_roll_out_by_group(world, status):
    world.run(2)
    world.aws.new_image(world.aws.groups["workers"])
    world.configure("--replace-drifted")
    world.invoke()
    assert "workers: 3 drifted, 1 being replaced, of 3 nodes" in status()[1]["text"]
