"""Which Cluster Autoscaler pods could scale our groups."""

import json

import msgspec
import pytest

from nodetide.cluster.redaction import redacted
from nodetide.cluster.wire.pods import Pod
from nodetide.model.groups import Fleet, Group, Size
from nodetide.runtime.checks.cluster_autoscaler import running_cluster_autoscaler
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG
from nodetide.settings import parse_settings
from tests.cluster.objects import container, pod, view
from tests.support.embedded import BIG, resizes

PROGRAM, AWS, CAPI = "./cluster-autoscaler", "--cloud-provider=aws", "--cloud-provider=clusterapi"
TAG = "k8s.io/cluster-autoscaler"
FIND = "--node-group-auto-discovery"
GROUP = Group("workers", Size(0, 1, 5), tag_keys=(f"{TAG}/enabled", f"{TAG}/prod", "team"))


def tagged(cluster):
    return f"{FIND}=asg:tag={TAG}/enabled,{TAG}/{cluster}"


def counts(command, args=(), groups=(GROUP,), flags=f"{FIND}=asg:tag=team=a"):
    """The answer, which must be the same from a snapshot."""
    source = pod(containers=[container(image="cluster-autoscaler:v1", command=command, args=args)])
    saved = redacted(msgspec.convert(source, Pod))
    live, restored = (
        running_cluster_autoscaler(view(pods=[each]), Fleet(groups), parse_settings(flags))
        for each in (source, saved)
    )
    assert bool(live) == bool(restored)
    assert "hunter2" not in json.dumps(saved) + repr(live)
    return bool(live)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], True),
        ([AWS], True),
        ([CAPI, "--token=hunter2"], False),
        (["--cloud-provider", "clusterapi"], False),
        (["--cloud_provider=azure"], False),
        ([CAPI, AWS], True),
        (["--cloud-provider=externalgrpc", "--nodes=0:5:other"], True),
        ([AWS, tagged("prod")], True),
        ([AWS, tagged("staging")], False),
        ([AWS, tagged("staging"), "--nodes=0:5:workers"], True),
        ([AWS, "--nodes=0:5:other", "--nodes", "0:5:workers"], True),
        ([AWS, "--nodes=0:5:other"], False),
        ([AWS, f"{FIND}=asg:tag=team=a"], True),
        ([AWS, f"{FIND}=asg:tag=team=b"], False),
        ([AWS, f"{FIND}=asg:tag={TAG}/prod=owned"], True),
        ([AWS, f"{FIND}=unheard-of"], True),
        ([AWS, tagged("$(CLUSTER)")], True),
        (["--cloud-provider=$(CLOUD)", tagged("prod")], True),
        ([AWS, tagged("staging"), "$(MORE)"], True),
        ([CAPI, "--namespace=$(NAMESPACE)"], False),
    ],
)
def test_its_flags_decide_however_the_manifest_passes_them(flags, expected):
    script = "set -e\nexport KEY=hunter2; exec /cluster-autoscaler \\\n  " + " \\\n  ".join(flags)

    assert counts([PROGRAM, *flags]) is expected
    assert counts([PROGRAM], flags) is expected
    assert counts([], flags) is expected
    assert counts(["/bin/sh", "-c"], [f"{script} 2>&1 | tee log"]) is expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["sh", "-c", f"{PROGRAM} --cloud-provider='clusterapi' # not {AWS}"], False),
        (["sh", "-c", f'{PROGRAM} {AWS} "--nodes=0:5:workers"'], True),
        (["sh", "-c", f'{PROGRAM} --nodes=0:5:other "$@"', "sh", "--nodes=0:5:workers"], True),
        (["sh", "-c", f"{PROGRAM} --nodes=0:5:`echo hunter2`"], True),
        (["sh", "-c", f"{PROGRAM} --nodes=0:5:other --v='a&b' --nodes=0:5:workers"], True),
        (["sh", "-c", f"{PROGRAM} {CAPI} || {PROGRAM} {AWS}"], True),
        (["sh", "-c", f"if [ -f a ]; then {PROGRAM} {AWS}; fi; {PROGRAM} {CAPI}"], True),
        (["/entrypoint.sh", "--nodes=0:5:other"], True),
    ],
)
def test_a_script_counts_unless_it_is_plain_what_it_starts(command, expected):
    assert counts(command) is expected


@pytest.mark.parametrize("groups", [(), (Group("workers", Size(0, 0, 0), problem="throttled"),)])
def test_while_the_groups_are_unknown_only_the_provider_rules_it_out(groups):
    assert counts([PROGRAM, AWS, tagged("staging")], groups=groups)
    assert not counts([PROGRAM, CAPI], groups=groups)


def test_on_oci_the_pool_or_the_cluster_decides():
    ours = "--cloud-provider=oci --cluster-name=ocid1.cluster.oc1..a"
    groups = (Group("ocid1.nodepool.oc1..a", Size(0, 1, 5)),)
    rule = "compartmentId:ocid1.compartment.oc1..a,nodepoolTags:a=b&c=d,min:0,max:5"

    for provider in ("--cloud-provider=oci", "--cloud-provider=oci-oke"):
        for name, expected in (("a", True), ("b", False)):
            named = f"--nodes=0:5:ocid1.nodepool.oc1..{name}"
            found = f"{FIND}=clusterId:ocid1.cluster.oc1..{name},{rule}"
            assert counts([PROGRAM, provider, named], (), groups, ours) is expected
            assert counts([PROGRAM, provider, found], (), groups, ours) is expected
    assert not counts([PROGRAM, AWS], (), groups, ours)


@pytest.mark.parametrize(
    ("flags", "stands_by"),
    [
        ([CAPI], False),
        ([AWS, tagged("staging")], False),
        ([AWS, "--nodes=0:5:other"], False),
        ([AWS, "--nodes=0:5:g"], True),
        ([AWS, DISCOVERY_FLAG], True),
    ],
)
def test_a_pass_grows_beside_an_autoscaler_of_other_groups_only(world, spare, flags, stands_by):
    world.deploy("ca", namespace="tenant", containers=[container(command=[PROGRAM, *flags])])
    world.deploy("app", 2, cpu=BIG)
    world.invoke()

    assert world.running("ca")
    assert resizes(world) == ([] if stands_by else [("g", 1)])
