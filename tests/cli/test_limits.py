"""Input past a stated limit gets status 2 and one short line, whichever way it comes in."""

import json
import os
import sys
from pathlib import Path

import pytest

from nodetide import BadInput, plan_snapshot
from nodetide.clouds.cloud_config import CloudConfig
from nodetide.model.durations import parse_duration
from nodetide.model.resources import LARGEST, parse_amount
from nodetide.settings import inputs, parse_settings, split_arguments
from nodetide.settings.yaml_files import load_documents
from tests.planning.builders import Scenario, grown, machine
from tools.deploy.aws import parameters
from tools.deploy.oci import variables as oci_variables
from tools.paths import ROOT

SNAPSHOT = (ROOT / "tests/runtime/fixtures/snapshot-v1.json").read_bytes()
WAYS_IN = {
    "snapshot": (["plan", "--snapshot"], "1 GiB"),
    "manifests": (["import", "--from"], "32 MiB"),
    "event": (["invoke", "reconcile"], "6 MiB"),
    "prices": (["config", "--prices"], "4 MiB"),
    "kubeconfig": (["import", "--kubeconfig"], "4 MiB"),
    "cloud-config": (["plan", "--cloud-config"], "32 KiB"),
}
YAML_WAYS = ["manifests", "kubeconfig"]


def doubling(first, step):
    lines = [f"a{n}: &a{n} {step.replace('@', f'*a{n - 1}')}" for n in range(1, 60)]
    return "\n".join([f"a0: &a0 {first}", *lines])


LISTS = doubling("[x]", "[@, @]")
YAML_PAST_A_LIMIT = {
    "aliases": (LISTS, "aliases"),
    "merge-keys": (doubling("{k: v}", "{<<: [@, @]}"), "aliases"),
    "long-alias": (f"a: &a {'x' * 50_000}\nb: [{'*a, ' * 1000}]", "aliases written out, is over"),
    "deep": ("[" * 50_000, "limit of 100 levels"),
    "deep-block": ("- " * 50_000, "limit of 100 levels"),
    "deep-by-aliases": (doubling("[x]", "[[@]]"), "limit of 100 levels"),
    "circular": ("a: &a [*a]", "limit of 100 levels"),
}


@pytest.fixture
def sparse(tmp_path):
    path = tmp_path / "sparse"
    path.touch()
    os.truncate(path, 2**40)
    yield path
    path.unlink()


@pytest.mark.parametrize(("command", "limit"), WAYS_IN.values(), ids=WAYS_IN)
def test_a_file_past_its_limit_is_refused_unread(nodetide, sparse, command, limit):
    assert f"{sparse} is over {limit}, the limit for" in nodetide(*command, sparse).error()


@pytest.mark.parametrize("way", ["event", "prices", "kubeconfig", "cloud-config"])
def test_a_device_without_an_end_is_refused(nodetide, way):
    command, limit = WAYS_IN[way]
    assert f"/dev/zero is over {limit}" in nodetide(*command, "/dev/zero").error()


def test_standard_input_without_an_end_is_refused(nodetide, monkeypatch):
    with Path("/dev/zero").open() as endless:
        monkeypatch.setattr(sys, "stdin", endless)
        assert "standard input is over 32 MiB" in nodetide("import", "--from", "-").error()


def test_a_file_of_exactly_the_limit_is_read_whole(tmp_path):
    path, data = tmp_path / "file", b"x" * inputs.CLOUD_CONFIG.size
    path.write_bytes(data)

    assert inputs.read_file(path, inputs.CLOUD_CONFIG) == data


@pytest.mark.parametrize("way", YAML_WAYS)
@pytest.mark.parametrize("case", ["long-alias", "deep"])
def test_each_yaml_file_is_measured_before_it_is_built(nodetide, tmp_path, way, case):
    path, (text, cause) = tmp_path / "file", YAML_PAST_A_LIMIT[case]
    path.write_text(text)

    assert cause in nodetide(*WAYS_IN[way][0], path).error()


@pytest.mark.parametrize(("text", "cause"), YAML_PAST_A_LIMIT.values(), ids=YAML_PAST_A_LIMIT)
def test_yaml_counts_what_its_aliases_repeat(text, cause):
    with pytest.raises(BadInput, match=cause):
        load_documents(text.encode(), "it", inputs.MANIFESTS)


def test_aliases_and_merge_keys_within_the_limits_are_read():
    text = b"a: &a {k: v}\nb: {<<: *a, l: *a}\n---\na: &a [=]\nb: *a"

    assert load_documents(text, "it", inputs.MANIFESTS) == [
        {"a": {"k": "v"}, "b": {"k": "v", "l": {"k": "v"}}},
        {"a": ["="], "b": ["="]},
    ]


@pytest.mark.parametrize("read", [inputs.checked_json, load_documents])
def test_json_and_yaml_nest_equally_deep_and_brackets_in_strings_do_not_count(read):
    inner = json.dumps({"a\\": '"[[[', "[": "{{\\"})

    assert read(f"{'[' * 99}{inner}{']' * 99}".encode(), "it", inputs.EVENT)
    with pytest.raises(BadInput, match="limit of 100 levels"):
        read(f"{'[' * 100}{inner}{']' * 100}".encode(), "it", inputs.EVENT)


@pytest.mark.parametrize("module", [parameters, oci_variables])
def test_the_parameters_of_a_deploy_have_limits(module, tmp_path, sparse):
    path = tmp_path / "params.yaml"
    path.write_text(LISTS)

    for file in (path, sparse):
        with pytest.raises(BadInput, match="over 256 KiB"):
            module.read(file)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--cluster-name=" + "{" * 100_000], "is over 16 KiB, the limit for one argument"),
        (["--" + "x" * 100_000], "is over 16 KiB, the limit for one argument"),
        (["--v=1"] * 2001, "the limit is 2,000"),
        (["--cluster-name=" + "x" * 15_000] * 9, "is over 128 KiB"),
        (["--scan-interval=" + "x" * 15_000], "xxx' is not a duration"),
        (["--expander=" + "x " * 5_000], "is not an expander"),
        (["--prices=" + "x" * 15_000], "File name too long"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_huge_argument_gets_a_short_line(nodetide, monkeypatch, words, cause):
    on_the_command_line = nodetide("config", *words).error()
    with pytest.raises(BadInput) as in_python:
        plan_snapshot(SNAPSHOT, words)
    monkeypatch.setenv("NODETIDE_ARGS", json.dumps(words))
    in_the_variable = nodetide("config").error()

    for line in (on_the_command_line, str(in_python.value), in_the_variable):
        assert cause in line
        assert len(line) < 500


def test_aliases_count_in_a_list_of_arguments():
    with pytest.raises(BadInput, match="aliases written out, is over 128 KiB"):
        split_arguments("{" + LISTS.replace("\n", ", ") + "}")


def test_a_snapshot_given_in_python_has_the_same_limits():
    with pytest.raises(BadInput, match=r"the snapshot is nested deeper than the limit"):
        plan_snapshot(SNAPSHOT.replace(b"{", b'{"x": ' + b"[" * 200 + b"]" * 200 + b",", 1))


@pytest.mark.parametrize(
    ("value", "cause"), [(b"1e999999999", "out of range"), (b'"\xff"', "UTF-8")]
)
def test_a_value_that_cannot_be_decoded_in_a_snapshots_object_is_refused(value, cause):
    with pytest.raises(BadInput, match=cause):
        plan_snapshot(SNAPSHOT.replace(b'"metadata":', b'"x": ' + value + b', "metadata":', 1))


def test_a_cloud_config_in_a_config_map_has_the_files_limit():
    with pytest.raises(BadInput, match="the ConfigMap is over 32 KiB"):
        CloudConfig("#" * 40_000, "the ConfigMap").sections()


@pytest.mark.parametrize(
    "text", [LISTS, "1: ['a{99999}']", f"1: ['{'(' * 5000}']"], ids=lambda text: text[:20]
)
def test_priorities_past_a_limit_get_a_short_warning_and_stop_nothing(text):
    scenario = Scenario("--expander=priority")
    scenario.group("main", machine(2))
    scenario.world_fields["priorities"] = text
    scenario.pending(1)

    plan = scenario.plan()

    assert grown(plan) == {"main": 1}
    assert "priority-expander is skipped" in plan.warnings[0]
    assert len(plan.warnings[0]) < 500


def test_only_numbers_stay_text_when_they_are_long():
    number, binary = ":".join("1" * 1000), "AAAA" * 100
    text = f"[{number}, !!binary {binary}, 7]"

    assert load_documents(text.encode(), "it", inputs.MANIFESTS) == [[number, bytes(300), 7]]


def test_a_huge_quantity_is_the_largest_amount():
    assert parse_amount("cpu", "1e999999999") == -parse_amount("cpu", "-1e999999999") == LARGEST


def test_text_that_a_pattern_could_match_in_many_ways_is_refused():
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration("111s" * 1000 + "x")
    with pytest.raises(BadInput, match="never closed"):
        parse_settings('"' + '\\"' * 60_000)
