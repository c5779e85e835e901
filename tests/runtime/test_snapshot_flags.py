import msgspec
import pytest

from nodetide.cluster.kinds import ADMISSION_KINDS, KINDS, SURGE_KINDS
from nodetide.model.errors import BadInput
from nodetide.model.groups import Fleet
from nodetide.runtime.snapshots.snapshot import Snapshot, read_snapshot
from nodetide.runtime.snapshots.snapshot_flags import omitted_flags
from nodetide.settings import parse_settings

TAKEN_WITH = ["--cluster-name=prod", "--nodes=0:5:a", "--nodes=1:2:b", "--scan-interval=10s"]


def settings(*given, own=TAKEN_WITH, more=(), **fields):
    objects = {name: [] for name in (*KINDS, *(kind.name for kind in more))}
    taken = Snapshot(at=1e9, arguments=own, fleet=Fleet(), cluster=objects, **fields)
    return read_snapshot(msgspec.json.encode(taken), given).settings


@pytest.mark.parametrize(
    "flag",
    [
        "--cloud-provider=oci",
        "--cluster-name=test",
        "--nodes=0:9:a",
        "--nodes=0:5:c",
        "--namespace=other",
        "--node-group-auto-discovery=asg:tag=team",
        "--kubeconfig=/config",
        "--context=test",
        "--kubernetes=https://127.0.0.1",
        "--cloud-config=/config",
        "--use-published-flags=false",
        "--args-from=configmap:flags",
        "--prices=configmap:prices",
        "--scan-interval=1m",
        "--watch-seconds=5",
        "--address=:9000",
        "--leader-elect-resource-name=other",
        "--drain-on-rebalance",
        "--enable-provisioning-requests",
        "--sleep-after=30m",
        "--patch-pods",
        "--replace-drifted",
    ],
)
def test_a_flag_that_cannot_apply_to_a_snapshot_is_refused_by_name(flag):
    with pytest.raises(BadInput, match=f"^{flag.partition('=')[0]} cannot apply to the snapshot"):
        settings(flag)


def test_a_flag_may_repeat_what_the_snapshot_was_taken_with():
    repeated = settings(*TAKEN_WITH, "--cloud-provider=aws", "--namespace=kube-system", "--v=4")

    assert {each.id for each in repeated.nodes} == {"a", "b"}


def test_a_feature_can_be_tuned_or_turned_off_where_its_objects_were_read():
    own = ["--sleep-after=1h"]

    assert settings("--sleep-after=1m", own=own, more=ADMISSION_KINDS).sleep_after == 60
    assert not settings("--replace-drifted=false", own=["--replace-drifted"]).replace_drifted
    with pytest.raises(BadInput, match="it needs the webhooks"):
        settings("--sleep-after=1m", own=["--patch-pods"], more=SURGE_KINDS)


@pytest.mark.parametrize(
    "flag", ["--kubeconfig=/config", "--context=prod", "--prices=configmap:prices"]
)
def test_it_may_repeat_a_value_that_the_snapshot_leaves_out_but_not_change_it(flag):
    omitted = omitted_flags(parse_settings([flag]))

    assert not settings(flag, omitted_arguments=omitted).prices
    assert flag.partition("=")[2] not in str(omitted)
    with pytest.raises(BadInput, match="cannot apply"):
        settings(f"{flag}-2", omitted_arguments=omitted)


def test_flags_that_add_up_may_be_repeated_too():
    window = "start=0_8_*_*_*,end=0_18_*_*_*,zone=UTC,min=a:2"
    own = ["--gpu-total=T4:0:2", f"--schedule={window}", "--expander=price", "--startup-taint=x"]

    again, once = settings(*own, own=own), settings(own=own)

    assert (again.gpu_total, again.expander) == (once.gpu_total, once.expander)
    assert set(again.schedule) == set(once.schedule)
