import pytest

from nodetide.clouds.aws.api.clients import Clients
from nodetide.clouds.aws.api.config import endpoints_in
from nodetide.clouds.cloud_config import CloudConfig
from nodetide.model.errors import BadInput
from nodetide.settings import parse_settings
from tools.rbac import manifests_for
from tools.sandbox.aws_server import AwsServer

OVERRIDE = """
[Global]
Zone = us-east-1a
[ServiceOverride "1"]
  Service = autoscaling
  Region = us-east-1
  URL = {url}
  SigningRegion = us-east-1
"""


def test_an_override_sends_its_service_elsewhere(world, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    with AwsServer(world.aws) as server:
        text = OVERRIDE.format(url=server.environment["AWS_ENDPOINT_URL"])
        clients = Clients(world.clock, endpoints=endpoints_in(CloudConfig(text)))
        groups = clients.read_all("autoscaling:DescribeAutoScalingGroups", "", "AutoScalingGroups")

    assert [each["AutoScalingGroupName"] for each in groups] == ["g"]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("region: x", "is not an INI file"),
        ('[ServiceOverride "1"]\nService=ec2\nRegion=a', "lacks URL and SigningRegion"),
        (OVERRIDE.format(url="127.0.0.1"), "not of the form https://HOST"),
        ((OVERRIDE * 2).format(url="http://127.0.0.1").replace('"1"', '"2"', 1), "a second time"),
    ],
)
def test_a_faulty_override_is_named(text, fault):
    with pytest.raises(BadInput, match=f"--cloud-config: .*cloud.ini.*{fault}"):
        endpoints_in(CloudConfig(text, "cloud.ini"))


def test_the_rbac_follows_the_names_of_the_config_maps():
    flags = "--cloud-config=configmap:cloud --status-config-map-name=mine"
    rules = [
        rule for each in manifests_for(parse_settings(flags)) for rule in each.get("rules", [])
    ]
    verbs = {name: rule["verbs"] for rule in rules for name in rule.get("resourceNames", [])}

    assert (verbs["cloud"], verbs["mine"]) == (["get"], ["get", "patch"])


def test_long_runs_of_blanks_are_read_as_they_stand():
    blanks = " " * 10_000
    text = f"[DEFAULT]\nd=1\n[Global]\na{blanks}b\nKey{blanks}= x{blanks}y=z ; note\n"

    assert CloudConfig(text).sections()["Global"] == {f"a{blanks}b": "true", "key": f"x{blanks}y=z"}
