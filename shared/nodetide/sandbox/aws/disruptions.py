"""EC2's interruptions, maintenance, reboots and stops, which no group or hook can prevent."""

import math
from email.utils import formatdate

from nodetide.model.clock import Clock
from nodetide.sandbox.aws.event_queue import EventQueue
from nodetide.sandbox.aws.instances import SimulatedInstance
from nodetide.sandbox.aws.moto_account import AwsError
from nodetide.sandbox.timers import Timers

SPOT_NOTICE_SECONDS = 120
RESTART_SECONDS = 180
RETIREMENT = "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED"
REBOOT = "AWS_EC2_INSTANCE_REBOOT_MAINTENANCE_SCHEDULED"


class Disruptions:
    def __init__(self, events: EventQueue, clock: Clock) -> None:
        self.timers = Timers(clock)
        self._events = events
        self._clock = clock

    def recommend_rebalance(self, instance: SimulatedInstance) -> None:
        instance.at_risk = True
        detail = {"instance-id": instance.id}
        self._events.emit("aws.ec2", "EC2 Instance Rebalance Recommendation", detail)

    def interrupt(self, instance: SimulatedInstance, *, reclaim: bool = True) -> None:
        """A spot notice, which is false without `reclaim`. A recommendation always comes too."""
        if not instance.at_risk:
            self.recommend_rebalance(instance)
        instance.interrupted = True
        detail = {"instance-id": instance.id, "instance-action": "terminate"}
        self._events.emit("aws.ec2", "EC2 Spot Instance Interruption Warning", detail)
        if reclaim:
            self._kill_after(instance, SPOT_NOTICE_SECONDS, "interruption")

    def schedule_maintenance(
        self,
        instance: SimulatedInstance,
        after: float,
        code: str = RETIREMENT,
        lasts: float = RESTART_SECONDS,
    ) -> None:
        """Terminates, stops or reboots it, as the code says, and then closes the event."""
        if "_TERMINATION_" in code:
            self._kill_after(instance, after, "scheduled-termination")
        elif "_RETIREMENT_" in code or "_STOP_" in code:
            self._kill_after(instance, after, "maintenance")
        else:
            self.timers.after(after, lambda: self.reboot(instance, lasts))
        detail = {
            "eventArn": f"arn:aws:health:{instance.region}::event/EC2/{code}/{instance.id}",
            "service": "EC2",
            "eventTypeCode": code,
            "eventTypeCategory": "scheduledChange",
            "startTime": formatdate(self._clock.now() + after, usegmt=True),
            "affectedEntities": [{"entityValue": instance.id}],
        }

        def announce(status: str) -> None:
            self._events.emit("aws.health", "AWS Health Event", {**detail, "statusCode": status})

        announce("upcoming")
        self.timers.after(after + lasts, lambda: announce("closed"))

    def reboot(self, instance: SimulatedInstance, lasts: float = RESTART_SECONDS) -> None:
        """EC2 shows it as running throughout, and sends no event."""
        instance.restarting_until = self._clock.now() + lasts

    def stop(self, instance: SimulatedInstance, after: float = 30) -> None:
        """As an operator would, from EC2. Its system takes `after` seconds to shut down."""
        self._kill_after(instance, after, "stopped")
        self._events.emit_state(instance.id, "stopping")

    def start(self, instance: SimulatedInstance, ready_after: float = 30) -> None:
        if instance.ec2_state != "stopped":
            raise AwsError("IncorrectInstanceState", f"{instance.id} is {instance.ec2_state}")
        instance.dead, instance.dies_at, instance.dies_of = False, math.inf, ""
        instance.launched_at = self._clock.now()
        self.reboot(instance, ready_after)
        for state in ("pending", "running"):
            self._events.emit_state(instance.id, state)

    def _kill_after(self, instance: SimulatedInstance, after: float, cause: str) -> None:
        if self._clock.now() + after < instance.dies_at:
            instance.dies_at, instance.dies_of = self._clock.now() + after, cause
