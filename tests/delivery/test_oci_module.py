"""deploy/oci under OpenTofu and the real provider's schema. Nothing reaches OCI or a registry."""

import json
import re
import shutil

import pytest

from nodetide.clouds.oci.api import operations
from nodetide.clouds.oci.events import is_scheduled, parse_event
from nodetide.runtime.reporting.metrics.metric_table import METRICS
from tests.delivery.opentofu import initialized_tofu
from tests.delivery.stack import ALARMS, render
from tools.deploy.oci import variables as oci_variables
from tools.deploy.oci.stack import MODULE
from tools.paths import ROOT

PROVIDER_VERSION = "8.3.0"
CLUSTER = "ocid1.cluster.oc1.phx.prod"
REQUIRED = {
    "autoscaler_args": "--nodes=0:5:ocid1.nodepool.oc1.phx.web",
    "cluster_id": CLUSTER,
    "compartment_id": "ocid1.compartment.oc1..prod",
    "image": "registry/namespace/nodetide:1",
    "name": "stack",
    "region": "us-phoenix-1",
    "subnet_ids": ["ocid1.subnet.oc1.phx.functions"],
    "tenancy_id": "ocid1.tenancy.oc1..ours",
}
# Each run loads the provider again, so the last changes every option at once.
SCENARIOS = """
mock_provider "oci" {}
mock_provider "oci" { alias = "home" }

run "identities" {
  plan_options {
    target = [oci_functions_function.this, oci_identity_dynamic_group.this]
  }
}

run "defaults" {}

run "options" {
  variables {
    alarm_topic_id         = "ocid1.onstopic.oc1.phx.pager"
    autoscaler_args        = "--nodes=0:5:ocid1.instancepool.oc1.phx.batch"
    compartment_id         = "ocid1.tenancy.oc1..ours"
    create_iam             = false
    memory_mb              = 2048
    network_compartment_id = "ocid1.compartment.oc1..network"
    push_auth              = "me:password"
    tag_namespaces         = ["finance"]
  }
}
"""
SAMPLES = [json.loads(each.read_text()) for each in sorted(ROOT.glob("events/oci-*.json"))]


@pytest.fixture(scope="module")
def tofu(tmp_path_factory):
    root = tmp_path_factory.mktemp("module")
    module, mirror = root / "deploy" / "oci", root / "mirror"
    module.mkdir(parents=True)
    for source in MODULE.glob("*.tf"):
        if source.name != "backend.tf":
            shutil.copy(source, module)
    shutil.copytree(ROOT / "functions" / "oci", root / "functions" / "oci")
    (module / "terraform.tfvars.json").write_text(json.dumps(REQUIRED))
    (module / "scenarios.tftest.hcl").write_text(SCENARIOS)
    unchecked = initialized_tofu(module, mirror, "oci", PROVIDER_VERSION)

    def run(*arguments):
        done = unchecked(*arguments)
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="module")
def applied(tofu):
    """By scenario, the values of its resources and outputs after an apply to a mock of OCI."""
    messages = map(json.loads, tofu("test", "-json", "-verbose").splitlines())
    return {
        each["@testrun"]: values_in(each["test_state"]["values"])
        for each in messages
        if each["type"] == "test_state"
    }


def values_in(state):
    resources = {each["address"]: each["values"] for each in state["root_module"]["resources"]}
    return resources | {name: each["value"] for name, each in state["outputs"].items()}


def alarms(stack):
    prefix = 'oci_monitoring_alarm.on_call["'
    return {key[len(prefix) : -2]: each for key, each in stack.items() if key.startswith(prefix)}


def grants(stack):
    text = "\n".join(stack["iam"]["statements"])
    return set(re.findall(r"^Allow dynamic-group stack to (\S+ \S+) in ", text, re.MULTILINE))


def needed(*services):
    calls = [each for each in vars(operations).values() if isinstance(each, operations.Operation)]
    return {grant for call in calls if call.service in services for grant in call.grants}


def test_the_module_is_valid_and_formatted(tofu):
    assert json.loads(tofu("validate", "-json"))["diagnostics"] == []
    assert tofu("fmt", "-check", "-diff") == ""


def test_the_function_is_told_its_cluster_and_flags_and_has_as_long_as_on_aws(applied):
    function = applied["defaults"]["oci_functions_function.this"]

    assert function["config"]["NODETIDE_ARGS"] == REQUIRED["autoscaler_args"]
    assert function["config"]["NODETIDE_CLUSTER_NAME"] == CLUSTER
    assert function["timeout_in_seconds"] == render()["ReconcileFunction"]["Timeout"]
    assert "NODETIDE_PUSH_AUTH" not in function["config"]
    config = applied["options"]["oci_functions_function.this"]["config"]
    assert config["NODETIDE_PUSH_AUTH"] == "me:password"
    assert function["memory_in_mbs"] == "1024"
    assert applied["options"]["oci_functions_function.this"]["memory_in_mbs"] == "2048"


def test_the_schedule_invokes_the_function_every_minute(applied):
    stack = applied["defaults"]
    alarm, subscription = stack["oci_monitoring_alarm.tick"], stack["oci_ons_subscription.tick"]

    assert alarm["repeat_notification_duration"] == "PT1M"
    assert alarm["destinations"] == [subscription["topic_id"]]
    assert subscription["endpoint"] == stack["function_id"]
    retry_ms = json.loads(subscription["delivery_policy"])["backoffRetryPolicy"]["maxRetryDuration"]
    assert stack["tick_subscription"] == {"id": subscription["id"], "max_retry_ms": retry_ms}
    assert retry_ms == 60_000


def test_the_functions_identities_can_be_made_before_anything_that_calls_it(applied):
    stack = applied["identities"]

    assert {key.partition(".")[0] for key in stack if key.startswith("oci_")} == {
        "oci_functions_application",
        "oci_functions_function",
        "oci_identity_dynamic_group",
    }
    assert stack["function_id"] and stack["dynamic_group_id"]


def test_the_rule_routes_every_sample_and_only_kinds_that_the_function_acts_on(applied):
    routed = json.loads(applied["defaults"]["oci_events_rule.lifecycle"]["condition"])["eventType"]
    events = [each for each in SAMPLES if not is_scheduled(each)]

    assert {each["eventType"] for each in events} <= set(routed)
    for kind in routed:
        sample = next(each for each in events if kind.startswith(each["eventType"]))
        assert parse_event(sample | {"eventType": kind})


def test_the_policy_grants_what_the_calls_for_that_kind_of_pool_need_and_no_more(applied):
    always = {"use clusters", "use metrics", "use tag-namespaces"}

    assert grants(applied["defaults"]) == always | needed("oke", "compute")
    assert grants(applied["options"]) == always | needed("pools", "work", "compute")


def test_only_this_function_gets_the_rights_and_only_in_its_compartment(applied):
    stack = applied["defaults"]
    statements = stack["oci_identity_policy.this[0]"]["statements"]

    assert f"resource.id = '{stack['function_id']}'" in stack["iam"]["matching_rule"]
    assert [each for each in statements if REQUIRED["compartment_id"] not in each] == [
        "Allow dynamic-group stack to use tag-namespaces in tenancy "
        "where target.tag-namespace.name = 'Oracle-Tags'"
    ]
    assert all("request.principal.id = " in each for each in statements if "any-user" in each)


def test_a_root_compartment_and_a_separate_network_are_named_as_iam_wants(applied):
    statements = [each.partition(" to ")[2] for each in applied["options"]["iam"]["statements"]]

    assert "manage instance-pools in tenancy" in statements
    assert "use tag-namespaces in tenancy where target.tag-namespace.name = 'finance'" in statements
    assert "use subnets in compartment id ocid1.compartment.oc1..network" in statements


def test_iam_can_be_left_to_an_administrator(applied):
    assert [key for key in applied["options"] if "oci_identity_" in key] == []


def test_the_alarms_are_those_of_aws_with_the_same_limits_bar_the_one_for_hooks(applied):
    on_oci, on_aws = alarms(applied["defaults"]), render()

    assert set(on_oci) == set(ALARMS) - {"StuckHookAlarm"}
    for name in (name for name in on_oci if on_aws[name]["Namespace"] == "nodetide"):
        query, metric = on_oci[name]["query"], on_aws[name]["MetricName"]
        assert on_oci[name]["namespace"] == "nodetide"
        assert metric in METRICS
        assert re.match(rf'{metric}\[\w+\]\{{cluster = "{CLUSTER}"\}}', query)
        assert name == "SilenceAlarm" or query.endswith(f"> {on_aws[name]['Threshold']}")


def test_alarms_notify_the_given_topic_or_one_of_their_own(applied):
    def destinations(stack):
        return {topic for each in alarms(stack).values() for topic in each["destinations"]}

    own = applied["defaults"]["oci_ons_notification_topic.alarms[0]"]["id"]

    assert destinations(applied["defaults"]) == {own}
    assert destinations(applied["options"]) == {"ocid1.onstopic.oc1.phx.pager"}


def test_every_variable_is_kept_for_the_next_deployment(applied):
    declared = oci_variables.declared()

    assert applied["defaults"]["variables"].keys() == declared.keys()
    assert {name for name, is_required in declared.items() if is_required} == REQUIRED.keys()


@pytest.mark.parametrize("file", ["variables.tf", "outputs.tf"])
def test_the_guide_links_to_a_description_of_every_variable_and_output(file):
    blocks = re.findall(r'^\w+ "(\w+)" \{(.*?)^\}', (MODULE / file).read_text(), re.M | re.S)

    assert f"(../deploy/oci/{file})" in (ROOT / "docs" / "deploy-oci.md").read_text()
    assert blocks
    assert [name for name, body in blocks if "\n  description " not in body] == []
