import json
import os
import re
import subprocess

import pytest
from msgspec.structs import replace

from nodetide.cli.main import main
from nodetide.cluster.live import LiveCluster
from nodetide.cluster.protocol import ConfigMap
from nodetide.model.controls import Wake
from nodetide.model.errors import Conflict
from nodetide.model.mode import ACTIVE
from nodetide.runtime import bootstrap
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG
from nodetide.settings import parse_settings
from tests.support.live import deployment
from tests.support.webhooks import guard
from tools.paths import ROOT
from tools.rbac import manifests_for

FLAGS = [DISCOVERY_FLAG, "--watch-seconds=0", "--sleep-after=1h", "--passive-namespace=p*"]


def by_the_manual(plane, heading):
    """Runs the kubectl lines under that comment."""
    manual = (ROOT / "docs" / "how-to" / "stop-it-now.md").read_text()
    script = re.search(r"^NS=.*\n", manual, re.M)[0]
    script += re.search(f"^# {heading}\n([^#`]+)", manual, re.M)[1]
    path = f"{plane.kubectl.parent}:{os.environ['PATH']}"
    environment = {"PATH": path, "KUBECONFIG": str(plane.admin_kubeconfig), "HOME": plane.directory}
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=environment, check=True)


def test_a_rollout_wakes_the_cluster_once_its_group_is_resumed(live, monkeypatch, capsys):
    live.admin.apply(manifests_for(parse_settings(FLAGS)))
    live.world.aws.add_group("workers")
    service, configuration = guard("Fail")
    configuration["webhooks"][0]["rules"][0]["resources"] = ["services"]
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "policy"}}
    live.admin.apply(
        [namespace, service, configuration, deployment("guard", 1, namespace="policy")]
    )
    live.wait_for(live.pending)
    for name, value in live.world.environment.items():
        monkeypatch.setenv(name, value)
    # A busy host may take over a second to answer.
    monkeypatch.setattr("nodetide.cluster.live.REPORT_SECONDS", 10)
    autoscaler = bootstrap.connect(bootstrap.load_settings(FLAGS))
    autoscaler.invoke()
    access = f"--kubeconfig={live.world.plane.admin_kubeconfig}"

    class SteppingClock(bootstrap.SystemClock):
        def sleep(self, seconds):
            autoscaler.invoke()

    def confirmed(*words, status=0):
        with monkeypatch.context() as patch:
            patch.setattr(bootstrap, "SystemClock", SteppingClock)
            capsys.readouterr()
            assert main([*words, access, "-o", "json"]) == status
        return json.loads(capsys.readouterr().out)

    main(["doctor", access, *FLAGS])
    assert "then refuses CREATE of services" in " ".join(capsys.readouterr().out.split())
    assert confirmed("pause", "--group=workers")["pauses"][0]["group"] == "workers"
    assert confirmed("wake", status=1)["wake"] == {}
    assert "asleep" in confirmed("sleep")["message"]

    live.admin.apply([deployment("guard", 1, namespace="policy", image="guard:2")])
    live.wait_for(lambda: len(live.pending()) == 2)
    autoscaler.invoke()
    assert live.sizes() == {"workers": 0}

    clock = bootstrap.SystemClock()
    cluster = LiveCluster(
        bootstrap.open_connection(bootstrap.load_settings([access]), clock), clock
    )
    with pytest.raises(Conflict):
        cluster.delete_config_map(ConfigMap("kube-system", "nodetide-pause", {}, "1"))
    assert confirmed("resume")["pauses"] == []
    assert live.sizes() == {"workers": 1}

    past = "2020-01-01T00:00:00Z"
    expired = {"all.until": past}, {"until": past}
    asked_to_sleep = {"a.group": "workers", "until": past}, {"sleep-at": past}
    for left in (expired, asked_to_sleep, ()):
        for name, data in zip(("nodetide-pause", "nodetide-wake"), left, strict=False):
            found = cluster.read_config_map("kube-system", name) or ConfigMap("kube-system", name)
            cluster.write_config_map(replace(found, data=data))
        by_the_manual(live.world.plane, "Pause everything")
        by_the_manual(live.world.plane, "Hold the cluster awake")
        mode = autoscaler.read().mode
        assert (mode.kind, mode.wake) == ("paused", Wake())
        if left is asked_to_sleep:
            by_the_manual(live.world.plane, "End every pause")
            by_the_manual(live.world.plane, "End the hold")
            assert autoscaler.read().mode == ACTIVE
