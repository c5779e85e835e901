import pytest

from nodetide.model.errors import BadInput, TryLater
from tests.runtime.records import invoke, set_config_map, state
from tests.support.embedded import BIG, resizes

PLACE = ("kube-system", "nodetide-prices")
FLAG = "--prices=configmap:nodetide-prices"
CHEAP_LARGE = "instance_type,usd_per_hour\nm5.xlarge,0.2\nm5.4xlarge,0.1\n"


@pytest.fixture(autouse=True)
def a_choice(world):
    world.aws.add_group("large", instance_type="m5.4xlarge")
    world.deploy("app", cpu=BIG)


def test_a_price_file_decides_the_scale_up_and_the_cloud_is_not_asked(world, tmp_path):
    (path := tmp_path / "prices.csv").write_text(CHEAP_LARGE)
    world.configure(f"--prices={path}")

    assert invoke(world).usd_per_hour == 0.1
    assert resizes(world) == [("large", 1)]
    assert world.faults.calls["pricing", "GetProducts"] == 0


def test_a_missing_price_file_stops_it_before_any_call(world, tmp_path):
    world.configure(f"--prices={tmp_path}/none.csv")

    with pytest.raises(BadInput, match=r"--prices: cannot read .*none\.csv: No such file"):
        invoke(world)
    assert not world.faults.calls


def test_a_warm_process_follows_edits_of_the_config_map(world):
    world.configure(FLAG, "--dry-run")
    for text, group in [(CHEAP_LARGE, "large"), (CHEAP_LARGE.replace("0.1", "9"), "g")]:
        set_config_map(world, PLACE, {"prices.csv": text})
        world.invoke()

        assert [action.group for action in world.plan.actions] == [group]


@pytest.mark.parametrize("data", [None, {}, {"a": "", "b": ""}, {"a": "m5.xlarge,cheap"}])
def test_a_bad_config_map_is_reported_and_the_clouds_prices_serve(world, data):
    if data is not None:
        set_config_map(world, PLACE, data)
    world.configure(FLAG)
    world.invoke()

    (warning,) = world.plan.warnings
    assert "the ConfigMap kube-system/nodetide-prices" in warning
    assert resizes(world) == [("g", 1)]


@pytest.mark.parametrize("was_read", [True, False])
def test_while_it_cannot_be_read_the_last_prices_serve_and_growth_continues(world, was_read):
    set_config_map(world, PLACE, {"prices.csv": CHEAP_LARGE})
    world.configure(FLAG)
    if was_read:
        world.remove("app")
        world.invoke()
        world.deploy("app", cpu=BIG)
    world.faults.before(
        "read_config_map", TryLater("timed out"), when=lambda call: call.params["name"] == PLACE[1]
    )

    world.invoke()

    assert resizes(world) == [("large" if was_read else "g", 1)]


def test_the_clouds_prices_are_stored_so_that_a_cold_start_need_not_ask(world):
    invoke(world)
    asked = world.faults.calls["pricing", "GetProducts"]
    invoke(world)

    assert set(state(world).prices) == {"m5.xlarge/on-demand", "m5.4xlarge/on-demand"}
    assert world.faults.calls["pricing", "GetProducts"] == asked
