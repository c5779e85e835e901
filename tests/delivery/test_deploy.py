"""`make deploy` and `make invoke-remote`, with a real cluster and a stand-in for SAM and AWS."""

import json
import os
import subprocess
from dataclasses import replace

import pytest
import yaml

from nodetide.clouds.aws.cluster_access import cluster_access
from tests.delivery.account import STACK_ROLE, Account, serving
from tests.support.waiting import eventually
from tools.deploy import verification
from tools.deploy.aws import deploy, invoke
from tools.paths import ROOT
from tools.sandbox.control_plane import ControlPlane

SAM = """#!/bin/sh
echo "$@" >> "$0.calls"
for word; do case $word in file://*) cp "${word#file://}" "$0.parameters";; esac; done
test "$1" != "$FAILING_STEP"
"""
ROLE = "arn:aws:iam::123456789012:role/platform/autoscaler"
VPC = {"SubnetIds": "subnet-1", "SecurityGroupIds": "sg-1"}
OFFICE_ONLY = {"publicAccessCidrs": ["203.0.113.0/24"]}
CLUSTER_ROLE = "/apis/rbac.authorization.k8s.io/v1/clusterroles"


@pytest.fixture(scope="module")
def plane(start_control_plane):
    with start_control_plane(scheduler=False, controllers=False) as plane:
        plane.admin.create("/api/v1/namespaces", {"metadata": {"name": "scaling"}})
        yield plane


@pytest.fixture
def account(plane, monkeypatch, tmp_path):
    plane.admin.delete(CLUSTER_ROLE, fieldSelector="metadata.name=nodetide")
    sign_in_with(plane.admin_kubeconfig, monkeypatch)
    monkeypatch.setattr(deploy, "OUTPUT", tmp_path)
    monkeypatch.setattr(verification, "SECONDS_TO_SETTLE", 0)
    account = Account(plane)
    with serving(account) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        yield account


def sign_in_with(kubeconfig, monkeypatch):
    # Only EKS can verify an EKS token.
    token = json.loads(kubeconfig.read_text())["users"][0]["user"]["token"]
    monkeypatch.setattr(
        deploy, "cluster_access", lambda *how: replace(cluster_access(*how), token=lambda: token)
    )


class Sam:
    def __init__(self, folder):
        self.path = folder / "sam"
        self.path.write_text(SAM)
        self.path.chmod(0o755)
        self._calls = folder / "sam.calls"
        self._calls.touch()

    def deploy(self, *options):
        deploy.main([f"--sam={self.path}", *options])

    def refusal(self, *options):
        with pytest.raises(SystemExit) as stop:
            self.deploy(*options)
        assert "\n" not in stop.value.code
        return stop.value.code

    @property
    def calls(self):
        return [line.split() for line in self._calls.read_text().splitlines()]

    @property
    def parameters(self):
        """As SAM's own parser reads them."""
        script = (
            "import json, sys; from samcli.cli.types import CfnParameterOverridesType as Type;"
            "print(json.dumps(Type().convert(sys.argv[1], None, None)))"
        )
        subprocess.run(["make", "--quiet", ".venv/sam/bin/sam"], cwd=ROOT, check=True)
        file = self.path.with_suffix(".parameters").rename(self.path.with_suffix(".yaml"))
        python = ROOT / ".venv/sam/bin/python"
        return json.loads(subprocess.check_output([python, "-c", script, f"file://{file}"]))


@pytest.fixture
def sam(account, tmp_path, monkeypatch):
    sam, run = Sam(tmp_path), deploy.run_program

    def run_and_create_the_stack(program, command, *flags):
        run(program, command, *flags)
        if command == "deploy":
            account.stacks.setdefault("nodetide-prod", {"ClusterName": "prod"})

    monkeypatch.setattr(deploy, "run_program", run_and_create_the_stack)
    return sam


@pytest.fixture
def with_parameters(tmp_path):
    def options(parameters):
        (tmp_path / "given.yaml").write_text(json.dumps(parameters))
        return "--cluster=prod", f"--params={tmp_path}/given.yaml"

    return options


def has_rbac(plane):
    return bool(plane.admin.list(CLUSTER_ROLE, fieldSelector="metadata.name=nodetide"))


def may(plane: ControlPlane, verb, resource, name):
    group = "coordination.k8s.io" if resource == "leases" else ""
    return plane.allows(verb=verb, group=group, resource=resource, name=name, namespace="scaling")


def test_deploying_builds_deploys_the_clusters_stack_and_applies_the_rbac(sam, plane):
    sam.deploy("--cluster=prod")

    assert [call[0] for call in sam.calls] == ["build", "deploy"]
    assert {"--stack-name=nodetide-prod", "--region=us-east-1"} <= set(sam.calls[1])
    assert has_rbac(plane)


def test_the_current_kubectl_context_plays_no_part(sam, plane, monkeypatch, tmp_path):
    elsewhere = tmp_path / "kubeconfig"
    elsewhere.write_text(plane.kubeconfig.read_text().replace(plane.url, "https://127.0.0.1:9"))
    monkeypatch.setenv("KUBECONFIG", str(elsewhere))

    sam.deploy("--cluster=prod")

    assert has_rbac(plane)


def test_the_rbac_follows_the_flags_that_the_stack_keeps_from_its_last_deployment(
    sam, account, plane
):
    flags = "--namespace=scaling --leader-elect-resource-name=lock --prices=configmap:rates"
    account.stacks["nodetide-prod"] = {"ClusterName": "prod", "AutoscalerArgs": flags}

    sam.deploy("--cluster=prod")

    eventually(lambda: may(plane, "update", "leases", "lock"))
    assert may(plane, "update", "configmaps", "nodetide-state")
    assert may(plane, "get", "configmaps", "rates")
    assert not may(plane, "update", "configmaps", "rates")
    assert not may(plane, "update", "leases", "cluster-autoscaler")


def test_parameters_reach_sam_exactly_as_they_were_given(sam, tmp_path):
    flags = '"--expander=least-waste" \\ \n  --nodes="1:3:it\'s \\"a\\" group" \'--v=4\''
    file = tmp_path / "prod.yaml"
    file.write_text(
        "SubnetIds: [subnet-1, subnet-2]\nSecurityGroupIds: sg-1\nMemorySize: 2048\n"
        "AlarmTopicArn: ''\nAutoscalerArgs: [--dry-run]\n"
    )

    sam.deploy("--cluster=prod", f"--params={file}", f"--args={flags}")

    assert sam.parameters == {
        "AlarmTopicArn": "",
        "AutoscalerArgs": flags,
        "ClusterName": "prod",
        "MemorySize": "2048",
        "SecurityGroupIds": "sg-1",
        "SubnetIds": "subnet-1,subnet-2",
    }


def test_the_rbac_can_be_written_out_instead_of_applied(sam, account, plane, tmp_path):
    account.cluster["endpoint"] = "https://127.0.0.1:9"
    file = tmp_path / "prod.yaml"
    file.write_text("AutoscalerArgs: [--namespace=scaling, --dry-run]")

    sam.deploy("--cluster=prod", f"--params={file}", "--rbac=print")

    written = yaml.safe_load_all((tmp_path / "rbac.yaml").read_text())
    namespaces = {each["kind"]: each["metadata"].get("namespace") for each in written}
    assert namespaces == {
        **dict.fromkeys(["ClusterRole", "ClusterRoleBinding", "FlowSchema"]),
        **dict.fromkeys(["Role", "RoleBinding"], "scaling"),
    }
    assert not has_rbac(plane)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "CLUSTER=name"),
        (["--cluster=arn:aws:eks:us-east-1:123456789012:cluster/prod"], "must be the name"),
        (["--cluster=prdo"], "No cluster found for name: prdo"),
        (["--cluster=prod", "--args=--expandr=random"], "--expander"),
        (["--cluster=prod", "--args=--prices=prices.csv"], "--prices=configmap:NAME"),
        (["--cluster=prod", "--args=--kubeconfig=/home/config"], "--kubeconfig"),
        (["--cluster=prod", "--args=--context=prod"], "--context"),
        (["--cluster=prod", "--args=--cluster-name=staging"], "contradicts CLUSTER=prod"),
        (["--cluster=prod", "--args=--namespace=absent"], "absent"),
        (["--cluster=prod", "--params=absent.yaml"], "cannot read absent.yaml"),
    ],
)
def test_bad_input_is_refused_before_anything_is_built(sam, plane, options, cause):
    assert cause in sam.refusal(*options)
    assert sam.calls == []
    assert not has_rbac(plane)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("SubnetId: subnet-1", "the nearest is SubnetIds"),
        ("SubnetIds: {a: b}", "a single value or a list"),
        ("- SubnetIds", "must map"),
        ("a: [", "not valid YAML or JSON: see line 1"),
        ("ClusterName: staging", "contradicts CLUSTER=prod"),
    ],
)
def test_a_bad_parameter_file_is_refused(sam, tmp_path, text, cause):
    (tmp_path / "prod.yaml").write_text(text)

    assert cause in sam.refusal("--cluster=prod", f"--params={tmp_path}/prod.yaml")
    assert sam.calls == []


@pytest.mark.parametrize(
    ("cluster", "remedy"),
    [
        ({"accessConfig": {"authenticationMode": "CONFIG_MAP"}}, "ClusterAccess: AwsAuth"),
        ({"endpoint": "https://127.0.0.1:9"}, "RBAC=print"),
        ({"endpoint": None, "status": "CREATING"}, "CREATING"),
    ],
)
def test_a_cluster_that_cannot_be_served_as_asked_is_refused(sam, account, cluster, remedy):
    account.cluster.update(cluster)

    assert remedy in sam.refusal("--cluster=prod")
    assert sam.calls == []


@pytest.mark.parametrize(
    ("network", "parameters", "cause"),
    [
        ({"endpointPublicAccess": False}, {}, "private endpoint: put SubnetIds"),
        (OFFICE_ONLY, {}, "admits only 203.0.113.0/24"),
        (OFFICE_ONLY | {"endpointPrivateAccess": True}, {}, "no fixed address: put SubnetIds"),
        ({}, {"SubnetIds": "subnet-1"}, "go together"),
    ],
)
def test_an_endpoint_that_the_function_cannot_reach_is_refused(
    sam, account, with_parameters, network, parameters, cause
):
    account.cluster["resourcesVpcConfig"] |= network

    assert cause in sam.refusal(*with_parameters(parameters))
    assert sam.calls == []


@pytest.mark.parametrize(
    ("network", "warns"),
    [
        (OFFICE_ONLY, True),
        (OFFICE_ONLY | {"endpointPrivateAccess": True}, False),
        ({"endpointPublicAccess": False, "endpointPrivateAccess": True}, False),
        ({}, False),
    ],
)
def test_a_function_in_a_vpc_is_warned_if_its_nat_address_matters(
    sam, account, with_parameters, capsys, network, warns
):
    account.cluster["resourcesVpcConfig"] |= network

    sam.deploy(*with_parameters(VPC))

    shown = capsys.readouterr().err
    assert ("NAT addresses" in shown) == warns
    assert "the VPC is not fully checked" in shown


OWN_ENTRY = {"ClusterName": "prod", "ClusterAccess": "AccessEntry", "ExistingRoleArn": ""}
AWS_AUTH = {"ClusterAccess": "AwsAuth"}
EXISTING = {"ExistingRoleArn": ROLE}


@pytest.mark.parametrize(
    ("deployed", "entries", "parameters", "remedy"),
    [
        (None, {}, AWS_AUTH, "ClusterAccess: AccessEntry"),
        (None, {}, AWS_AUTH | EXISTING, "ClusterAccess: AccessEntry"),
        (OWN_ENTRY, {STACK_ROLE: ["nodetide"]}, AWS_AUTH, "ClusterAccess: AccessEntry"),
        (None, {ROLE: ["nodetide"]}, EXISTING, "ClusterAccess: AwsAuth"),
        (OWN_ENTRY, {ROLE: []}, EXISTING, "ClusterAccess: AwsAuth"),
        (None, {ROLE: ["ops"]}, AWS_AUTH | EXISTING, "--kubernetes-groups ops nodetide"),
        (OWN_ENTRY, {STACK_ROLE: []}, {}, "aws eks update-access-entry"),
        (
            OWN_ENTRY,
            {},
            {},
            f"create-access-entry --cluster-name prod --principal-arn {STACK_ROLE}",
        ),
    ],
)
def test_a_role_that_would_not_get_into_the_cluster_is_refused(
    sam, account, with_parameters, deployed, entries, parameters, remedy
):
    account.stacks = {"nodetide-prod": deployed} if deployed else {}
    account.access_entries = entries

    assert remedy in sam.refusal(*with_parameters(parameters))
    assert sam.calls == []


@pytest.mark.parametrize(
    ("mode", "deployed", "entries", "parameters"),
    [
        ("API", OWN_ENTRY, {STACK_ROLE: ["nodetide"]}, {}),
        ("API", OWN_ENTRY | EXISTING, {ROLE: ["nodetide"]}, {}),
        ("API", OWN_ENTRY | EXISTING, {ROLE: ["nodetide"]}, {"ExistingRoleArn": ""}),
        ("API", None, {}, EXISTING),
        ("API", None, {ROLE: ["ops", "nodetide"]}, AWS_AUTH | EXISTING),
        ("API", None, None, AWS_AUTH | EXISTING),
        ("API_AND_CONFIG_MAP", None, {}, AWS_AUTH),
        ("CONFIG_MAP", None, {}, AWS_AUTH | EXISTING),
    ],
)
def test_a_role_that_can_get_into_the_cluster_is_deployed(
    sam, account, with_parameters, capsys, mode, deployed, entries, parameters
):
    account.cluster["accessConfig"]["authenticationMode"] = mode
    account.stacks = {"nodetide-prod": deployed} if deployed else {}
    account.access_entries = entries

    sam.deploy(*with_parameters(parameters))

    assert [call[0] for call in sam.calls] == ["build", "deploy"]
    assert ("is not checked" in capsys.readouterr().err) == (entries is None)


@pytest.mark.parametrize(
    ("status", "remedy"),
    [
        ("ROLLBACK_COMPLETE", "aws cloudformation delete-stack --stack-name nodetide-prod"),
        ("DELETE_FAILED", "delete-stack"),
        ("UPDATE_FAILED", "rollback-stack"),
        ("UPDATE_ROLLBACK_FAILED", "continue-update-rollback"),
        ("IMPORT_ROLLBACK_FAILED", "describe-stack-events"),
        ("UPDATE_COMPLETE_CLEANUP_IN_PROGRESS", "try again"),
    ],
)
def test_a_stack_that_cannot_be_updated_is_refused(sam, account, status, remedy):
    account.stacks["nodetide-prod"], account.stack_status = {"ClusterName": "prod"}, status

    assert remedy in sam.refusal("--cluster=prod")
    assert sam.calls == []


def test_a_stack_whose_last_update_was_rolled_back_is_updated(sam, account):
    account.stacks["nodetide-prod"] = {"ClusterName": "prod"}
    account.stack_status = "UPDATE_ROLLBACK_COMPLETE"

    sam.deploy("--cluster=prod")

    assert [call[0] for call in sam.calls] == ["build", "deploy"]


def test_a_deployer_who_cannot_apply_rbac_is_stopped_before_deploying(sam, plane, monkeypatch):
    sign_in_with(plane.kubeconfig, monkeypatch)

    assert "RBAC=print" in sam.refusal("--cluster=prod")
    assert sam.calls == []


def test_a_missing_region_is_named(sam, monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")

    assert "AWS_REGION" in sam.refusal("--cluster=prod")


def test_another_clusters_stack_is_never_taken_over(sam, account):
    account.stacks["shared"] = {"ClusterName": "staging"}

    assert "is not nodetide's for prod" in sam.refusal("--cluster=prod", "--stack=shared")
    assert sam.calls == []


def test_the_cluster_is_left_alone_when_the_build_fails(sam, plane, monkeypatch):
    monkeypatch.setenv("FAILING_STEP", "build")

    assert "sam build failed" in sam.refusal("--cluster=prod")
    assert not has_rbac(plane)


def test_the_old_and_the_new_rules_both_hold_until_the_stack_is_updated(sam, plane, monkeypatch):
    def leases():
        path = "/apis/rbac.authorization.k8s.io/v1/namespaces/scaling/roles/nodetide"
        rules = [each for each in plane.admin.get(path)["rules"] if each["resources"] == ["leases"]]
        return {name for rule in rules for name in rule.get("resourceNames", ())}

    flags = "--args=--namespace=scaling --leader-elect-resource-name="
    sam.deploy("--cluster=prod", f"{flags}old")

    monkeypatch.setenv("FAILING_STEP", "deploy")
    assert "sam deploy failed" in sam.refusal("--cluster=prod", f"{flags}new")
    assert leases() == {"old", "new"}

    monkeypatch.delenv("FAILING_STEP")
    sam.deploy("--cluster=prod", f"{flags}new")
    assert leases() == {"new"}


def test_deploying_ends_with_an_invocation_and_shows_its_answer(sam, account, capsys):
    sam.deploy("--cluster=prod")

    assert account.invocations == [("nodetide-prod-Reconcile", {})]
    assert capsys.readouterr().out.splitlines() == [
        "Deployed nodetide-prod.",
        '{"passes": 1, "usable_groups": 1}',
    ]


def test_a_new_access_entry_is_given_time_to_take_effect(sam, account):
    account.function_errors = ["the API server does not accept the credentials (401)"]

    sam.deploy("--cluster=prod")

    assert len(account.invocations) == 2


@pytest.mark.parametrize(
    ("errors", "result", "fault"),
    [
        (["cannot reach the API server"] * 2, {}, "failed: cannot reach the API server"),
        ([], {"passes": 1, "usable_groups": 1, "failed_actions": 2}, "2 actions failed"),
        ([], {"passes": 0}, "ran no reconcile loop"),
        (
            [],
            {"passes": 1, "usable_groups": 1, "degraded": "cannot write the state"},
            "cannot write the state",
        ),
    ],
)
def test_deploying_fails_with_the_functions_own_fault(sam, account, errors, result, fault):
    account.function_errors, account.function_result = list(errors), result

    message = sam.refusal("--cluster=prod")

    assert message.startswith("error: nodetide-prod is deployed, but ")
    assert fault in message


def make(*arguments, **environment):
    env = {**os.environ, **environment}
    return subprocess.run(["make", *arguments], cwd=ROOT, env=env, capture_output=True, text=True)


def test_make_passes_the_flags_through_unharmed(account):
    result = make("deploy", "CLUSTER=prod", "ARGS=--v=4 --nodes='1:2:a b' \"--expandr=random\"")

    assert "--expandr" in result.stderr
    assert "--expander" in result.stderr


def test_a_variable_left_in_the_shell_does_not_choose_the_cluster(account):
    assert "CLUSTER=name" in make("deploy", CLUSTER="prod").stderr


def test_invoking_sends_the_event_to_the_clusters_function_once(account):
    account.stacks["nodetide-prod"] = {"ClusterName": "prod"}
    event = json.loads((ROOT / "events" / "schedule.json").read_text())

    result = make("--quiet", "invoke-remote", "CLUSTER=prod", "EVENT=events/schedule.json")

    assert account.invocations == [("nodetide-prod-Reconcile", event)]
    assert (result.returncode, json.loads(result.stdout)) == (0, {"passes": 1, "usable_groups": 1})
    assert "the log's tail" in result.stderr


@pytest.mark.parametrize("sample", ["spot-interruption", "sqs-spot-interruption", "launch-hook"])
def test_instance_events_go_to_the_lifecycle_function(account, sample):
    account.stacks["nodetide-prod"] = {"ClusterName": "prod"}

    invoke.main(["--cluster=prod", f"--event={ROOT}/events/{sample}.json"])

    assert [function for function, _ in account.invocations] == ["nodetide-prod-Lifecycle"]


def test_invoking_fails_when_a_message_of_the_batch_does(account):
    account.stacks["nodetide-prod"] = {"ClusterName": "prod"}
    account.function_result = {"batchItemFailures": [{"itemIdentifier": "1"}]}

    with pytest.raises(SystemExit, match="nodetide-prod-Lifecycle failed"):
        invoke.main(["--cluster=prod", f"--event={ROOT}/events/sqs-spot-interruption.json"])


def test_an_event_that_neither_function_takes_is_not_sent(account, tmp_path):
    account.stacks["nodetide-prod"] = {"ClusterName": "prod"}
    (tmp_path / "event.json").write_text('{"source": "aws.ec2"}')

    with pytest.raises(SystemExit, match="has no detail-type"):
        invoke.main(["--cluster=prod", f"--event={tmp_path}/event.json"])
    assert account.invocations == []


def test_invoking_fails_when_the_function_does(account):
    account.stacks["nodetide-prod"] = {"ClusterName": "prod"}
    account.function_errors = ["out of memory"]

    with pytest.raises(SystemExit, match="nodetide-prod-Reconcile failed: out of memory"):
        invoke.main(["--cluster=prod", f"--event={ROOT}/events/schedule.json"])


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ("", "EVENT=events/schedule.json"),
        (ROOT / "Makefile", "as JSON"),
        (ROOT / "events" / "schedule.json", "run make deploy CLUSTER=prod"),
    ],
)
def test_invoking_names_what_is_missing(account, event, cause):
    with pytest.raises(SystemExit, match=cause):
        invoke.main(["--cluster=prod", f"--event={event}"])
    assert account.invocations == []
