import time

import nodetide
from nodetide.cli.main import main
from nodetide.model import keys
from nodetide.runtime import bootstrap
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG
from nodetide.sandbox.objects import timestamp
from tests.support import kueue
from tests.support.live import FAST_SCALE_DOWN
from tests.support.provisioning import (
    CHECK,
    ENABLE,
    definition,
    request,
    template,
    true_conditions,
)
from tools.admin import ApiError

FLAGS = (DISCOVERY_FLAG, ENABLE, *FAST_SCALE_DOWN, "--watch-seconds=0")
BY_ZONE = {"nodetide/topology-key": keys.ZONE, "example.com/other": "ignored"}
WEEK = 7 * 86_400


def collection(version="v1"):
    return f"/apis/autoscaling.x-k8s.io/{version}/namespaces/default/provisioningrequests"


def install(live, *versions):
    def is_served():
        try:
            return live.admin.get(collection(versions[0]))
        except ApiError as error:
            assert error.status in (404, 429)

    live.admin.apply([definition(*versions)])
    live.wait_for(is_served)


def told(live, name, version="v1"):
    return true_conditions(live.admin.get(f"{collection(version)}/{name}"))


def backdate(live, name, seconds):
    path = f"{collection()}/{name}/status"
    stored = live.admin.get(path)
    for condition in stored["status"]["conditions"]:
        condition["lastTransitionTime"] = timestamp(time.time() - seconds)
    live.admin.replace(path, stored)


def test_both_classes_live_their_whole_life_as_the_crd_comes_and_gains_a_version(
    live, monkeypatch, capsys, tmp_path
):
    for name, value in live.world.environment.items():
        monkeypatch.setenv(name, value)
    for name in "ab":
        live.world.aws.add_group(name, (0, 0, 1), zones="b")
    live.world.aws.add_group("alone", (0, 0, 1), zones="a")
    warm = bootstrap.connect(bootstrap.load_settings(FLAGS))
    results = []

    def one_pass():
        assert warm.invoke(on_pass=results.append).failed_actions == 0

    one_pass()
    (missing,) = (each for each in results[-1].plan.warnings if "CRD" in each)
    assert missing in nodetide.plan_snapshot(nodetide.take_snapshot(FLAGS))["warnings"]
    assert main(["doctor", *FLAGS]) == 1
    assert "fix: install the CRD" in capsys.readouterr().out

    install(live, "v1beta1")
    live.admin.apply([template("pod", cpu="3")])
    for early in (
        request("final", CHECK, version="v1beta1", parameters={"noRetry": "true"}, pod=1),
        request("foreign", "other.example.com", version="v1beta1", pod=1),
    ):
        live.admin.create(collection("v1beta1"), early)
    live.wait_for(lambda: told(live, "final", "v1beta1"), meanwhile=one_pass)
    assert told(live, "final", "v1beta1") == {"Failed": "CapacityIsNotFound"}
    assert missing not in results[-1].plan.warnings

    install(live, "v1", "v1beta1")
    live.admin.create(collection(), request("atomic", parameters=BY_ZONE, pod=2))
    live.wait_for(lambda: told(live, "atomic"), meanwhile=one_pass)
    job = kueue.admitted_job(live.admin.get(f"{collection()}/atomic"), select=[keys.ZONE], cpu="3")
    assert job["spec"]["template"]["spec"]["nodeSelector"] == {keys.ZONE: "us-east-1b"}
    assert told(live, "atomic") == {"Provisioned": "CapacityIsProvisioned"}
    assert (live.sizes(), len(live.nodes())) == ({"a": 1, "alone": 0, "b": 1}, 2)

    (tmp_path / "snapshot").write_bytes(nodetide.take_snapshot(FLAGS))
    assert main(["plan", "--snapshot", str(tmp_path / "snapshot")]) == 0
    text = capsys.readouterr().out
    assert "booked: 2 nodes" in text
    assert "default/atomic: capacity is held" in text
    assert f"{keys.ZONE}=us-east-1b" in text

    live.admin.apply([job])
    live.wait_for(lambda: len(live.running("atomic")) == 2)
    one_pass()
    assert kueue.check_state(live.admin.get(f"{collection()}/atomic")) == "Ready"

    backdate(live, "atomic", 600)
    live.wait_for(lambda: "BookingExpired" in told(live, "atomic"), meanwhile=one_pass)

    live.admin.create(collection(), request("check", CHECK, pod=1))
    live.wait_for(lambda: "status" in live.admin.get(f"{collection()}/check"), meanwhile=one_pass)
    assert told(live, "check") == {}
    live.admin.delete(live.admin.path_of(job), propagationPolicy="Background")
    live.wait_for(lambda: not live.pods("atomic"))
    backdate(live, "check", 60)
    live.wait_for(lambda: len(live.nodes()) == 1, meanwhile=one_pass)
    assert told(live, "check") == {"Provisioned": "CapacityIsFound"}

    backdate(live, "check", 600)
    live.wait_for(lambda: not live.nodes(), meanwhile=one_pass)
    assert told(live, "check")["BookingExpired"] == "CapacityReservationTimeExpired"

    for name in ("atomic", "check", "final"):
        backdate(live, name, WEEK + 1)
    live.wait_for(lambda: len(live.admin.list(collection())) == 1, meanwhile=one_pass)
    (left,) = live.admin.list(collection())
    assert (left["metadata"]["name"], left.get("status")) == ("foreign", None)
    assert results[-1].plan.state.requests == {}
