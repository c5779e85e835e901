import nodetide
from nodetide.cli.main import main
from nodetide.runtime import bootstrap
from nodetide.sandbox import manifests
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG
from tests.support.buffers import BUFFERS, CONTROLLER, conditions, of_template, of_workload
from tests.support.live import FAST_SCALE_DOWN
from tests.support.provisioning import template
from tools.admin import ApiError

FLAGS = (DISCOVERY_FLAG, *BUFFERS, *FAST_SCALE_DOWN, "--watch-seconds=0")
CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/capacitybuffers.autoscaling.x-k8s.io"
CLUSTER_SCOPED = "/apis/autoscaling.x-k8s.io/v1alpha1/capacitybuffers"
NAMESPACED = "/apis/autoscaling.x-k8s.io/v1beta1/namespaces/default/capacitybuffers"


def exists(live, path):
    try:
        return bool(live.admin.get(path))
    except ApiError as error:
        assert error.status in (404, 429)


def test_spare_capacity_is_kept_under_either_crd_and_within_a_quota(live, monkeypatch, capsys):
    for name, value in live.world.environment.items():
        monkeypatch.setenv(name, value)
    live.world.aws.add_group("main", (0, 0, 5))
    warm, results = bootstrap.connect(bootstrap.load_settings(FLAGS)), []

    def one_pass():
        assert warm.invoke(on_pass=results.append).failed_actions == 0

    def has_capacity(nodes):
        buffers = results[-1].plan.buffers
        return [each.reason.code for each in buffers] == ["provisioned"] and (
            len(live.nodes()) == live.sizes()["main"] == nodes
        )

    one_pass()
    assert any("CRD capacitybuffers" in each for each in results[-1].plan.warnings)
    assert main(["doctor", DISCOVERY_FLAG, CONTROLLER, "--use-published-flags=false"]) == 1
    text = " ".join(capsys.readouterr().out.split())
    assert "install the CRD capacitybuffers" in text and "a status, but no spare" in text

    old = manifests.definition("CapacityBuffer", "v1alpha1", scope="Cluster")
    live.admin.apply([old, template("pod", cpu="3")])
    live.wait_for(lambda: exists(live, CLUSTER_SCOPED))
    buffer = of_template("spare", version="v1alpha1", replicas=1)
    live.admin.create(CLUSTER_SCOPED, buffer | {"metadata": {"name": "spare"}})
    live.wait_for(lambda: has_capacity(1), meanwhile=one_pass)
    status = live.admin.get(f"{CLUSTER_SCOPED}/spare")["status"]
    assert (status["podTemplateRef"], status["podTemplateGeneration"]) == ({"name": "pod"}, 1)

    live.admin.delete(CRD)
    live.wait_for(lambda: not exists(live, CRD))
    quota = {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "team", "namespace": "default"},
        "spec": {"hard": {"requests.cpu": "7"}},
    }
    web = manifests.workload("web", kind="Deployment", cpu="3")
    live.admin.apply([manifests.definition("CapacityBuffer", "v1beta1", "v1alpha1"), web])
    live.wait_for(lambda: exists(live, NAMESPACED) and live.running("web"))
    live.admin.apply([quota])
    path = "/api/v1/namespaces/default/resourcequotas/team"
    # This control plane runs no quota controller.
    counted = {"status": quota["spec"] | {"used": {"requests.cpu": "3"}}}
    live.admin.replace(f"{path}/status", live.admin.get(path) | counted)
    live.admin.create(NAMESPACED, of_workload("share", "web", percentage=300))
    live.wait_for(lambda: has_capacity(2), meanwhile=one_pass)
    stored = live.admin.get(f"{NAMESPACED}/share")
    assert (stored["status"]["replicas"], conditions(stored)) == (
        1,
        {
            "ReadyForProvisioning": "True AttributesSetSuccessfully",
            "LimitedByQuotas": "True ResourceQuotasAllocated",
            "Provisioning": "True FakePodsInjected",
        },
    )

    plan = nodetide.plan_snapshot(nodetide.take_snapshot(FLAGS))
    assert [(each["buffer"], each["ready"]) for each in plan["buffers"]] == [("default/share", 1)]
    assert "update-buffer" not in [each["action"] for each in plan["actions"]]

    live.admin.delete(f"{NAMESPACED}/share")
    live.wait_for(lambda: len(live.nodes()) == 1, meanwhile=one_pass)
