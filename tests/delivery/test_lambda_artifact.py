"""A release's zips under AWS's own runtime client, with nothing else on their path."""

import json
import os
import platform
import subprocess
import sys
import zipfile
from contextlib import contextmanager

import pytest

from nodetide.runtime.reporting.metrics.metric_table import METRICS
from nodetide.sandbox.aws.simulated import CLUSTER
from nodetide.sandbox.objects import name_of
from nodetide.version import __version__
from tests.delivery.account import Account, serving
from tests.delivery.cluster_objects import add_pending_pod
from tests.delivery.lambda_runtime import runtime_api
from tests.delivery.stack import ALARMS, load, render
from tests.support.waiting import eventually
from tools.artifacts import build, release
from tools.paths import ROOT
from tools.sandbox.live import LiveWorld
from tools.sandbox.processes import ProcessGroup

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the artifact runs only on Linux")

SCHEDULED_EVENT = json.loads((ROOT / "events" / "schedule.json").read_text())
STACK = render(ClusterName=CLUSTER, AutoscalerArgs="--watch-seconds=0")
# These keep site-packages and the working directory off the path.
ISOLATED = ("-S", "-P")
IMPORT_EVERYTHING = """
import importlib, pkgutil, nodetide
for module in pkgutil.walk_packages(nodetide.__path__, "nodetide."):
    print(importlib.import_module(module.name).__name__)
# Time zones are data files, which no import looks for.
nodetide.settings.parse_settings(
    "--schedule=start=0_0_1_1_*,end=1_0_1_1_*,zone=Europe/Berlin,scale-down=off"
)
"""


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    release.build_release(folder, platform.machine())
    return folder


@pytest.fixture(scope="module")
def artifact(dist, tmp_path_factory):
    """The zips that the packaged template names, unpacked outside the checkout."""
    folder, machine = tmp_path_factory.mktemp("artifact"), platform.machine()
    resources = load(dist / "template.yaml")["Resources"]
    for place, code in {
        "opt": resources["CoreLayer"]["Properties"]["ContentUri"],
        "reconcile": resources["ReconcileFunction"]["Properties"]["CodeUri"],
        "lifecycle": resources["LifecycleFunction"]["Properties"]["CodeUri"],
    }.items():
        with zipfile.ZipFile(dist / code["Key"]["Sub"].removeprefix("${ArtifactPrefix}")) as zipped:
            zipped.extractall(folder / place)
    build.install_wheels(folder / "runtime", machine, "-c", "requirements/dev.txt", "awslambdaric")
    return folder


@contextmanager
def running(artifact, folder, name="reconcile", **variables):
    """The Runtime API, and the function's log."""
    function = STACK[f"{name.title()}Function"]
    path = [artifact / name, artifact / "opt" / "python", artifact / "runtime"]
    with runtime_api() as api, ProcessGroup(folder) as processes:
        environment = {
            **{key: value for key, value in os.environ.items() if key.startswith("AWS_")},
            **function["Environment"]["Variables"],
            "AWS_LAMBDA_RUNTIME_API": api.address,
            "PYTHONPATH": os.pathsep.join(map(str, path)),
            "PATH": os.environ["PATH"],
            **variables,
        }
        python = [build.target_python(), *ISOLATED, "-u"]
        processes.start(
            "function", [*python, "-m", "awslambdaric", function["Handler"]], environment
        )
        yield api, processes.log("function")


def published_metrics(log):
    """(namespace, name, dimensions) for each metric in the log's embedded-metric records."""
    records = [json.loads(line) for line in log.read_text().splitlines() if '"_aws"' in line]
    return [
        (block["Namespace"], metric["Name"], {key: record[key] for key in dimensions})
        for record in records
        for block in record["_aws"]["CloudWatchMetrics"]
        for dimensions in block["Dimensions"]
        for metric in block["Metrics"]
    ]


def test_the_release_has_the_wheel_of_its_version(dist):
    assert f"  nodetide-{__version__}-py3-none-any.whl\n" in (dist / "SHA256SUMS").read_text()


def test_a_function_built_again_elsewhere_has_the_same_bytes(artifact, tmp_path):
    def contents(folder):
        return {each.relative_to(folder): each.read_bytes() for each in folder.rglob("handler.*")}

    build.build_function("reconcile", tmp_path)

    assert len(contents(tmp_path)) == 2
    assert contents(tmp_path) == contents(artifact / "reconcile")


def test_every_module_in_the_layer_finds_its_imports_there(artifact):
    run = subprocess.run(
        [build.target_python(), *ISOLATED, "-c", IMPORT_EVERYTHING],
        env=os.environ | {"PYTHONPATH": str(artifact / "opt" / "python")},
        capture_output=True,
        text=True,
    )

    assert (run.returncode, run.stderr) == (0, "")
    assert "nodetide.cluster.client.kubeconfig" in run.stdout.split()


def test_the_artifact_adds_one_node_for_a_pending_pod_and_feeds_the_alarms(
    artifact, module_control_plane, tmp_path
):
    add_pending_pod(module_control_plane.admin)

    with (
        LiveWorld(module_control_plane) as world,
        running(artifact, tmp_path, **world.environment) as (api, log),
    ):
        world.aws.add_node_group("workers")
        outcomes = [api.invoke(SCHEDULED_EVENT), api.invoke({})]

    assert [kind for kind, _ in outcomes] == ["response", "response"], outcomes
    assert [each.desired for each in world.aws.groups.values()] == [1], log.read_text()
    lines = [json.loads(line) for line in log.read_text().splitlines() if '"message"' in line]
    assert {each["version"] for each in lines} == {__version__}
    for alarm in (STACK[name] for name in ALARMS if STACK[name]["Namespace"] == "nodetide"):
        dimensions = {each["Name"]: each["Value"] for each in alarm["Dimensions"]}
        # One that is left out while it is zero goes with the same dimensions as the others.
        name = alarm["MetricName"] if METRICS[alarm["MetricName"]].always else "Invocations"
        assert (alarm["Namespace"], name, dimensions) in published_metrics(log)


def test_the_lifecycle_artifact_drains_an_interrupted_node_and_fails_only_the_malformed_message(
    artifact, module_control_plane, tmp_path
):
    admin = module_control_plane.admin
    with (
        LiveWorld(module_control_plane) as world,
        running(artifact, tmp_path, "lifecycle", **world.environment) as (api, log),
    ):
        (instance,) = world.aws.add_group("spot", (1, 1, 2)).instances
        node = f"/api/v1/nodes/{instance.node_name}"
        eventually(lambda: instance.node_name in map(name_of, admin.list("/api/v1/nodes")))
        with world.aws.lock:
            world.aws.ec2.interrupt(instance)
            batch = world.aws.events.sqs_batch(["not JSON", *world.aws.events.take()])

        outcome = api.invoke(batch)

        failures = [{"itemIdentifier": batch["Records"][0]["messageId"]}]
        assert outcome == ("response", {"batchItemFailures": failures}), log.read_text()
        assert "nodetide/doomed" in admin.get(node)["metadata"]["annotations"]


def test_without_a_kubeconfig_the_artifact_finds_the_cluster_and_reports_being_turned_away(
    artifact, module_control_plane, tmp_path
):
    with (
        serving(Account(module_control_plane)) as url,
        running(artifact, tmp_path, AWS_ENDPOINT_URL=url, NODETIDE_CLUSTER_NAME="prod") as (
            api,
            log,
        ),
    ):
        kind, details = api.invoke(SCHEDULED_EVENT)

    # Only EKS can verify an EKS token, so getting as far as a refusal is all that can be shown.
    assert (kind, details["errorType"]) == ("error", "Refused"), details
    assert "Invocations" not in [name for _, name, _ in published_metrics(log)]
