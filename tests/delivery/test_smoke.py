"""`make smoke`: its choices and verdicts on the embedded worlds, and whole runs on the sandbox."""

import json
import os
import shlex
import signal
import subprocess
import sys
from argparse import Namespace

import msgspec
import pytest

from nodetide.model import keys
from nodetide.model.errors import BadInput, Refused, TryLater
from nodetide.sandbox import manifests
from nodetide.sandbox.embedded import EmbeddedWorld
from nodetide.sandbox.embedded_oci import EmbeddedOciWorld
from nodetide.version import __version__
from tests.support.connecting import connect_to
from tests.support.live import FAST_SCALE_DOWN, Driver, deployment
from tools.paths import ROOT
from tools.sandbox.live import LiveWorld
from tools.smoke.__main__ import main, run_and_clean_up
from tools.smoke.choice import choose
from tools.smoke.flags import flags_for
from tools.smoke.job import Job
from tools.smoke.report import masked, offer
from tools.smoke.run import Run

SHORT_TIMERS = (
    "--scale-down-unneeded-time=1m",
    "--scale-down-delay-after-add=2m",
    "--scan-interval=20s",
)
DEDICATED = {"key": "dedicated", "value": "batch", "effect": "NO_SCHEDULE"}


@pytest.fixture(autouse=True)
def signal_handlers_are_put_back():
    handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


# The flags


def test_it_takes_the_published_flags_and_not_the_shells(monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "/another/cluster")
    monkeypatch.setenv("NODETIDE_ARGS", "--dry-run")
    with EmbeddedWorld("--scale-down-unneeded-time=3m") as world:
        world.aws.add_group("g")
        world.invoke()
        connect_to(world, monkeypatch)
        settings = flags_for(Namespace(cloud="aws", cluster="prod", args=None)).settings
    assert (settings.cluster_name, settings.scale_down_unneeded_time) == ("prod", 180)
    assert not settings.dry_run
    assert "KUBECONFIG" not in os.environ


# The choice of a group


@pytest.fixture
def world():
    with EmbeddedWorld(*SHORT_TIMERS) as world:
        yield world


def read(world):
    world.settle()
    return world.new_autoscaler(world.settings).read()


def test_it_takes_the_cheapest_on_demand_group_whose_node_would_be_added_and_removed(world):
    world.aws.add_group("full", (0, 1, 1), instance_type="m5.large")
    world.aws.add_group("spot", instance_type="c5.xlarge", spot=True)
    world.aws.add_group("filled-by-daemons", instance_type="c5.large")
    world.aws.add_group("expensive", instance_type="m5.4xlarge")
    world.aws.add_group("right", instance_type="m5.xlarge")
    world.apply(manifests.workload("agent", kind="DaemonSet", memory="2Gi"))
    choice = choose(read(world), "", "default")
    assert (choice.template.id, choice.alike) == ("right", ())
    said = " ".join(offer(choice, Job(None, "default", "")))
    assert "about 8 minutes, of which the scale-down timers take 2m5s" in said
    assert "about $0.026, for one m5.xlarge at $0.192 an hour" in said

    for group, why in [("full", "at its maximum of 1"), ("filled-by-daemons", "DaemonSet pods")]:
        with pytest.raises(Refused, match=f"{group}: {why}"):
            choose(read(world), group, "default")
    with pytest.raises(BadInput, match="GROUP=rihgt is none of the managed groups"):
        choose(read(world), "rihgt", "default")
    with pytest.raises(BadInput, match="no namespace 'defualt'"):
        choose(read(world), "", "defualt")


def test_it_refuses_where_no_node_would_be_added_and_removed(world):
    world.aws.add_group("general", (0, 1, 5))
    for flag, why in [
        ("--dry-run", "--dry-run is set"),
        ("--scale-down-enabled=false", "--scale-down-enabled is off"),
        ("--max-nodes-total=1", "would exceed --max-nodes-total"),
        ("--nodes=3:5:general", "below its minimum of 3"),
        ("--allowed-scheduler-names=volcano", "not in --allowed-scheduler-names"),
    ]:
        world.configure(flag)
        world.aws.groups["general"].minimum = 3 if flag.startswith("--nodes") else 0
        with pytest.raises(Refused, match=why):
            choose(read(world), "", "default")
    world.configure()
    world.deploy("web", 3, cpu="3")
    with pytest.raises(Refused, match="general: it is scaling just now"):
        choose(read(world), "", "default")


def test_groups_that_no_label_tells_apart_are_named(world):
    world.aws.add_group("blue")
    world.aws.add_group("green")
    choice = choose(read(world), "", "default")
    (other,) = choice.alike
    with pytest.raises(Refused, match=f"{other}: no label tells it from {choice.template.id}"):
        choose(read(world), other, "default")


# The verdicts


class EmbeddedJob(Job):
    def __init__(self, world):
        super().__init__(None, "default", "busybox")
        self.world = world

    def create(self, pod, seconds):
        self.world.apply(json.loads(msgspec.json.encode(self.manifest(pod, seconds))))
        self.may_exist = True

    def why_no_pod(self):
        return None

    def delete(self):
        if self.may_exist:
            self.world.remove(self.name)
            self.may_exist = False


def smoke(world, meanwhile, group="", job=None):
    """The verdict, and what is left. `meanwhile(run)` is called before each read."""

    def look():
        meanwhile(run)
        return reader.read()

    before, reader = read(world), world.new_autoscaler(world.settings)
    choice = choose(before, group, "default")
    run = Run(choice, job or EmbeddedJob(world), before, look, world.clock, print)
    return run_and_clean_up(run, reader.read)


def test_it_passes_on_oci():
    with EmbeddedOciWorld(*SHORT_TIMERS) as world:
        pool = world.oci.add_pool("general", (1, 1, 3))
        world.add_virtual_nodes(1)
        world.deploy("web")
        verdict, left = smoke(world, lambda _: world.invoke())
        assert (verdict.word, left) == ("PASS", []), verdict
        assert (pool.desired, len(world.oci.terminations)) == (1, 1)


def test_other_pods_that_settle_on_the_node_are_named(world):
    world.aws.add_group("general")

    def meanwhile(run):
        if run.node_name and not world.pods("web"):
            world.deploy("web", cpu="3")
        world.invoke()

    verdict, left = smoke(world, meanwhile)
    assert verdict.word == "INCONCLUSIVE"
    assert f"other pods have used it: {world.pods('web')[0].key}" in verdict.why
    assert left[0].startswith("general is at 1, and was at 0")


def test_an_older_empty_node_may_be_removed_in_its_place(world):
    group = world.aws.add_group("general", (1, 1, 3))
    (older,) = group.instances
    verdict, _ = smoke(world, lambda _: world.invoke())
    assert verdict.word == "PASS"
    assert f"removed the older {older.id} in its place" in verdict.why


def test_it_fails_if_the_node_is_never_removed(world):
    world.aws.add_group("general")
    verdict, left = smoke(world, lambda run: run.node_name or world.invoke())
    assert verdict.word == "FAIL"
    assert verdict.why == f"node {world.node_names()[0]} is still there 17m5s after the pod's end"
    assert left[0].startswith("general is at 1")


def test_it_fails_if_the_group_keeps_its_size(world):
    group = world.aws.add_group("general")

    def meanwhile(_):
        if group.terminations:
            group.set_desired(1)
        else:
            world.invoke()

    verdict, _ = smoke(world, meanwhile)
    assert verdict == ("FAIL", "the node was added and removed, but general is at 1 and was at 0")


def test_a_node_that_someone_else_removes_is_no_pass(world):
    group = world.aws.add_group("general")

    def meanwhile(run):
        if not run.node_name:
            world.invoke()
        elif not run.job.may_exist:
            group.set_desired(0)

    verdict, _ = smoke(world, meanwhile)
    assert verdict == ("INCONCLUSIVE", "the node is gone, but nodetide did not record that")


def test_after_an_error_it_says_how_to_delete_a_job_that_it_could_not(world):
    class Stuck(EmbeddedJob):
        def delete(self):
            raise TryLater("cannot reach the API server")

    def meanwhile(_):
        raise Refused("the credentials have expired")

    world.aws.add_group("general")
    verdict, left = smoke(world, meanwhile, job=(job := Stuck(world)))
    assert verdict == ("INCONCLUSIVE", "the test could not go on: the credentials have expired")
    assert left[0].endswith(f"kubectl -n default delete job {job.name}")


def test_the_report_masks_what_identifies_an_account():
    text = (
        'arn:aws:sts::123456789012:role/x, "https://me:pw@hook.example/v?token=t", '
        "i-0123456789012, ocid1.nodepool.oc1.phx.aaaaaaaaverylongname12345678"
    )
    assert masked(text) == (
        'arn:aws:sts::ACCOUNT:role/x, "URL", i-0123456789012, ocid1.nodepool...12345678'
    )


# Whole runs, beside a real `nodetide run`

FLAGS = (*FAST_SCALE_DOWN, "--scan-interval=1s")


@pytest.fixture(scope="module")
def live(start_control_plane, tmp_path_factory):
    """Each group has its own test. Pods must meet the restricted level."""
    with start_control_plane(taints_new_nodes=True) as plane, LiveWorld(plane) as world:
        world.aws.add_node_group("batch", (0, 1, 3), taints=[DEDICATED])
        world.aws.add_group("broken", zones="b").launch_error = "No capacity for 123456789012"
        world.aws.add_group("slow", zones="c")
        driver = Driver(world, tmp_path_factory.mktemp("smoke") / "nodetide.log")
        # With timers of a second, it could be moved to the new node.
        stays = {keys.SAFE_TO_EVICT: "false"}
        tolerations = [{"key": "dedicated", "operator": "Exists"}]
        driver.admin.apply([deployment("web", 1, annotations=stays, tolerations=tolerations)])
        driver.wait_for(lambda: driver.running("web"))
        restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
        driver.admin.patch("/api/v1/namespaces/default", {"metadata": {"labels": restricted}})
        with driver.nodetide(*FLAGS):
            driver.wait_for(driver.lease)
            yield driver
        assert world.kubelets.lost == []


@pytest.fixture
def flags(live, monkeypatch):
    """Whatever the test, the Job and its pod must be gone when the command ends."""
    for name, value in live.world.environment.items():
        monkeypatch.setenv(name, value)
    administrator = f"--kubeconfig={live.world.plane.admin_kubeconfig}"
    yield shlex.quote(administrator)
    assert live.admin.list("/apis/batch/v1/jobs") == []
    assert live.pods() == live.running("web")


def test_make_smoke_adds_and_removes_a_node_although_the_group_has_free_capacity(live, flags):
    (group,) = (each for name, each in live.world.aws.groups.items() if "batch" in name)
    (older,) = group.instances
    make = ["make", "--silent", "--old-file=.venv/.installed"]
    command = [*make, "smoke", f"ARGS={flags}", "GROUP=batch", "YES=1"]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=180)
    report = ended.stdout
    assert ended.returncode == 0, ended.stderr + report
    assert "Cost: about $" in ended.stderr
    assert report.startswith("## nodetide smoke test: PASS")
    assert f"nodetide:   {__version__} (" in report
    assert "Kubernetes: v1." in report
    assert "kubeconfig" not in report
    assert f"the cloud no longer lists {group.launched[-1].id}" in report
    (removed,) = live.world.aws.terminations
    assert (removed.cause, group.instances, group.desired) == ("requested", [older], 1)


def test_it_does_not_start_unasked_or_without_rights_or_a_nodetide(live, flags, capsys):
    for more, why in [
        ("", "there is no terminal to ask on, so nothing was done: add YES=1"),
        (f"--kubeconfig={live.world.plane.kubeconfig}", "you may not create Jobs"),
        ("--leader-elect-resource-name=unused", "no nodetide has held the Lease"),
    ]:
        assert main([f"--args={flags} {more}"]) == 2
        assert why in capsys.readouterr().err


def test_a_pod_that_admission_refuses_ends_it_at_once(live, flags, capsys):
    limits = {"limits": [{"type": "Container", "min": {"cpu": "1"}}]}
    path = "/api/v1/namespaces/kube-public/limitranges"
    live.admin.create(path, {"metadata": {"name": "large"}, "spec": limits})
    assert main([f"--args={flags}", "--namespace=kube-public", "--yes=1"]) == 3
    assert "INCONCLUSIVE: the cluster refuses the pod: " in capsys.readouterr().out


def test_a_failed_launch_is_reported_with_reasons_and_events(flags, capsys):
    assert main([f"--args={flags}", "--group=broken", "--yes=1"]) == 1
    report = capsys.readouterr().out
    assert "FAIL: broken failed to grow" in report
    assert "group broken: backed off for 5m" in report
    assert "Pod TriggeredScaleUp" in report
    assert "No capacity for ACCOUNT" in report


def test_signals_end_it_with_the_job_deleted(live, flags):
    live.world.aws.groups["slow"].launch_error = ""
    command = [sys.executable, "-m", "tools.smoke", f"--args={flags}", "--group=slow", "--yes=1"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as run:
        try:
            live.wait_for(lambda: live.sizes()["slow"] or run.poll() is not None)
            (job,) = live.admin.list("/apis/batch/v1/jobs")
        finally:
            run.send_signal(signal.SIGTERM)
            run.send_signal(signal.SIGHUP)
        report, _ = run.communicate(timeout=120)
    assert run.returncode == 130, report
    assert "INTERRUPTED: by SIG" in report
    assert "slow is at 1, and was at 0" in report
    assert job["spec"]["activeDeadlineSeconds"] == 1200
    assert job["spec"]["ttlSecondsAfterFinished"] == 60
