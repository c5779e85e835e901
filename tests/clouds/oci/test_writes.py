import math

import pytest

from nodetide.model.errors import Busy, Refused, TryLater
from nodetide.sandbox.oci.pools import (
    LIMIT_EXCEEDED,
    OUT_OF_CAPACITY,
    QUOTA_EXCEEDED,
    OciError,
    tag_namespace_refusal,
)


def is_write(call):
    return call.writes


def failed_growth(tenancy, error=OUT_OF_CAPACITY, *, listed=True, kind="nodepool"):
    """A pool with one instance, which was asked for three."""
    pool = tenancy.add_pool("a", (0, 1, 5), kind=kind)
    pool.launch_error, pool.lists_failed_nodes = error, listed
    cloud = tenancy.cloud()
    cloud.grow(pool.id, 3)
    tenancy.clock.sleep(10)
    return pool, cloud


@pytest.mark.parametrize("error", [OUT_OF_CAPACITY, LIMIT_EXCEEDED, QUOTA_EXCEEDED])
@pytest.mark.parametrize(("listed", "missing_id"), [(True, ""), (True, None), (False, "")])
def test_a_launch_with_no_instance_is_reported_and_cancelled_by_size(
    tenancy, kind, error, listed, missing_id
):
    tenancy.quirks.missing_id = missing_id
    pool, cloud = failed_growth(tenancy, error, listed=listed, kind=kind)

    group = tenancy.group()
    assert group.launch_failure.cause == f"{error['code']}: {error['message']}"
    assert [each.id for each in group.size.instances] == [pool.members[0].id]

    cloud.shrink(pool.id, 1, group.size.version)
    tenancy.clock.sleep(300)

    assert (pool.desired, pool.terminations) == (1, [])
    assert tenancy.group().launch_failure is None


def test_no_call_is_made_for_an_empty_id(tenancy):
    pool, cloud = failed_growth(tenancy)

    with pytest.raises(Refused, match="no instance"):
        cloud.terminate(pool.id, "")
    assert not tenancy.faults.calls["containerengine", "DeleteNode"]


def test_an_earlier_failure_is_not_held_against_a_new_launch(tenancy, kind):
    pool, cloud = failed_growth(tenancy, listed=False, kind=kind)
    pool.launch_error = None

    cloud.grow(pool.id, 4)

    assert tenancy.group().launch_failure is None


def test_a_launch_that_still_runs_has_failed_only_if_it_lacked_capacity(tenancy, kind):
    pool = tenancy.add_pool("a", kind=kind)
    request = pool.resize(1)
    request.status, request.errors = "IN_PROGRESS", [{"code": "TooManyRequests"}]
    assert tenancy.group().launch_failure is None

    request.errors.append(LIMIT_EXCEEDED)

    assert "LimitExceeded" in tenancy.group().launch_failure.cause


def test_work_requests_that_may_not_be_read_block_nothing(tenancy, kind):
    pool, cloud = failed_growth(tenancy, listed=False, kind=kind)
    denied = OciError(404, "NotAuthorizedOrNotFound")
    tenancy.faults.before("ListWorkRequests", denied, times=math.inf)

    (warning,) = cloud.read_fleet().warnings
    cloud.shrink(pool.id, 1, tenancy.group().size.version)

    assert "work-requests in compartment" in warning
    assert pool.desired == 1


@pytest.mark.parametrize(
    ("state", "seen"),
    [
        ("PROVISIONING", [("pending", "InternalError: Out of host capacity.")]),
        ("RUNNING", [("running", None)]),
        ("STOPPED", [("running", None)]),
        ("TERMINATING", [("terminating", None)]),
        ("TERMINATED", []),
    ],
)
def test_a_nodes_state_outranks_its_error(tenancy, state, seen):
    (instance,) = tenancy.add_pool("a", (0, 1, 3)).instances
    instance.state, instance.error = state, OUT_OF_CAPACITY

    assert [(each.state, each.failure) for each in tenancy.group().size.instances] == seen


@pytest.mark.parametrize("etag_changes", [False, True])
def test_a_shrink_spares_an_instance_that_arrived_after_the_read(tenancy, kind, etag_changes):
    tenancy.quirks.arrivals_change_etag = etag_changes
    pool, cloud = failed_growth(tenancy, kind=kind)
    version = cloud.read_size(pool.id).version
    pool.launch_error = None
    tenancy.clock.sleep(200)

    with pytest.raises(TryLater, match="has changed"):
        cloud.shrink(pool.id, 1, version)
    with pytest.raises(Refused, match="OCI would pick"):
        cloud.shrink(pool.id, 1, cloud.read_size(pool.id).version)
    assert pool.desired == 3


def test_a_shrink_trusts_the_pools_own_count_over_a_short_list(tenancy):
    pool, cloud = failed_growth(tenancy, kind="instancepool")
    pool.extra = {"currentSize": 2}

    with pytest.raises(Refused, match="its 2 instances"):
        cloud.shrink(pool.id, 1, cloud.read_size(pool.id).version)


def test_a_missing_list_of_nodes_is_empty_only_beside_a_failed_launch(tenancy):
    full, empty = tenancy.add_pool("full", (0, 2, 5)), tenancy.add_pool("empty")
    full.extra = empty.extra = {"nodes": None}
    empty.launch_error, cloud = OUT_OF_CAPACITY, tenancy.cloud()
    cloud.grow(empty.id, 1)
    tenancy.clock.sleep(10)

    cloud.shrink(empty.id, 0, cloud.read_size(empty.id).version)
    with pytest.raises(Refused, match="neither its nodes"):
        cloud.shrink(full.id, 0, cloud.read_size(full.id).version)

    assert (full.desired, empty.desired) == (2, 0)


def test_growth_never_undoes_anothers_larger_size(tenancy, kind):
    tenancy.quirks.work_holds_pool = False
    pool = tenancy.add_pool("a", kind=kind)
    tenancy.faults.before("*", lambda call: pool.resize(6), when=is_write)
    cloud = tenancy.cloud()

    with pytest.raises(Busy, match="NoEtagMatch"):
        cloud.grow(pool.id, 2)
    cloud.grow(pool.id, 2)

    assert (pool.desired, tenancy.faults.writes) == (6, [])


def test_a_second_write_waits_for_the_first_even_in_a_new_process(tenancy, kind):
    tenancy.quirks.work_holds_pool = False
    pool = tenancy.add_pool("a", (0, 2, 5), kind=kind)
    first, second = (each.id for each in pool.members)
    tenancy.cloud().terminate(pool.id, first)

    with pytest.raises(Busy, match="in progress"):
        tenancy.cloud().terminate(pool.id, second)
    tenancy.clock.sleep(35)
    tenancy.cloud().terminate(pool.id, second)

    assert (pool.desired, len(tenancy.faults.writes)) == (0, 2)


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("IncorrectState", Busy),
        ("ExternalServerIncorrectState", Busy),
        ("LockConflict", Busy),
        ("Conflict", Refused),
        ("InvalidatedRetryToken", Refused),
        ("ResourceLocked", Refused),
    ],
)
def test_a_conflict_is_never_taken_for_success_and_is_busy_only_if_it_passes(
    tenancy, kind, code, error
):
    pool = tenancy.add_pool("a", (0, 1, 5), kind=kind)
    tenancy.faults.before("*", OciError(409, code), when=is_write)

    with pytest.raises(error, match=code):
        tenancy.cloud().terminate(pool.id, pool.members[0].id)
    assert pool.desired == 1


@pytest.mark.parametrize("loss", [ConnectionResetError(), OciError(500, "InternalServerError")])
def test_a_termination_whose_reply_is_lost_lowers_the_size_once(tenancy, kind, loss):
    pool = tenancy.add_pool("a", (0, 3, 5), kind=kind)
    victim, cloud = pool.members[1].id, tenancy.cloud()
    tenancy.faults.after("*", loss, when=is_write)

    with pytest.raises(TryLater):
        cloud.terminate(pool.id, victim)
    with pytest.raises(Refused, match="already terminating"):
        cloud.terminate(pool.id, victim)

    assert pool.desired == 2


def test_two_detachments_from_one_read_count_as_one(tenancy):
    tenancy.quirks.work_holds_pool = False
    pool = tenancy.add_pool("a", (0, 3, 5), kind="instancepool")
    victim = pool.members[0].id
    tenancy.faults.before("*", lambda _: tenancy.cloud().terminate(pool.id, victim), when=is_write)

    tenancy.cloud().terminate(pool.id, victim)

    assert pool.desired == 2


def test_oke_is_told_not_to_drain_again(tenancy):
    pool = tenancy.add_pool("a", (0, 1, 5))
    etag = pool.etag

    tenancy.cloud().terminate(pool.id, pool.members[0].id)

    (call,) = tenancy.faults.written("DeleteNode")
    assert call.params["overrideEvictionGraceDuration"] == "PT0M"
    assert call.params["isForceDeletionAfterOverrideGraceDuration"] == "true"
    assert call.params["if-match"] == etag


def test_a_slow_read_leaves_no_time_to_write(tenancy, kind):
    pool = tenancy.add_pool("a", kind=kind)
    tenancy.faults.after("*", lambda call: tenancy.clock.sleep(5))

    with pytest.raises(Busy, match="took too long"):
        tenancy.cloud().grow(pool.id, 1)
    assert pool.desired == 0


def test_what_oci_lacks_is_refused_by_name(tenancy):
    pool, cloud = tenancy.add_pool("a", (0, 1, 3)), tenancy.cloud()
    group, instance = tenancy.group(), pool.members[0].id

    assert not (group.can_protect or group.can_release or group.takes_hooks)
    for call in (
        lambda: cloud.protect(pool.id, [instance], True),
        lambda: cloud.release(pool.id, instance),
    ):
        with pytest.raises(Refused, match=pool.id):
            call()
    with pytest.raises(Refused, match=instance):
        cloud.terminate_released(instance)


def test_a_plain_conflict_is_busy_during_the_pools_work_and_shortly_after(tenancy, kind):
    pool = tenancy.add_pool("a", kind=kind)
    pool.resize(1)
    pool.extra = {"lifecycleState": "ACTIVE" if pool.is_node_pool else "RUNNING"}
    pool.refusal = OciError(409, "Conflict")

    for error in (Busy, Busy, Refused):
        with pytest.raises(error, match="Conflict"):
            tenancy.cloud().grow(pool.id, 2)
        tenancy.clock.sleep(200)


@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        (tag_namespace_refusal("finance"), "use tag-namespaces in tenancy"),
        (OciError(400, "RelatedResourceNotAuthorizedOrNotFound", "No such image"), "what it names"),
        (OciError(404, "NotAuthorizedOrNotFound", "Not yours"), "manage instance-family"),
    ],
)
def test_a_refusal_keeps_ocis_own_words_and_gives_only_advice_that_fits(
    tenancy, kind, refusal, advice
):
    pool = tenancy.add_pool("a", kind=kind)
    pool.refusal = refusal

    with pytest.raises(Refused, match=advice) as raised:
        tenancy.cloud().grow(pool.id, 1)
    assert f"{refusal.code}: {refusal.message}" in str(raised.value)
    assert ("instance-family" in str(raised.value)) == (refusal.status == 404)


def test_a_short_node_pools_long_history_costs_one_call(tenancy):
    pool = tenancy.add_pool("a")
    for size in [1, 0] * 60:
        pool.resize(size)
        tenancy.clock.sleep(40)
    pool.launch_error, pool.lists_failed_nodes = LIMIT_EXCEEDED, False
    pool.resize(1)
    tenancy.clock.sleep(10)
    pool.extra = {"lifecycleState": "ACTIVE"}

    assert "LimitExceeded" in tenancy.group().launch_failure.cause
    assert tenancy.faults.calls["containerengine", "ListWorkRequests"] == 1
