"""Runs the checks of an AWS account."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from nodetide.cli.doctor.aws.account import Account
from nodetide.cli.doctor.aws.groups import check_other_scalers, check_settings, check_unmanaged
from nodetide.cli.doctor.aws.permissions import check_permissions
from nodetide.cli.doctor.findings import Finding, ok, warning
from nodetide.cli.doctor.karpenter import KEEP_APART, is_of_auto_mode
from nodetide.clouds.aws.api.clients import Clients, new_session
from nodetide.clouds.aws.api.config import endpoints_in
from nodetide.clouds.aws.groups.drift import replaces_nodes
from nodetide.clouds.aws.templates.catalog import Catalog
from nodetide.clouds.aws.templates.instance_types import read_choices
from nodetide.model.clock import Clock
from nodetide.model.errors import NodetideError
from nodetide.model.groups import Fleet
from nodetide.model.nodes import Node
from nodetide.runtime.bootstrap import load_cloud_config
from nodetide.settings import Settings


class AwsChecks:
    def __init__(self, settings: Settings, clock: Clock, role: str | None) -> None:
        self._settings, self._role = settings, role
        clients = Clients(
            clock, new_session(settings.region), endpoints_in(load_cloud_config(settings, clock))
        )
        self._account = Account(clients.session, clients.region)
        self._catalog = Catalog(clients, on_eks=bool(settings.cluster_name))
        self._caller = self._account.get("sts:GetCallerIdentity")["Arn"]

    def identity(self) -> Finding:
        return ok("cloud", f"signed in as {self._caller}, in {self._account.region}")

    def check(self, fleet: Fleet, nodes: Sequence[Node]) -> Iterator[Finding]:
        account, settings = self._account, self._settings
        listed = account.list_all("autoscaling:DescribeAutoScalingGroups", "AutoScalingGroups")
        unmanaged = {asg["AutoScalingGroupName"]: asg for asg in listed}
        managed = {each.id: unmanaged.pop(each.id) for each in fleet.groups if each.id in unmanaged}
        yield from check_unmanaged([*unmanaged.values()], settings.auto_discovery.tags, nodes)
        for group in fleet.groups:
            asg = managed.get(group.id, {})
            yield from check_settings(group, asg, drains_first=settings.terminate_hook)
        try:
            yield from check_other_scalers(account, set(managed))
        except NodetideError as error:
            fix = "run this as someone who may read scaling policies and scheduled actions"
            yield warning("groups", f"other scalers were not checked: {error}", fix)
        if settings.cluster_name and not any(map(is_of_auto_mode, nodes)):
            yield from check_auto_mode(account, settings.cluster_name)
        groups, images = [*managed.values()], set[str]()
        for group in (each for each in fleet.groups if replaces_nodes(each, settings)):
            with suppress(NodetideError):  # An unreadable group is reported already.
                choices = read_choices(managed.get(group.id, {}), self._catalog)
                images |= {each.launch.image_id for each in choices}
        yield from check_permissions(
            account, self._caller, self._role, settings.cluster_name, groups, images
        )


def check_auto_mode(account: Account, cluster: str) -> Iterator[Finding]:
    """Asks EKS whether Auto Mode is on, which the cluster does not show until it has a node."""
    try:
        described = account.get("eks:DescribeCluster", name=cluster)["cluster"]
    except NodetideError:
        return  # With a kubeconfig, the name need not be an EKS cluster's.
    if described.get("computeConfig", {}).get("enabled"):
        text = "EKS Auto Mode is on, and may add nodes for the same pods as nodetide"
        yield warning("cluster", text, KEEP_APART)
