"""Signals and pipes, which can be tested only in a separate process."""

import os
import subprocess
import sys

import pytest

from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG
from tests.support.live import Driver
from tools.paths import ROOT
from tools.sandbox.live import LiveWorld

EVENT = str(ROOT / "events" / "schedule.json")
AWS = ("boto3", "botocore", "aws_lambda_powertools", "moto")


def without(packages, *arguments):
    program = f"""
import runpy, sys
class Absent:
    def find_spec(name, path, target):
        if name in {packages!r}:
            raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)
sys.meta_path.insert(0, Absent)
runpy.run_module("nodetide", run_name="__main__")
"""
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("argument", ["--help", "--version", "config"])
def test_commands_that_need_no_cluster_load_no_sdk(argument):
    result = without((*AWS, "kubernetes"), argument)

    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("missing", "arguments", "extra"),
    [
        (AWS, ["demo"], "demo"),
        (("moto",), ["demo"], "demo"),
        (AWS, ["invoke", "reconcile", EVENT, "--demo"], "demo"),
        (AWS, ["invoke", "reconcile", EVENT], "aws"),
        (AWS, ["plan", "--cluster-name=prod"], "aws"),
        (AWS, ["run", "--cluster-name=prod"], "aws"),
    ],
)
def test_a_missing_extra_says_what_to_install(missing, arguments, extra):
    result = without(missing, *arguments)

    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert f"nodetide[{extra}]" in line


@pytest.mark.parametrize("output", ["text", "json"])
def test_a_closed_pipe_ends_it_quietly(output):
    reader, writer = os.pipe()
    os.close(reader)

    with os.fdopen(writer) as pipe:
        command = [sys.executable, "-m", "nodetide", "config", "-o", output]
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, timeout=120)

    assert (result.returncode, result.stderr) == (141, b"")


def test_text_that_the_locale_cannot_show_is_spelled_out():
    command = [sys.executable, "-m", "nodetide", "config", "--nodes=0:1:büro"]

    out = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})

    assert rb"--nodes=0:1:b\xfcro" in out


def test_sigterm_ends_a_real_watch_and_frees_the_lease(control_plane, tmp_path):
    log = tmp_path / "log"
    with LiveWorld(control_plane) as world, log.open("w") as output:
        driver = Driver(world, log)
        world.aws.add_group("workers")
        command = [sys.executable, "-m", "nodetide", "run", DISCOVERY_FLAG]
        with subprocess.Popen(command, env=os.environ | world.environment, stderr=output) as run:
            try:
                driver.wait_for(lambda: driver.lease().get("holderIdentity") or run.poll())
                run.terminate()
                assert run.wait(timeout=60) == 0, driver.log
            finally:
                run.kill()

        assert not driver.lease().get("holderIdentity")
        assert "Traceback" not in driver.log
