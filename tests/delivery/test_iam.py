"""The role against the source. conftest.py checks it against each call that any test sees."""

import os
import re
import subprocess
import sys

import botocore.session
import pytest
from botocore.config import Config
from botocore.exceptions import EndpointConnectionError

from nodetide.clouds.aws.api.clients import Clients
from nodetide.model.errors import TryLater
from nodetide.sandbox.clock import SimulatedClock
from nodetide.sandbox.embedded import EmbeddedWorld
from tools.paths import ROOT

# Only ever signed, for the EKS token, and allowed to everyone.
NEEDS_NO_PERMISSION = {"sts:GetCallerIdentity"}
OVERREACHING_TESTS = """
import subprocess, sys

CALL = '''
from contextlib import suppress
from nodetide.clouds.aws.api.clients import Clients
from nodetide.model.errors import TryLater
from nodetide.sandbox.clock import SimulatedClock
with suppress(TryLater):
    Clients(SimulatedClock()).attempt("{}", "look")
'''

def test_here():
    exec(CALL.format("eks:ListClusters"))

def test_in_a_child():
    child = CALL.format("autoscaling:DescribePolicies")
    subprocess.run([sys.executable, "-c", child], check=True)

def test_allowed():
    exec(CALL.format("autoscaling:DescribeAutoScalingGroups"))
"""


def test_the_role_grants_exactly_the_actions_that_the_source_names(iam_actions):
    named = {
        action
        for source in (ROOT / "shared" / "nodetide" / "clouds" / "aws").rglob("*.py")
        for action in re.findall(r'"([a-z0-9-]+:[A-Z][a-z]+[A-Z]\w+)"', source.read_text())
    }

    assert iam_actions == named - NEEDS_NO_PERMISSION


def test_every_granted_action_is_an_operation_that_aws_has(iam_actions):
    session = botocore.session.Session()

    for service, operation in (action.split(":") for action in iam_actions):
        assert operation in session.get_service_model(service).operation_names


def test_the_products_calls_are_recorded_and_a_tests_own_are_not(aws_calls):
    once = Config(retries={"total_max_attempts": 1})
    with pytest.raises(EndpointConnectionError):
        botocore.session.Session().create_client("eks", config=once).list_clusters()
    with pytest.raises(TryLater):
        Clients(SimulatedClock()).attempt("eks:DescribeCluster", "look", name="prod")

    assert aws_calls.take() & {"eks:DescribeCluster", "eks:ListClusters"} == {"eks:DescribeCluster"}


def test_the_calls_that_the_embedded_world_answers_are_recorded(aws_calls):
    with EmbeddedWorld() as world:
        world.aws.add_group("workers")
        world.deploy("app")
        world.invoke()

    seen = aws_calls.take()
    assert {"autoscaling:SetDesiredCapacity", "ec2:DescribeInstanceTypes"} <= seen
    assert "autoscaling:CreateAutoScalingGroup" not in seen


def test_under_xdist_a_call_that_the_role_forbids_fails_the_test_that_made_it(tmp_path):
    (tmp_path / "test_overreach.py").write_text(OVERREACHING_TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--numprocesses=1", "-rE"]

    run = subprocess.run(
        command,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_ADDOPTS": "", "COLUMNS": "300"},
        capture_output=True,
        text=True,
    )

    assert re.findall(r"^ERROR \S+::(\w+) .* does not allow (.*)", run.stdout, re.MULTILINE) == [
        ("test_here", "['eks:ListClusters']"),
        ("test_in_a_child", "['autoscaling:DescribePolicies']"),
    ], run.stdout + run.stderr
