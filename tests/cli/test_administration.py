"""import, doctor and uninstall against a real API server."""

import json
import os
import subprocess

import pytest
import yaml

from nodetide.clouds.aws.cloud import AwsCloud
from nodetide.clouds.protocol import ClusterAccess
from nodetide.sandbox import manifests
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG
from tests.cli.deployments import AWS, autoscaler, steps_in
from tools.sandbox.live import LiveWorld

CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"


@pytest.fixture(scope="module")
def live(start_control_plane):
    with start_control_plane(scheduler=False, controllers=False) as plane, LiveWorld(plane) as live:
        live.aws.add_group("workers")
        yield live


@pytest.fixture
def as_admin(live, monkeypatch, no_real_kubeconfig):
    """The flag that runs a command as an administrator. Without it, it has the shipped RBAC."""
    for name, value in live.environment.items():
        monkeypatch.setenv(name, value)
    return f"--kubeconfig={live.plane.admin_kubeconfig}"


def test_import_reads_the_deployment_and_names_what_would_differ(nodetide, live, as_admin):
    image = "registry.test/aws-ec2/aws-node-termination-handler:v1.25.0"
    live.plane.admin.apply(
        [
            autoscaler(*AWS, version="v1.33.0"),
            manifests.workload("handler", kind="DaemonSet", image=image),
        ]
    )

    result = nodetide("import", as_admin)

    assert yaml.safe_load(result.out)["AutoscalerArgs"][-2:] == AWS
    assert "default/handler runs aws-node-termination-handler" in result.err


def test_import_without_the_right_to_read_asks_for_an_administrator(nodetide, live, as_admin):
    live.plane.admin.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/nodetide")
    while live.plane.allows(verb="list", resource="pods"):
        live.check()
    try:
        assert "an administrator's --kubeconfig" in nodetide("import").error(1)
    finally:
        live.plane.apply_rbac()


@pytest.mark.parametrize("kind", ["DaemonSet", "StatefulSet", "ReplicaSet", "Pod"])
def test_import_reads_any_kind_and_its_commands_switch_both_ways(
    nodetide, live, as_admin, kind, tmp_path
):
    name = kind.lower()
    account = {"name": "default", "namespace": "kube-system"}
    live.plane.admin.apply(
        [
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account},
            autoscaler(*AWS, name=name, kind=kind),
        ]
    )
    path = f"/{'api' if kind == 'Pod' else 'apis/apps'}/v1/namespaces/kube-system/{name}s"

    def specs():
        return [each["spec"] for each in live.plane.admin.list(path)]

    result = nodetide("import", as_admin, f"--deployment={kind}/{name}")

    assert yaml.safe_load(result.out)["AutoscalerArgs"][-2:] == AWS
    before, (cut_over, roll_back) = specs(), steps_in(result)
    environment = {"PATH": f"{live.plane.kubectl.parent}:{os.defpath}", "HOME": str(tmp_path)}
    subprocess.run(["sh", "-c", cut_over], check=True, cwd=tmp_path, env=environment)
    assert specs() != before
    subprocess.run(["sh", "-c", roll_back], check=True, cwd=tmp_path, env=environment)
    assert specs() == before


def test_import_aims_its_commands_at_the_cluster_that_it_read(
    nodetide, live, monkeypatch, tmp_path
):
    def run(command):
        environment = {"PATH": f"{plane.kubectl.parent}:{os.defpath}", "HOME": str(tmp_path)}
        environment["KUBECONFIG"] = str(plane.admin_kubeconfig)
        return subprocess.run(["sh", "-c", command], cwd=tmp_path, env=environment).returncode

    plane, pod = live.plane, autoscaler(*AWS, name="bound", kind="Pod")
    pod["spec"] |= {"nodeName": "gone", "terminationGracePeriodSeconds": 0}
    account = {"name": "default", "namespace": "kube-system"}
    plane.admin.apply([{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account}, pod])
    config = json.loads(plane.admin_kubeconfig.read_text())
    token, saved = config["users"][0]["user"]["token"], tmp_path / "cluster-autoscaler-pod.yaml"
    access = ClusterAccess(plane.url, plane.certificate_authority.read_text(), lambda: token)
    monkeypatch.setattr(AwsCloud, "describe_cluster", lambda *_: access)
    for name in ("KUBECONFIG", "NODETIDE_ARGS"):
        monkeypatch.delenv(name, raising=False)

    by_name = nodetide("import", "--cluster-name=staging", "--deployment=Pod/bound")
    assert f"in the cluster staging at {plane.url}" in by_name.out.replace("\n#", "")
    assert run(steps_in(by_name)[0]) != 0
    assert not saved.exists()

    monkeypatch.setenv("KUBECONFIG", str(plane.admin_kubeconfig))
    cut_over, roll_back = steps_in(nodetide("import", "--deployment=Pod/bound"))
    aim = f"--kubeconfig={plane.admin_kubeconfig} --context={config['current-context']} "
    assert cut_over.count(aim) == 2 and aim in roll_back
    assert (run(cut_over), run(roll_back)) == (0, 0)
    assert "nodeName" not in yaml.safe_load(saved.read_text())["spec"]
    plane.admin.delete("/api/v1/namespaces/kube-system/pods/bound")


def test_doctor_passes_the_shipped_rbac_and_names_what_other_flags_would_need(
    nodetide, live, as_admin
):
    def rbac(*flags):
        result = nodetide("doctor", "-o", "json", DISCOVERY_FLAG, *flags)
        found = json.loads(result.out)["findings"]
        return result.status, [each["message"] for each in found if each["check"] == "rbac"]

    status, (ours,) = rbac()
    assert (status, ours.startswith("this user has all")) == (0, True)
    status, (_, functions) = rbac(as_admin, "--leader-elect-resource-name=other")
    assert status == 1
    assert functions.endswith(
        "may not get leases other in namespace kube-system; "
        "update leases other in namespace kube-system"
    )


def test_uninstall_deletes_the_state_and_can_be_repeated(nodetide, live, as_admin):
    for name in ("nodetide-state", "nodetide-pause"):
        live.plane.admin.create(CONFIG_MAPS, {"metadata": {"name": name}})

    assert "an administrator's --kubeconfig" in nodetide("uninstall", DISCOVERY_FLAG).err
    assert "delete the ConfigMap" in nodetide("uninstall", DISCOVERY_FLAG, as_admin).out
    assert nodetide("uninstall", DISCOVERY_FLAG, as_admin).status == 0

    names = {each["metadata"]["name"] for each in live.plane.admin.list(CONFIG_MAPS)}
    assert names & {"nodetide-state", "nodetide-pause"} == {"nodetide-pause"}
