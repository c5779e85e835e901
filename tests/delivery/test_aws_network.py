"""What `make deploy` finds in a VPC, against moto's EC2."""

import boto3
import pytest
from moto.server import ThreadedMotoServer

from nodetide.model.errors import BadInput
from tools.deploy.aws import network

REGION = "eu-west-3"


@pytest.fixture(scope="module")
def ec2():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    yield boto3.Session(region_name=REGION, **keys).resource("ec2", endpoint_url=url)
    server.stop()


class Network:
    """A private cluster and a subnet, with no way out and no inbound rule yet."""

    def __init__(self, ec2):
        self.ec2, self.client = ec2, ec2.meta.client
        self.vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")
        self.subnet = self.vpc.create_subnet(CidrBlock="10.0.1.0/24")
        self.ours, self.theirs = (
            self.vpc.create_security_group(GroupName=name, Description=name) for name in "ab"
        )
        (self.table,) = self.vpc.route_tables.all()
        self.config = {
            "vpcId": self.vpc.id,
            "clusterSecurityGroupId": self.theirs.id,
            "securityGroupIds": [],
            "endpointPrivateAccess": True,
            "endpointPublicAccess": False,
        }

    def admit(self, port=443, block=None):
        source = (
            {"IpRanges": [{"CidrIp": block}]}
            if block
            else {"UserIdGroupPairs": [{"GroupId": self.ours.id}]}
        )
        rule = {"IpProtocol": "tcp", "FromPort": port, "ToPort": port, **source}
        self.theirs.authorize_ingress(IpPermissions=[rule])
        return self

    def nat(self, block="0.0.0.0/0"):
        gateway = self.client.create_nat_gateway(SubnetId=self.subnet.id)["NatGateway"]
        self.table.create_route(DestinationCidrBlock=block, NatGatewayId=gateway["NatGatewayId"])
        return self

    def public(self):
        self.table = self.vpc.create_route_table()
        self.table.associate_with_subnet(SubnetId=self.subnet.id)
        gateway = self.ec2.create_internet_gateway()
        self.table.create_route(DestinationCidrBlock="0.0.0.0/0", GatewayId=gateway.id)
        return self

    def endpoints(self, services=("autoscaling", "ec2", "eks")):
        for service in services:
            name = f"com.amazonaws.{REGION}.{service}"
            self.client.create_vpc_endpoint(
                VpcId=self.vpc.id, ServiceName=name, VpcEndpointType="Interface"
            )
        return self

    def closed(self):
        self.ours.revoke_egress(IpPermissions=self.ours.ip_permissions_egress)
        return self

    def cluster(self, **config):
        self.config |= config
        return self

    def check(self, subnet=None, group=None):
        arn = f"arn:aws:eks:{REGION}:{self.subnet.owner_id}:cluster/prod"
        cluster = {"name": "prod", "arn": arn, "resourcesVpcConfig": self.config}
        ids = [subnet or self.subnet.id], [group or self.ours.id]
        return list(network.check(self.client, cluster, *ids))


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        (lambda n: n.check(subnet="subnet-nope"), f"no subnet-nope in {REGION}"),
        (lambda n: n.check(group="sg-nope"), "no sg-nope"),
        (lambda n: n.check(group=Network(n.ec2).ours.id), "must be in one VPC"),
        (lambda n: n.nat().public().admit().check(), "no way to autoscaling, ec2, eks"),
        (lambda n: n.endpoints(["ec2", "eks"]).admit().check(), "no way to autoscaling without"),
        (lambda n: n.endpoints().cluster(vpcId="vpc-other").check(), "the endpoint of prod"),
        (lambda n: n.nat().admit().closed().check(), "outbound rule for TCP port 443"),
        (lambda n: n.nat().admit(port=22).check(), "inbound rule for TCP port 443"),
        (lambda n: n.nat().admit(block="10.0.2.0/24").check(), "inbound rule for TCP port 443"),
    ],
)
def test_what_cannot_work_is_refused(ec2, check, cause):
    with pytest.raises(BadInput, match=cause):
        check(Network(ec2))


@pytest.mark.parametrize(
    ("build", "warning"),
    [
        (lambda n: n.nat().cluster(vpcId="vpc-other"), "the route between them is not checked"),
        (lambda n: n.nat("172.16.0.0/12").admit(), "no default route"),
        (lambda n: n.nat().cluster(endpointPublicAccess=True), "inbound rule"),
    ],
)
def test_what_may_still_work_is_a_warning(ec2, build, warning):
    (only,) = build(Network(ec2)).check()

    assert warning in only


@pytest.mark.parametrize(
    "build",
    [
        lambda n: n.nat().admit(),
        lambda n: n.public().endpoints().admit(block="10.0.0.0/16"),
        lambda n: n.nat().cluster(vpcId="vpc-other", endpointPublicAccess=True),
    ],
)
def test_a_working_network_passes_in_silence(ec2, build):
    assert build(Network(ec2)).check() == []
