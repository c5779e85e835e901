import json

import pytest

from nodetide.clouds.oci.events import is_scheduled, parse_event
from nodetide.model.errors import BadInput
from nodetide.model.notices import Notice
from nodetide.sandbox.objects import merged
from tools.paths import ROOT

AT = 1_768_469_400
INSTANCE = "ocid1.instance.oc1.phx.anyhqljrexample"
POOL = "ocid1.nodepool.oc1.phx.aaaaaaaaexample"
EVENT = "ocid1.instancemaintenanceevent.oc1.phx.anyhqljrexample"
MAINTENANCE = "com.oraclecloud.computeapi.instancemaintenance"


def sample(name, **patch):
    return merged(json.loads((ROOT / "events" / f"oci-{name}.json").read_text()), patch)


def maintenance(**details):
    return sample("maintenance", data={"additionalDetails": details})


@pytest.mark.parametrize(
    ("name", "notice"),
    [
        ("preemption", Notice("interruption", AT, INSTANCE, "", AT + 120, "preemption")),
        ("termination", Notice("stopping", AT, INSTANCE, detail="termination")),
        (
            "maintenance",
            Notice("maintenance", AT, INSTANCE, "", AT + 1209600, "REBOOT_MIGRATION", EVENT),
        ),
        ("pool-changed", Notice("group-changed", AT, group=POOL)),
    ],
)
def test_each_sample_gives_its_notice(name, notice):
    assert parse_event(sample(name)) == [notice]
    assert not is_scheduled(sample(name))


def test_maintenance_that_begins_is_urgent():
    (notice,) = parse_event(sample("maintenance", eventType=f"{MAINTENANCE}.begin"))

    assert (notice.kind, notice.instance) == ("stopping", INSTANCE)


@pytest.mark.parametrize(
    "event",
    [
        {},
        sample("tick"),
        {"eventType": "com.oraclecloud.objectstorage.createbucket"},
    ],
)
def test_what_takes_no_node_away_gives_no_notice(event):
    assert parse_event(event) == []


@pytest.mark.parametrize(
    ("event", "said"),
    [
        ([], "eventType"),
        ({"detail-type": "Scheduled Event"}, "eventType"),
        (sample("preemption", eventTime="soon"), "eventTime"),
        (sample("preemption", data=None), "data"),
        (sample("termination", data={"resourceId": ""}), "OCID of an instance"),
        (maintenance(instanceId=None), "OCID of an instance"),
        (maintenance(timeWindowStart=7), "timeWindowStart"),
    ],
)
def test_a_malformed_event_names_its_fault(event, said):
    with pytest.raises(BadInput, match=said):
        parse_event(event)


def test_a_simulated_preemption_comes_when_its_event_says(tenancy, kind):
    pool = tenancy.add_pool("a", (0, 1, 3), kind=kind, preemptible=True)

    (notice,) = parse_event(tenancy.preempt(pool.members[0].id))
    tenancy.clock.sleep(200)

    assert [(t.instance_id, t.at) for t in pool.terminations] == [
        (notice.instance, notice.deadline)
    ]
    assert [each.state for each in pool.members] == ["RUNNING"]


@pytest.mark.parametrize("details", [{"instanceAction": "NONE"}, {"lifecycleState": "CANCELED"}])
def test_maintenance_that_no_longer_takes_the_instance_is_called_off(details):
    notices = parse_event(maintenance(**details))

    action = details.get("instanceAction", "REBOOT_MIGRATION")
    assert notices == [Notice("maintenance-off", AT, INSTANCE, detail=action, event=EVENT)]


@pytest.mark.parametrize(
    ("action", "state"),
    [("REBOOT_MIGRATION", "RUNNING"), ("STOP", "STOPPED"), ("TERMINATE", "TERMINATED")],
)
def test_each_notice_of_a_maintenance_carries_its_action(tenancy, kind, action, state):
    (instance,) = tenancy.add_pool("a", (0, 1, 3), kind=kind).instances

    tenancy.schedule_maintenance(instance, 600, action)
    tenancy.clock.sleep(900)

    notices = [each for event in tenancy.events for each in parse_event(event)]
    assert [each.kind for each in notices] == ["maintenance", "stopping", "maintenance-off"]
    assert ({each.detail for each in notices}, instance.state) == ({action}, state)


def test_a_repair_with_no_action_is_due_when_it_begins_and_does_not_say_that_the_node_stops():
    event = maintenance(instanceAction="None", alternativeResolutionActions=["TERMINATE"])

    (notice,) = parse_event(event | {"eventType": f"{MAINTENANCE}.begin"})

    assert notice == Notice("maintenance", AT, INSTANCE, "", AT, "NONE", EVENT)
