"""An account whose replies a test writes, for what moto lacks or gets wrong.

The product's own botocore clients check every request against AWS's models, and every reply is
checked against them here. Only the instance types are moto's, which copies them from EC2.
"""

import base64
import copy
from collections import Counter
from datetime import UTC, datetime
from functools import cache

from botocore.awsrequest import AWSResponse
from botocore.session import Session
from botocore.validate import validate_parameters
from moto.ec2.models.instance_types import INSTANCE_TYPES

from nodetide.clouds.aws.api.clients import Clients
from nodetide.clouds.aws.cloud import AwsCloud
from nodetide.sandbox.aws.moto_account import AwsError
from nodetide.sandbox.clock import SimulatedClock
from nodetide.settings import parse_settings

NT = "k8s.io/cluster-autoscaler/node-template/"
DISCOVERY = "--node-group-auto-discovery=asg:tag=ours"
CREATED = datetime(2026, 1, 1, tzinfo=UTC)
AL2023 = "amazon-eks-node-al2023-x86_64-standard-1.34-v20260101"


@cache
def _loader():
    return Session().get_component("data_loader")


def new_session(region="us-east-1"):
    """Sessions share their service models, which are slow to load."""
    session = Session()
    session.register_component("data_loader", _loader())
    session.set_config_variable("region", region)
    return session


def encoded(text):
    return base64.b64encode(text if isinstance(text, bytes) else text.encode()).decode()


def volume(device, gib):
    return {"DeviceName": f"/dev/{device}", "Ebs": {"VolumeSize": gib}}


def member(instance_id, instance_type="m5.xlarge", state="InService", **more):
    return {
        "InstanceId": instance_id,
        "InstanceType": instance_type,
        "AvailabilityZone": "us-east-1a",
        "LifecycleState": state,
        "HealthStatus": "Healthy",
        "ProtectedFromScaleIn": False,
        **more,
    }


class StubbedAws:
    def __init__(self, region="us-east-1"):
        self.clock = SimulatedClock()
        self.groups, self.templates, self.configurations, self.node_groups = {}, {}, {}, {}
        self.images = {"ami-1": {"Name": AL2023, "RootDeviceName": "/dev/xvda"}}
        self.types = dict(INSTANCE_TYPES)
        self.calls = []
        self.regions = {}
        """Where each operation was last sent."""
        self.answers = {
            "DescribeAutoScalingGroups": self._describe_groups,
            "DescribeAvailabilityZones": self._describe_zones,
            "DescribeCluster": lambda sent: {"cluster": {"name": sent["name"]}},
            "DescribeImages": self._describe_images,
            "DescribeInstanceTypes": self._describe_types,
            "DescribeLaunchConfigurations": self._describe_configurations,
            "DescribeLaunchTemplateVersions": self._describe_template,
            "DescribeNodegroup": self._describe_node_group,
            "DescribeLifecycleHooks": lambda _: {"LifecycleHooks": []},
            "DescribeScalingActivities": lambda _: {"Activities": []},
        }
        session = new_session(region)
        session.register("before-parameter-build", self._keep_parameters)
        session.register("before-call", self._answer)
        self.clients = Clients(self.clock, session, readers=1)

    def cloud(self, *arguments):
        return AwsCloud(parse_settings(arguments or [DISCOVERY]), self.clock, self.clients)

    def fleet(self, *arguments):
        return self.cloud(*arguments).read_fleet()

    def group(self):
        (group,) = self.fleet().groups
        return group

    def node(self):
        group = self.group()
        assert group.problem is None
        return group.machines[0].estimate

    def counts(self):
        return Counter(operation for operation, _ in self.calls)

    def sent(self, operation):
        return [parameters for name, parameters in self.calls if name == operation]

    def fail(self, operation, error, when=lambda parameters: True):
        usual = self.answers.get(operation)

        def answer(parameters):
            if when(parameters):
                raise error
            return usual(parameters)

        self.answers[operation] = answer

    def add_template(self, name, instance_type="m5.xlarge", **data):
        """Adds a version. The first is the default."""
        named = {"InstanceType": instance_type} if instance_type else {}
        self.templates.setdefault(f"lt-{name}", []).append({"ImageId": "ami-1", **named, **data})
        return {"LaunchTemplateId": f"lt-{name}", "Version": "$Latest"}

    def add_group(
        self, name="g", instance_type="m5.xlarge", *, tags=(), data=(), overrides=None, **fields
    ):
        template = self.add_template(name, instance_type, **dict(data))
        mixed = {"LaunchTemplateSpecification": template, "Overrides": overrides}
        self.groups[name] = {
            "AutoScalingGroupName": name,
            "MinSize": 0,
            "DesiredCapacity": 0,
            "MaxSize": 10,
            "DefaultCooldown": 300,
            "HealthCheckType": "EC2",
            "CreatedTime": CREATED,
            "AvailabilityZones": ["us-east-1a"],
            "Tags": [{"Key": k, "Value": v} for k, v in {"ours": "yes", **dict(tags)}.items()],
            **(
                {"LaunchTemplate": template}
                if overrides is None
                else {"MixedInstancesPolicy": {"LaunchTemplate": mixed}}
            ),
            **fields,
        }
        return self.groups[name]

    def add_node_group(self, name="g", instance_type="m5.xlarge", *, eks=(), tags=(), **more):
        links = {"eks:cluster-name": "prod", "eks:nodegroup-name": name}
        self.add_group(name, instance_type, tags=links | dict(tags), **more)
        self.node_groups[name] = {
            "nodegroupName": name,
            "status": "ACTIVE",
            "amiType": "AL2023_x86_64_STANDARD",
            "capacityType": "ON_DEMAND",
            **dict(eks),
        }
        return self.node_groups[name]

    def _describe_groups(self, parameters):
        """Filters are ignored: the simulated account tests those."""
        names = parameters.get("AutoScalingGroupNames", self.groups)
        return {"AutoScalingGroups": [self.groups[name] for name in names if name in self.groups]}

    def _describe_zones(self, _):
        ids = {"us-east-1a": "use1-az6", "us-east-1b": "use1-az1", "us-east-1-bos-1a": "use1-bos1"}
        return {"AvailabilityZones": [{"ZoneName": name, "ZoneId": ids[name]} for name in ids]}

    def _describe_images(self, parameters):
        (image_id,) = parameters["ImageIds"]
        if image_id not in self.images:
            raise AwsError("InvalidAMIID.NotFound", f"The image id '[{image_id}]' does not exist")
        return {"Images": [self.images[image_id]]}

    def _describe_types(self, parameters):
        names = parameters["Filters"][0]["Values"]
        return {"InstanceTypes": [self.types[name] for name in names if name in self.types]}

    def _describe_configurations(self, parameters):
        names = parameters["LaunchConfigurationNames"]
        found = [self.configurations[name] for name in names if name in self.configurations]
        return {"LaunchConfigurations": found}

    def _describe_template(self, parameters):
        if "LaunchTemplateId" not in parameters:
            asked = (parameters | {"LaunchTemplateId": each} for each in self.templates)
            found = [self._describe_template(each)["LaunchTemplateVersions"][0] for each in asked]
            start = int(parameters.get("NextToken", 0))
            end = start + parameters["MaxResults"]
            more = {"NextToken": str(end)} if end < len(found) else {}
            return {"LaunchTemplateVersions": found[start:end], **more}
        template_id, (version,) = parameters["LaunchTemplateId"], parameters["Versions"]
        if template_id not in self.templates:
            raise AwsError("InvalidLaunchTemplateId.NotFound", f"{template_id} does not exist.")
        versions = self.templates[template_id]
        number = {"$Latest": len(versions), "$Default": 1}.get(version) or int(version)
        found = {
            "LaunchTemplateId": template_id,
            "VersionNumber": number,
            "LaunchTemplateData": versions[number - 1],
        }
        return {"LaunchTemplateVersions": [found]}

    def _describe_node_group(self, parameters):
        name = parameters["nodegroupName"]
        if name not in self.node_groups:
            raise AwsError("ResourceNotFoundException", f"No node group found for {name}.", 404)
        return {"nodegroup": self.node_groups[name]}

    def _keep_parameters(self, params, context, **_):
        context["stub_parameters"] = dict(params)

    def _answer(self, model, context, **_):
        self.calls.append((model.name, context["stub_parameters"]))
        self.regions[model.name] = context["client_region"]
        try:
            status, reply = 200, copy.deepcopy(self.answers[model.name](context["stub_parameters"]))
            if model.output_shape and model.name != "DescribeInstanceTypes":
                validate_parameters(reply, model.output_shape)
        except AwsError as error:
            status, reply = error.status, {"Error": {"Code": error.code, "Message": error.message}}
        reply["ResponseMetadata"] = {"HTTPStatusCode": status}
        return AWSResponse("", status, {}, None), reply
