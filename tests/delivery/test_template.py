import json
import re

import pytest
import yaml

from nodetide.runtime.reporting.metrics.metric_table import METRICS
from tests.delivery.stack import ALARMS, TEMPLATE, product_statements, render
from tools.artifacts.build import PYTHON_VERSION
from tools.paths import ROOT

ROLE = "arn:aws:iam::123456789012:role/ours"
TOPIC = "arn:aws:sns:region-1:123456789012:pager"
GROUP = "arn:aws:autoscaling:region-1:123456789012:autoScalingGroup:*:autoScalingGroupName/old-*"


def writes(**parameters):
    return [
        statement
        for statement in product_statements(**parameters)
        if not all(re.match(r"[\w-]+:(Describe|Get)", action) for action in statement["Action"])
    ]


def test_reconcile_runs_every_minute_on_arm64_with_the_core_as_a_layer():
    function = render()["ReconcileFunction"]

    assert function["Events"]["Tick"]["Properties"]["Schedule"] == "rate(1 minute)"
    assert function["Architectures"] == ["arm64"]
    assert function["Layers"] == ["<CoreLayer>"]
    assert function["Runtime"] == f"python{PYTHON_VERSION}"


def test_a_failed_or_late_invocation_is_dropped_instead_of_retried():
    function = render()["ReconcileFunction"]
    dropped = {"MaximumRetryAttempts": 0, "MaximumEventAgeInSeconds": 60}

    assert function["EventInvokeConfig"] == dropped
    assert function["Events"]["Tick"]["Properties"]["RetryPolicy"] == dropped


def test_the_function_is_told_its_cluster_and_its_flags():
    function = render(AutoscalerArgs="--expander=random")["ReconcileFunction"]

    assert function["Environment"]["Variables"] == {
        "NODETIDE_ARGS": "--expander=random",
        "NODETIDE_CLUSTER_NAME": "prod",
        "POWERTOOLS_SERVICE_NAME": "nodetide",
    }


def test_the_pushgateways_credentials_come_from_a_secret():
    variables = render(PushAuthSecret="push")["ReconcileFunction"]["Environment"]["Variables"]

    assert variables["NODETIDE_PUSH_AUTH"] == "{{resolve:secretsmanager:push}}"


def test_only_groups_and_instances_tagged_for_this_cluster_may_be_changed():
    groups, instances = writes(ClusterName="blue")

    assert groups["Condition"] == {
        "Null": {"aws:ResourceTag/k8s.io/cluster-autoscaler/blue": "false"}
    }
    assert instances["Action"] == ["ec2:TerminateInstances"]
    assert instances["Condition"] == {
        "Null": {"aws:ResourceTag/kubernetes.io/cluster/blue": "false"}
    }


def test_untagged_groups_get_the_same_rights_once_they_are_named():
    tagged, _, named = writes(ExtraGroupArns=GROUP)

    assert named == {"Effect": "Allow", "Action": tagged["Action"], "Resource": [GROUP]}


def test_only_public_parameters_and_those_named_may_be_read():
    def readable(**parameters):
        statements = product_statements(**parameters)
        return [each["Resource"] for each in statements if "ssm:GetParameters" in each["Action"]]

    public, own = "arn:aws:ssm:region-1::parameter/aws/service/*", "arn:aws:ssm:r:1:parameter/ami"

    assert (readable(), readable(ImageParameterArns=own)) == ([public], [public, [own]])


def test_every_arn_follows_the_partition():
    resources = render(partition="aws-us-gov", SubnetIds="subnet-1", SecurityGroupIds="sg-1")

    assert set(re.findall(r"arn:([^:]*):", json.dumps(resources))) == {"aws-us-gov"}


def test_names_that_must_be_unique_in_an_account_come_from_the_stacks():
    naming = {"AlarmName", "FunctionName", "LayerName", "LogGroupName", "RoleName"}
    naming |= {"DashboardName", "Name", "QueueName"}

    names = [each[key] for each in render().values() for key in naming & each.keys()]

    assert names == ["stack-core", "/aws/lambda/stack", "stack-region-1"]


def test_the_access_entry_puts_the_role_in_the_group_that_the_rbac_binds():
    manifests = yaml.safe_load_all((ROOT / "deploy" / "rbac.yaml").read_text())
    bound = {subject["name"] for each in manifests for subject in each.get("subjects", [])}

    entry = render()["AccessEntry"]

    assert entry["PrincipalArn"] == "<Role.Arn>"
    assert set(entry["KubernetesGroups"]) == bound


def test_aws_auth_clusters_get_no_access_entry():
    assert "AccessEntry" not in render(ClusterAccess="AwsAuth")


def test_an_existing_role_is_used_and_none_is_created():
    resources = render(ExistingRoleArn=ROLE)

    assert not [name for name in resources if "::IAM::" in TEMPLATE["Resources"][name]["Type"]]
    assert resources["ReconcileFunction"]["Role"] == ROLE
    assert resources["LifecycleFunction"]["Role"] == ROLE
    assert resources["AccessEntry"]["PrincipalArn"] == ROLE


def test_a_permissions_boundary_is_optional():
    boundary = "arn:aws:iam::123456789012:policy/fence"

    assert "PermissionsBoundary" not in render()["Role"]
    assert render(PermissionsBoundaryArn=boundary)["Role"]["PermissionsBoundary"] == boundary


def test_only_a_function_in_a_vpc_gets_network_rights():
    outside, inside = render(), render(SubnetIds="subnet-1,subnet-2", SecurityGroupIds="sg-1")

    assert outside["ReconcileFunction"]["VpcConfig"] == {"SubnetIds": [], "SecurityGroupIds": []}
    assert "NetworkInterface" not in json.dumps(outside["Role"])
    assert inside["ReconcileFunction"]["VpcConfig"] == {
        "SubnetIds": ["subnet-1", "subnet-2"],
        "SecurityGroupIds": ["sg-1"],
    }
    assert "ec2:CreateNetworkInterface" in json.dumps(inside["Role"])


def test_logs_go_to_a_group_that_expires_them():
    resources = render(LogRetentionDays=7)

    assert resources["ReconcileFunction"]["LoggingConfig"] == {"LogGroup": "<Logs>"}
    assert resources["LifecycleFunction"]["LoggingConfig"] == {"LogGroup": "<Logs>"}
    assert resources["Logs"]["RetentionInDays"] == 7


@pytest.mark.parametrize("alarm", ALARMS)
def test_alarms_notify_the_topic_if_there_is_one(alarm):
    assert render(AlarmTopicArn=TOPIC)[alarm]["AlarmActions"] == [TOPIC]
    assert "AlarmActions" not in render()[alarm]


def test_a_function_that_reports_nothing_raises_the_silence_alarm():
    assert render()["SilenceAlarm"]["TreatMissingData"] == "breaching"


def test_the_guide_links_to_a_description_of_every_parameter_and_output():
    public = TEMPLATE["Parameters"] | TEMPLATE["Outputs"]

    assert "(../template.yaml)" in (ROOT / "docs" / "deploy-aws.md").read_text()
    assert [name for name, each in public.items() if not each.get("Description")] == []


def test_the_dashboard_draws_every_metric_that_has_an_alarm():
    resources = render()
    widgets = json.loads(resources["Dashboard"]["DashboardBody"])["widgets"]
    drawn = [
        [part for part in metric if isinstance(part, str)]
        for widget in widgets
        for metric in widget["properties"]["metrics"]
    ]

    for alarm in (resources[name] for name in ALARMS):
        dimensions = [part for each in alarm["Dimensions"] for part in each.values()]
        assert [alarm["Namespace"], alarm["MetricName"], *dimensions] in drawn


def test_the_on_call_page_has_a_section_for_each_alarm_with_its_metric_and_no_others():
    page = (ROOT / "docs" / "on-call.md").read_text()
    sections = dict(re.findall(r"^### (\w+)\n(.*?)(?=^#|\Z)", page, re.MULTILINE | re.DOTALL))

    assert sorted(sections) == sorted(ALARMS)
    for name, text in sections.items():
        alarm = render()[name]
        window = alarm["Period"] * alarm["EvaluationPeriods"]
        metric = METRICS.get(alarm["MetricName"])
        seconds = alarm["Threshold"] if metric and metric.unit == "Seconds" else window
        assert f"`{alarm['MetricName']}`" in text
        assert f"{seconds // 60} minute" in text, name
