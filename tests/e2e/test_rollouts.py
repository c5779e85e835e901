from nodetide.sandbox.objects import is_deleting, is_ready, name_of
from tests.support.live import FAST_SCALE_DOWN, deployment

FLAGS = (
    *FAST_SCALE_DOWN,
    "--watch-seconds=600",
    "--scan-interval=1s",
    "--replace-drifted",
)
STARTUP_TIME = "k8s.io/cluster-autoscaler/node-template/autoscaling-options/maxnodestartuptime"
REPLICAS = 3


def test_a_bad_image_costs_one_node_and_then_a_good_one_and_an_expiry_break_no_budget(live):
    aws = live.world.aws
    group = aws.add_group("g", (1, 1, 3), instance_type="m5.xlarge")
    live.admin.apply([deployment("web", REPLICAS, cpu="700m")])
    live.wait_for(lambda: len(live.running("web")) == REPLICAS)
    live.set_budget("web", unavailable=1)
    since = live.admin.get("/api/v1/pods")["metadata"]["resourceVersion"]
    serving = set(map(name_of, live.running("web")))

    def is_on_launch(number):
        homes = [pod["spec"]["nodeName"] for pod in live.running("web")]
        alone = [each.node_name for each in group.launched[number:] if group.members == [each]]
        return homes == alone * REPLICAS and bool(alone)

    def tag(key, value):
        resource = {"ResourceId": "g", "ResourceType": "auto-scaling-group"}
        tags = [{"Key": key, "Value": value, "PropagateAtLaunch": False, **resource}]
        aws.call("autoscaling", "CreateOrUpdateTags", Tags=tags)

    tag(STARTUP_TIME, "2s")
    aws.new_image(group, "never-ready")
    with live.nodetide(*FLAGS):
        live.wait_for(lambda: "roll-out is stopped" in live.log and is_on_launch(0))
        assert (len(group.launched), set(map(name_of, live.running("web")))) == (2, serving)

        aws.new_image(group)
        tag(STARTUP_TIME, "15m")
        live.wait_for(lambda: is_on_launch(2))
        assert len(group.launched) == 3

        tag("nodetide/max-node-age", "1s")
        live.wait_for(lambda: group.launched[2] not in group.members)
    live.wait_for(lambda: len(live.running("web")) == REPLICAS)
    assert "past its maximum age" in live.log

    # Every change to a pod, as the API server recorded it.
    fewest = REPLICAS
    for pod in live.changes_since("/api/v1/pods", since):
        (serving.add if is_ready(pod) and not is_deleting(pod) else serving.discard)(name_of(pod))
        fewest = min(fewest, len(serving))
    assert (fewest, len(serving)) == (REPLICAS - 1, REPLICAS)
