import yaml

from nodetide.runtime import bootstrap
from nodetide.sandbox import manifests
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG

STATUS = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status"
# The one name, of those that the shipped RBAC lets nodetide read, that is free for any use here.
CONFIG = "nodetide-prices"


def test_the_status_and_the_events_pass_the_real_api_server_and_the_shipped_rbac(
    live, monkeypatch, caplog
):
    live.world.aws.add_group("idle", (0, 1, 1))
    live.world.aws.add_group("large", instance_type="m5.4xlarge")
    live.wait_for(lambda: live.nodes() and not live.nodes()[0]["spec"].get("taints"))
    live.admin.apply([manifests.workload("fits", cpu="12"), manifests.workload("huge", cpu="900")])
    live.wait_for(lambda: len(live.pending()) == 2)

    # EC2 and Auto Scaling can be found only through a cloud config in a ConfigMap.
    environment = dict(live.world.environment)
    url = environment.pop("AWS_ENDPOINT_URL")
    text = "".join(
        f'[ServiceOverride "{service}"]\nService={service}\nURL={url}\n'
        "Region=us-east-1\nSigningRegion=us-east-1\n"
        for service in ("autoscaling", "ec2", "pricing")
    )
    metadata = {"namespace": "kube-system", "name": CONFIG}
    live.admin.apply(
        [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"ini": text}}]
    )
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    flags = [DISCOVERY_FLAG, f"--cloud-config=configmap:{CONFIG}", "--watch-seconds=0"]
    flags += ["--scale-down-unneeded-time=0s", "--scale-down-delay-after-add=0s"]
    # A busy host may take over a second to answer.
    monkeypatch.setattr("nodetide.cluster.live.REPORT_SECONDS", 10)
    monkeypatch.setattr("nodetide.runtime.reporting.ca_reporter._SECONDS_FOR_EVENTS", 10)

    for _ in range(2):
        bootstrap.connect(bootstrap.load_settings(flags)).invoke()

    stored = live.admin.get(STATUS)
    groups = yaml.safe_load(stored["data"]["status"])["nodeGroups"]
    assert {each["name"]: each["health"]["cloudProviderTarget"] for each in groups}["large"] == 1
    uids = {pod["metadata"]["labels"]["app"]: pod["metadata"]["uid"] for pod in live.pods()}
    events = live.admin.list("/api/v1/events", fieldSelector="source=cluster-autoscaler")
    told = [(each["reason"], each["involvedObject"]["uid"]) for each in events]
    assert told.count(("ScaledUpGroup", stored["metadata"]["uid"])) == 1
    assert told.count(("TriggeredScaleUp", uids["fits"])) == 1
    assert told.count(("NotTriggerScaleUp", uids["huge"])) == 1
    assert "ScaleDown" in [e["reason"] for e in events if e["involvedObject"]["kind"] == "Node"]
    assert [each.message for each in caplog.records if "reporter" in each.pathname] == []
