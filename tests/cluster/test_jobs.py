"""What an eviction costs a Job, by our reading and by the real Job controller."""

import time

import pytest

from nodetide.cluster.cache.store import view_of
from nodetide.cluster.client.connection import from_kubeconfig
from nodetide.cluster.live import LiveCluster
from nodetide.model.plan import Eviction
from nodetide.runtime.bootstrap import SystemClock
from nodetide.sandbox import manifests
from nodetide.sandbox.embedded import EmbeddedWorld
from tests.cluster.objects import pod, view

PODS = "/api/v1/namespaces/default/pods"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
OWNER = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": True}
TRACKED = {"ownerReferences": [OWNER], "finalizers": ["batch.kubernetes.io/job-tracking"]}
DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


def on_condition(action, condition="DisruptionTarget", status="True"):
    return {"action": action, "onPodConditions": [{"type": condition, "status": status}]}


def on_exit(action, operator, *codes):
    return {"action": action, "onExitCodes": {"operator": operator, "values": list(codes)}}


def policy(limit, *rules):
    return {"backoffLimit": limit, "podFailurePolicy": {"rules": list(rules)}}


def per_index(limit, **spec):
    return {"completionMode": "Indexed", "backoffLimitPerIndex": limit, **spec}


def retries(spec, status=None, others=(), annotations=None):
    job = {"metadata": {"name": "j", "uid": "j"}, "spec": spec, "status": status or {}}
    ours = pod(metadata=TRACKED | {"annotations": annotations or {}})
    seen = view(jobs=[job], pods=[ours, *others])
    return seen.jobs["j"].retries_for(seen.pods[0])


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, 6),
        ({"backoffLimit": 0}, 0),
        (policy(0, on_condition("Ignore")), None),
        (policy(3, on_condition("Count"), on_condition("Ignore")), 3),
        (policy(3, on_condition("FailJob")), 0),
        (policy(3, on_condition("Ignore", status="False")), 3),
        (policy(3, on_condition("FailJob", "ConfigIssue")), 3),
        (policy(3, on_condition("FailJob", "Ready", "False")), 0),
        (policy(0, on_exit("FailJob", "In", 42), on_condition("Ignore")), None),
        (policy(3, on_exit("FailJob", "In", 143), on_condition("Ignore")), 0),
        (policy(3, on_exit("FailJob", "NotIn", 42), on_condition("Ignore")), 0),
        (policy(3, on_condition("Ignore"), on_exit("FailJob", "NotIn", 42)), None),
        # A program that handles SIGTERM picks its own code.
        (policy(3, on_exit("Ignore", "In", 137, 143)), 3),
    ],
)
def test_the_first_rule_that_an_eviction_could_match_decides(spec, expected):
    assert retries(spec) == expected


def test_each_failure_counts_once_wherever_the_controller_has_got_with_it():
    others = [
        pod("terminating", metadata=TRACKED | DELETED),
        pod("failed", metadata=TRACKED, status={"phase": "Failed"}),
        pod("listed", metadata=TRACKED | {"uid": "listed"}, status={"phase": "Failed"}),
        pod("counted", metadata={"ownerReferences": [OWNER]} | DELETED),
        pod("running", metadata=TRACKED),
    ]
    status = {"failed": 1, "uncountedTerminatedPods": {"failed": ["listed"]}}

    assert retries({"backoffLimit": 10}, status, others) == 6
    assert retries({"backoffLimit": 2}, status, others) == 0


@pytest.mark.parametrize(("failures", "expected"), [("1", 5), ("2", 0), ("many", 0)])
def test_an_index_has_retries_of_its_own(failures, expected):
    annotations = {"batch.kubernetes.io/job-index-failure-count": failures}

    assert retries(per_index(2, backoffLimit=5), annotations=annotations) == expected


def test_a_work_queue_replaces_no_pod_once_one_has_succeeded():
    done = pod("done", metadata=TRACKED, status={"phase": "Succeeded"})

    assert retries({"parallelism": 2}, {"succeeded": 1}) == 0
    assert retries({"parallelism": 2}, others=[done]) == 0
    assert retries({"parallelism": 2, "completions": 2}, {"succeeded": 1}) == 6


def eviction_of(victim):
    return Eviction("default", victim.name, victim.uid, 30)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [({"backoffLimit": 1}, [1, 0]), (policy(0, on_condition("Ignore")), [None] * 3)],
)
def test_the_embedded_job_fails_at_its_limit(spec, expected):
    with EmbeddedWorld() as world:
        world.aws.add_group("g", (1, 1, 1))
        world.apply(manifests.job("work", spec=spec))
        seen = []
        while len(seen) < 3 and (running := world.running("work")):
            (job,) = world.cluster.observe().jobs.values()
            seen.append(job.retries_for(running[0]))
            world.cluster.evict(eviction_of(running[0]))
            world.clock.sleep(60)

        assert seen == expected


ON_FAILURE = {"template": {"spec": {"restartPolicy": "OnFailure"}}}
REAL_JOBS = {
    "no-retry": ({"backoffLimit": 0}, [0]),
    "one-retry": ({"backoffLimit": 1}, [1, 0]),
    "on-failure": ({"backoffLimit": 1, **ON_FAILURE}, [1, 0]),
    "ignores": (policy(0, on_condition("Ignore")), [None, None]),
    "counts": (policy(1, on_condition("Count")), [1, 0]),
    "fails": (policy(5, on_condition("FailJob")), [0]),
    "exit-code": (policy(5, on_exit("FailJob", "NotIn", 1), on_condition("Ignore")), [0]),
    "index": (per_index(1), [2**31 - 1, 0]),
    "fails-index": (per_index(3, **policy(5, on_condition("FailIndex"))), [0]),
    "queue": ({"parallelism": 2, "completions": None}, [0]),
}


def test_the_real_controller_replaces_an_evicted_pod_just_where_a_retry_was_left(control_plane):
    admin = control_plane.admin
    cluster = LiveCluster(from_kubeconfig(str(control_plane.kubeconfig), None), SystemClock())

    def active(name):
        pods = admin.list(PODS, labelSelector=f"app={name}", fieldSelector="status.phase=Pending")
        return [each["metadata"]["name"] for each in pods]

    def has_ended(name):
        conditions = admin.get(f"{JOBS}/{name}")["status"].get("conditions", ())
        return any(each["type"] in ("Failed", "Complete") for each in conditions)

    def end(name, phase, code):
        state = {"terminated": {"exitCode": code}}
        status = {"phase": phase, "containerStatuses": [{"name": "main", "state": state}]}
        admin.patch(f"{PODS}/{name}/status", {"status": status})

    def wait(condition):
        deadline = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.3)

    for name, (spec, _) in REAL_JOBS.items():
        admin.create(JOBS, manifests.job(name, spec=spec, nodeName="node-1"))
    wait(lambda: all(map(active, REAL_JOBS)) and len(active("queue")) == 2)
    end(active("queue")[0], "Succeeded", 0)
    wait(lambda: admin.get(f"{JOBS}/queue")["status"].get("succeeded"))

    said = {name: [] for name in REAL_JOBS}
    for _ in range(2):
        seen = view_of(cluster.dump())
        for victim in [each for each in seen.pods if not each.finished]:
            said[victim.owner.name].append(seen.jobs[victim.owner.uid].retries_for(victim))
            assert cluster.evict(eviction_of(victim)) == "evicted"
            end(victim.name, "Failed", 143)
        wait(lambda: all(active(name) or has_ended(name) for name in REAL_JOBS))
        assert set(filter(has_ended, said)) == {name for name in said if said[name][-1] == 0}
    cluster.end()

    assert said == {name: expected for name, (_, expected) in REAL_JOBS.items()}
