import csv

import pytest

from nodetide.model.errors import BadInput
from nodetide.settings import parse_settings, to_arguments
from nodetide.settings.parsing import FLAG_NAMES
from nodetide.settings.prices import read_price_list
from tests.support.data import DATA, needs_data

pytestmark = needs_data


def lists():
    return (DATA / "cluster-autoscaler-args.txt").read_text().strip().split("\n\n")


def test_public_clusters_lists_work_unchanged():
    upstream = [parse_settings(block) for block in lists() if "zalando" not in block]

    assert [each.cloud_provider for each in upstream] == ["aws"] * 6 + ["oci"] * 3
    assert all(each.auto_discovery.tags or each.nodes for each in upstream)
    assert [each.warnings for each in upstream] == [()] * 9


def test_a_forks_two_private_flags_are_refused_by_name():
    (fork,) = (block for block in lists() if "zalando" in block)

    with pytest.raises(BadInput) as raised:
        parse_settings(fork)

    assert [problem.split()[2] for problem in str(raised.value).split("; ")] == [
        "--scale-up-cloud-provider-template",
        "--topology-spread-constraint-scale-factor",
    ]
    rest = [line for line in fork.splitlines() if line.split("=")[0] not in str(raised.value)]
    assert parse_settings("\n".join(rest)).max_node_provision_time == 420


def test_every_upstream_flag_is_known_and_only_two_defaults_differ():
    with (DATA.parent / "reference" / "cluster-autoscaler-flags.tsv").open() as file:
        defaults = {row["flag"]: row["default"] for row in csv.DictReader(file, delimiter="\t")}
    del defaults["cloud-provider"]

    settings = parse_settings([f"--{name}={value}" for name, value in defaults.items() if value])

    assert defaults.keys() <= FLAG_NAMES
    assert to_arguments(settings) == ["--address=:8085", "--expander=least-waste"]


def test_a_whole_regions_price_list_is_read():
    prices = read_price_list(
        (DATA / "ec2-prices-us-east-1.csv").read_bytes(), "prices.csv"
    ).usd_per_hour

    assert len(prices) == 1367
    assert prices["m5.large/on-demand"] == 0.096
