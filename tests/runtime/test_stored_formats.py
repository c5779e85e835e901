"""The version 1 fixtures have every stored field, so that none is renamed or dropped unnoticed."""

import json

import msgspec
from msgspec import Struct, inspect

import nodetide
from nodetide.cluster.kinds import ALL_KINDS
from nodetide.runtime.snapshots.snapshot import Snapshot, read_snapshot
from nodetide.runtime.snapshots.snapshot_flags import split_flags
from tests.runtime.records import FIXTURES, holds

STATE = json.loads((FIXTURES / "state-v1.json").read_text())["state"]
SNAPSHOT = (FIXTURES / "snapshot-v1-every-field.json").read_bytes()


def declared(info):
    """Every field of a type and of the types in it, as (struct, key in the JSON)."""
    if isinstance(info, inspect.StructType):
        for field in info.fields:
            yield info.cls, field.encode_name
            yield from declared(field.type)
    elif isinstance(info, Struct | tuple):
        for part in msgspec.structs.astuple(info) if isinstance(info, Struct) else info:
            yield from declared(part)


def given(value, source):
    """The fields of a decoded value that its JSON gave something other than null or empty."""
    if isinstance(value, Struct):
        names = {each.encode_name: each.name for each in msgspec.structs.fields(value)}
        for key, part in source.items():
            if part not in (None, "", [], {}):
                yield type(value), key
                yield from given(getattr(value, names[key]), part)
    elif isinstance(value, dict):
        for key in value:
            yield from given(value[key], source[key])
    elif isinstance(value, tuple):
        for pair in zip(value, source, strict=True):
            yield from given(*pair)


def test_the_fixtures_give_every_field_of_a_snapshot_and_its_state():
    source = json.loads(SNAPSHOT) | {"state": STATE}
    opened = msgspec.convert(source, Snapshot)

    assert set(given(opened, source)) == set(declared(inspect.type_info(Snapshot)))
    assert set(opened.cluster) == set(ALL_KINDS)


def test_a_snapshot_with_every_field_opens_whole():
    opened = msgspec.json.decode(SNAPSHOT, type=Snapshot)
    view = read_snapshot(SNAPSHOT).world.cluster

    assert holds(json.loads(msgspec.json.encode(opened)), json.loads(SNAPSHOT))
    assert (list(view.pod_templates), list(view.services)) == (
        ["ml/worker"],
        ["policy/guard"],
    )
    assert len(view.webhooks) == 2
    assert (view.buffers[0].replicas, view.quotas[0].left) == (2, {"cpu": 7000})
    assert view.deployments["policy/guard"].min_ready_seconds == 10
    assert [each["request"] for each in nodetide.plan_snapshot(SNAPSHOT)["requests"]] == [
        "ml/training"
    ]


def test_a_snapshot_keeps_its_prepaid_instances_unless_another_list_is_given(tmp_path):
    (path := tmp_path / "prices.csv").write_text("instance_type,usd_per_hour\nm5.large,1")

    assert read_snapshot(SNAPSHOT).world.prepaid == {"m5.xlarge/spot": 1}
    assert read_snapshot(SNAPSHOT, [f"--prices={path}"]).world.prepaid == {}
    assert read_snapshot(SNAPSHOT).world.awaits_price_list
    assert not read_snapshot(SNAPSHOT, [f"--prices={path}"]).world.awaits_price_list


def test_later_flags_are_stored_apart_and_those_of_a_newer_release_are_skipped():
    first, later = split_flags(["--replace-drifted=true", "--expander=random", "--newer=1"])
    stored = json.loads(SNAPSHOT) | {"arguments": first, "later_arguments": later}

    observed = read_snapshot(json.dumps(stored).encode())

    assert first == ["--expander=random"]
    assert (observed.settings.replace_drifted, observed.settings.expander) == (True, ("random",))
    assert "--newer, which this release skips" in observed.world.fleet.warnings[-1]
