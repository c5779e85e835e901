"""Real commands on a real control plane, with a cloud that says which cluster is whose."""

import json
import os
import subprocess

import pytest

from nodetide.sandbox.instances import NodeProfile
from nodetide.version import __version__
from tests.support.eks import describe_as
from tests.support.live import NODETIDE, Driver, deployment
from tools.sandbox.live import LiveWorld

PROD = "https://A1B2.gr7.us-east-1.eks.amazonaws.com"
PROD_CA = "-----BEGIN CERTIFICATE-----\ncHJvZA==\n-----END CERTIFICATE-----\n"
TAGS = {"k8s.io/cluster-autoscaler/enabled": "true"}


@pytest.fixture(scope="module")
def live(module_control_plane, tmp_path_factory):
    """The control plane is staging, which EKS knows at another address, as if by a tunnel."""
    with LiveWorld(module_control_plane) as world:
        authority = module_control_plane.certificate_authority.read_text()
        describe_as(world.aws, "staging", "https://C3D4.gr7.us-east-1.eks.amazonaws.com", authority)
        describe_as(world.aws, "prod", PROD, PROD_CA)
        for name, size in (("prod", 2), ("staging", 0)):
            tags = TAGS | {f"k8s.io/cluster-autoscaler/{name}": "owned"}
            node = NodeProfile(joins=False) if size else None
            world.aws.add_group(name, (0, size, 10), tags=tags, discoverable=False, node=node)
        driver = Driver(world, tmp_path_factory.mktemp("which") / "nodetide.log")
        driver.admin.apply([deployment("web", 4, cpu="3")])
        driver.wait_for(lambda: len(driver.pending("web")) == 4)
        yield driver


def nodetide(live, *arguments, **variables):
    environment = os.environ | live.world.environment | variables
    return subprocess.run([NODETIDE, *arguments], env=environment, capture_output=True, text=True)


def written(live):
    """All that nodetide's user has left in the cluster, and every write to the cloud."""
    paths = ("/api/v1/configmaps", "/api/v1/events", "/apis/coordination.k8s.io/v1/leases")
    others = ("kube-", "extension-", "apiserver-", "web")
    names = [each["metadata"]["name"] for path in paths for each in live.admin.list(path)]
    ours = [e for e in live.admin.list(paths[1]) if "scheduler" not in json.dumps(e)]
    return (
        [name for name in names if not name.startswith(others)],
        [each["reason"] for each in ours if "-controller" not in json.dumps(each)],
        list(live.world.aws.faults.writes),
    )


@pytest.mark.parametrize(
    "command",
    [
        ("run", "--once", "--cluster-name=prod"),
        ("run", "--once", "--nodes=0:10:prod"),
        ("uninstall", "--cluster-name=prod"),
        ("snapshot", "--cluster-name=prod"),
    ],
    ids=" ".join,
)
def test_prods_groups_are_refused_in_staging_before_any_write(live, command):
    before = written(live)

    ended = nodetide(live, *command)

    assert (ended.returncode, ended.stdout) == (2, ""), ended.stderr
    error = ended.stderr.splitlines()[-1]
    assert f"connected to {live.world.plane.url} (context sandbox)" in error
    assert (PROD if "--cluster-name=prod" in command else "group prod") in error
    assert written(live) == before
    assert live.sizes()["prod"] == 2


def test_doctor_reports_the_wrong_cluster_as_a_fault(live):
    ended = nodetide(live, "doctor", "-o", "json", "--cluster-name=prod")

    (found,) = (f for f in json.loads(ended.stdout)["findings"] if PROD in f["message"])
    assert (ended.returncode, found["status"], found["check"]) == (1, "fault", "cluster")
    assert "--context" in found["fix"]


def test_a_context_chooses_the_kubeconfig_over_the_cluster_name_and_stays_out_of_a_snapshot(
    live, tmp_path
):
    config = json.loads(live.world.plane.kubeconfig.read_text())
    config["clusters"].append({"name": "other", "cluster": {"server": "https://127.0.0.1:9"}})
    config["contexts"].append({"name": "other", "context": {"cluster": "other"}})
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text(json.dumps(config | {"current-context": "other"}))
    home = {"HOME": str(tmp_path), "KUBECONFIG": ""}
    # Should --context be passed over, the call still stays on this machine.
    flags = "--cluster-name=staging", f"--kubernetes={live.world.plane.url}"

    ended = nodetide(live, "snapshot", *flags, "--context", "sandbox", **home)
    unknown = nodetide(live, "plan", *flags, NODETIDE_ARGS="--context=sandbx", **home)

    assert f"using the cluster at {live.world.plane.url} (context sandbox)" in ended.stderr
    assert not any("context" in each for each in json.loads(ended.stdout)["arguments"])
    assert unknown.returncode == 2
    assert unknown.stderr.endswith("named 'sandbx'; give --context one of other, sandbox\n")


def test_the_right_cluster_wakes_from_zero_at_an_address_that_eks_does_not_report(live):
    before = written(live)

    ended = nodetide(live, "run", "--once", "--cluster-name=staging")

    assert ended.returncode == 0, ended.stderr
    assert f"with nodetide {__version__}" in ended.stderr.splitlines()[0]
    assert live.sizes() == {"prod": 2, "staging": 4}
    assert all(now != then for now, then in zip(written(live), before, strict=True))
