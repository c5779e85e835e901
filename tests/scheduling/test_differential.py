"""The real kube-scheduler and the simulation filter the same API objects, node by node.

DIFFERENTIAL_SEED=1000 generates other clusters. There the checks that every rare rule came up, and
of the share of refusals, can fail without any disagreement.

With the default seed, kube-scheduler 1.34.3 agrees on all 2,160 pods (11,700 pod and node pairs),
and on all 560 pods with devices (3,500 pairs). The choice among nodes that fit is not compared.
"""

import json
import os
from itertools import islice
from typing import NamedTuple

import pytest

from nodetide.model.resources import parse_amount
from tests.scheduling.clusters import Cluster, feasible_names
from tests.scheduling.device_scenarios import DEVICE_RULES, device_scenario
from tests.scheduling.oracle import FEATURE_GATES, oracle_on
from tests.scheduling.rules import RULES
from tests.scheduling.scenarios import scenario

FIRST_SEED = int(os.environ.get("DIFFERENTIAL_SEED", "0"))
CLUSTERS = 36
PODS_EACH = 60
DEVICE_CLUSTERS = 4
DEVICE_PODS_EACH = 140
CASES_FOR_EACH_RULE = 3


class Trial(NamedTuple):
    seed: int
    objects: str
    """As JSON, so that every reader gets a copy of its own."""
    real: dict
    ours: dict


@pytest.fixture(scope="module")
def plane(start_control_plane):
    with start_control_plane(
        scheduler=False, controllers=False, api_server_flags=[FEATURE_GATES]
    ) as plane:
        labels = {"resource.kubernetes.io/admin-access": "true"}
        plane.admin.patch("/api/v1/namespaces/default", {"metadata": {"labels": labels}})
        yield plane


def _trials(plane, make_scenario, clusters, pending):
    trials = []
    with oracle_on(plane) as oracle:
        for seed in range(FIRST_SEED, FIRST_SEED + clusters):
            objects, real = oracle.judge(make_scenario(seed, pending=pending))
            trials.append(Trial(seed, json.dumps(objects), real, Cluster(objects).verdicts()))
    return trials


@pytest.fixture(scope="module")
def trials(plane):
    return _trials(plane, scenario, CLUSTERS, PODS_EACH)


@pytest.fixture(scope="module")
def device_trials(plane):
    return _trials(plane, device_scenario, DEVICE_CLUSTERS, DEVICE_PODS_EACH)


@pytest.mark.parametrize("kind", ["trials", "device_trials"])
def test_every_pod_fits_exactly_the_nodes_that_the_real_scheduler_finds(kind, request):
    disagreements = [
        f"seed {trial.seed}, {pod}: we found {sorted(trial.ours[pod])}, but {verdict.message}"
        for trial in request.getfixturevalue(kind)
        for pod, verdict in trial.real.items()
        if trial.ours[pod] != verdict.nodes
    ]
    assert not disagreements, "\n".join(disagreements)


def test_about_half_of_the_pods_fit_nowhere(trials):
    refused = [not verdict.nodes for trial in trials for verdict in trial.real.values()]
    assert len(refused) == CLUSTERS * PODS_EACH
    assert 0.4 < sum(refused) / len(refused) < 0.6


def test_pods_with_claims_are_both_placed_and_refused(device_trials):
    refused = [not verdict.nodes for trial in device_trials for verdict in trial.real.values()]
    assert len(refused) == DEVICE_CLUSTERS * DEVICE_PODS_EACH
    assert 0.25 < sum(refused) / len(refused) < 0.6


def _cases_decided(forget, trials):
    for trial in trials:
        objects = json.loads(trial.objects)
        forget(objects)
        without = Cluster(objects)
        simulation = without.simulation()
        for pod in without.pending:
            if (
                trial.ours[pod.name]
                == trial.real[pod.name].nodes
                != feasible_names(simulation, pod)
            ):
                yield pod


@pytest.mark.parametrize(("kind", "rules"), [("trials", RULES), ("device_trials", DEVICE_RULES)])
def test_forgetting_any_one_rule_would_be_caught(kind, rules, request):
    trials = request.getfixturevalue(kind)
    decided = {
        rule: len(list(islice(_cases_decided(forget, trials), CASES_FOR_EACH_RULE)))
        for rule, forget in rules.items()
    }
    assert {rule: cases for rule, cases in decided.items() if cases < CASES_FOR_EACH_RULE} == {}


def test_a_quantity_has_the_amount_that_the_api_server_gives_it(plane):
    numbers = ("0", "1", "+12", "007", "1.", ".5", "1.5", "0.0001", "1.0000000001", "999.999")
    suffixes = ("", *"numkMGT", "Ki", "Mi", "Gi", "Ti", "e0", "e3", "E3", "e+2", "E-2", "e-12")
    spellings = [number + suffix for number in numbers for suffix in suffixes]
    sent = {f"r{position}": text for position, text in enumerate(spellings)}
    node = {"metadata": {"name": "quantities"}, "status": {"capacity": sent}}
    stored = plane.admin.create("/api/v1/nodes", node, dryRun="All")["status"]["capacity"]
    for resource in ("cpu", "memory"):
        assert {text: parse_amount(resource, text) for text in spellings} == {
            text: parse_amount(resource, stored[name]) for name, text in sent.items()
        }
