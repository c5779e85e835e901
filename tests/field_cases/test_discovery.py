import pytest

from tests.support.embedded import BIG

FLAG = "--node-group-auto-discovery=asg:tag="


@pytest.mark.parametrize(
    ("values", "ours", "theirs"),
    [
        pytest.param(
            ["team:pool-name=workers"],
            {"team:pool-name": "workers"},
            {"team:pool-name": "others"},
            id="a colon in a key",
        ),
        pytest.param(
            ["k8s.io/cluster-autoscaler=enabled,KubernetesCluster=prod.example"],
            {"k8s.io/cluster-autoscaler": "enabled", "KubernetesCluster": "prod.example"},
            {"k8s.io/cluster-autoscaler": "enabled", "KubernetesCluster": "test.example"},
            id="two keys with values",
        ),
        pytest.param(
            ["first, second"],
            {"first": "", "second": ""},
            {"first": ""},
            id="a space after the comma",
        ),
        pytest.param(
            ["taga=a", "tagb=b"],
            {"taga": "a", "tagb": "b"},
            {"taga": "a"},
            id="the flag twice",
        ),
    ],
)
def test_discovery_takes_only_the_group_that_has_every_tag(world, values, ours, theirs):
    """https://github.com/kubernetes/autoscaler/issues/3955"""
    world.configure(*(FLAG + value for value in values))
    world.aws.add_group("ours", (0, 0, 1), tags=ours, discoverable=False)
    world.aws.add_group("theirs", (0, 0, 1), tags=theirs, discoverable=False)
    world.deploy("app", 2, cpu=BIG)
    world.invoke()

    assert world.sizes() == {"ours": 1, "theirs": 0}


def test_a_managed_group_is_found_by_the_tag_that_eks_gives_it(world):
    world.configure(FLAG + "eks:nodegroup-name=workers")
    world.aws.add_node_group("workers", (0, 0, 1))
    world.aws.add_node_group("others", (0, 0, 1))
    world.deploy("app", 2, cpu=BIG)
    world.invoke()

    assert world.sizes() == {"workers": 1, "others": 0}


def test_giving_the_flag_twice_draws_a_warning_that_both_must_match(world, caplog):
    world.configure(FLAG + "taga=a", FLAG + "tagb=b")
    world.aws.add_group("ours", tags={"taga": "a", "tagb": "b"})
    world.invoke()

    assert "tags of all of them" in caplog.text


def test_finding_no_group_is_reported_by_every_pass(world):
    world.configure(FLAG + "nobody=has-this")
    world.aws.add_group("g")
    world.run(0.5)

    assert len(world.results) == 3
    for result in world.results:
        assert any("nobody=has-this" in warning for warning in result.plan.warnings)
