from nodetide.sandbox import manifests
from nodetide.sandbox.objects import name_of
from nodetide.settings import parse_settings
from tests.support.live import FAST_SCALE_DOWN, LEASE, deployment
from tests.support.webhooks import guard
from tools.rbac import manifests_for

FLAGS = (
    *FAST_SCALE_DOWN,
    "--sleep-after=1s",
    "--passive-namespace=policy",
    "--scan-interval=1s",
    "--watch-seconds=600",
)
STATE = "/api/v1/namespaces/kube-system/configmaps/nodetide-state"


def job(name, cpu):
    template = manifests.workload(name, cpu=cpu, restartPolicy="Never")["spec"]["template"]
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"template": template},
    }


def outlast_some_passes(live):
    """The Lease is renewed less often than a reconcile loop runs."""
    renewals = {None}
    live.wait_for(lambda: renewals.add(live.lease().get("renewTime")) or len(renewals) > 3)


def test_coredns_and_its_budget_sleep_once_no_webhook_forbids_it_and_wake_only_for_a_job(live):
    live.admin.apply(manifests_for(parse_settings(FLAGS)))
    group = live.world.aws.add_group("workers", (0, 1, 5))
    budget = manifests.budget("coredns", "kube-system", maxUnavailable=1)
    live.admin.apply(
        [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "policy"}},
            *guard("Fail"),
            deployment("guard", 1, namespace="policy"),
            deployment("coredns", 2, namespace="kube-system", cpu="500m"),
            budget,
        ]
    )
    live.wait_for(lambda: len(live.running()) == 3)
    passive = [name_of(pod) for pod in live.running()]

    # What sleep would lead to: there is work, and no pod ever waits.
    refused = job("refused", cpu="1")
    live.admin.apply([refused])
    live.wait_for(lambda: "failed calling webhook" in str(live.admin.list("/api/v1/events")))
    assert live.pods("refused") == []
    live.delete([refused])

    with live.nodetide(*FLAGS):
        outlast_some_passes(live)
        assert "guard.example.com would refuse to create pods" in live.log
        assert [name_of(pod) for pod in live.running()] == passive
        assert [node["spec"].get("taints", []) for node in live.nodes()] == [[]]

        live.admin.apply(guard("Ignore"))
        live.wait_for(lambda: not live.nodes() and len(live.pending()) == 3)
    assert "1 of them despite a budget" in live.log

    live.admin.delete(STATE)
    live.admin.delete(LEASE)
    with live.nodetide(*FLAGS):
        outlast_some_passes(live)
        assert (live.sizes(), len(group.launched)) == ({"workers": 0}, 1)

        live.admin.apply([job("report", cpu="3")])
        live.wait_for(lambda: len(live.running()) == 4)

    orders = live.world.aws.faults.written("SetDesiredCapacity")
    assert [int(call.params["DesiredCapacity"]) for call in orders] == [2]
