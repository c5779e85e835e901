"""pause, resume, wake and sleep, beside a function that is invoked every minute."""

import json

import pytest

from nodetide.cli.doctor.controls import check_pauses, check_webhooks
from nodetide.cluster.protocol import ConfigMap
from nodetide.model import keys
from nodetide.model.admission import Service, Webhook, WebhookRule
from nodetide.model.groups import Fleet
from nodetide.model.selectors import Selector
from nodetide.model.world import ClusterView, World
from nodetide.runtime import bootstrap
from nodetide.runtime.reporting.metrics.metric_table import METRICS
from nodetide.sandbox.embedded import EmbeddedWorld
from nodetide.sandbox.embedded_oci import EmbeddedOciWorld
from nodetide.settings import parse_settings
from tests.support.embedded import delete_config_map, put_config_map, set_paused

SLEEPY = ("--sleep-after=1h", "--scale-down-delay-after-add=0s")


class ScheduledClock:
    """The command's clock. While it waits, the function is invoked."""

    def __init__(self, world):
        self.world, self.is_invoked, self.now = world, True, world.clock.now

    def sleep(self, seconds):
        self.world.clock.sleep(30)
        if self.is_invoked:
            self.world.invoke()


def attach(world, monkeypatch):
    world.scheduled_clock = ScheduledClock(world)
    monkeypatch.setattr(bootstrap, "open_cluster", lambda *_, **__: world.cluster)
    monkeypatch.setattr(bootstrap, "SystemClock", lambda: world.scheduled_clock)


@pytest.fixture
def world(monkeypatch):
    with EmbeddedWorld() as world:
        world.aws.add_group("g")
        world.aws.add_group("Büro  2", instance_type="m5.2xlarge")
        attach(world, monkeypatch)
        yield world


def metric(world, name):
    return METRICS[name].read(world.results[-1])


def paused(world):
    world.invoke()
    return {each.group for each in world.results[-1].mode.pauses}


def test_it_pauses_and_resumes_an_installation_in_any_namespace(world, nodetide):
    world.configure("--namespace=autoscaling")
    world.invoke()

    result = nodetide("pause", "--reason", "[bold]an upgrade\x1b[2J")
    world.deploy("app")
    world.run(1, every=30)

    assert result.status == 0
    assert "has seen it: everything is paused: [bold]an upgrade" in result.out
    assert "\x1b" not in result.out
    assert not any(world.sizes().values())

    report = json.loads(nodetide("resume", "-o", "json").out)
    assert (report["namespace"], report["seen"], report["in_effect"]) == ("autoscaling", True, True)
    assert world.sizes()["g"] == 1


@pytest.mark.parametrize(
    ("words", "forgotten"), [((), 1), (("--group=g",), 1), (("--for=4h",), 0), (("--for=99h",), 1)]
)
def test_the_alarm_counts_pauses_that_do_not_end_soon(world, nodetide, words, forgotten):
    world.invoke()

    assert nodetide("pause", *words).status == 0
    assert metric(world, "OpenEndedPauses") == forgotten


def test_it_says_when_no_pass_has_seen_it(world, nodetide):
    world.invoke()
    world.scheduled_clock.is_invoked = False

    for command in ("pause", "resume"):
        result = nodetide(command)
        assert result.status == 1
        assert "not confirmed, as no loop has seen it in 1m30s" in result.out
    assert nodetide("pause", "--timeout=0s").status == 0
    assert paused(world) == {None}


def test_resume_says_that_the_tag_still_pauses(world, nodetide):
    world.invoke()
    set_paused(world, "tag", True)

    result = nodetide("resume")

    assert result.status == 1
    assert "still paused: group g has the tag nodetide/paused" in result.out
    assert metric(world, "OpenEndedPauses") == 1


@pytest.mark.parametrize("write", ["write_config_map", "delete_config_map"])
def test_two_people_at_once_lose_nothing(world, nodetide, monkeypatch, write):
    world.invoke()
    ours = "resume" if write == "delete_config_map" else "pause"
    if ours == "resume":
        nodetide("pause", "--group=g")
    real = getattr(world.cluster, write)

    def after_another(config_map):
        monkeypatch.setattr(world.cluster, write, real)
        assert nodetide("pause", "--group", "Büro  2", "--timeout=0s").status == 0
        return real(config_map)

    monkeypatch.setattr(world.cluster, write, after_another)

    assert nodetide(ours, "--group=g").status == 0
    assert paused(world) == {"Büro  2"} | ({"g"} if ours == "pause" else set())


@pytest.mark.parametrize("data", [{}, {"by": "someone"}])
def test_a_groups_pause_leaves_a_pause_of_everything_in_force(world, nodetide, data):
    world.invoke()
    put_config_map(world, keys.PAUSE_CONFIG_MAP, **data)

    nodetide("pause", "--group=g", "--for=1h")
    assert paused(world) == {None, "g"}

    result = nodetide("resume", "--group=g")
    assert (result.status, paused(world)) == (1, {None})
    assert "everything is still paused" in result.out


@pytest.mark.parametrize(
    ("data", "words"),
    [({}, ()), ({"until": "2999-01-01T00:00:00Z"}, ()), ({"group": "g"}, ("--group=g",))],
)
def test_a_short_pause_leaves_a_longer_one(world, nodetide, data, words):
    world.invoke()
    put_config_map(world, keys.PAUSE_CONFIG_MAP, **data)

    result = nodetide("pause", "--for=2m", *words)
    world.clock.sleep(180)

    assert (result.status, paused(world)) == (0, {data.get("group")})
    assert "lasts longer" in result.err and " ".join(["nodetide resume", *words]) in result.err


def test_a_long_pause_replaces_a_shorter_one(world, nodetide):
    world.invoke()
    nodetide("pause", "--for=2m")

    assert "replaces an earlier pause" in nodetide("pause", "--for=1h").err
    world.clock.sleep(180)
    assert paused(world) == {None}


def test_a_pause_is_not_logged_as_standby(world, caplog):
    caplog.set_level("INFO", "nodetide")
    put_config_map(world, keys.PAUSE_CONFIG_MAP, reason="upgrade")
    world.invoke()

    assert "paused: upgrade" in caplog.messages


def test_wake_and_sleep_fail_only_where_a_groups_pause_is_in_the_way(world, nodetide):
    def outcome(command):
        result = nodetide(command, "-o", "json")
        report = json.loads(result.out)
        return result.status, report["in_effect"], "group g is paused" in report["message"]

    world.configure(*SLEEPY)
    world.deploy("dns", namespace="kube-system", nodeSelector={keys.INSTANCE_TYPE: "m5.xlarge"})
    world.invoke()
    nodetide("pause", "--group=g")
    assert outcome("sleep") == (0, True, False)
    assert outcome("wake") == (1, False, True)

    nodetide("resume")
    world.run(5, every=30, until=lambda: world.running("dns"))
    nodetide("pause", "--group=g")
    assert outcome("wake") == (0, True, True)
    assert outcome("sleep") == (1, False, True)


@pytest.mark.parametrize(
    "command", ["pause", "resume", "wake", "sleep", "status", "history", "plan", "uninstall"]
)
def test_another_clusters_installation_is_refused(world, nodetide, command):
    world.configure("--cluster-name=sandbox", *SLEEPY)
    world.invoke()
    world.faults.writes.clear()

    error = nodetide(command, "--cluster-name=production").error()

    assert "--cluster-name is production" in error and "runs for sandbox" in error
    assert world.faults.writes == []
    assert nodetide("status", "--cluster-name=sandbox").status == 0


OURS, OTHER = (f"ocid1.cluster.oc1.iad.{each}" for each in "ab")
POOLS = (
    f"--node-group-auto-discovery=clusterId:{OURS},compartmentId:ocid1.compartment.oc1..c,"
    "nodepoolTags:a=b,min:0,max:1"
)


@pytest.mark.parametrize(
    ("published", "given", "status"),
    [
        ([f"--cluster-name={OURS}"], OURS, 0),
        ([f"--cluster-name={OURS}"], OTHER, 2),
        ([f"--cluster-name={OURS}"], "production", 2),
        (["--cluster-name=label"], OURS, 0),
        (["--cluster-name=label", POOLS], "label", 0),
        (["--cluster-name=label", POOLS], OURS, 0),
        (["--cluster-name=label", POOLS], OTHER, 2),
    ],
)
def test_on_oci_the_ocid_tells_clusters_apart(world, nodetide, published, given, status):
    flags = json.dumps(["--cloud-provider=oci", *published])
    put_config_map(world, keys.STATUS_CONFIG_MAP, flags=flags)

    assert nodetide("history", f"--cluster-name={given}").status == status


def test_a_pool_is_named_by_its_display_name(nodetide, monkeypatch):
    with EmbeddedOciWorld() as world:
        pool = world.oci.add_pool("workers")
        attach(world, monkeypatch)
        world.invoke()

        assert nodetide("pause", "--group=workers").status == 0
        assert paused(world) == {pool.id}
        assert nodetide("resume", "--group=workers").status == 0

        put_config_map(world, keys.PAUSE_CONFIG_MAP, group="workers")
        world.invoke()
        assert world.plan.groups[0].hold.startswith("paused")
        assert (nodetide("resume", "--group", pool.id).status, paused(world)) == (0, set())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("pause", "--group=typo"), "typo is not a managed group"),
        (("pause", "--group="), "is not a managed group"),
        (("resume", "--group=typo"), "typo is not a managed group"),
        (("pause", "--for=2 days"), "--for: '2 days' is not a duration"),
        (("wake", "--for=0s"), "longer than 0s"),
        (("pause", "--reason", "x" * 201), "at most 200 characters"),
        (("pause", "--dry-run"), "pause has no dry run"),
        (("sleep", "--for=1h"), "--for is an option of pause, wake"),
        (("wake",), "runs without --sleep-after"),
    ],
)
def test_a_refusal_names_its_cause_and_stores_nothing(world, nodetide, words, cause):
    world.invoke()
    world.faults.writes.clear()

    result = nodetide(*words)

    assert result.status and cause in result.err
    assert world.faults.writes == []


def test_an_earlier_release_is_paused_only_as_a_whole_and_without_confirmation(world, nodetide):
    world.invoke()
    delete_config_map(world, keys.STATUS_CONFIG_MAP)

    assert "nothing is paused" in nodetide("pause", "--group=g").err
    assert "not confirmed, as nodetide publishes no status" in nodetide("pause").out
    assert paused(world) == {None}


def test_wake_and_sleep_around_a_deployment(world, nodetide):
    world.configure(*SLEEPY)
    world.deploy("dns", namespace="kube-system")
    world.invoke()
    assert metric(world, "Asleep")
    assert nodetide("status").out.startswith("Asleep")

    held = nodetide("wake", "--for=2h")
    assert (held.status, metric(world, "Asleep")) == (0, False)
    assert nodetide("wake", "--for=1m").out == held.out
    world.run(5, every=30, until=lambda: world.running("dns"))

    assert "goes to sleep" in nodetide("sleep").out
    world.run(4, every=30, until=lambda: metric(world, "Asleep"))


def test_sleep_names_the_work_that_keeps_it_awake_and_wake_names_a_pause(world, nodetide):
    world.configure(*SLEEPY)
    world.deploy("app")
    world.invoke()

    assert "cannot sleep, as there is work: default/app" in nodetide("sleep").out
    nodetide("pause")
    result = nodetide("wake")
    assert result.status == 1 and "no node is added while nodetide is paused" in result.out


def test_doctor_reports_a_pause_in_the_wrong_namespace_and_paused_groups(world):
    world.configure("--namespace=autoscaling")
    world.invoke()
    put_config_map(world, keys.PAUSE_CONFIG_MAP)
    world.cluster.write_config_map(ConfigMap("autoscaling", keys.PAUSE_CONFIG_MAP, {"group": "g"}))

    group, stray = check_pauses(world.cluster, world.settings, world.clock.now())

    assert group.message.startswith("group g is paused")
    assert "kube-system/nodetide-pause does nothing" in stray.message


def test_doctor_names_each_webhook_that_will_sleep_and_what_it_will_refuse():
    def webhook(name, resource):
        rule = WebhookRule(("CREATE",), ("",), (resource,))
        return Webhook(name, f"tools/{name}", (rule,), Selector())

    hooks = [webhook("elb", "services"), webhook("guard", "pods"), webhook("outside", "secrets")]
    services = {"tools/outside": Service("tools", None, is_external=True)}
    view = ClusterView(namespaces={"default": {}}, webhooks=hooks, services=services)

    elb, guard = check_webhooks(World(view, Fleet()), parse_settings(SLEEPY), 0)

    assert "elb (Service tools/elb) sleeps" in elb.message
    assert elb.message.endswith("refuses CREATE of services")
    assert "will not sleep" in guard.message and "create pods" in guard.message
