import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodetide.model.errors import BadInput
from nodetide.settings import (
    Bounds,
    Discovery,
    Settings,
    Source,
    StaticGroup,
    parse_settings,
    to_arguments,
)
from nodetide.settings.effective import effective_values, ignored_flags
from nodetide.settings.parsing import FLAG_NAMES

DISCOVERY = "--node-group-auto-discovery=asg:tag="

VALUES = [
    ("--dry-run", "dry_run", True),
    ("--scale-down-enabled=false", "scale_down_enabled", False),
    ("--scale-down-enabled=F", "scale_down_enabled", False),
    ("--scale_down_enabled=0", "scale_down_enabled", False),
    ("--scale-down-unneeded-time=7m0s", "scale_down_unneeded_time", 420),
    ("--scale-down-unneeded-time 1.5h", "scale_down_unneeded_time", 5400),
    ("--scale-down-delay-after-add -1s", "scale_down_delay_after_add", -1),
    ("--scale-down-delay-after-add=0", "scale_down_delay_after_add", 0),
    ("--scan-interval=250ms", "scan_interval", 0.25),
    ("--expendable-pods-priority-cutoff -1000", "expendable_pods_priority_cutoff", -1000),
    ("--max-nodes-total=1_000", "max_nodes_total", 1000),
    ("--max-nodes-total=0x10", "max_nodes_total", 16),
    ("--max-nodes-total=010", "max_nodes_total", 8),
    ("--max-nodes-total=1 --max-nodes-total=2", "max_nodes_total", 2),
    ("--scale-down-utilization-threshold=.65", "scale_down_utilization_threshold", 0.65),
    *((spelling, "v", 4) for spelling in ("-v 4", "-v=4", "-v4", "--v 4")),
    ("--cores-total=2:64", "cores_total", Bounds(2000, 64_000)),
    ("--memory-total=0:3", "memory_total", Bounds(0, 3 * 2**30)),
    ("--gpu-total=a:0:8 --gpu-total=b:1:2", "gpu_total", {"a": Bounds(0, 8), "b": Bounds(1, 2)}),
    ("--nodes=0:3:a --nodes 1:2:b:c", "nodes", (StaticGroup(0, 3, "a"), StaticGroup(1, 2, "b:c"))),
    ("--nodes=0:3:a --nodes=1:9:a", "nodes", (StaticGroup(1, 9, "a"),)),
    ("--expander=priority,least-waste", "expander", ("priority", "least-waste")),
    ("--drain-priority-config=100:20,0:60", "drain_priority_config", ((0, 60), (100, 20))),
    (f"{DISCOVERY}a,team=x=y", "auto_discovery", Discovery({"a": "", "team": "x=y"})),
    ("--ignore-taint=a --startup-taint=b --startup-taint=a", "startup_taint", ("a", "b")),
    ("--max-empty-bulk-delete=3", "max_scale_down_parallelism", 3),
    ("--max-scale-down-parallelism=5 --max-empty-bulk-delete=3", "max_scale_down_parallelism", 5),
    ("--prices=configmap:rates", "prices", Source(config_map="rates")),
    ("--prices=rates.csv", "prices", Source(file="rates.csv")),
]


def refusal(arguments):
    with pytest.raises(BadInput) as raised:
        parse_settings(arguments)
    return str(raised.value)


def test_no_flags_give_the_defaults():
    assert parse_settings("") == parse_settings([]) == Settings()


@pytest.mark.parametrize(("text", "field", "value"), VALUES)
def test_values_are_read_as_go_reads_them(text, field, value):
    assert getattr(parse_settings(text), field) == value


@pytest.mark.parametrize(("text", "field", "value"), VALUES)
def test_settings_written_as_arguments_read_back_the_same(text, field, value):
    assert getattr(parse_settings(to_arguments(parse_settings(text))), field) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("--expandr=price", "unknown flag --expandr (did you mean --expander?)"),
        ("--expandr price", "unknown flag --expandr (did you mean --expander?)"),
        ("-dry-run", "unknown flag -dry-run (did you mean --dry-run?)"),
        ("--Dry-Run", "unknown flag --Dry-Run (did you mean --dry-run?)"),
        ("\N{EM DASH}dry-run", "'\N{EM DASH}dry-run' is not a flag (did you mean --dry-run?)"),
        ("--zzz", "unknown flag --zzz"),
        ("workers", "'workers' is not a flag"),
        ("--dry-run false", "--dry-run takes its value after an equals sign: --dry-run=false"),
        ("--dry-run=yes", "--dry-run: 'yes' is neither true nor false"),
        ("--scan-interval --dry-run", "--scan-interval needs a value (duration)"),
    ],
)
def test_one_mistake_gets_one_message(text, message):
    assert refusal(text) == message


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("--scale-down-unneeded-time=10", "'10' is not a duration"),
        ("--scale-down-unneeded-time=1d", "'1d' is not a duration"),
        ("--scale-down-unneeded-time=-5m", "'-5m' is negative"),
        ("--scale-down-unready-time=-1s", "negative"),
        ("--max-node-provision-time=-15m", "negative"),
        ("--initial-node-group-backoff-duration=-1m", "negative"),
        ("--max-pod-eviction-time=-1s", "negative"),
        ("--scan-interval=0s", "not a positive duration"),
        ("--watch-seconds=nan", "not a number"),
        ("--watch-seconds=-1", "0 or more"),
        ("--scale-down-utilization-threshold=50", "between 0 and 1"),
        ("--scale-down-utilization-threshold=0,5", "not a number"),
        ("--max-nodes-total=1.5", "not a whole number"),
        (f"--max-nodes-total={2**63}", "out of range"),
        ("--nodes=1:workers", "MIN:MAX:NAME"),
        ("--nodes=5:1:workers", "the minimum 5 is above the maximum 1"),
        ("--nodes=-1:1:workers", "negative"),
        ("--nodes=0:1:${GROUP}", "nothing fills in '${GROUP}'"),
        (f"{DISCOVERY}k8s.io/cluster-autoscaler/<YOUR CLUSTER NAME>", "nothing fills in"),
        (DISCOVERY, "asg:tag=KEY"),
        ("--node-group-auto-discovery=mig:namePrefix=a", "asg:tag=KEY"),
        ("--cluster-name=\u201cprod\u201d", "curly"),
        ("--cluster-name=prod --dry-run", "holds another flag"),
        ("--expander=cheapest", "choose from price, least-waste"),
        ("--expander=grpc", "'grpc' is not supported"),
        ("--expander=random,random", "named twice"),
        ("--namespace=Kube_System", "not a Kubernetes name"),
        ("--startup-taint=a=b:NoSchedule", "no value or effect"),
        ("--drain-priority-config=1:2,1:3", "named twice"),
        ("--cloud-provider=gce", "'gce' is not supported"),
        ("--kube-client-qps=fast", "not a number"),
    ],
)
def test_a_malformed_value_is_refused_with_its_flag_and_the_cause(word, cause):
    message = refusal([word])

    assert message.startswith(word.partition("=")[0] + ": ")
    assert cause in message


def test_every_faulty_flag_is_named_at_once():
    message = refusal("--zzz=1 --dry-run --v=x --qqq")

    assert message == "unknown flag --zzz; --v: 'x' is not a whole number; unknown flag --qqq"


@pytest.mark.parametrize(
    "text",
    [
        "--drain-priority-config=0:60 --max-graceful-termination-sec=30",
        "--parallel-drain=false --max-drain-parallelism=2",
        "--allowed-scheduler-names=a --bypassed-scheduler-names=b",
        "--leader-elect-renew-deadline=15s",
        "--leader-elect-retry-period=10s",
    ],
)
def test_flags_that_contradict_each_other_are_refused(text):
    assert refusal(text).startswith(text.partition("=")[0])


def test_a_flag_that_means_nothing_to_a_function_is_noted():
    settings = parse_settings("--stderrthreshold=info --dry-run")

    assert list(ignored_flags(settings)) == ["stderrthreshold"]
    assert settings.notes[0].startswith("--stderrthreshold is ignored: ")
    assert settings.warnings == ()


def test_an_ignored_flag_that_could_have_changed_a_decision_warns():
    (warning,) = parse_settings("--feature-gates=A=true").warnings

    assert warning.startswith("--feature-gates is ignored: ")


def test_an_unsupported_flag_is_refused_with_advice_unless_it_is_at_its_default():
    assert "--expander=priority" in refusal("--grpc-expander-url=expander:7000")
    assert len(parse_settings("--enable-proactive-scaleup=false").notes) == 1


@pytest.mark.parametrize(
    "flag",
    [
        "--capacity-quotas-enabled",
        "--enable-proactive-scaleup",
        "--pod-injection-limit=100",
        "--grpc-expander-cert=/tls/ca.crt",
        "--grpc-expander-url=expander:7000",
        "--expander=priority,grpc",
    ],
)
def test_capacity_quotas_proactive_scale_up_and_the_grpc_expander_are_refused(flag):
    message = refusal(flag)

    assert flag.partition("=")[0] in message and "is not supported" in message


def test_repeated_discovery_needs_all_the_tags_and_says_so():
    settings = parse_settings(f"{DISCOVERY}a {DISCOVERY}b")

    assert settings.auto_discovery.tags == {"a": "", "b": ""}
    assert "all of them" in settings.warnings[0]


def test_a_cluster_name_finds_groups_only_when_nothing_else_does():
    assert list(parse_settings("--cluster-name=prod").auto_discovery.tags) == [
        "k8s.io/cluster-autoscaler/enabled",
        "k8s.io/cluster-autoscaler/prod",
    ]
    assert parse_settings("--cluster-name=prod --nodes=0:1:a").auto_discovery.tags == {}
    assert parse_settings(f"--cluster-name=prod {DISCOVERY}a").auto_discovery.tags == {"a": ""}


def test_a_flag_at_its_default_still_counts_as_given():
    assert parse_settings("--watch_seconds=55").given == {"watch-seconds"}


def test_effective_values_keep_their_units_and_repeat_as_lists():
    values = effective_values(parse_settings("--nodes=0:1:a --nodes=0:2:b --memory-total=1:8"))

    assert values["nodes"] == ["0:1:a", "0:2:b"]
    assert values["memory-total"] == "1:8"
    assert values["scale-down-unneeded-time"] == "10m"
    assert values["scale-down-utilization-threshold"] == 0.5
    assert values["dry-run"] is False


@given(st.sampled_from(sorted(FLAG_NAMES)), st.text() | st.text("0123456789:,=.-+ehms"))
def test_any_value_is_either_accepted_or_refused_in_one_line(name, value):
    try:
        settings = parse_settings([f"--{name}={value}"])
    except BadInput as error:
        assert "\n" not in str(error)
    else:
        assert len(settings.given) == 1
