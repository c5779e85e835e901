"""Keeps every test away from real accounts and clusters, and offers a real control plane."""

import gc
import os
from contextlib import contextmanager
from functools import cache

import pytest
from botocore.loaders import JSONFileLoader

from tests.delivery.aws_calls import recording
from tests.delivery.stack import granted_actions
from tools.binaries import BinariesUnavailable, kubernetes_binaries
from tools.sandbox.control_plane import ControlPlane

# At import, so that it also holds during collection and in every subprocess.
for name in list(os.environ):
    if name.startswith(("AWS_", "KUBE", "NODETIDE_", "OCI_", "OKE_", "POWERTOOLS_", "TF_")):
        del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    NODETIDE_OCI_ENDPOINT="http://127.0.0.1:9",
    OCI_CONFIG_FILE=os.devnull,
    SAM_CLI_TELEMETRY="0",
)


# Each new session would parse EC2's model again, which takes longer than most tests.
JSONFileLoader.load_file = staticmethod(cache(JSONFileLoader().load_file))


def pytest_collection_modifyitems(items):
    """The long files come first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("safety", "e2e", "delivery"))
    items.sort(key=lambda item: item.path.parent.name != "safety")


def pytest_collection_finish():
    """The collector would spend a fifth of the run walking the SDKs' modules and models."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def iam_actions():
    return granted_actions()


@pytest.fixture(scope="session", autouse=True)
def aws_calls(iam_actions):
    with recording() as calls:
        yield calls
        check_covered(calls, iam_actions)


@pytest.fixture(autouse=True)
def iam_policy_covers_the_products_calls(aws_calls, iam_actions):
    """Checked after every test, so that it holds however the run is split, and names the test."""
    yield
    check_covered(aws_calls, iam_actions)


def check_covered(calls, granted):
    uncovered = calls.take() - granted
    assert not uncovered, f"template.yaml does not allow {sorted(uncovered)}"


@pytest.fixture(scope="session")
def start_control_plane(tmp_path_factory):
    """`with start_control_plane(controllers=False) as plane`, in a fixture of any scope."""
    try:
        kubernetes_binaries()
    except BinariesUnavailable as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"NOT TESTED ON A REAL CONTROL PLANE: {error}")

    @contextmanager
    def start(**options):
        with ControlPlane(tmp_path_factory.mktemp("control-plane"), **options) as plane:
            plane.apply_rbac()
            yield plane

    return start


@pytest.fixture
def control_plane(start_control_plane):
    with start_control_plane() as plane:
        yield plane


@pytest.fixture(scope="module")
def module_control_plane(start_control_plane):
    with start_control_plane() as plane:
        yield plane
