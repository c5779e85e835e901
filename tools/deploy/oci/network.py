"""Checks that a function in the given subnets can reach OCI's APIs and the cluster's endpoint.

Only what cannot work is refused. What lies beyond a peering or a firewall is not followed.
"""

from collections.abc import Iterator, Sequence
from ipaddress import ip_network
from typing import Any, NamedTuple

import oci

from nodetide.clouds.oci.api.ocids import kind_of
from nodetide.model.errors import BadInput, Refused
from tools.deploy.oci.stack import OciStack

_API_PORT = 6443
_TCP = ("6", "all")
_GRANT = "read virtual-network-family"


class _Side(NamedTuple):
    """One end of a connection."""

    subnet: Any
    security_groups: Sequence[str]

    @property
    def blocks(self) -> list[str]:
        return list(self.subnet.ipv4_cidr_blocks or [self.subnet.cidr_block])


class Network:
    def __init__(self, stack: OciStack) -> None:
        self._stack = stack
        self._client = stack.client(oci.core.VirtualNetworkClient)

    def check(
        self, subnet_ids: Sequence[str], security_groups: Sequence[str], endpoint_config: Any
    ) -> Iterator[str]:
        """Raises for what cannot work, and yields what it could not tell."""
        sides = [_Side(self._get("subnet", each), security_groups) for each in subnet_ids]
        try:
            yield from self._check_connections(sides, endpoint_config)
        except Refused as error:
            yield f"the network is not fully checked: {error}"

    def _check_connections(self, sides: Sequence[_Side], endpoint_config: Any) -> Iterator[str]:
        for function in sides:
            self._check_route(function.subnet)
        if not (endpoint_config and endpoint_config.subnet_id):
            return  # An older cluster's endpoint is outside its VCN.
        endpoint = _Side(
            self._get("subnet", endpoint_config.subnet_id), endpoint_config.nsg_ids or ()
        )
        for function in sides:
            name = function.subnet.id
            if function.subnet.vcn_id != endpoint.subnet.vcn_id:
                yield f"subnet {name} is not in the cluster's VCN, so its route is not checked"
            elif not self._allows(function, "EGRESS", endpoint):
                raise BadInput(
                    f"subnet {name} may not reach the cluster: add an egress rule for TCP port "
                    f"{_API_PORT} to {endpoint.blocks[0]}"
                )
            elif not self._allows(endpoint, "INGRESS", function):
                raise BadInput(
                    f"the cluster's endpoint does not admit subnet {name}: add an ingress rule "
                    f"for TCP port {_API_PORT} from {function.blocks[0]} to {endpoint.subnet.id}"
                )

    def _check_route(self, subnet: Any) -> None:
        rules = self._get("route_table", subnet.route_table_id).route_rules
        targets = {kind_of(rule.network_entity_id) for rule in rules}
        # An internet gateway serves only those who have a public address.
        if not targets - ({"internetgateway"} if subnet.prohibit_public_ip_on_vnic else set()):
            raise BadInput(
                f"subnet {subnet.id} has no route to OCI's APIs and registry: "
                f"add a service gateway or a NAT gateway to {subnet.route_table_id}"
            )

    def _allows(self, side: _Side, direction: str, peer: _Side) -> bool:
        rules = []
        for name in side.subnet.security_list_ids or ():
            rules += getattr(
                self._get("security_list", name), f"{direction.lower()}_security_rules"
            )
        for name in side.security_groups:
            with self._stack.calling(f"read the rules of {name}", _GRANT):
                rules += oci.pagination.list_call_get_all_results(
                    self._client.list_network_security_group_security_rules,
                    name,
                    direction=direction,
                ).data
        return any(
            _covers_port(rule)
            and _names(rule.source if direction == "INGRESS" else rule.destination, peer)
            for rule in rules
        )

    def _get(self, kind: str, name: str) -> Any:
        with self._stack.calling(f"read {kind.replace('_', ' ')} {name}", _GRANT):
            return getattr(self._client, f"get_{kind}")(name).data


def _covers_port(rule: Any) -> bool:
    ports = rule.tcp_options and rule.tcp_options.destination_port_range
    return rule.protocol in _TCP and (not ports or ports.min <= _API_PORT <= ports.max)


def _names(address: str, peer: _Side) -> bool:
    """`address` is a CIDR block, a network security group, or the label of Oracle's services."""
    if "/" not in address:
        return address in peer.security_groups
    block = ip_network(address, strict=False)
    return any(block.overlaps(ip_network(each)) for each in peer.blocks)
