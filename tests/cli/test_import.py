import json
import re
import shlex
import subprocess

import pytest
import yaml

from nodetide.model.errors import BadInput
from nodetide.settings import parse_settings
from tests.cli.deployments import AWS, IMAGE, autoscaler, steps_in
from tests.planning.builders import GPU, Scenario, machine, node_codes, shape
from tests.support.data import DATA, needs_data
from tests.support.embedded import resizes
from tools.deploy.aws import parameters
from tools.deploy.oci import variables as oci_variables
from tools.paths import ROOT

KUBECTL = "kubectl '--context=<CONTEXT>'"


@pytest.fixture
def run_import(nodetide, tmp_path):
    def run(*manifests, options=()):
        path = tmp_path / "manifests.yaml"
        path.write_text(yaml.safe_dump_all(manifests))
        return nodetide("import", "--from", path, *options)

    return run


def flags_in(result):
    assert result.status == 0, result.err
    return yaml.safe_load(result.out)["AutoscalerArgs"]


def own_flags(result):
    flags = flags_in(result)
    return flags[flags.index(AWS[0]) :]


def test_the_file_feeds_make_deploy_and_starts_in_dry_run(run_import, tmp_path):
    path = tmp_path / "params.yaml"
    deployment = autoscaler(*AWS, "--nodes", "1:5:old: pool #1", "-v", "4", "--cluster-name=other")

    assert run_import(deployment, options=["-o", path]).status == 0

    given = parameters.read(path)
    settings = parameters.settings_of(parameters.defaults() | given | {"ClusterName": "prod"})
    assert (settings.dry_run, settings.v, settings.nodes[0].id) == (True, 4, "old: pool #1")
    assert given["ExtraGroupArns"].endswith(":autoScalingGroupName/old: pool #1")


def test_on_oci_the_file_feeds_make_deploy_once_the_subnets_are_filled_in(run_import, tmp_path):
    path, pool = tmp_path / "params.yaml", "ocid1.nodepool.oc1.phx.a"
    env = [{"name": "OCI_COMPARTMENT_ID", "value": "ocid1.compartment.oc1..a"}]
    flags = ("--cloud-provider=oci", f"--nodes=1:5:{pool}", "--cloud-config=/etc/oci.ini")

    result = run_import(autoscaler(*flags, version="1.28.0-5", env=env), options=["-o", path])

    others = dict.fromkeys(("region", "tenancy_id", "cluster_id", "name", "image"), "x")
    variables = oci_variables.complete(oci_variables.read(path) | others | {"subnet_ids": ["s"]})
    settings = oci_variables.settings_of(variables)
    assert (settings.dry_run, settings.expander, settings.nodes[0].id) == (True, ("random",), pool)
    assert variables["compartment_id"] == "ocid1.compartment.oc1..a"
    assert "--cloud-config=/etc/oci.ini is left out" in result.err


@pytest.mark.parametrize(
    ("version", "expander", "cordons", "system_pod_hours"),
    [
        ("v1.32.7", "random", False, 87600),
        ("v1.33.0", "least-waste", False, 1),
        ("v1.34.0@sha256:00", "least-waste", True, 1),
        ("v1.99.0", "least-waste", True, 1),
    ],
)
def test_the_defaults_of_that_version_are_pinned(
    run_import, version, expander, cordons, system_pod_hours
):
    result = run_import(autoscaler(*AWS, version=version))

    settings = parse_settings(flags_in(result))
    assert (settings.expander, settings.cordon_node_before_terminating) == ((expander,), cordons)
    assert settings.blocking_system_pod_distruption_timeout == system_pod_hours * 3600
    assert ("are not known" in result.err) == (version == "v1.99.0")


def test_a_flag_that_is_given_is_not_pinned(run_import):
    given = [*AWS, "--expander=priority", "--cordon_node_before_terminating"]
    given += ["--scale-down-at-threshold"]

    assert flags_in(run_import(autoscaler(*given, version="v1.33.1"))) == ["--dry-run", *given]


def test_a_version_that_the_image_hides_comes_from_the_label_or_the_user(run_import):
    hidden = {"image": f"{IMAGE}@sha256:00"}
    labelled = {"labels": {"app.kubernetes.io/version": "1.30.2"}}

    assert "--autoscaler-version=1.31" in run_import(autoscaler(*AWS, **hidden)).error()
    assert "Autoscaler 1.30." in run_import(autoscaler(*AWS, metadata=labelled, **hidden)).out
    told = run_import(autoscaler(*AWS, **hidden), options=["--autoscaler-version=1.29"])
    assert "--expander=random" in flags_in(told)


@pytest.mark.parametrize(
    "container",
    [
        {"command": None, "args": ["--cloud-provider", "aws", "--nodes=0:3:$(GROUP)"]},
        {"command": ["/cluster-autoscaler"], "args": ["--cloud-provider=aws", "--nodes=0:3:a"]},
        {"command": ["tini", "--", "/cluster-autoscaler", "--cloud-provider=aws", "--nodes=0:3:a"]},
        {
            "command": ["sh", "-c"],
            "args": [
                "set -e\nexec ./cluster-autoscaler \\\n  --cloud-provider=aws \\\n"
                '  --nodes="0:3:${GROUP}" 2>&1 | tee log\n'
            ],
        },
    ],
)
def test_the_flags_are_found_however_the_container_is_started(run_import, container):
    env = [{"name": "GROUP", "value": "a"}, {"name": "AWS_SECRET_ACCESS_KEY", "value": "hunter2"}]

    result = run_import(autoscaler(env=env, **container))

    assert flags_in(result)[-2:] == ["--cloud-provider=aws", "--nodes=0:3:a"]
    assert "hunter2" not in result.out + result.err


def test_each_flag_that_cannot_be_carried_over_is_named_in_the_file_and_aloud(run_import):
    lost = ["--private=1", "--enable-proactive-scaleup", "--kubeconfig=/k"]
    slow = ["--leader-elect-renew-deadline=40s", "--leader-elect-lease-duration=60s"]

    result = run_import(autoscaler(*AWS, *lost, *slow))

    assert own_flags(result) == [*AWS, *slow]
    for flag in lost:
        assert f"# Note: {flag} is left out: " in result.out
        assert f"note: {flag} is left out: " in result.err


def test_a_tool_that_would_bring_the_deployment_back_is_named(run_import):
    tracked = {"annotations": {"argocd.argoproj.io/tracking-id": "x", "meta.helm.sh/release": "x"}}

    assert "Argo CD manages kube-system/" in run_import(autoscaler(*AWS, metadata=tracked)).err
    assert "manages" not in run_import(autoscaler(*AWS)).err


def test_one_of_several_must_be_chosen(run_import):
    both = {"items": [autoscaler(*AWS), autoscaler(*AWS, "--v=2", name="second")]}

    assert "choose one with --deployment" in run_import(both).error()
    assert "--v=2" in flags_in(run_import(both, options=["--deployment=second"]))
    assert "kube-system/second" in run_import(both, options=["--deployment=third"]).error()


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (None, "no workload in"),
        (autoscaler(image="pause", command=None), "no workload in"),
        (autoscaler(command="cluster-autoscaler"), "holds a malformed workload"),
        (autoscaler(), "it has no --cloud-provider"),
        (autoscaler("--cloud-provider=azure"), "azure"),
    ],
)
def test_what_cannot_be_imported_gets_one_line_and_leaves_the_earlier_file(
    run_import, tmp_path, manifest, cause
):
    path = tmp_path / "params.yaml"
    path.write_text("earlier")

    assert cause in run_import(manifest, options=["-o", path]).error()
    assert path.read_text() == "earlier"


@needs_data
def test_public_clusters_lists_lose_only_a_forks_private_flags(run_import):
    lost = []
    for block in (DATA / "cluster-autoscaler-args.txt").read_text().split("\n\n"):
        flags = [line for line in block.splitlines() if line.startswith("-")]
        kept = next(iter(yaml.safe_load(run_import(autoscaler(*flags)).out).values()))
        lost += [flag.partition("=")[0] for flag in flags if flag not in kept]

    assert lost == [
        "--scale-up-cloud-provider-template",
        "--topology-spread-constraint-scale-factor",
    ]


def test_a_cut_over_in_the_middle_of_a_scale_up_adds_no_node_twice(run_import, world):
    deployment = autoscaler("--cloud-provider=aws", "--nodes=0:10:workers")
    world.configure(*flags_in(run_import(deployment)), "--dry-run=false")
    ordered = {"AutoScalingGroupName": "workers", "DesiredCapacity": 3}
    world.aws.call("autoscaling", "SetDesiredCapacity", **ordered)

    world.run(10, until=lambda: len(world.running("web")) == 3)

    assert (world.sizes(), resizes(world)) == ({"workers": 3}, [])


@pytest.mark.parametrize("flag", ["--skip-nodes-with-local-storage", "--logtostderr", "--dry_run"])
def test_a_boolean_in_two_words_stays_true_as_go_reads_it(run_import, flag):
    result = run_import(autoscaler(*AWS, flag, "false", "--v", "2"))

    assert own_flags(result) == [*AWS, f"{flag}=true", "--v=2"]
    assert f"{flag} false becomes {flag}=true" in result.err


def test_flags_after_a_double_dash_were_never_read(run_import):
    result = run_import(autoscaler(*AWS, "--", "--skip-nodes-with-system-pods=false"))

    assert own_flags(result) == [*AWS]
    assert "reads no flag after --" in result.err


@pytest.mark.parametrize(("version", "code"), [("v1.34.1", "in-use"), ("v1.35.0", "unneeded")])
@pytest.mark.parametrize(
    ("pods", "flags"), [(2, []), (0, ["--scale-down-gpu-utilization-threshold=0"])]
)
def test_a_node_exactly_at_the_threshold_fares_as_in_that_version(
    run_import, version, code, pods, flags
):
    scenario = Scenario(flags_in(run_import(autoscaler(*AWS, *flags, version=version))))
    scenario.group("main", machine(8, extra={GPU: 4}))
    scenario.node("a")
    scenario.node("unmanaged", None, real=machine(8, extra={GPU: 4}))
    scenario.running("a", shape(1, extra={GPU: 1}), pods)

    assert node_codes(scenario.plan(), "a") == [code]


@pytest.mark.parametrize(
    "words",
    [
        ["--node-group-auto-discovery=asg:tag=kubernetes.io/cluster/$(cluster.name)"],
        ["--scale-down-enabled=$(DOWN)"],
        ["--nodes=$(MIN):10:workers"],
        ["--expander=$(EXPANDER)"],
        ["--logtostderr", "$(MORE)"],
        ["--scale-down-utilization-threshold=-1"],
    ],
)
def test_a_value_that_cannot_be_carried_over_stops_the_deploy(run_import, tmp_path, words):
    path = tmp_path / "params.yaml"
    result = run_import(autoscaler(*AWS, *words))
    path.write_text(result.out)

    assert own_flags(result) == [*AWS, *words]
    assert sum(flag.startswith("--expander") for flag in flags_in(result)) == 1
    assert f"{words[-1]} stops the deploy" in result.err
    with pytest.raises(BadInput):
        parameters.settings_of(parameters.defaults() | parameters.read(path) | {"ClusterName": "a"})


@pytest.mark.parametrize(("chain", "rest"), [("grpc,priority", "priority"), ("grpc", "random")])
def test_only_grpc_is_taken_out_of_a_chain_of_expanders(run_import, chain, rest):
    result = run_import(autoscaler(*AWS, f"--expander={chain}"))

    assert parse_settings(flags_in(result)).expander == (rest,)
    assert f"becomes --expander={rest}" in result.err


@pytest.mark.parametrize(
    "line",
    [
        "password: hunter2: x",
        "password: *hunter2",
        "password: !hunter2 x",
        "password: !!int hunter2",
        "password: !!bool hunter2",
        "password: !!timestamp hunter2",
        'password: "hunter2',
        "password: @hunter2",
    ],
)
def test_a_yaml_error_gives_the_line_number_and_none_of_its_text(nodetide, tmp_path, line):
    path = tmp_path / "manifests.yaml"
    path.write_text(f"kind: Secret\nstringData:\n  {line}")

    result = nodetide("import", "--from", path)

    assert result.status != 0
    assert "is not valid YAML or JSON: see line 3" in result.err
    assert "hunter2" not in result.out + result.err


def owned_by(kind, name, **more):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": True}
    return {"ownerReferences": [owner], **more}


@pytest.mark.parametrize(
    ("kind", "cut_over", "roll_back"),
    [
        ("Deployment", "scale deployment/ca --replicas=0", "scale deployment/ca --replicas=2"),
        ("StatefulSet", "scale statefulset/ca --replicas=0", "statefulset/ca --replicas=2"),
        ("ReplicaSet", "scale replicaset/ca --replicas=0", "replicaset/ca --replicas=2"),
        ("DaemonSet", 'autoscaler-stopped": "true"', 'autoscaler-stopped": null'),
        ("Pod", "delete pod/ca", "create -f cluster-autoscaler-pod.yaml"),
    ],
)
def test_any_kind_is_imported_alone_or_from_a_list(run_import, kind, cut_over, roll_back):
    workload = autoscaler(*AWS, name="ca", kind=kind)
    workload["spec"]["replicas"] = 2
    typed = {"kind": f"{kind}List", "items": [{k: v for k, v in workload.items() if k != "kind"}]}

    for document in (workload, [workload], {"kind": "List", "items": [workload]}, typed):
        result = run_import(document)

        assert own_flags(result) == AWS
        for step, expected in zip(steps_in(result), (cut_over, roll_back), strict=True):
            assert f"{KUBECTL} -n kube-system " in step
            assert expected in step
        assert ("is a static Pod" in result.err) == (kind == "Pod")


def test_what_a_deployment_owns_leads_to_the_deployment(run_import):
    name = "prod-aws-cluster-autoscaler"
    deployment = autoscaler(*AWS, name=name)
    old, new = (
        autoscaler(
            *AWS,
            *more,
            name=f"{name}-{n}",
            kind="ReplicaSet",
            metadata=owned_by("Deployment", name),
        )
        for n, more in enumerate([["--v=9"], []])
    )
    old["spec"]["replicas"] = 0
    in_set = owned_by("ReplicaSet", f"{name}-1", labels={"pod-template-hash": "1"})
    pods = [autoscaler(*AWS, name=f"pod-{n}", kind="Pod", metadata=in_set) for n in range(2)]

    for items in ([*pods, old, new, deployment], [*pods, old, new], pods):
        result = run_import({"items": items})

        assert own_flags(result) == AWS
        assert (
            steps_in(result)[0] == f"{KUBECTL} -n kube-system scale deployment/{name} --replicas=0"
        )


def test_a_static_pod_on_several_nodes_is_one_and_is_stopped_there(run_import):
    mirror = {"annotations": {"kubernetes.io/config.mirror": "x"}}
    pods = [autoscaler(*AWS, name=f"ca-{node}", kind="Pod", metadata=mirror) for node in "ab"]
    for pod, node in zip(pods, "ab", strict=True):
        pod["spec"]["nodeName"] = node

    assert steps_in(run_import(*pods))[0].startswith("on each node that runs ca, move its file")


def test_names_stay_text_in_the_commands(run_import, monkeypatch):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    name, namespace = "a  b; $(id) 'c'", "x && y"
    manifest = autoscaler(*AWS, metadata={"namespace": namespace}, name=name)

    cut_over, _ = steps_in(run_import(manifest, options=["--context=my prod"]))

    assert shlex.split(cut_over) == [
        *("kubectl", "--context=my prod", "-n", namespace),
        *("scale", f"deployment/{name}", "--replicas=0"),
    ]


def test_a_namespace_that_the_manifest_lacks_is_not_guessed(run_import):
    result = run_import(autoscaler(*AWS, metadata={"namespace": None}))

    assert steps_in(result)[0] == f"{KUBECTL} scale deployment/cluster-autoscaler --replicas=0"
    assert "names no namespace" in result.err


def test_two_versions_of_one_workload_are_refused(run_import):
    assert "is given twice" in run_import(autoscaler(*AWS), autoscaler(*AWS, "--v=2")).error()


def test_other_documents_in_the_stream_do_no_harm(nodetide, tmp_path):
    path = tmp_path / "manifests.yaml"
    others = "kind: CustomResourceDefinition\nenum:\n- =\n- =~\n---\nkind: Pod\nspec: 1\n---\n"
    path.write_text(others + yaml.safe_dump(autoscaler(*AWS)))

    assert own_flags(nodetide("import", "--from", path)) == AWS


def test_variables_count_towards_the_limit_of_the_arguments(run_import):
    manifest = autoscaler(*AWS, "$(A)" * 1000, env=[{"name": "A", "value": "x" * 1000}])

    assert "is over 128 KiB" in run_import(manifest).error()


def test_the_manuals_grep_keeps_names_exact(run_import, tmp_path):
    names = ["two  spaces", "a, b", "a,", "grün", "工作", "a - b", "it's #1", 'a "b" \\', "a: b"]
    manifest = autoscaler(AWS[0], *(f"--nodes=0:1:{name}" for name in names))
    assert run_import(manifest, options=["-o", tmp_path / "params.yaml"]).status == 0
    manual = (ROOT / "docs/migrating.md").read_text()
    (export,) = set(re.findall("export NODETIDE_ARGS=.*", manual))

    script = f'{export}; printf %s "$NODETIDE_ARGS"'
    text = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, encoding="utf-8")

    assert [group.id for group in parse_settings(text).nodes] == names


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_with_tabs_and_escapes_is_read(nodetide, tmp_path, encoding):
    path, flags = tmp_path / "manifest.json", [*AWS, "--nodes=0:1:\N{ROCKET}"]
    path.write_text(json.dumps(autoscaler(*flags), indent="\t"), encoding)

    assert own_flags(nodetide("import", "--from", path)) == flags
