import json
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from nodetide.clouds.oci.events import parse_event as parse_oci_event
from nodetide.model.errors import BadInput
from nodetide.runtime.entrypoints import sqs
from nodetide.sandbox.clock import SimulatedClock
from tools.paths import EXAMPLES
from tools.sandbox import live
from tools.sandbox.playground import AwsPlayground, OciPlayground


@contextmanager
def running(command, until, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(until)
            process.wait(60)


@pytest.mark.usefixtures("start_control_plane")
def test_what_the_sandbox_prints_works_and_an_interrupt_leaves_nothing_behind(tmp_path):
    command = [sys.executable, "-m", "tools.sandbox"]
    with running(command, signal.SIGINT, stdout=subprocess.PIPE) as sandbox:
        guide = ""
        while "Ctrl-C here" not in guide:
            guide += (line := sandbox.stdout.readline())
            assert line, f"it ended after printing:\n{guide}"
        assert len(guide.splitlines()) < 24
        assert all(each.name in guide for each in EXAMPLES.iterdir())
        source, run, *to_try = re.findall(r"^  (.*)", guide, re.MULTILINE)

        def shell(typed, status=0):
            script = ["sh", "-ec", f"{source}\n{typed}"]
            done = subprocess.run(
                script, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False
            )
            assert done.returncode == status, f"{typed} printed:\n{done.stdout}{done.stderr}"
            return done.stdout + done.stderr

        def all_pods_run():
            rows = shell("kubectl get pods --no-headers").splitlines()
            return [row.split()[1] for row in rows] == ["1/1"] * 19

        with running(["sh", "-ec", f"{source}\nexec {run}"], signal.SIGKILL, cwd=tmp_path):
            printed = "".join(map(shell, to_try))
            deadline = time.monotonic() + 60
            while not all_pods_run():
                assert time.monotonic() < deadline, shell("kubectl get pods")
                time.sleep(0.5)

        assert re.search(r"Ready,SchedulingDisabled .* spot", printed)
        assert "it reserves capacity for 6 pods" in printed
        assert "the device classes are gpu.nvidia.com" in printed
        assert "the sandbox has no IAM" in printed
        assert "no spot node named 'typo': choose from ip-" in shell("interrupt typo", status=1)
        shell("nodetide pause --timeout=0s; nodetide resume --timeout=0s")

    assert sandbox.returncode == 0
    assert not Path(re.search(r"Logs are in (\S+)\. ", guide)[1]).exists()


def parse_aws_batch(event):
    return [notice for each in sqs.read_batch(event)[0].values() for notice in each]


@pytest.mark.parametrize(
    ("playground", "parse"), [(AwsPlayground, parse_aws_batch), (OciPlayground, parse_oci_event)]
)
def test_the_cloud_ends_an_interrupted_machine_when_its_notice_says(playground, parse, monkeypatch):
    clock = SimulatedClock(lambda: world.account.step())
    monkeypatch.setattr(live, "SystemClock", lambda: clock)
    monkeypatch.setattr(OciPlayground, "add_virtual_nodes", lambda *_: [])
    world = playground(SimpleNamespace(admin=None))
    try:
        with pytest.raises(BadInput, match=r"node named 'early': spot\.yaml"):
            world.interrupt("early")
        group = world.account.groups["spot"]
        group.desired = 2
        group.fill(3600)
        staying, leaving = group.instances

        notice = parse(json.loads(world.interrupt(leaving.node_name)))[-1]

        assert (notice.kind, notice.instance) == ("interruption", leaving.id)
        clock.sleep(notice.deadline - clock.now() - 2)
        assert leaving.powered
        clock.sleep(5)
        assert (staying.powered, leaving.powered) == (True, False)
        with pytest.raises(BadInput, match=f"choose from {staying.node_name}"):
            world.interrupt(leaving.node_name)
    finally:
        if playground is AwsPlayground:
            world.aws.close()
