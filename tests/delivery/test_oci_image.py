"""The image's contents, made by the Dockerfile's own steps without Docker, under the real fdk."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from pathlib import Path

import pytest

from nodetide.model.selectors import Taint
from nodetide.runtime.reporting.metrics.metric_table import METRICS
from nodetide.sandbox.oci.replies import CLUSTER, COMPARTMENT
from nodetide.version import __version__
from tests.delivery.cluster_objects import add_node, add_pending_pod
from tests.delivery.oci_tenancy import Tenancy
from tests.support.waiting import eventually
from tools.paths import ROOT
from tools.sandbox.oci_server import OciServer
from tools.sandbox.processes import ProcessGroup

FUNCTION = ROOT / "functions" / "oci"
STEPS = [line.split(maxsplit=1) for line in (FUNCTION / "Dockerfile").read_text().splitlines()]
COPIES = [step[1].split() for step in STEPS if step[:1] == ["COPY"] and "--from" not in step[1]]
SCHEDULED_EVENT = (ROOT / "events" / "oci-tick.json").read_bytes()
OFF = Taint("spare", "true", "NoSchedule")
# These keep site-packages and the working directory off the path.
PYTHON = [sys.executable, "-S", "-P"]
IMPORT_EVERYTHING = """
import importlib, pkgutil, nodetide, oci.container_engine, oci.core, oci.work_requests
for module in pkgutil.walk_packages(nodetide.__path__, "nodetide."):
    print(importlib.import_module(module.name).__name__)
# Time zones are data files, which no import looks for.
nodetide.settings.parse_settings(
    "--schedule=start=0_0_1_1_*,end=1_0_1_1_*,zone=Europe/Berlin,scale-down=off"
)
"""


def moved(words, root):
    return [word.replace("/python", f"{root}/python") for word in words]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    root = tmp_path_factory.mktemp("image")
    for source, destination in COPIES:
        target = root / destination.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / source).is_dir():
            shutil.copytree(ROOT / source, target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / source, target)
    install, trim = (moved(shlex.split(step[1]), root) for step in STEPS if step[:1] == ["RUN"])
    # uv takes pip's flags, and links the SDK's thousands of files instead of unpacking them.
    flags = install[install.index("--no-deps") :]
    uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", f"--python={sys.executable}"]
    subprocess.run([*uv, *flags], cwd=root, check=True)
    subprocess.run([*PYTHON, *trim[1 : trim.index("&&")]], cwd=root, check=True)
    return root


class Function:
    def __init__(self, listener, log, tenancy):
        self._listener, self._log, self.tenancy = listener, log, tenancy

    def call(self, body, call_id="call"):
        deadline = datetime.now(UTC) + timedelta(seconds=150)
        headers = {"Fn-Call-Id": call_id, "Fn-Deadline": deadline.strftime("%FT%T.%f000Z")}
        with closing(HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(150)
            connection.sock.connect(str(self._listener))
            connection.request("POST", "/call", body, headers)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def lines(self, call_id):
        lines = [json.loads(each) for each in self._log.read_text().splitlines() if each[:1] == "{"]
        return [each for each in lines if each["request_id"] == call_id]

    @property
    def log(self):
        return self._log.read_text()


@contextmanager
def running(image, tenancy, **variables):
    (entrypoint,) = (json.loads(step[1]) for step in STEPS if step[:1] == ["ENTRYPOINT"])
    # A socket's path has to be short.
    with (
        tempfile.TemporaryDirectory() as folder,
        OciServer(tenancy) as server,
        ProcessGroup(Path(folder)) as processes,
    ):
        listener = Path(folder, "fn.sock")
        environment = server.environment | {
            "FN_FORMAT": "http-stream",
            "FN_LISTENER": f"unix:{listener}",
            "NODETIDE_ARGS": " ".join([*tenancy.flags, "--watch-seconds=0"]),
            "NODETIDE_CLUSTER_NAME": CLUSTER,
            "PYTHONPATH": str(image / "python"),
        }
        processes.start("fdk", [*PYTHON, *moved(entrypoint[1:], image)], environment | variables)
        eventually(lambda: processes.check() or listener.exists())
        yield Function(listener, processes.log("fdk"), tenancy)


@pytest.fixture(scope="module")
def function(image, module_control_plane):
    tenancy = Tenancy(module_control_plane)
    tenancy.add_pool("web")
    tenancy.add_pool("preemptible", (1, 1, 1), kind="instancepool", preemptible=True, taints=[OFF])
    with running(image, tenancy, KUBECONFIG=str(module_control_plane.kubeconfig)) as function:
        yield function


def test_docker_is_sent_just_what_the_dockerfile_copies():
    rules = (FUNCTION / "Dockerfile.dockerignore").read_text().split()

    assert rules[0] == "*"
    assert {rule[1:] for rule in rules if rule[0] == "!"} == {source for source, _ in COPIES}


def test_python_is_called_by_the_version_of_the_base_images_whose_python3_is_another():
    text = (FUNCTION / "Dockerfile").read_text()
    (version,) = set(re.findall(r"^FROM \S+:([0-9.]+)", text, re.MULTILINE))
    commands = [step[1] for step in STEPS if step[:1] in (["RUN"], ["ENTRYPOINT"])]

    assert {re.search(r"[\w.]+", each)[0] for each in commands} == {f"python{version}"}


def test_the_image_holds_a_compiled_fraction_of_the_sdk_and_nothing_of_aws(image):
    packages = image / "python"
    sources = list(packages.rglob("*.py"))

    assert sum(each.stat().st_size for each in (packages / "oci").rglob("*")) < 50_000_000
    assert len(list(packages.rglob("*.pyc"))) == len(sources)
    for unwanted in ("boto*", "pytest", "nodetide/clouds/aws", "nodetide/sandbox", "oci/database"):
        assert list(packages.glob(unwanted)) == []


def test_every_module_in_the_image_finds_its_imports_there(image):
    run = subprocess.run(
        [*PYTHON, "-c", IMPORT_EVERYTHING],
        env=os.environ | {"PYTHONPATH": str(image / "python")},
        capture_output=True,
        text=True,
    )

    assert (run.returncode, run.stderr) == (0, "")
    assert "nodetide.runtime.entrypoints.oci_function" in run.stdout.split()


def test_invocations_add_one_node_for_a_pending_pod_and_feed_the_alarms(
    function, module_control_plane
):
    add_pending_pod(module_control_plane.admin)
    function.tenancy.metrics.clear()

    replies = [function.call(SCHEDULED_EVENT, "first"), function.call(b"")]

    assert [status for status, _ in replies] == [200, 200], function.log
    assert json.loads(replies[0][1])["passes"] == 1
    assert function.tenancy.groups["web"].desired == 1, function.log
    (grown,) = (each for each in function.lines("first") if each.get("action") == "grow")
    assert (grown["status"], grown["version"]) == ("done", __version__)
    names = [each["name"] for each in function.tenancy.metrics]
    always_sent = [name for name, metric in METRICS.items() if metric.always]
    assert {names.count(name) for name in always_sent} == {2}
    assert names.count("ScaledUpNodes") == 1
    for stream in function.tenancy.metrics:
        assert (stream["namespace"], stream["compartmentId"]) == ("nodetide", COMPARTMENT)
        assert stream["dimensions"] == {"service": "nodetide", "cluster": CLUSTER}
    assert "DEBUG" not in function.log


def test_an_invocation_succeeds_when_its_metrics_are_refused_and_names_the_policy(
    function, monkeypatch
):
    monkeypatch.setattr(function.tenancy, "refuses", True)

    status, _ = function.call(SCHEDULED_EVENT, "unmetered")

    assert status == 200
    assert "to use metrics in compartment id" in function.lines("unmetered")[-1]["message"]


def test_a_preemption_starts_a_forced_drain_of_its_node(function, module_control_plane):
    admin, (instance,) = (
        module_control_plane.admin,
        function.tenancy.groups["preemptible"].instances,
    )
    add_node(admin, "preempted", instance.id)

    status, _ = function.call(json.dumps(function.tenancy.preempt(instance.id)))

    assert status == 200, function.log
    assert "nodetide/doomed" in admin.get("/api/v1/nodes/preempted")["metadata"]["annotations"]


def test_a_foreign_event_is_answered_without_a_pass(function):
    status, body = function.call(b'{"eventType": "com.oraclecloud.objectstorage.createbucket"}')

    assert (status, json.loads(body)["passes"]) == (200, 0)


@pytest.mark.parametrize(
    ("body", "cause"), [(b"{", "not JSON"), (b"\xff", "not JSON"), (b"[1]", "not an OCI event")]
)
def test_a_malformed_event_fails_with_a_line_that_says_why(function, body, cause):
    status, _ = function.call(body, body.hex())

    (line,) = function.lines(body.hex())
    assert (status, line["level"]) == (502, "ERROR")
    assert cause in line["message"]


def test_without_a_kubeconfig_it_finds_the_cluster_and_reports_being_turned_away(
    image, module_control_plane
):
    tenancy = Tenancy(module_control_plane)
    tenancy.add_pool("web")

    with running(image, tenancy) as function:
        status, _ = function.call(SCHEDULED_EVENT)
        error = function.lines("call")[-1]
        asked_status, answer = function.call(b'{"returnError": true}', "asked")

    # Only OKE can verify an OKE token, so getting as far as a refusal is all that can be shown.
    assert (status, error["level"]) == (502, "ERROR")
    assert "401" in error["message"]
    assert (asked_status, json.loads(answer)) == (200, {"error": error["message"]})
    assert tenancy.metrics == []
