"""The Auto Scaling operations that touch sizes or instances. moto answers all the others."""

from collections.abc import Callable, Collection
from functools import partial

from nodetide.model.clock import Clock
from nodetide.sandbox.aws.event_queue import EventQueue
from nodetide.sandbox.aws.instances import SimulatedInstance
from nodetide.sandbox.aws.launcher import Launcher
from nodetide.sandbox.aws.moto_account import AwsError, MotoAccount, invalid
from nodetide.sandbox.aws.scaling_group import Delays, ScalingGroup
from nodetide.sandbox.objects import Json

# moto's own copy of a group stays empty, or it would launch instances of its own.
_EMPTY = {"MinSize": 0, "DesiredCapacity": 0, "MaxSize": 0}
_MOST_RECORDS = 100
_MOST_WARM_RECORDS = 50
_MOST_PROTECTED_IDS = 50
_MOST_MOVED_IDS = 20
_MOST_TERMINATED_IDS = 100
_MOST_FILTER_VALUES = 200
_INSTANCE_FILTERS = {
    "instance-id": "id",
    "instance-state-name": "ec2_state",
    "tag:aws:autoscaling:groupName": "group",
}


class AutoScalingApi:
    def __init__(
        self,
        moto: MotoAccount,
        launcher: Launcher,
        events: EventQueue,
        clock: Clock,
        delays: Delays,
    ) -> None:
        self.groups: dict[str, ScalingGroup] = {}
        self._moto = moto
        self._new_group = partial(
            ScalingGroup, moto=moto, launcher=launcher, events=events, clock=clock, delays=delays
        )
        self.operations: dict[str, Callable[[Json], Json]] = {
            "CreateAutoScalingGroup": self._create,
            "UpdateAutoScalingGroup": self._update,
            "DeleteAutoScalingGroup": self._delete,
            "DescribeAutoScalingGroups": self._describe,
            "DescribeScalingActivities": self._activities,
            "DescribeInstanceRefreshes": self._refreshes,
            "SetDesiredCapacity": self._set_desired,
            "SetInstanceProtection": self._protect,
            "TerminateInstanceInAutoScalingGroup": self._terminate,
            "DetachInstances": self._detach,
            "DescribeInstances": self._describe_instances,
            "TerminateInstances": self._end_detached,
            "PutLifecycleHook": self._put_hook,
            "DeleteLifecycleHook": self._delete_hook,
            "DescribeLifecycleHooks": self._describe_hooks,
            "RecordLifecycleActionHeartbeat": self._heartbeat,
            "CompleteLifecycleAction": self._complete,
            "PutWarmPool": self._put_warm_pool,
            "DescribeWarmPool": self._describe_warm_pool,
        }

    def _group(self, params: Json) -> ScalingGroup:
        name = params["AutoScalingGroupName"]
        if name not in self.groups:
            raise invalid(f"AutoScalingGroup name not found - {name}")
        return self.groups[name]

    def _create(self, params: Json) -> Json:
        group = self._new_group(params["AutoScalingGroupName"])
        if group.name in self.groups:
            raise AwsError("AlreadyExists", "AutoScalingGroup by this name already exists")
        minimum: int = params["MinSize"]
        desired: int = params.get("DesiredCapacity", minimum)
        group.resize(minimum, desired, params["MaxSize"])
        group.capacity_rebalance = params.get("CapacityRebalance", False)
        for hook in params.get("LifecycleHookSpecificationList", ()):
            group.hooks.put(hook)
        self._moto.call("autoscaling", "CreateAutoScalingGroup", **params | _EMPTY)
        self.groups[group.name] = group
        return {}

    def _update(self, params: Json) -> Json:
        group = self._group(params)
        minimum = params.get("MinSize", group.minimum)
        maximum = params.get("MaxSize", group.maximum)
        within_bounds: int = max(minimum, min(group.desired, maximum))
        group.resize(minimum, params.get("DesiredCapacity", within_bounds), maximum)
        group.capacity_rebalance = params.get("CapacityRebalance", group.capacity_rebalance)
        if params.keys() - _EMPTY.keys() - {"AutoScalingGroupName"}:
            self._moto.call("autoscaling", "UpdateAutoScalingGroup", **params | _EMPTY)
        return {}

    def _delete(self, params: Json) -> Json:
        group = self._group(params)
        if group.instances and not params.get("ForceDelete"):
            raise AwsError("ResourceInUse", "You cannot delete a group that still has instances.")
        del self.groups[group.name]
        return self._moto.call("autoscaling", "DeleteAutoScalingGroup", **params)

    def _describe(self, params: Json) -> Json:
        names = params.get("AutoScalingGroupNames", ())
        size = params.get("MaxRecords", 50)
        if len(names) > size:
            raise invalid(
                "The number of group names that may be passed in is limited to the page size",
            )
        found = [
            group
            for name, group in sorted(self.groups.items())
            if (not names or name in names)
            and all(_matches(group, each) for each in params.get("Filters", ()))
        ]
        page, more = _page(len(found), params, size)
        described = [group.describe() for group in found[page]]
        if not params.get("IncludeInstances", True):
            described = [{**each, "Instances": []} for each in described]
        return {"AutoScalingGroups": described, **more}

    def _activities(self, params: Json) -> Json:
        newest_first = self._group(params).activities[::-1]
        page, more = _page(len(newest_first), params, params.get("MaxRecords", _MOST_RECORDS))
        return {"Activities": newest_first[page], **more}

    def _refreshes(self, params: Json) -> Json:
        refreshes = self._group(params).refreshes
        page, more = _page(len(refreshes), params, params.get("MaxRecords", 50))
        return {"InstanceRefreshes": refreshes[page], **more}

    def _set_desired(self, params: Json) -> Json:
        self._group(params).set_desired(params["DesiredCapacity"])
        return {}

    def _protect(self, params: Json) -> Json:
        allowed = "InService or EnteringStandby or Standby"
        for instance in self._in_service(params, _MOST_PROTECTED_IDS, allowed):
            instance.protected = params["ProtectedFromScaleIn"]
        return {}

    def _detach(self, params: Json) -> Json:
        instances = self._in_service(params, _MOST_MOVED_IDS, "InService or Standby")
        decrement = params["ShouldDecrementDesiredCapacity"]
        return {"Activities": self._group(params).detach(instances, decrement=decrement)}

    def _describe_instances(self, params: Json) -> Json:
        """EC2's call. An unknown id fails it in InstanceIds, and matches nothing in a filter."""
        known = {each.id: each for group in self.groups.values() for each in group.launched}
        found = [known[each] for each in _existing(params.get("InstanceIds") or known, known)]
        for each in params.get("Filters", ()):
            if each["Name"] not in _INSTANCE_FILTERS:
                raise AwsError("InvalidParameterValue", f"The filter '{each['Name']}' is invalid")
            if len(each["Values"]) > _MOST_FILTER_VALUES:
                raise AwsError("FilterLimitExceeded", "The maximum number of filter values is 200")
            found = [
                e for e in found if getattr(e, _INSTANCE_FILTERS[each["Name"]]) in each["Values"]
            ]
        return {"Reservations": [{"Instances": [each.describe_in_ec2()]} for each in found]}

    def _end_detached(self, params: Json) -> Json:
        """EC2's call, here only for the instances that have left a group."""
        owners = {e.id: (g, e) for g in self.groups.values() for e in g.detached}
        for group, instance in map(owners.__getitem__, _existing(params["InstanceIds"], owners)):
            group.end_detached(instance)
        return {"TerminatingInstances": [{"InstanceId": each} for each in params["InstanceIds"]]}

    def _in_service(self, params: Json, most: int, allowed: str) -> list[SimulatedInstance]:
        """All of them or none: one in the wrong state fails the call."""
        group, ids = self._group(params), _instance_ids(params, most)
        listed = {each.id: each for each in group.instances}
        for each in ids:
            if each not in listed:
                raise invalid(
                    f"The instance {each} is not part of Auto Scaling group {group.name}."
                )
            if listed[each].state != "InService":
                raise invalid(f"The instance {each} is not in {allowed}.")
        return [listed[each] for each in ids]

    def _put_hook(self, params: Json) -> Json:
        self._group(params).hooks.put(params)
        return {}

    def _delete_hook(self, params: Json) -> Json:
        self._group(params).hooks.delete(params["LifecycleHookName"])
        return {}

    def _describe_hooks(self, params: Json) -> Json:
        defined = self._group(params).hooks.defined
        names = params.get("LifecycleHookNames") or defined
        return {"LifecycleHooks": [defined[name] for name in names if name in defined]}

    def _heartbeat(self, params: Json) -> Json:
        self._group(params).hooks.heartbeat(params)
        return {}

    def _complete(self, params: Json) -> Json:
        self._group(params).hooks.complete(params)
        return {}

    def _put_warm_pool(self, params: Json) -> Json:
        settings = {key: value for key, value in params.items() if key != "AutoScalingGroupName"}
        self._group(params).warm_pool = {"MinSize": 0, "PoolState": "Stopped", **settings}
        return {}

    def _describe_warm_pool(self, params: Json) -> Json:
        group, size = self._group(params), params.get("MaxRecords", _MOST_WARM_RECORDS)
        page, more = _page(len(group.warm), params, size, _MOST_WARM_RECORDS)
        pool = {"WarmPoolConfiguration": group.warm_pool} if group.warm_pool else {}
        return {"Instances": [each.describe() for each in group.warm[page]], **pool, **more}

    def _terminate_several(self, params: Json) -> Json:
        """AWS does not say whether one bad id fails them all. Here it does."""
        if "InstanceId" in params or "AutoScalingGroupName" not in params:
            raise invalid("InstanceIds goes with AutoScalingGroupName, and without InstanceId")
        group, ids = self._group(params), _instance_ids(params, _MOST_TERMINATED_IDS)
        members = {each.id: each for each in group.members}
        if unknown := [each for each in ids if each not in members]:
            raise invalid(f"No managed instance found for instance ID: {unknown[0]}")
        decrement = params["ShouldDecrementDesiredCapacity"]
        if decrement and group.desired - sum(members[each].units for each in ids) < group.minimum:
            raise invalid("Terminating these will violate the group's min size constraint.")
        return {"Activities": [group.terminate(members[n], decrement=decrement) for n in ids]}

    def _terminate(self, params: Json) -> Json:
        if "InstanceIds" in params:
            return self._terminate_several(params)
        for group in self.groups.values():
            for instance in group.members:
                if instance.id == params["InstanceId"]:
                    decrement = params["ShouldDecrementDesiredCapacity"]
                    return {"Activity": group.terminate(instance, decrement=decrement)}
        raise invalid(
            "Instance Id not found - No managed instance found for instance ID: "
            + params["InstanceId"],
        )


def _instance_ids(params: Json, most: int) -> list[str]:
    ids = params.get("InstanceIds", ())
    if not 1 <= len(ids) <= most:
        raise invalid(f"From 1 to {most} instance ids must be passed in")
    return list(dict.fromkeys(ids))


def _existing(ids: Collection[str], known: Collection[str]) -> Collection[str]:
    if unknown := [each for each in ids if each not in known]:
        message = f"The instance ID '{unknown[0]}' does not exist"
        raise AwsError("InvalidInstanceID.NotFound", message)
    return ids


def _matches(group: ScalingGroup, tag_filter: Json) -> bool:
    tags = {tag["Key"]: tag["Value"] for tag in group.configuration.get("Tags", ())}
    name, values = tag_filter["Name"], tag_filter["Values"]
    if name == "tag-key":
        return any(key in tags for key in values)
    if name == "tag-value":
        return any(value in values for value in tags.values())
    if name.startswith("tag:"):
        return tags.get(name.removeprefix("tag:")) in values
    raise invalid(f"Filter type {name} is not correct.")


def _page(count: int, params: Json, size: int, most: int = _MOST_RECORDS) -> tuple[slice, Json]:
    if size > most:
        raise invalid(f"MaxRecords may be at most {most}")
    start = int(params.get("NextToken", 0))
    end = start + size
    return slice(start, end), {"NextToken": str(end)} if end < count else {}
