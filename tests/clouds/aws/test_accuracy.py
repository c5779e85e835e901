"""The estimates against real nodes and published tables. `pytest -s` prints the figures.

The data is not in the repository, and the tests skip without it. On up to 14 nodes, none arm64 or
Windows and without two outliers, CPUs, pods and GPUs are exact and memory is off by -5.5% to
+2.7%. Estimated prices have a median error of 16% against us-east-1's on-demand prices.

The node figures come from output that their owners published in GitHub issues and repositories,
among them 2i2c-org/infrastructure, aws/karpenter-provider-aws and aws/aws-k8s-tester. The pod
table is from aws/amazon-vpc-cni-k8s and the prices from aws/karpenter-provider-aws, both
Apache-2.0 and copyright Amazon.com, Inc. or its affiliates.
"""

import csv
import math
import statistics

import pytest
from moto.ec2.models.instance_types import INSTANCE_TYPES

from nodetide.clouds.aws.templates.hardware import parse_hardware
from nodetide.clouds.aws.templates.price_estimate import estimate_price
from nodetide.model.resources import GIB, parse_amount
from tests.clouds.aws.stubbed import StubbedAws, volume
from tests.support.data import DATA, needs_data

pytestmark = needs_data
DISK = "ephemeral-storage"


def table(name):
    with (DATA / name).open() as file:
        return [row for row in csv.DictReader(file) if row["instance_type"] in INSTANCE_TYPES]


def hardware(row):
    return parse_hardware(INSTANCE_TYPES[row["instance_type"]])


@pytest.fixture(scope="module")
def observed():
    """Each real node with the estimate for a group like its own, which has no tags."""
    rows = [row for row in table("observed-nodes.csv") if not row["note"].startswith("outlier")]
    aws = StubbedAws()
    aws.images["ami-2"] = {"Name": "bottlerocket-aws-k8s"}
    for number, row in enumerate(rows):
        is_bottlerocket = row["os_family"] == "Bottlerocket"
        data = {"ImageId": "ami-2" if is_bottlerocket else "ami-1"}
        if seen := row["capacity_ephemeral_storage"]:
            # The volume's size was not recorded: take the least that holds the file system.
            gib = math.ceil(parse_amount(DISK, seen) / GIB)
            data["BlockDeviceMappings"] = [volume("xvdb" if is_bottlerocket else "xvda", gib)]
        add = aws.add_node_group if row["node_kind"] == "managed" else aws.add_group
        add(f"g{number:03}", row["instance_type"], data=data)
    return [(row, group.machines[0]) for row, group in zip(rows, aws.fleet().groups, strict=True)]


def compare(observed, resource):
    """The estimate, the real amount and the margin, for each node that shows this resource."""
    column = "allocatable_" + resource.replace("-", "_")
    found = [
        (
            machine.estimate.allocatable[resource],
            parse_amount(resource, row[column]),
            machine.margin.get(resource, 0),
        )
        for row, machine in observed
        if row[column]
    ]
    assert len(found) >= 10
    errors = [estimate / real - 1 for estimate, real, _ in found]
    low = sum(error < 0 for error in errors)
    print(f"\n{resource}: {len(found)} nodes, {min(errors):+.1%} to {max(errors):+.1%}, {low} low")
    return found, errors


@pytest.mark.parametrize("resource", ["cpu", "pods"])
def test_cpu_and_the_pod_limit_are_exact(observed, resource):
    _, errors = compare(observed, resource)

    assert set(errors) == {0}


def test_memory_is_within_six_percent_and_mostly_low(observed):
    found, errors = compare(observed, "memory")

    assert max(map(abs, errors)) <= 0.06
    assert sum(error < 0 for error in errors) >= 0.8 * len(errors)
    assert all(real <= estimate + margin for estimate, real, margin in found)


def test_disk_is_a_little_low_and_the_margin_covers_the_rest(observed):
    found, errors = compare(observed, DISK)

    assert all(-0.06 <= error <= 0 for error in errors)
    assert all(real <= estimate + margin for estimate, real, margin in found)


def test_gpus_and_neuron_devices_are_exact(observed):
    pairs = [
        (machine.estimate.allocatable.get(name), int(count))
        for row, machine in observed
        for name, _, count in (each.partition("=") for each in row["extended_resources"].split(";"))
        if "gpu" in name or "neuron" in name
    ]

    assert pairs
    assert all(estimate == real for estimate, real in pairs)


def test_the_pod_limit_matches_the_cnis_table_and_never_exceeds_it():
    rows = table("ec2-eni-max-pods.csv")
    excess = [hardware(row).addressable_pods - int(row["max_pods"]) for row in rows]
    print(f"\npod limit: {excess.count(0)} of {len(rows)} types exact")

    assert max(excess) == 0
    assert excess.count(0) >= 0.99 * len(rows)


def test_estimated_prices_are_near_enough_to_rank_groups():
    rows = [row for row in table("ec2-prices-us-east-1.csv") if float(row["usd_per_hour"])]
    ratios = [estimate_price(hardware(r), "on-demand") / float(r["usd_per_hour"]) for r in rows]
    error = statistics.median(abs(ratio - 1) for ratio in ratios)
    near = sum(0.5 <= ratio <= 2 for ratio in ratios)
    print(f"\nprice: median error {error:.0%}, {near} of {len(rows)} within a factor of two")

    assert error < 0.25
    assert near >= 0.95 * len(rows)
