"""Checks that functions in a VPC can reach AWS and the cluster. It reads no network ACL or DNS."""

from collections.abc import Iterator, Mapping, Sequence
from ipaddress import ip_network
from typing import Any

from nodetide.model.errors import BadInput

Json = Mapping[str, Any]

_HTTPS = 443
_SERVICES = ("autoscaling", "ec2", "eks")


def check(
    ec2: Any, cluster: Json, subnet_ids: Sequence[str], group_ids: Sequence[str]
) -> Iterator[str]:
    """Raises for what cannot work, and yields a warning for what probably will not."""
    subnets = _named(ec2, "describe_subnets", "Subnets", "subnet-id", "SubnetId", subnet_ids)
    groups = _security_groups(ec2, group_ids)
    vpcs = {each.get("GroupId") or each["SubnetId"]: each["VpcId"] for each in (*subnets, *groups)}
    if len(set(vpcs.values())) > 1:
        places = ", ".join(f"{name} is in {vpc}" for name, vpc in vpcs.items())
        raise BadInput(f"SubnetIds and SecurityGroupIds must be in one VPC, but {places}")
    if not _https_rules(groups, "IpPermissionsEgress"):
        raise BadInput(f"add an outbound rule for TCP port {_HTTPS} to {' or '.join(group_ids)}")

    network, vpc = cluster["resourcesVpcConfig"], subnets[0]["VpcId"]
    tables = _list(ec2, "describe_route_tables", "RouteTables", "vpc-id", [vpc])
    endpoints = _list(ec2, "describe_vpc_endpoints", "VpcEndpoints", "vpc-id", [vpc])
    served = {each["ServiceName"].rpartition(".")[2] for each in endpoints}
    unserved = [service for service in _SERVICES if service not in served]
    for subnet in subnets:
        yield from _check_routes(cluster, subnet, _routes_out(subnet, tables), unserved)
    if network["endpointPrivateAccess"] and vpc == network["vpcId"]:
        yield from _check_inbound(ec2, network, subnets, group_ids)
    elif not network["endpointPublicAccess"]:
        yield (
            f"the subnets are in {vpc}, and the private endpoint is in {network['vpcId']}: "
            "the route between them is not checked"
        )


def _check_routes(
    cluster: Json, subnet: Json, routes: Sequence[Json], unserved: Sequence[str]
) -> Iterator[str]:
    if any(each.get("DestinationCidrBlock") == "0.0.0.0/0" for each in routes):
        return
    network, needs = cluster["resourcesVpcConfig"], []
    if unserved:
        needs.append(f"{', '.join(unserved)} without an interface endpoint")
    is_near = network["endpointPrivateAccess"] and subnet["VpcId"] == network["vpcId"]
    if not is_near:
        needs.append(f"the endpoint of {cluster['name']}, which is not in {subnet['VpcId']}")
    if not needs:
        return
    fault = (
        f"{subnet['SubnetId']} has no default route through a NAT gateway (an internet gateway "
        f"is of no use to a function), so it has no way to {', or to '.join(needs)}"
    )
    # A narrower route may lead there, and a shared VPC's endpoints show only to its owner.
    if routes or subnet["OwnerId"] != cluster["arn"].split(":")[4]:
        yield f"as far as can be seen, {fault}"
    else:
        raise BadInput(fault)


def _routes_out(subnet: Json, tables: Sequence[Json]) -> list[Json]:
    """Returns the IPv4 routes out of the VPC that work without a public address."""

    def associated(key: str, value: object) -> list[Json]:
        return [t for t in tables if any(each.get(key) == value for each in t["Associations"])]

    return [
        route
        for table in associated("SubnetId", subnet["SubnetId"]) or associated("Main", True)
        for route in table["Routes"]
        if route.get("State") != "blackhole"
        and "DestinationIpv6CidrBlock" not in route
        and not route.get("GatewayId", "").startswith(("local", "igw-"))
        # A gateway endpoint serves only S3 or DynamoDB.
        and not ("DestinationPrefixListId" in route and route.get("GatewayId", "")[:5] == "vpce-")
    ]


def _check_inbound(
    ec2: Any, network: Json, subnets: Sequence[Json], group_ids: Sequence[str]
) -> Iterator[str]:
    theirs = [*filter(None, [network.get("clusterSecurityGroupId")]), *network["securityGroupIds"]]
    found = _list(ec2, "describe_security_groups", "SecurityGroups", "group-id", theirs)
    rules = _https_rules(found, "IpPermissions")
    if any(pair["GroupId"] in group_ids for rule in rules for pair in rule["UserIdGroupPairs"]):
        return
    blocks = [ip_network(each["CidrIp"], False) for rule in rules for each in rule["IpRanges"]]
    for subnet in subnets:
        if any(block.overlaps(ip_network(subnet["CidrBlock"])) for block in blocks):
            continue
        fault = (
            f"no rule lets {subnet['SubnetId']} in to the private endpoint: add an inbound rule "
            f"for TCP port {_HTTPS} from {group_ids[0]} to {theirs[0]}"
        )
        # A prefix list may hold the subnet, and custom DNS may give the public address.
        if network["endpointPublicAccess"] or any(rule.get("PrefixListIds") for rule in rules):
            yield f"as far as can be seen, {fault}"
        else:
            raise BadInput(fault)


def _https_rules(groups: Sequence[Json], direction: str) -> list[Json]:
    return [
        rule
        for group in groups
        for rule in group.get(direction, ())
        if rule["IpProtocol"] == "-1"
        or (rule["IpProtocol"] in ("tcp", "6") and rule["FromPort"] <= _HTTPS <= rule["ToPort"])
    ]


def _security_groups(ec2: Any, ids: Sequence[str]) -> list[Json]:
    return _named(ec2, "describe_security_groups", "SecurityGroups", "group-id", "GroupId", ids)


def _named(ec2: Any, call: str, key: str, by: str, field: str, ids: Sequence[str]) -> list[Json]:
    found = _list(ec2, call, key, by, ids)
    if missing := sorted(set(ids) - {each[field] for each in found}):
        raise BadInput(f"this account has no {' or '.join(missing)} in {ec2.meta.region_name}")
    return found


def _list(ec2: Any, call: str, key: str, by: str, values: Sequence[str]) -> list[Json]:
    pages = ec2.get_paginator(call).paginate(Filters=[{"Name": by, "Values": list(values)}])
    return [each for page in pages for each in page[key]]
