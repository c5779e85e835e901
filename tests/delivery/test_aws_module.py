"""A release's Terraform module under OpenTofu and the real provider's schema, with AWS mocked."""

import json
import re

import pytest

from tests.delivery.opentofu import initialized_tofu
from tests.delivery.releases import small_release
from tests.delivery.stack import TEMPLATE, load

PROVIDER_VERSION = "6.46.0"
REQUIRED = {"release_dir": "..", "artifact_bucket": "releases", "cluster_name": "prod_eu"}
OPTIONS = {
    "alarm_topic_arn": "arn:aws:sns:region-1:123456789012:pager",
    "artifact_prefix": "",
    "autoscaler_args": "--nodes='0:5:a b,c' --dry-run",
    "cluster_access": "AwsAuth",
    "existing_role_arn": "arn:aws:iam::123456789012:role/ours",
    "extra_group_arns": ["arn:a", "arn:b"],
    "image_parameter_arns": ["arn:c"],
    "log_retention_days": 7,
    "memory_size": 2048,
    "name": "scaler",
    "permissions_boundary_arn": "arn:aws:iam::123456789012:policy/fence",
    "push_auth_secret": "pushgateway",
    "security_group_ids": ["sg-1"],
    "subnet_ids": ["subnet-1", "subnet-2"],
    "tags": {"team": "platform"},
}
OFFICE = "203.0.113.0/24"
# The cluster's allowed addresses and authentication mode, and the variables. Each run loads the
# provider again, so each changes several things at once.
SCENARIOS = {
    "defaults": ("0.0.0.0/0", "API", {}),
    "options": (OFFICE, "CONFIG_MAP", OPTIONS),
    "unreachable": (OFFICE, "CONFIG_MAP", {"security_group_ids": ["sg-1"]}),
}


def snake_case(name):
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def scenario(name, addresses, mode, variables):
    network = {
        "cluster_security_group_id": "sg-0",
        "endpoint_private_access": True,
        "endpoint_public_access": True,
        "public_access_cidrs": [addresses],
        "security_group_ids": [],
        "subnet_ids": [],
        "vpc_id": "vpc-0",
    }
    access = {"authentication_mode": mode, "bootstrap_cluster_creator_admin_permissions": True}
    cluster = {"vpc_config": [network], "access_config": [access]}
    stack = {"outputs": {each: f"<{each}>" for each in TEMPLATE["Outputs"]}}
    assignments = "\n".join(f"{key} = {json.dumps(value)}" for key, value in variables.items())
    return f"""
        run "{name}" {{
          variables {{
            {assignments}
          }}
          override_data {{
            target = data.aws_eks_cluster.this
            values = {json.dumps(cluster)}
          }}
          override_resource {{
            target = aws_cloudformation_stack.this
            values = {json.dumps(stack)}
          }}
        }}
    """


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    return small_release(tmp_path_factory.mktemp("module"))


@pytest.fixture(scope="module")
def tofu(dist):
    return initialized_tofu(dist / "terraform", dist.parent / "mirror", "aws", PROVIDER_VERSION)


@pytest.fixture(scope="module")
def messages(tofu, dist):
    runs = "".join(scenario(name, *each) for name, each in SCENARIOS.items())
    (dist / "terraform" / "terraform.tfvars.json").write_text(json.dumps(REQUIRED))
    (dist / "terraform" / "scenarios.tftest.hcl").write_text('mock_provider "aws" {}' + runs)
    return [json.loads(line) for line in tofu("test", "-json", "-verbose").stdout.splitlines()]


def errors(messages, run):
    found = (each for each in messages if each["type"] == "diagnostic")
    return [each["diagnostic"]["detail"] for each in found if each.get("@testrun", run) == run]


def applied(messages, run):
    """The stack, the uploads and the outputs."""
    assert errors(messages, run) == []
    (state,) = (
        each["test_state"]["values"]
        for each in messages
        if each["type"] == "test_state" and each["@testrun"] == run
    )
    resources = state["root_module"]["resources"]
    (stack,) = (each for each in resources if each["type"] == "aws_cloudformation_stack")
    uploads = [each["values"] for each in resources if each["type"] == "aws_s3_object"]
    assert "aws_s3_object.zip" in stack["depends_on"]
    return stack["values"], uploads, {key: each["value"] for key, each in state["outputs"].items()}


def test_the_module_is_formatted(tofu):
    assert tofu("fmt", "-check", "-diff", "main.tf", "outputs.tf", "variables.tf").returncode == 0


def test_there_is_a_variable_for_each_of_the_templates_parameters(dist):
    declared = re.findall(r'variable "(\w+)"', (dist / "terraform" / "variables.tf").read_text())
    parameters = map(snake_case, load(dist / "template.yaml")["Parameters"])

    assert set(declared) == {*parameters, "name", "release_dir", "tags"}
    assert set(declared) == REQUIRED.keys() | OPTIONS.keys()


def test_by_default_it_deploys_the_template_with_the_templates_own_defaults(messages, dist):
    stack, _, outputs = applied(messages, "defaults")
    defaults = {name: str(each.get("Default")) for name, each in TEMPLATE["Parameters"].items()}

    assert stack["name"] == "nodetide-prod-eu"
    assert stack["template_body"] == (dist / "template.yaml").read_text()
    assert set(stack["capabilities"]) == {"CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"}
    assert stack["parameters"] == defaults | {
        "ArtifactBucket": "releases",
        "ArtifactPrefix": "nodetide-prod-eu/",
        "ClusterName": "prod_eu",
    }
    assert outputs == {snake_case(name): f"<{name}>" for name in TEMPLATE["Outputs"]}


def test_each_variable_reaches_its_parameter(messages):
    stack, _, _ = applied(messages, "options")

    assert (stack["name"], stack["tags"]) == ("scaler", {"team": "platform"})
    for name, text in stack["parameters"].items():
        given = (REQUIRED | OPTIONS)[snake_case(name)]
        assert text == (",".join(given) if isinstance(given, list) else str(given))


@pytest.mark.parametrize("run", ["defaults", "options"])
def test_each_zip_is_uploaded_to_where_the_template_looks(messages, dist, run):
    stack, uploads, _ = applied(messages, run)
    prefix = stack["parameters"]["ArtifactPrefix"]

    assert {(each["bucket"], each["key"], each["source"]) for each in uploads} == {
        ("releases", prefix + file.name, f"../{file.name}") for file in dist.glob("*.zip")
    }


@pytest.mark.parametrize("cause", ["admits only some addresses", "go together", "takes no access"])
def test_a_cluster_that_the_functions_could_not_use_is_refused(messages, cause):
    assert any(cause in each for each in errors(messages, "unreachable"))
