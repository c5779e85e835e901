import json

import pytest

import nodetide as api
from nodetide.clouds.aws.api.clients import new_session
from nodetide.model.errors import TryLater
from nodetide.runtime import bootstrap
from nodetide.runtime.flags.published_flags import resolve
from tests.runtime.records import set_config_map
from tests.support.connecting import connect_to

STATUS = ("scaling", "nodetide-status")
WINDOW = "--schedule=start=0_8_*_*_*,end=0_9_*_*_*,zone=UTC,min=workers:"


@pytest.fixture
def deployed(world, monkeypatch):
    """One pass has run in another namespace, and was held to one node by its ConfigMap."""
    set_config_map(world, ("scaling", "args"), {"args": "--max-nodes-total=1"})
    world.configure("--namespace=scaling", "--args-from=configmap:args", f"{WINDOW}0")
    world.invoke()
    connect_to(world, monkeypatch)
    return world


def publish(world, flags, **location):
    set_config_map(
        world, STATUS, {"flags": json.dumps(flags), "location.json": json.dumps(location)}
    )


def growth(plan):
    return [each["target"] for each in plan["actions"] if "target" in each]


def test_plan_answers_as_deployed_unless_told_otherwise(deployed, nodetide, caplog):
    result = nodetide("plan", "-o", "json")
    assert growth(json.loads(result.out)) == growth(api.plan()) == []
    assert "using the flags that nodetide publishes in scaling" in result.err
    assert "publishes in scaling" in caplog.records[-1].message

    result = nodetide("plan", "-o", "json", "--max-nodes-total=2")
    assert growth(json.loads(result.out)) == [2]
    assert "yours replace --max-nodes-total" in result.err
    assert "yours replace" not in nodetide("plan", "--max-nodes-total=1").err

    result = nodetide("plan", "-o", "json", "--use-published-flags=false")
    assert growth(json.loads(result.out)) == [3]
    assert "publishes" not in result.err


def test_a_command_is_degraded_while_the_function_has_no_good_flags(world, monkeypatch):
    def pass_input():
        world.invoke()
        return bootstrap.connect(resolve([]).settings).read()

    world.configure("--args-from=configmap:args")
    connect_to(world, monkeypatch)
    assert pass_input().mode.degraded == world.results[-1].mode.degraded is not None

    set_config_map(world, ("kube-system", "args"), {"args": ""})
    assert pass_input().mode.degraded is None

    set_config_map(world, ("kube-system", "args"), {"args": "--typo"})
    kept = pass_input()
    assert kept.mode.degraded is None
    assert any("keeps its last good flags" in each for each in kept.plan().warnings)


def test_a_snapshot_holds_the_effective_flags(deployed):
    arguments = json.loads(api.take_snapshot("--nodes=0:9:workers"))["arguments"]

    assert "--max-nodes-total=1" in arguments
    assert not [each for each in arguments if "args-from" in each]


def test_own_uses_of_a_flag_add_up_and_replace_the_published_ones(deployed, monkeypatch):
    monkeypatch.setenv("NODETIDE_ARGS", f"{WINDOW}1")
    settings = resolve(bootstrap.own_arguments([f"{WINDOW}2"])).settings

    assert [each.minimums[0][1] for each in settings.schedule] == [1, 2]


def test_paths_and_servers_are_not_published(world, tmp_path):
    (prices := tmp_path / "prices.csv").write_text("instance_type,usd_per_hour\nm5.xlarge,1\n")
    local = ("--kubernetes=https://me:secret@proxy.example", "--kubeconfig=/k", "--context=c")
    world.configure(*local, f"--prices={prices}", "--cloud-config=/c", "--max-nodes-total=7")
    world.invoke()

    text = world.cluster.config_maps["kube-system", "nodetide-status"].data["flags"]
    assert "--max-nodes-total=7" in json.loads(text)
    assert not [each for each in ("secret", "=/", "--context") if each in text]


def test_no_server_file_or_unknown_flag_is_taken_from_the_cluster(deployed):
    local = ["--kubernetes=http://127.0.0.1:1", "--kubeconfig=/k", "--context=c", "--prices=/p"]
    newer = ["--from-the-future=1", "--expander=newest", "--cloud-config=configmap:endpoints"]
    publish(deployed, [*local, *newer, "--max-nodes-total=7", "--namespace=x"], region="a.example/")
    settings, note, _ = resolve([])

    assert settings.given == {"namespace", "max-nodes-total"}
    assert (settings.namespace, settings.region) == ("scaling", "")
    assert "--from-the-future, --expander" in note


def test_a_published_cluster_name_does_not_choose_the_cluster(deployed, monkeypatch):
    publish(deployed, ["--cluster-name=another"])
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setattr(bootstrap, "_open", lambda *_: pytest.fail("the cloud was asked"))
    monkeypatch.setattr("nodetide.cluster.client.kubeconfig._DEFAULT_PATH", "/absent")
    settings = resolve(["--kubernetes=http://127.0.0.1:1"]).settings

    assert bootstrap.open_connection(settings, deployed.clock).server == "http://127.0.0.1:1"


def test_the_region_is_the_functions_unless_the_environment_names_one(deployed, monkeypatch):
    assert resolve([]).settings.region == "us-east-1"
    monkeypatch.delenv("AWS_DEFAULT_REGION", raising=False)
    monkeypatch.delenv("AWS_REGION", raising=False)
    assert new_session("eu-west-1").get_config_variable("region") == "eu-west-1"
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    assert new_session("eu-west-1").get_config_variable("region") == "us-west-2"


def test_an_outage_gives_no_answer_for_other_flags(deployed, nodetide):
    deployed.faults.before(
        "read_config_map", TryLater("timed out"), when=lambda call: call.params["name"] == STATUS[1]
    )

    assert nodetide("plan").error(1) == "timed out"
