import pytest

from nodetide.clouds.aws.templates.tags import read_tags
from nodetide.model.groups import GroupOptions
from nodetide.model.resources import GIB
from nodetide.model.selectors import Taint
from tests.clouds.aws.stubbed import NT, encoded, new_session

CA = "k8s.io/cluster-autoscaler/"
OPTION = NT + "autoscaling-options/"


@pytest.mark.parametrize("prefix", [NT, CA])
@pytest.mark.parametrize("place", ["asg", "node group"])
def test_resource_tags_work_in_both_spellings_and_both_places(aws, prefix, place):
    tags = {prefix + "resources/ephemeral-storage": "90Gi", prefix + "resources/acme.io/fpga": "2"}
    aws.add_node_group(**({"tags": tags} if place == "asg" else {"eks": {"tags": tags}}))

    (machine,) = aws.group().machines

    assert machine.estimate.allocatable["ephemeral-storage"] == 90 * GIB
    assert machine.estimate.allocatable["acme.io/fpga"] == 2
    assert "ephemeral-storage" not in machine.margin


@pytest.mark.parametrize(("on_asg", "on_node_group"), [(NT, NT), (NT, CA), (CA, NT)])
def test_the_node_groups_tag_wins_in_any_spelling(aws, on_asg, on_node_group):
    aws.add_node_group(
        tags={on_asg + "resources/pods": "10"},
        eks={"tags": {on_node_group + "resources/pods": "20"}},
    )

    assert aws.node().allocatable["pods"] == 20


def test_in_one_place_the_node_template_spelling_wins():
    assert read_tags({NT + "resources/pods": "1", CA + "resources/pods": "2"}).resources == {
        "pods": 1
    }


def test_a_malformed_tag_does_not_displace_a_weaker_sound_one():
    found = read_tags({NT + "resources/pods": "10"}, {NT + "resources/pods": "many"})

    assert (found.resources, len(found.faults)) == ({"pods": 10}, 1)


def test_a_tag_of_zero_takes_a_resource_away(aws):
    aws.add_group("g", "g4dn.xlarge", tags={NT + "resources/nvidia.com/gpu": "0"})

    assert "nvidia.com/gpu" not in aws.node().allocatable


def test_a_lower_cpu_tag_leaves_the_capacity_unchanged(aws):
    aws.add_group(tags={NT + "resources/cpu": "3500m"})

    assert (aws.node().allocatable["cpu"], aws.node().capacity["cpu"]) == (3500, 4000)


def test_tagged_huge_pages_come_out_of_the_estimated_memory(aws):
    aws.add_group("huge", tags={NT + "resources/hugepages-2Mi": "2Gi"})
    aws.add_group("plain")

    huge, plain = (group.machines[0].estimate.allocatable for group in aws.fleet().groups)

    assert plain["memory"] - huge["memory"] == huge["hugepages-2Mi"] == 2 * GIB


def test_labels_rank_from_user_data_through_tags_to_the_node_group(aws):
    aws.add_node_group(
        data={"UserData": encoded("kubelet --node-labels=a=boot,b=boot,c=boot,d=boot")},
        tags={NT + f"label/{key}": "asg" for key in "bcd"},
        eks={"tags": {NT + f"label/{key}": "tag" for key in "cd"}, "labels": {"d": "eks"}},
    )

    labels = aws.node().labels

    assert [labels[key] for key in "abcd"] == ["boot", "asg", "tag", "eks"]


def test_a_label_tag_cannot_pin_a_group_to_one_of_its_zones(aws):
    zonal = ["topology.kubernetes.io/zone", "topology.ebs.csi.aws.com/zone"]
    zonal.append("topology.k8s.aws/zone-id")
    aws.add_group(tags={NT + f"label/{key}": "us-east-1a" for key in zonal})

    assert not aws.node().labels.keys() & zonal


def test_every_taint_effect_of_eks_is_translated_with_or_without_a_value(aws):
    effects = new_session().get_service_model("eks").shape_for("TaintEffect").enum
    aws.add_node_group(eks={"taints": [{"key": "k", "effect": effect} for effect in effects]})

    assert aws.node().taints == tuple(
        Taint("k", "", effect) for effect in ("NoExecute", "NoSchedule", "PreferNoSchedule")
    )


def test_a_taint_given_twice_appears_once_with_the_node_groups_value(aws):
    aws.add_node_group(
        tags={NT + "taint/team": "old:NoSchedule", NT + "taint/bare": ":NoExecute"},
        eks={"taints": [{"key": "team", "value": "new", "effect": "NO_SCHEDULE"}]},
    )

    assert aws.node().taints == (Taint("bare", "", "NoExecute"), Taint("team", "new"))


def test_every_option_can_be_set_by_a_tag(aws):
    written = {
        "scaledownutilizationthreshold": "0",
        "scaledowngpuutilizationthreshold": "2.5e-1",
        "scaledownunneededtime": "1h30m",
        "scaledownunreadytime": "90s",
        "maxnodeprovisiontime": "5m",
        "maxnodestartuptime": " 20m ",
        "ignoredaemonsetsutilization": "True",
    }
    aws.add_group(tags={OPTION + name: value for name, value in written.items()})

    assert aws.group().options == GroupOptions(0.0, 0.25, 5400, 90, 300, 1200, True)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        (NT + "resources/memory", "16GB", "not a quantity"),
        (NT + "resources/memory", "", "not a quantity"),
        (CA + "resources/pods", "-1", "negative"),
        (NT + "resources/", "1", "not a name"),
        (NT + "label/my app", "x", "not a name"),
        (NT + "label/app", "two\nlines", "not a value"),
        (NT + "taint/gpu", "NoSchedule", "VALUE:EFFECT"),
        (NT + "taint/gpu", "true:Never", "VALUE:EFFECT"),
        (NT + "taints/gpu", "true:NoSchedule", "a taint's tag is"),
        (CA + "taint/gpu", "true:NoSchedule", "a taint's tag is"),
        (OPTION + "scaledownutilizationthreshold", "50", "from 0 to 1"),
        (OPTION + "scaledownutilizationthreshold", "nan", "from 0 to 1"),
        (OPTION + "scaledownunneededtime", "10", "not a duration"),
        (OPTION + "scaledownunneededtime", "-1m", "negative"),
        (OPTION + "ignoredaemonsetsutilization", "yes", "true or false"),
        (OPTION + "scale-down-unneeded-time", "1m", "the options are"),
        (CA + "autoscaling-options/scaledownunneededtime", "1m", "an option's tag is"),
        (NT + "autoscaling-option/scaledownunneededtime", "1m", "an option's tag is"),
    ],
)
def test_a_malformed_tag_is_named_in_one_line_and_changes_nothing(key, value, cause):
    sound = {NT + "label/team": "web"}

    found = read_tags(sound | {key: value})

    fault = found.faults.pop()
    assert fault.startswith(f"tag {key} is skipped: ")
    assert cause in fault
    assert "\n" not in fault
    assert found == read_tags(sound)


def test_a_malformed_tag_is_one_warning_and_the_group_stays_usable(aws):
    tags = {NT + "resources/pods": "many"}
    aws.add_node_group(tags=tags, eks={"tags": tags})

    fleet = aws.fleet()

    (warning,) = fleet.warnings
    assert warning.startswith(f"group g: tag {NT}resources/pods is skipped")
    assert fleet.groups[0].machines[0].estimate.allocatable["pods"] == 58


@pytest.mark.parametrize(
    ("key", "name"),
    [
        (NT + "app", "app"),
        (NT + "labels/acme.io/app", "acme.io/app"),
        (CA + "label/app", "app"),
        (CA + "node_template/label/app", "app"),
        (NT + "resource/acme.io/fpga", "acme.io/fpga"),
    ],
)
def test_a_near_miss_is_remembered_by_what_it_meant_and_is_not_applied(aws, key, name):
    aws.add_group(tags={key: "1", CA + "enabled": "true", CA + "prod": "owned"})

    assert aws.group().near_misses == {name: key}
    assert name not in aws.node().labels | aws.node().allocatable
