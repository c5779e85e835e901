import json

import pytest

from nodetide.cli.main import main
from nodetide.sandbox.objects import name_of
from nodetide.settings import parse_settings
from tests.support.live import deployment
from tools import rbac
from tools.sandbox.live import LiveOciWorld

MAPS = "/api/v1/namespaces/scaling/configmaps"


@pytest.fixture
def empty_world(control_plane):
    return LiveOciWorld(control_plane)


def test_commands_need_only_a_kubeconfig_and_credentials(live, monkeypatch, capsys):
    def nodetide(*words):
        status, printed = main(words), capsys.readouterr()
        assert status == 0, printed
        return printed

    flags = [*live.world.flags, "--namespace=scaling", "--args-from=configmap:args"]
    live.world.oci.add_pool("managed")
    live.admin.create("/api/v1/namespaces", {"metadata": {"name": "scaling"}})
    live.admin.apply([*rbac.manifests_for(parse_settings(flags)), deployment("web", 2, cpu="3")])
    live.admin.create(MAPS, {"metadata": {"name": "args"}, "data": {"a": "--max-nodes-total=1"}})
    live.wait_for(lambda: len(live.pending()) == 2)
    for name, value in live.world.environment.items():
        monkeypatch.setenv(name, value)
    nodetide("run", "--once", *flags)
    assert live.sizes() == {"managed": 1}

    monkeypatch.setenv("KUBECONFIG", str(live.world.plane.admin_kubeconfig))
    monkeypatch.setenv("OCI_RESOURCE_PRINCIPAL_REGION", "us-ashburn-1")
    plan, said = nodetide("plan", "-o", "json")
    assert "--max-nodes-total" in json.dumps(json.loads(plan)["pods"])
    assert "using the flags that nodetide publishes in scaling" in said
    findings = nodetide("doctor").out
    assert "in us-phoenix-1" in findings
    assert "the flags in configmap:args are accepted" in findings

    live.admin.create(MAPS, {"metadata": {"name": "nodetide-pause"}})
    live.admin.create(MAPS, {"metadata": {"name": "nodetide-wake"}})
    nodetide("uninstall")
    left = {name_of(each) for each in live.admin.list(MAPS)} - {"kube-root-ca.crt"}
    assert left == {"args", "nodetide-pause"}
