import json
import shlex

import pytest
from botocore.stub import ANY, Stubber

from nodetide.cli.doctor.aws import permissions
from nodetide.cli.doctor.aws.account import Account
from nodetide.cli.doctor.aws.checks import check_auto_mode
from nodetide.cli.doctor.flags import check_scoring
from nodetide.cli.doctor.groups import missed_tags
from nodetide.cli.doctor.karpenter import check_karpenter
from nodetide.clouds.aws.api.clients import new_session
from nodetide.cluster.permissions import needed_calls
from nodetide.model.groups import Fleet
from nodetide.model.pods import PodShape
from nodetide.model.scoring import Scoring
from nodetide.model.selectors import Taint
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG, DISCOVERY_TAGS, SimulatedAws
from nodetide.sandbox.clock import SimulatedClock
from nodetide.sandbox.oci.replies import CLUSTER, COMPARTMENT
from nodetide.sandbox.oci.simulated import SimulatedOci
from nodetide.settings import parse_settings
from tests.delivery.stack import product_statements
from tests.planning.builders import Scenario, machine
from tools.rbac import manifests_for
from tools.sandbox.aws_server import AwsServer
from tools.sandbox.oci_server import OciServer

ROLE = "arn:aws:iam::123456789012:role/team/nodetide"
PREFIX = "k8s.io/cluster-autoscaler/"


def findings(result):
    found = json.loads(result.out)["findings"]
    assert all(each["fix"] for each in found if each["status"] != "ok")
    return [f"{each['status']}: {each['message']} -> {each['fix']}" for each in found]


def the_one(found, *words):
    (line,) = (line for line in found if all(word in line for word in words))
    return line


def test_it_asks_for_exactly_what_the_shipped_rbac_grants():
    granted = {
        (verb, resource, name)
        for manifest in manifests_for(parse_settings("--sleep-after=1h"))
        for rule in manifest.get("rules", [])
        for verb in rule["verbs"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [""])
    }

    needed = needed_calls(
        parse_settings(
            "--prices=configmap:nodetide-prices --sleep-after=1h --enable-provisioning-requests "
            "--capacity-buffer-controller-enabled"
        )
    )

    assert {(call.verb, call.resource, call.name) for call in needed} == granted


def test_it_asks_for_exactly_what_the_template_grants_everywhere_and_on_groups():
    def granted(is_wanted):
        statements = (each for each in product_statements() if is_wanted(each["Resource"]))
        return {action for each in statements for action in each["Action"]}

    reads = {*permissions.READS, *permissions.READS_TO_REPLACE}
    assert reads == granted(lambda arn: arn == "*")
    assert set(permissions.GROUP_WRITES) == granted(lambda arn: ":autoScalingGroup:" in arn)


def test_with_nothing_in_reach_it_reports_the_cluster_and_the_cloud_and_fails(nodetide):
    result = nodetide("doctor", DISCOVERY_FLAG)

    lines = result.out.splitlines()
    assert [line.split(": ")[:2] for line in lines[::2]] == [
        ["fault", "cluster"],
        ["fault", "cloud"],
    ]
    assert all(line.startswith("  fix: ") for line in lines[1::2])
    assert (result.status, result.err) == (1, "nodetide: found 2 faults\n")


def test_on_aws_it_finds_near_misses_and_risky_groups_without_a_write(nodetide, monkeypatch):
    aws = SimulatedAws(SimulatedClock())
    aws.add_group("sound")
    aws.add_group("shouting", discoverable=False, tags={k.upper(): "" for k in DISCOVERY_TAGS})
    aws.add_group("neighbour", discoverable=False, tags={PREFIX + "enabled": "", PREFIX + "b": ""})
    aws.add_group("wide", zones="ab", tags={PREFIX + "node-template/labels/team": "x"})
    aws.add_group("frozen", (2, 2, 2), suspended=["Launch"])
    aws.add_group("mixed", mixed={"m5.xlarge": None, "r5.xlarge": None})
    aws.call(
        "autoscaling",
        "PutScheduledUpdateGroupAction",
        AutoScalingGroupName="mixed",
        ScheduledActionName="night",
        DesiredCapacity=0,
    )
    with AwsServer(aws) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        found = findings(nodetide("doctor", "-o", "json", DISCOVERY_FLAG))
    aws.close()

    assert "found 4 groups" in the_one(found, "ok: found")
    assert f'"Key": "{PREFIX}enabled"' in the_one(found, "shouting is not managed")
    assert "node-template/label/team" in the_one(found, "wide", "has no effect")
    assert "--scaling-processes AZRebalance" in the_one(found, "wide rebalances")
    assert the_one(found, "frozen cannot scale up") != the_one(found, "frozen cannot scale:")
    assert "delete-scheduled-action" in the_one(found, "mixed is also scaled")
    assert "smallest" in the_one(found, "mixed mixes sizes")
    assert not [line for line in found if "group sound" in line or "neighbour" in line]
    assert aws.faults.writes == []


def test_on_oci_it_finds_near_misses_and_names_the_policy_without_a_write(nodetide, monkeypatch):
    oci = SimulatedOci(SimulatedClock())
    pool = oci.add_pool("sound", tags={"scaled": "yes"})
    oci.add_pool("shouting", tags={"Scaled": "yes"})
    oci.add_pool("other")
    rule = f"clusterId:{CLUSTER},compartmentId:{COMPARTMENT},nodepoolTags:scaled=yes,min:0,max:5"
    with OciServer(oci) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        flags = ("--cloud-provider=oci", f"--node-group-auto-discovery={rule}")
        found = findings(nodetide("doctor", "-o", "json", *flags))

    assert f"sound ({pool.id})" in the_one(found, "ok: found 1 group")
    assert "tag it scaled=yes" in the_one(found, "is not managed")
    assert "manage cluster-node-pools" in the_one(found, "only reads were tried")
    assert oci.faults.writes == []


@pytest.mark.parametrize(
    ("key", "value", "is_near"),
    [
        ("k8s.io/cluster-autoscaler/prod", "shared", True),
        ("k8s.io/cluster-autoscaler/Prod ", "owned", True),
        ("k8s.io/cluster_autoscaler/prod", "owned", True),
        ("k8s.io/cluster-autoscalar/prod", "owned", True),
        ("k8s.io/cluster-autoscaler/prod2", "owned", False),
        ("kubernetes.io/cluster/prod", "owned", False),
    ],
)
def test_a_typo_in_a_tag_is_a_near_miss_and_another_clusters_tag_is_not(key, value, is_near):
    missed = missed_tags({PREFIX + "prod": "owned"}, {key: value})

    assert missed == {PREFIX + "prod": f"{key}={value}" if is_near else None}


@pytest.fixture
def stubs(monkeypatch):
    """moto has no policy simulator. Stubs are checked against AWS's models, both ways."""
    session = new_session()
    clients = {name: session.create_client(name) for name in ("iam", "cloudformation")}
    monkeypatch.setattr(session, "create_client", lambda name, *_, **__: clients[name])
    with Stubber(clients["iam"]) as iam, Stubber(clients["cloudformation"]) as stacks:
        yield Account(session, "us-east-1"), iam, stacks
        iam.assert_no_pending_responses()


def simulated(iam, actions, denied=(), **scope):
    results = [
        {"EvalActionName": each, "EvalDecision": "implicitDeny" if each in denied else "allowed"}
        for each in actions
    ]
    asked = {"PolicySourceArn": ROLE, "ActionNames": list(actions), "ContextEntries": ANY, **scope}
    iam.add_response("simulate_principal_policy", {"EvaluationResults": results}, asked)


UNTAGGED = {"AutoScalingGroupName": "old", "AutoScalingGroupARN": "arn:aws:autoscaling:::old"}


def test_the_stacks_role_is_judged_on_each_group(stubs):
    account, iam, stacks = stubs
    outputs = [{"OutputKey": "RoleArn", "OutputValue": ROLE}]
    stack = {"StackName": "s", "CreationTime": 0, "StackStatus": "CREATE_COMPLETE"}
    described = {"Stacks": [stack | {"Outputs": outputs}]}
    stacks.add_response("describe_stacks", described, {"StackName": "nodetide-my-prod"})
    simulated(iam, permissions.READS, ["pricing:GetProducts"])
    arns = [UNTAGGED["AutoScalingGroupARN"]]
    simulated(iam, permissions.GROUP_WRITES, permissions.GROUP_WRITES, ResourceArns=arns)

    read, write = permissions.check_permissions(account, "us", None, "my_prod", [UNTAGGED])

    assert (read.status, read.message) == ("fault", f"{ROLE} may not call pricing:GetProducts")
    assert "SetDesiredCapacity" in write.message and f'"{PREFIX}my_prod"' in write.fix


def test_without_a_stack_our_own_role_is_judged_and_the_functions_tag_is_looked_for(stubs):
    account, iam, stacks = stubs
    stacks.add_client_error("describe_stacks", "ValidationError")
    role = {"Path": "/team/", "RoleName": "nodetide", "RoleId": "A" * 16, "CreateDate": 0}
    iam.add_response("get_role", {"Role": role | {"Arn": ROLE}}, {"RoleName": "nodetide"})
    simulated(iam, permissions.READS)
    simulated(iam, permissions.GROUP_WRITES, ResourceArns=ANY)
    caller = "arn:aws:sts::123456789012:assumed-role/nodetide/session"

    allowed, tag = permissions.check_permissions(account, caller, None, "prod", [UNTAGGED])

    assert (allowed.status, tag.status) == ("ok", "warning")
    assert "ExtraGroupArns" in tag.fix


@pytest.mark.parametrize(
    ("name", "arn"),
    [
        ("/aws/service/eks/ami", "us-east-1::parameter/aws/service/eks/ami"),
        ("golden:3", "us-east-1:123456789012:parameter/golden"),
        ("arn:aws:ssm:us-east-1:1:parameter/shared:prod", "us-east-1:1:parameter/shared"),
    ],
)
def test_replacing_nodes_needs_refreshes_and_the_images_parameter(stubs, name, arn):
    account, iam, _ = stubs
    simulated(iam, permissions.READS)
    simulated(iam, permissions.READS_TO_REPLACE, permissions.READS_TO_REPLACE)
    actions = ["ssm:GetParameters"]
    simulated(iam, actions, actions, ResourceArns=[f"arn:aws:ssm:{arn}"])
    images = {"ami-1", f"resolve:ssm:{name}"}

    _, refreshes, image = permissions.check_permissions(account, "us", ROLE, "", [], images)

    assert "DescribeInstanceRefreshes" in refreshes.message and "ImageParameterArns" in image.fix


def test_a_simulator_that_refuses_us_is_not_reported_as_ok(stubs):
    account, iam, _ = stubs
    iam.add_client_error("simulate_principal_policy", "AccessDenied")

    (finding,) = permissions.check_permissions(account, "us", ROLE, "", [])

    assert finding.status == "warning" and "IAM was not checked" in finding.message


def test_advice_keeps_a_groups_name_exact(nodetide, monkeypatch):
    names = ["two  spaces", "a,Key=b", "größe's", "no\N{NO-BREAK SPACE}break"]
    aws = SimulatedAws(SimulatedClock())
    for name in names:
        aws.add_group(name, discoverable=False, tags={k.upper(): "" for k in DISCOVERY_TAGS})
    with AwsServer(aws) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        lines = nodetide("doctor", DISCOVERY_FLAG).out.splitlines()
    aws.close()

    commands = [shlex.split(line) for line in lines if "create-or-update-tags" in line]
    assert {tag["ResourceId"] for each in commands for tag in json.loads(each[-1])} == set(names)


def karpenter_findings(scenario):
    world = scenario.world()
    found = check_karpenter(world.cluster, world.fleet, scenario.settings)
    return [f"{each.status}: {each.message}" for each in found]


@pytest.mark.parametrize(
    ("labels", "taints", "said"),
    [
        ({}, (), "warning: Karpenter and nodetide may both add a node for the same pod: default/"),
        ({"eks.amazonaws.com/compute-type": "auto"}, (), "warning: EKS Auto Mode and nodetide"),
        ({}, (Taint("batch"),), "ok: Karpenter has nodes here, but no pod matches both"),
    ],
)
def test_karpenter_is_a_warning_if_a_pod_suits_its_nodes_and_ours(labels, taints, said):
    scenario = Scenario()
    scenario.group()
    theirs = machine(labels={"karpenter.sh/nodepool": "default"} | labels, taints=taints)
    scenario.node("theirs", group=None, real=theirs)
    scenario.pending()

    (finding,) = karpenter_findings(scenario)

    assert finding.startswith(said)


def test_karpenter_is_found_before_it_has_a_node():
    scenario = Scenario()
    scenario.group()
    scenario.node("a")
    assert karpenter_findings(scenario) == []

    scenario.running("a", PodShape(labels={"app.kubernetes.io/name": "karpenter"}))

    assert karpenter_findings(scenario)[0].startswith("warning: Karpenter runs (default/pod-")


@pytest.mark.parametrize("is_on", [True, False])
def test_auto_mode_is_found_before_it_has_a_node(monkeypatch, is_on):
    session = new_session()
    eks = session.create_client("eks")
    monkeypatch.setattr(session, "create_client", lambda *_, **__: eks)
    with Stubber(eks) as stub:
        described = {"cluster": {"computeConfig": {"enabled": is_on}}}
        stub.add_response("describe_cluster", described, {"name": "prod"})

        assert len([*check_auto_mode(Account(session, "us-east-1"), "prod")]) == is_on


@pytest.mark.parametrize(
    ("flag", "eks", "status", "said"),
    [
        ("", "MostAllocated", "ok", "scored by MostAllocated"),
        ("MostAllocated", "LeastAllocated", "ok", "scored by MostAllocated"),
        ("LeastAllocated", "MostAllocated", "warning", "scheduler has MostAllocated"),
    ],
)
def test_it_names_the_scoring_strategy_and_a_flag_that_contradicts_eks(flag, eks, status, said):
    settings = parse_settings(f"--scheduler-scoring={flag}")
    found = check_scoring(Fleet((), scoring=Scoring(eks)), settings)

    assert (found.status, said in found.message) == (status, True)
