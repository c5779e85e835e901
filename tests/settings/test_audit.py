"""Every flag of Cluster Autoscaler's is honoured, or cannot matter here, or is refused."""

import csv
import re

import pytest

from nodetide.model.errors import BadInput
from nodetide.settings import parse_settings
from nodetide.settings.schema import HONOURED
from nodetide.settings.unused import UNUSED
from tests.support.data import DATA, needs_data

MAY_BE_REFUSED = re.compile(
    "grpc-expander-.*|capacity-quotas-enabled|scheduler-config-file"
    "|enable-proactive-scaleup|pod-injection-limit"
)
# The flags that steer Cluster Autoscaler's decisions and are not read here, by why that is safe.
ALWAYS_ON = """
    enable-csi-node-aware-scheduling force-ds parallel-scale-up salvo-scale-up
    scale-from-unschedulable check-capacity-batch-processing
"""
BUDGETS_AND_SHORTCUTS = """
    aws-use-static-instance-list estimator fastpath-binpacking-enabled max-binpacking-time
    max-bulk-soft-taint-time max-nodegroup-binpacking-duration node-deletion-batcher-interval
    salvo-scale-up-budget scale-down-simulation-timeout
    check-capacity-provisioning-request-batch-timebox
    check-capacity-provisioning-request-max-batch-size
"""
FOR_A_PROCESS_WITH_A_CACHE = """
    dynamic-node-delete-delay-after-taint-enabled node-deletion-candidate-ttl
"""
WARNED_OF = "feature-gates"
REFUSED = [name for name, flag in UNUSED.items() if flag.treatment == "refuse"]


def table():
    with (DATA.parent / "reference" / "cluster-autoscaler-flags.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


@needs_data
def test_every_flag_is_in_exactly_one_set():
    honoured = {*HONOURED, *(flag.alias for _, flag in HONOURED.values())}

    assert [
        row["flag"] for row in table() if (row["flag"] in honoured) == (row["flag"] in UNUSED)
    ] == []


@needs_data
def test_a_flag_that_steers_decisions_is_ignored_only_for_a_listed_reason():
    steering = {row["flag"] for row in table() if row["class"] == "decision"}
    excused = ALWAYS_ON + BUDGETS_AND_SHORTCUTS + FOR_A_PROCESS_WITH_A_CACHE + WARNED_OF

    assert (steering & UNUSED.keys()) - set(REFUSED) == set(excused.split())
    assert {name for name in UNUSED if UNUSED[name].treatment == "warn"} == set(WARNED_OF.split())


@pytest.mark.parametrize("name", REFUSED)
def test_only_unsupported_features_are_refused_and_never_at_their_default(name):
    default = UNUSED[name].default
    other = {"true": "false", "false": "true"}.get(default, "7")

    assert MAY_BE_REFUSED.fullmatch(name)
    assert parse_settings([f"--{name}={default}"]).notes
    with pytest.raises(BadInput, match=re.escape(f"--{name} is not supported: {UNUSED[name].why}")):
        parse_settings([f"--{name}={other}"])
