import json

import pytest

from nodetide.cli.main import main
from nodetide.cluster.protocol import ConfigMap
from nodetide.model.errors import Conflict
from nodetide.runtime import bootstrap
from nodetide.sandbox import manifests
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG


def test_status_and_history_report_loops_under_the_shipped_rbac(live, monkeypatch, capsys):
    live.world.aws.add_group("workers")
    live.admin.apply([manifests.workload("web", cpu="3")])
    live.wait_for(live.pending)
    for name, value in live.world.environment.items():
        monkeypatch.setenv(name, value)
    # A busy host may take over a second to answer.
    monkeypatch.setattr("nodetide.cluster.live.REPORT_SECONDS", 10)
    settings = bootstrap.load_settings([DISCOVERY_FLAG, "--watch-seconds=0"])
    autoscaler = bootstrap.connect(settings)
    autoscaler.invoke()
    live.wait_for(live.nodes)
    autoscaler.invoke()
    node = live.nodes()[0]["metadata"]["name"]

    # The function's own access may not list ConfigMaps, and an administrator's may.
    for access in ([], [f"--kubeconfig={live.world.plane.admin_kubeconfig}"]):
        assert main(["status", "-o", "json", *access]) == 0
        (group,) = json.loads(capsys.readouterr().out)["last_pass"]["groups"]
        assert (group["name"], group["target"]) == ("workers", 1)
    assert main(["history", f"node/{node}", *access]) == 0
    assert "for 1 pending pod" in capsys.readouterr().out

    cluster = bootstrap.open_cluster_and_cloud(settings, bootstrap.SystemClock())[0]
    for outdated in (None, "1"):
        with pytest.raises(Conflict):
            cluster.write_report(ConfigMap("kube-system", "nodetide-history", {}, outdated))
