"""What LiveCluster does when the API server, or the way to it, fails."""

import json
import threading
import time

import pytest

from nodetide.cluster import live
from nodetide.cluster.cache import optional_kinds, reflector, watches
from nodetide.cluster.cache.store import view_of
from nodetide.cluster.client.api import READ_ATTEMPTS, Api
from nodetide.cluster.client.connection import Connection, from_token
from nodetide.cluster.client.credentials import Credentials, tls_context
from nodetide.cluster.kinds import ESSENTIAL_KINDS, KINDS, Features
from nodetide.cluster.live import LiveCluster
from nodetide.cluster.protocol import ConfigMap, Lease
from nodetide.model import keys
from nodetide.model.errors import Refused, TryLater
from nodetide.model.nodes import NodeChange
from nodetide.model.plan import Eviction
from nodetide.runtime import memory
from tests.cluster.fake_server import answer, drip, drop, hang
from tests.cluster.objects import (
    UNSCHEDULABLE,
    comparable,
    container,
    daemon_set,
    names,
    node,
    pod,
)

ALL = ["a", "b", "c"]
EVICTION = Eviction("default", "a", "uid-a", 30)
EXPIRED = {"kind": "Status", "reason": "Expired", "code": 410, "message": "too old"}


def cut_short(handler):
    handler.send(200, handler.page(), missing=20)


def half_a_document(handler):
    handler.send(200, json.dumps(handler.page()).encode()[:-30])


def error_event(status):
    line = json.dumps({"type": "ERROR", "object": status}).encode() + b"\n"
    return lambda handler: handler.stream(line)


TRANSIENT_FAULTS = {
    "cut short": cut_short,
    "half a document": half_a_document,
    "empty": answer(200),
    "no items": answer(200, {"metadata": {"resourceVersion": "9"}}),
    "no version": answer(200, {"metadata": {}, "items": []}),
    "no objects": answer(200, {"metadata": {"resourceVersion": "9"}, "items": [7]}),
    "a web page": answer(200, b"<html>\nSign in\n</html>"),
    "dropped": drop,
    "429": answer(429, b"Too many requests, please try again later.\n"),
    "500": answer(500, {"message": "etcdserver: leader changed"}),
    "503": answer(503, b"<html>\nUnavailable\n</html>"),
}
transient_faults = pytest.mark.parametrize("fault", TRANSIENT_FAULTS.values(), ids=TRANSIENT_FAULTS)


@pytest.fixture
def cluster(server, clock, monkeypatch):
    # Plain HTTP needs no authorities, and the system's are slow to load.
    monkeypatch.setattr("ssl.SSLContext.load_default_certs", lambda self: None)
    connection = from_token(server.url, "", lambda: "token")
    cluster = LiveCluster(connection, clock, check_memory=memory.MemoryGuard().check)
    cluster.begin(clock.now() + 600)
    yield cluster
    cluster.end()


@pytest.fixture
def warm(cluster, server):
    cluster.observe()
    server.requests.clear()
    return cluster


@transient_faults
def test_a_page_that_fails_once_is_read_again(cluster, server, fault):
    server.fail("page", "pods", fault)
    assert names(cluster.observe().pods) == ALL
    assert (server.count("list", "pods"), server.count("page")) == (1, 2)


@transient_faults
def test_a_page_that_keeps_failing_is_an_error_and_never_a_shorter_list(cluster, server, fault):
    server.fail("page", "pods", *[fault] * READ_ATTEMPTS)
    with pytest.raises(TryLater, match=r"\Acannot list pods: .*\Z"):
        cluster.observe()
    assert names(cluster.observe().pods) == ALL


def test_an_expired_continue_token_starts_the_list_again(cluster, server):
    def expire(handler):
        server.delete("pods", "a")
        handler.send(410, EXPIRED | {"metadata": {"continue": "2"}})

    server.fail("page", "pods", expire)
    assert names(cluster.observe().pods) == ["b", "c"]


def test_continue_tokens_that_always_expire_are_an_error(cluster, server):
    server.fail("page", "pods", *[answer(410, EXPIRED)] * 20)
    with pytest.raises(TryLater, match="410"):
        cluster.observe()


def test_a_failed_cold_start_keeps_the_kinds_that_it_finished(cluster, server):
    server.fail("list", "nodes", *[answer(500)] * READ_ATTEMPTS)
    with pytest.raises(TryLater):
        cluster.observe()
    assert names(cluster.observe().pods) == ALL
    assert server.count("list", "pods") == 1


OTHER_KINDS = sorted(KINDS.keys() - set(ESSENTIAL_KINDS))
LASTING_FAULTS = TRANSIENT_FAULTS | {
    "403": answer(403),
    "404": answer(404),
    "hang": hang,
    "drip": drip,
}


@pytest.mark.parametrize("fault", LASTING_FAULTS.values(), ids=LASTING_FAULTS)
def test_a_kind_that_fails_is_named_keeps_its_objects_and_recovers(
    warm, server, monkeypatch, fault
):
    server.put("daemonsets", daemon_set("old"))
    warm.observe()
    server.put("daemonsets", daemon_set("new"))
    server.put("pods", pod("d"))
    server.fail("watch", "daemonsets", error_event(EXPIRED))
    server.fail("list", "daemonsets", *[fault] * 20)
    monkeypatch.setattr(optional_kinds, "READ_SECONDS", 1)

    seen = warm.observe()
    assert (names(seen.pods), names(seen.daemon_sets)) == ([*ALL, "d"], ["old"])
    assert list(seen.unread) == ["daemonsets"]
    assert "list daemonsets" in seen.unread["daemonsets"]
    assert "\n" not in seen.unread["daemonsets"]

    server.faults.clear()
    assert comparable(warm.observe()) == comparable(view_of(warm.dump()))


def test_pods_and_nodes_are_read_while_every_other_list_fails(cluster, server):
    server.put("nodes", node())
    for kind in OTHER_KINDS:
        server.fail("list", kind, *[answer(500)] * 20)

    seen = cluster.observe()
    assert (names(seen.pods), sorted(seen.unread)) == (ALL, OTHER_KINDS)
    assert names(cluster.current_nodes()) == ["node-1"]
    assert names(cluster.pods_on("node-1")) == ALL
    with pytest.raises(TryLater):
        cluster.dump()


def test_hanging_lists_are_waited_for_side_by_side_and_then_get_a_moment(
    cluster, server, clock, monkeypatch
):
    hanging = ["csidrivers", "csinodes", "csistoragecapacities", "jobs", "storageclasses"]
    waits, send, all_hang = [], Api._send, threading.Barrier(len(hanging), timeout=30)

    def send_or_time_out(api, call, query, body, until):
        if call.resource not in hanging:
            return send(api, call, query, body, until)
        waits.append(until - clock.now())
        all_hang.wait()
        raise TryLater("no answer")

    def longest_wait():
        waits.clear()
        assert sorted(cluster.observe().unread) == hanging
        return max(waits)

    monkeypatch.setattr(Api, "_send", send_or_time_out)
    monkeypatch.setattr("nodetide.cluster.client.api.READ_ATTEMPTS", 1)
    assert 1 < longest_wait() <= 4
    assert longest_wait() <= 0.5
    clock.sleep(30)
    assert 1 < longest_wait() <= 4


def test_a_watch_that_stays_silent_is_replaced_by_a_list_at_once(warm, server, monkeypatch):
    monkeypatch.setattr(reflector, "_SILENT_WATCH_SECONDS", 0.2)
    server.put("daemonsets", daemon_set())
    server.fail("watch", "daemonsets", silence, silence)
    assert names(warm.observe().daemon_sets) == ["agent"]
    assert server.count("watch", "daemonsets") == 1


def test_nothing_is_read_for_buffers_without_their_flags(cluster, server):
    cluster.observe()
    asked = {each.resource for each in server.requests}
    assert "pods" in asked
    assert asked.isdisjoint({"capacitybuffers", "podtemplates", "resourcequotas"})


def test_provisioning_requests_that_cannot_be_read_stop_nothing_else(server, clock):
    cluster = LiveCluster(
        from_token(server.url, "", lambda: "token"), clock, Features(requests=True)
    )
    server.fail("probe", "provisioningrequests", answer(403))
    seen = cluster.observe()
    cluster.end()
    assert (names(seen.pods), sorted(seen.unread)) == (
        ALL,
        ["podtemplates", "provisioningrequests"],
    )


DENIED = {"message": 'admission webhook "guard.example" denied the request: no'}
REFUSED_WRITES = {
    "a webhook that is down": answer(500, {"message": "failed calling webhook"}),
    "a webhook that hangs": hang,
    "a webhook's 409": answer(409, DENIED),
    "a webhook's 404": answer(404, DENIED),
    "immutable": answer(422, {"message": "field is immutable when `immutable` is set"}),
    "too large": answer(413),
    "over quota": answer(403, {"message": "exceeded quota"}),
    "a busy quota": answer(409, {"details": {"kind": "resourcequotas"}}),
}


@pytest.mark.parametrize("fault", REFUSED_WRITES.values(), ids=REFUSED_WRITES)
def test_a_refused_write_is_one_attempt_and_no_conflict(cluster, server, monkeypatch, fault):
    monkeypatch.setattr(live, "ADMISSION_SECONDS", 0.5)
    server.fail(
        "get", "state", answer(200, {"metadata": {"name": "state", "resourceVersion": "1"}})
    )
    server.fail("update", "state", fault)
    server.fail("create", "eviction", fault)
    with pytest.raises((TryLater, Refused), match="update configmaps state"):
        cluster.write_config_map(ConfigMap("kube-system", "state", {}, "1"))
    with pytest.raises((TryLater, Refused), match="evict"):
        cluster.evict(EVICTION)
    assert len(server.requests) == 3


def test_retries_are_jittered_and_wait_as_long_as_the_server_asks(cluster, server, clock):
    for kind in ("pods", "nodes"):
        server.fail("list", kind, answer(429, Retry_After="3"))
    cluster.observe()
    first, second = clock.sleeps
    assert first != second
    assert min(first, second) > 3


@pytest.mark.parametrize("code", [301, 400, 403, 404])
def test_a_refusal_is_not_repeated_and_is_no_empty_list(cluster, server, code):
    server.fail("list", "pods", answer(code, Location=server.url))
    with pytest.raises(Refused, match=rf"list pods.*{code}"):
        cluster.observe()
    assert server.count("list", "pods") == 1


@pytest.fixture
def signing(server, clock):
    """A cluster whose token is a number that rises whenever it is signed anew."""
    signed = [1]
    connection = from_token(server.url, "", lambda: len(signed), lambda: signed.append(1))
    return LiveCluster(connection, clock)


def tokens_sent(server):
    return [each.headers["Authorization"] for each in server.requests]


def test_a_write_that_meets_a_401_is_sent_once_more_with_a_new_token(signing, server):
    server.fail("create", "eviction", answer(401), answer(201))
    assert signing.evict(EVICTION) == "evicted"
    assert tokens_sent(server) == ["Bearer 1", "Bearer 2"]


def test_a_second_401_is_a_refusal_and_its_token_is_not_used_again(signing, server):
    server.fail("get", "lock", answer(401), answer(401))
    with pytest.raises(Refused, match="does not accept the credentials"):
        signing.read_lease("kube-system", "lock")
    assert signing.read_lease("kube-system", "lock") is None
    assert tokens_sent(server) == ["Bearer 1", "Bearer 2", "Bearer 3"]


def test_a_forbidden_watch_names_the_verb_and_the_manifest(warm, server):
    server.put("nodes", node())
    server.fail("watch", "nodes", answer(403, {"message": 'User "x" cannot watch resource'}))
    with pytest.raises(Refused, match=r"not allowed to watch nodes.*deploy/rbac\.yaml"):
        warm.observe()


def test_a_404_from_something_other_than_the_api_server_is_no_absent_lease(cluster, server):
    server.fail("get", "lock", answer(404, b"404 page not found"))
    with pytest.raises(Refused, match="404"):
        cluster.read_lease("kube-system", "lock")


def test_an_idle_invocation_neither_lists_nor_watches(warm, server, clock):
    warm.end()
    warm.begin(clock.now() + 60)
    assert names(warm.observe().pods) == ALL
    assert {each.verb for each in server.requests} == {"probe"}


def test_a_bookmark_proves_that_a_cache_moved_on_without_changes(warm, server):
    server.version += 100
    assert names(warm.observe().pods) == ALL
    assert (server.count("list"), server.count("watch", "pods")) == (0, 1)


def test_a_watch_that_cannot_prove_it_has_caught_up_is_replaced_by_a_list(warm, server):
    server.version += 100
    server.sends_bookmarks = False
    assert names(warm.observe().pods) == ALL
    assert server.count("list", "pods") == 1


@pytest.mark.parametrize(
    "fault",
    [error_event(EXPIRED), answer(410, EXPIRED), lambda handler: handler.stream(b"garbage\n")],
    ids=["410 in the stream", "410 as the status", "garbage"],
)
def test_a_watch_that_cannot_continue_is_replaced_by_a_list(warm, server, fault):
    server.delete("pods", "a")
    server.fail("watch", "pods", fault)
    assert names(warm.observe().pods) == ["b", "c"]
    assert server.count("list") == server.count("list", "pods") == 1


@pytest.mark.parametrize("fault", [drop, answer(503), error_event({"code": 500})])
def test_a_watch_that_fails_once_is_opened_again(warm, server, fault):
    server.delete("pods", "a")
    server.fail("watch", "pods", fault)
    assert names(warm.observe().pods) == ["b", "c"]
    assert server.count("list") == 0


def test_a_watch_dropped_in_mid_event_resumes_after_the_last_whole_one(warm, server):
    first = server.put("pods", pod("d"))["metadata"]["resourceVersion"]
    server.put("pods", pod("e"))
    server.fail("watch", "pods", lambda handler: handler.stream(handler.changes()[:-150], False))
    assert names(warm.observe().pods) == [*ALL, "d", "e"]
    watches = [each for each in server.requests if each[:2] == ("watch", "pods")]
    assert watches[1].query["resourceVersion"] == first


def test_a_failed_relist_never_leaves_the_old_view_in_use(warm, server):
    server.delete("pods", "a")
    server.fail("watch", "pods", error_event(EXPIRED))
    server.fail("list", "pods", *[drop] * READ_ATTEMPTS)
    with pytest.raises(TryLater):
        warm.observe()
    assert names(warm.observe().pods) == ["b", "c"]


def test_a_cluster_restored_from_a_backup_is_listed_again(warm, server):
    del server.objects["pods"]["c"]
    server.version -= 1
    assert names(warm.observe().pods) == ["a", "b"]


def test_a_replica_whose_cache_lags_does_not_undo_the_view(warm, server):
    warm.observe()
    server.cache_lags_at = 2
    assert names(warm.observe().pods) == ALL
    assert server.count("page") == 0


def test_our_own_writes_are_seen_though_the_servers_cache_lags(cluster, server):
    server.put("nodes", node())
    (seen,) = cluster.observe().nodes
    server.cache_lags_at = server.version
    server.fail("patch", "node-1", answer(200, server.put("nodes", node(unschedulable=True))))
    before = node(metadata={"resourceVersion": seen.resource_version})
    server.fail("get", "node-1", answer(200, before))
    server.delete("pods", "a")
    server.fail("create", "eviction", answer(201))

    cluster.change_node(seen, NodeChange(cordoned=True))
    cluster.evict(EVICTION)

    after = cluster.observe()
    assert after.nodes[0].cordoned
    assert names(after.pods) == ["b", "c"]


def test_an_eviction_that_never_shows_is_settled_by_one_list(warm, server):
    server.fail("create", "eviction", answer(201))
    warm.evict(EVICTION)
    assert names(warm.observe().pods) == names(warm.observe().pods) == ALL
    assert server.count("list", "pods") == 1


@pytest.mark.parametrize("fault", [drop, answer(429, Retry_After="1"), answer(500), answer(504)])
def test_a_write_is_never_repeated(cluster, server, fault):
    server.fail("create", "leases", fault)
    server.fail("create", "eviction", fault)
    with pytest.raises(TryLater):
        cluster.write_lease(Lease("kube-system", "lock", "me", 15))
    with pytest.raises(TryLater):
        cluster.evict(EVICTION)
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("code", "status"),
    [
        (429, {"details": {"causes": [{"reason": "DisruptionBudget"}]}}),
        (429, {"message": 'admission webhook "drain.example" denied the request: not yet'}),
        (403, {"details": {"kind": "poddisruptionbudget"}}),
    ],
)
def test_a_budgets_no_is_an_answer_rather_than_an_error(cluster, server, code, status):
    server.fail("create", "eviction", answer(code, status))
    assert cluster.evict(EVICTION) == "blocked"


def test_a_conflict_that_is_not_about_the_uid_does_not_mean_gone(cluster, server):
    server.fail("create", "eviction", answer(409, {"message": "the object has been modified"}))
    with pytest.raises(TryLater):
        cluster.evict(EVICTION)


@pytest.mark.parametrize("fault", [hang, drip])
@pytest.mark.parametrize("verb", ["probe", "watch"])
def test_a_server_that_never_finishes_is_left_at_the_deadline(warm, server, clock, verb, fault):
    server.put("pods", pod("d"))
    server.fail(verb, "pods", fault)
    warm.begin(clock.now() + 0.3)
    with pytest.raises(TryLater, match=r"in time|no time left"):
        warm.observe()
    assert server.count(verb, "pods") <= 1


def test_no_retry_sleeps_past_the_deadline(cluster, server, clock):
    server.fail("list", "pods", answer(429, Retry_After="9"))
    cluster.begin(clock.now() + 8)
    with pytest.raises(TryLater, match="429"):
        cluster.observe()
    assert clock.sleeps == []


def test_nothing_is_sent_after_the_deadline(cluster, server, clock):
    cluster.begin(clock.now())
    with pytest.raises(TryLater, match="no time left"):
        cluster.evict(EVICTION)
    assert not cluster.wait_for_pods(60)
    assert server.requests == []


def test_a_wait_outlives_dropped_and_expired_watches(warm, server):
    server.put("pods", pod("d", status=UNSCHEDULABLE))
    server.fail("watch", "pods", lambda handler: handler.stream(b"{", False), error_event(EXPIRED))
    assert warm.wait_for_pods(60)


def test_a_burst_is_reported_once_and_a_wait_does_not_spin(warm, server):
    for number in range(5):
        server.put("pods", pod(f"new-{number}", status=UNSCHEDULABLE))
    assert warm.wait_for_pods(60)
    warm.observe()
    server.requests.clear()
    assert not warm.wait_for_pods(5)
    assert server.count("watch", "pods") <= 10
    assert server.count("watch", "jobs") == 1


def test_a_watch_that_is_slow_to_open_is_still_read(warm, server, clock):
    def slowly(handler):
        clock.sleep(1)
        handler.stream(handler.changes())

    server.put("pods", pod("d", status=UNSCHEDULABLE))
    server.fail("watch", "pods", slowly)
    assert warm.wait_for_pods(0.5)


def silence(handler):
    handler.stream(b"", finish=False)
    hang(handler)


def eventually(is_so):
    for _ in range(3000):
        if is_so():
            return True
        time.sleep(0.01)
    return False


def start_watching(cluster, server):
    server.keeps_watches_open = True
    cluster.wait_for_pods(0.01)
    assert eventually(lambda: len({each.resource for each in server.requests}) == len(KINDS))


@pytest.fixture
def watching(warm, server):
    start_watching(warm, server)
    return warm


def test_open_watches_bring_every_change_without_a_call(watching, server):
    server.put("daemonsets", daemon_set())
    server.put("nodes", node(unschedulable=True))
    server.put("pods", pod("d", status=UNSCHEDULABLE))

    assert watching.wait_for_pods(60)
    assert eventually(lambda: names(watching.cordoned_nodes()) == ["node-1"])
    assert eventually(lambda: names(watching.observe().daemon_sets) == ["agent"])
    assert len(server.requests) == server.count("watch") == len(KINDS)


def test_a_burst_continues_while_its_controllers_pods_await_the_scheduler(watching, server):
    def create(name, owner, **fields):
        reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": owner}
        metadata = {"ownerReferences": [reference | {"controller": True}]}
        server.put("pods", pod(name, metadata=metadata, **fields))

    create("web-1", "web", status=UNSCHEDULABLE)
    assert watching.wait_for_pods(60)
    create("other-1", "other")
    assert not watching.wait_for_pods(0.2)
    create("web-2", "web")
    assert eventually(lambda: watching.wait_for_pods(0.01))
    assert watching.wait_for_pods(0.01)
    create("web-2", "web", nodeName="node-1")
    assert eventually(lambda: not watching.wait_for_pods(0.01))
    watching.observe()
    create("web-3", "web")
    assert not watching.wait_for_pods(0.2)


def test_a_pass_waits_for_what_a_new_watch_replays(warm, server):
    def slowly(handler):
        time.sleep(0.3)
        handler.keep_streaming()

    server.put("daemonsets", daemon_set())
    server.fail("watch", "daemonsets", slowly)
    start_watching(warm, server)
    assert names(warm.observe().daemon_sets) == ["agent"]


@pytest.mark.parametrize("fault", [lambda handler: handler.stream(b"", finish=False), answer(403)])
def test_a_kind_whose_watch_broke_has_to_catch_up_again(warm, server, fault):
    server.fail("watch", "daemonsets", fault)
    start_watching(warm, server)
    server.put("daemonsets", daemon_set())
    assert eventually(lambda: names(warm.observe().daemon_sets) == ["agent"])
    assert server.count("probe") == server.count("probe", "daemonsets") == 1


def test_a_watch_that_died_in_silence_is_closed_when_it_fails_to_end(warm, server, monkeypatch):
    monkeypatch.setattr(reflector, "_ESSENTIAL_WATCH_SECONDS", 1)
    monkeypatch.setattr(watches, "_GRACE_SECONDS", 0)
    server.fail("watch", "nodes", silence)
    start_watching(warm, server)
    server.put("nodes", node())
    assert eventually(lambda: names(warm.observe().nodes) == ["node-1"])


def test_once_the_watches_are_distrusted_a_silent_one_hides_nothing(warm, server):
    assert not warm.close_watches()
    warm.observe()
    server.requests.clear()
    server.fail("watch", "nodes", silence)
    start_watching(warm, server)
    server.put("nodes", node())
    assert names(warm.observe().nodes) == []
    assert warm.close_watches()
    assert names(warm.observe().nodes) == ["node-1"]


def test_a_credential_plugin_that_hangs_is_not_run_again_by_each_kind(server, clock):
    timeouts = []

    class Hanging(Credentials):
        def authorization(self, timeout):
            timeouts.append(timeout)
            time.sleep(timeout)
            raise TryLater("it hangs")

    cluster = LiveCluster(Connection(server.url, tls_context("", False), Hanging()), clock)
    cluster.begin(clock.now() + 0.5)
    with pytest.raises(TryLater):
        cluster.observe()
    assert sum(timeouts) < 1


def test_a_watch_that_ran_its_time_is_renewed_with_one_call(warm, server, monkeypatch):
    monkeypatch.setattr(reflector, "_OTHER_WATCH_SECONDS", 1)
    server.fail("watch", "jobs", lambda handler: handler.stream(b""))
    start_watching(warm, server)
    assert eventually(lambda: warm.wait_for_pods(0.01) or server.count("watch", "jobs") == 2)
    assert server.count("probe") == 0


def test_our_own_writes_are_waited_for_though_the_open_watch_is_silent(warm, server):
    server.fail("watch", "pods", silence)
    start_watching(warm, server)
    server.fail("create", "eviction", answer(201, {}))
    warm.evict(EVICTION)
    server.delete("pods", "a")
    assert names(warm.observe().pods) == ["b", "c"]


def test_no_watch_outlives_the_invocation_and_the_next_one_catches_up(watching, server, clock):
    watching.end()
    assert eventually(lambda: not any("(_run)" in each.name for each in threading.enumerate()))
    server.put("nodes", node())
    watching.begin(clock.now() + 60)
    assert names(watching.observe().nodes) == ["node-1"]
    assert server.count("probe") == len(KINDS)


@pytest.fixture
def cut_off(cluster, server, clock):
    """Its deadline came after the first page of pods."""

    def outlast_the_deadline(handler):
        clock.sleep(600)
        drop(handler)

    server.fail("page", "pods", outlast_the_deadline)
    with pytest.raises(TryLater, match="time ran out after listing 2 pods; the list continues"):
        cluster.observe()
    cluster.begin(clock.now() + 600)
    return cluster


def test_a_list_that_outlasts_an_invocation_continues_in_the_next_and_catches_up(cut_off, server):
    def as_of_the_first_page(handler):
        handler.send(200, page)

    page = {"metadata": {"resourceVersion": "4"}, "items": [server.objects["pods"]["c"]]}
    server.fail("page", "pods", as_of_the_first_page)
    server.delete("pods", "a")

    assert names(cut_off.observe().pods) == ["b", "c"]
    assert server.count("list", "pods") == 1


def test_an_unfinished_list_that_has_expired_starts_again(cut_off, server):
    server.fail("page", "pods", answer(410, EXPIRED))
    server.delete("pods", "a")
    assert names(cut_off.observe().pods) == ["b", "c"]


@pytest.mark.parametrize(
    ("variable", "parameter"),
    [("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "MemorySize"), ("FN_MEMORY", "memory_mb")],
)
def test_a_list_stops_before_memory_runs_out(warm, server, monkeypatch, variable, parameter):
    monkeypatch.setenv(variable, "512")
    monkeypatch.setattr(memory, "used_megabytes", lambda: 400)
    monkeypatch.setattr("sys.getallocatedblocks", lambda: 9000)
    server.put("pods", pod("d"))
    server.fail("watch", "pods", error_event(EXPIRED))
    with pytest.raises(
        Refused, match=f"not enough memory for more than 2 pods.* 512 MB; raise {parameter}"
    ):
        warm.observe()
    with pytest.raises(Refused, match="not enough memory"):
        warm.observe()

    # The process stays as large as it was, with free memory inside it.
    monkeypatch.setattr("sys.getallocatedblocks", lambda: 5000)
    assert names(warm.observe().pods) == [*ALL, "d"]


MALFORMED_PODS = [
    pod("odd", nodeName="node-1", containers=[container(requests={"cpu": "lots"})]),
    pod("odd", nodeName="node-1", tolerations="all"),
]


@pytest.mark.parametrize("malformed", MALFORMED_PODS)
@pytest.mark.parametrize("arrives_by", ["list", "watch"])
def test_a_malformed_pod_stops_nothing_and_holds_its_node(
    cluster, server, caplog, malformed, arrives_by
):
    if arrives_by == "watch":
        cluster.observe()
    server.put("pods", malformed)
    server.put("pods", pod("z"))
    pods = {each.name: each for each in cluster.observe().pods}
    assert sorted(pods) == [*ALL, "odd", "z"]
    assert pods["odd"].node_name == "node-1"
    assert pods["odd"].annotations == {keys.SAFE_TO_EVICT: "false"}
    assert "pods 'default/odd' cannot be read" in caplog.text


def test_a_malformed_node_keeps_its_instance_and_takes_no_pods(cluster, server):
    server.put("nodes", node(providerID="aws:///a/i-1", status={"allocatable": {"cpu": "?"}}))
    (seen,) = cluster.observe().nodes
    assert (seen.instance_id, seen.cordoned) == ("i-1", True)
    assert seen.annotations == {keys.SCALE_DOWN_DISABLED: "true"}


def test_an_object_that_becomes_malformed_is_left_out_warm_as_it_is_from_a_dump(warm, server):
    server.put("daemonsets", daemon_set("fine"))
    server.put("daemonsets", daemon_set("odd"))
    server.put("pods", MALFORMED_PODS[0])
    warm.observe()
    server.put("daemonsets", daemon_set("odd", overhead={"cpu": "lots"}))
    seen = warm.observe()
    assert names(seen.daemon_sets) == ["fine"]
    assert comparable(view_of(warm.dump())) == comparable(seen)
