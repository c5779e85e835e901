"""`make deploy` and `make invoke-remote` on OCI: a real cluster; stand-ins for tofu and docker."""

import json
import os
import subprocess
from dataclasses import replace

import pytest
import yaml

from nodetide.clouds.oci.cluster_access import cluster_access
from nodetide.sandbox.clock import SimulatedClock
from nodetide.sandbox.oci.credentials import private_pem
from nodetide.sandbox.oci.replies import CLUSTER, COMPARTMENT, ENDPOINT_SECURITY_GROUP, TENANCY
from nodetide.version import __version__
from tests.delivery.oci_tenancy import PARENT, SUBNET, Tenancy, tcp
from tools.deploy import verification
from tools.deploy.oci import deploy as oci_deploy
from tools.deploy.oci import invoke as oci_invoke
from tools.deploy.oci import stack as oci_stack
from tools.paths import ROOT
from tools.sandbox.oci_server import OciServer

FUNCTION = "ocid1.fnfunc.oc1.phx.deployed"
GROUP = "ocid1.dynamicgroup.oc1..deployed"
POOL = "--nodes=0:5:ocid1.nodepool.oc1.phx.web"
IMAGE = f"registry/space/nodetide:{__version__}-0123456789ab"
BINDINGS = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
OURS = {"fieldSelector": "metadata.name=nodetide"}
WHOLE_APPLY = "tofu apply -auto-approve -input=false"
FUNCTION_ONLY = "tofu apply -auto-approve -target=oci_functions_function.this"
SCHEDULED_EVENT = {"returnError": True}
NO_POLICY = [{"error": "cannot find cluster: NotAuthorizedOrNotFound: No."}]
# As under the containerd image store, docker knows an image only by a name that it was given.
STAND_IN = f"""#!/bin/sh
cd "$(dirname "$0")"
step="$(basename "$0") $1"
echo "$step $2 $3" >> calls
test "$step" != "$FAILING_STEP" || exit 1
for word; do case "$step $word" in
    "docker build --tag="*) echo "${{word#*=}}" > built;;
    "tofu apply -var-file="*) cp "${{word#*=}}" variables.json; echo "$TF_VAR_user_ocid" > user;;
esac; done
test "$step" != "docker tag" || exec test "$2" = "$(cat built)"
test "$step" != "docker inspect" || exec echo sha256:0123456789abcdef
test "$1" = output || exit 0
test -f variables.json || exec echo '{{}}'
printf '{{"function_id": {{"value": "{FUNCTION}"}}, "dynamic_group_id": {{"value": "{GROUP}"}},
    "invoke_endpoint": {{"value": ""}}, "iam": {{"value": "statements"}},
    "tick_subscription": {{"value": {{"id": "tick", "max_retry_ms": 60000}}}},
    "variables": {{"value": %s}}}}' "$(cat variables.json)"
"""
CONFIG = f"""[DEFAULT]
user=ocid1.user.oc1..deployer
tenancy={TENANCY}
fingerprint={":".join(["00"] * 16)}
region=us-phoenix-1
"""


@pytest.fixture(scope="module")
def plane(start_control_plane):
    with start_control_plane(scheduler=False, controllers=False) as plane:
        yield plane


class Workstation:
    def __init__(self, folder, tenancy):
        self.folder, self.tenancy = folder, tenancy
        tenancy.add_pool("web")
        # OCI takes no retry policy when a subscription is created.
        tenancy.retry_ms = lambda: 60_000 if self.changes.count(WHOLE_APPLY) > 1 else 7_200_000
        for name in ("tofu", "docker"):
            (folder / name).write_text(STAND_IN)
            (folder / name).chmod(0o755)
        (folder / "calls").touch()
        (folder / "key.pem").write_text(private_pem())
        (folder / "config").write_text(f"{CONFIG}key_file={folder}/key.pem\n")

    def deploy(self, *options, **variables):
        """A first deployment's arguments, with these on top."""
        given = {"compartment_id": COMPARTMENT, "subnet_ids": [SUBNET], "autoscaler_args": [POOL]}
        (self.folder / "prod.yaml").write_text(yaml.safe_dump(given | variables))
        usual = ["--image=registry/space/nodetide", f"--params={self.folder}/prod.yaml"]
        oci_deploy.main([f"--cluster={CLUSTER}", *usual, *options])

    def refusal(self, *options, **variables):
        with pytest.raises(SystemExit) as stop:
            self.deploy(*options, **variables)
        assert "\n" not in stop.value.code
        return stop.value.code

    @property
    def changes(self):
        calls = (self.folder / "calls").read_text().splitlines()
        return [each.strip() for each in calls if each.startswith(("docker", "tofu apply"))]

    @property
    def variables(self):
        return json.loads((self.folder / "variables.json").read_text())


@pytest.fixture
def here(plane, monkeypatch, tmp_path):
    plane.admin.delete(BINDINGS, **OURS)
    here = Workstation(tmp_path, Tenancy(plane))
    # Only OKE can verify an OKE token.
    token = json.loads(plane.admin_kubeconfig.read_text())["users"][0]["user"]["token"]
    monkeypatch.setattr(
        oci_deploy, "cluster_access", lambda *a: replace(cluster_access(*a), token=lambda: token)
    )
    monkeypatch.setattr(oci_deploy, "OUTPUT", tmp_path)
    monkeypatch.setattr(verification, "SECONDS_TO_SETTLE", 0)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("OCI_CONFIG_FILE", str(tmp_path / "config"))
    with OciServer(here.tenancy) as server:
        monkeypatch.setenv("NODETIDE_OCI_ENDPOINT", server.url)
        yield here


def test_deploying_pushes_the_image_applies_the_module_binds_the_function_and_starts_it(
    here, plane, capsys
):
    here.deploy()

    assert here.changes[3:] == [f"docker push {IMAGE}", FUNCTION_ONLY, WHOLE_APPLY, WHOLE_APPLY]
    assert (here.variables["image"], here.variables["tenancy_id"]) == (IMAGE, TENANCY)
    assert json.loads(here.variables["autoscaler_args"]) == ["--cloud-provider=oci", POOL]
    assert (here.folder / "user").read_text().strip() == "ocid1.user.oc1..deployer"
    (binding,) = plane.admin.list(BINDINGS, **OURS)
    assert [each["name"] for each in binding["subjects"]] == [FUNCTION, GROUP]
    assert here.tenancy.invocations == [(FUNCTION, SCHEDULED_EVENT)]
    assert capsys.readouterr().out.endswith('{"passes": 1, "usable_groups": 1}\n')


def test_an_upgrade_keeps_every_variable_that_it_leaves_out(here):
    here.deploy(f"--args={POOL} --dry-run", memory_mb=2048)
    first = here.variables

    oci_deploy.main([f"--cluster={CLUSTER}"])

    assert here.variables == first
    assert "--dry-run" in first["autoscaler_args"]


def test_null_restores_a_variables_default(here):
    here.deploy(memory_mb=2048)
    here.deploy(memory_mb=None)

    assert "memory_mb" not in here.variables


def test_the_rbac_can_be_written_out_instead_of_applied(here, plane, capsys):
    here.tenancy.answers = [[{"error": "403 Forbidden"}]] * 2

    here.deploy("--rbac=print")

    assert "403 Forbidden" in capsys.readouterr().out
    assert FUNCTION in (here.folder / "rbac.yaml").read_text()
    assert plane.admin.list(BINDINGS, **OURS) == []


@pytest.mark.parametrize(
    ("options", "variables", "cause"),
    [
        (["--cluster=prod"], {}, "CLUSTER=ocid1.cluster"),
        (["--cluster=ocid1.cluster.oc1.phx.absent"], {}, "does not exist"),
        (["--stack=../up"], {}, "STACK=../up"),
        (["--image=registry/space/nodetide:1"], {}, "without a tag"),
        (["--image=iad.registry.example/space/nodetide"], {}, "IMAGE is in us-ashburn-1"),
        ([], {"compartment_id": "ocid1.compartment.oc1..other"}, "gives the function no rights"),
        (["--args=--dry-run"], {}, "--nodes"),
        ([f"--args={POOL} --expandr=random"], {}, "--expander"),
        ([f"--args={POOL} --cloud-config=/etc/oci.ini"], {}, "--cloud-config"),
        ([f"--args={POOL} --prices=prices.csv"], {}, "--prices=configmap:NAME"),
        ([f"--args={POOL} --namespace=absent"], {}, "RBAC=print"),
        ([], {"subnet_id": "subnet"}, "the nearest is subnet_ids"),
        ([], {"subnet_ids": None}, "subnet_ids is missing"),
        ([], {"image": "other"}, "set by IMAGE"),
    ],
)
def test_bad_input_is_refused_before_anything_is_built(here, options, variables, cause):
    assert cause in here.refusal(*options, **variables)
    assert here.changes == []


def test_a_module_that_cannot_be_applied_is_found_before_anything_is_built(here, monkeypatch):
    monkeypatch.setenv("FAILING_STEP", "tofu plan")

    assert "tofu plan failed" in here.refusal()
    assert here.changes == []


def test_a_stack_stays_with_its_cluster_and_its_region(here, monkeypatch):
    here.deploy("--stack=shared")

    other = here.refusal("--stack=shared", "--cluster=ocid1.cluster.oc1.phx.other")
    monkeypatch.setenv("OCI_REGION", "us-ashburn-1")

    assert "choose another with STACK=name" in other
    assert "OCI_REGION=us-phoenix-1" in here.refusal("--stack=shared")


@pytest.mark.parametrize("step", ["docker build", "docker push", "tofu apply"])
def test_the_cluster_is_left_alone_when_a_step_fails(here, plane, monkeypatch, step):
    monkeypatch.setenv("FAILING_STEP", step)

    assert f"{step} failed" in here.refusal()
    assert here.changes[-1].startswith(step)
    assert plane.admin.list(BINDINGS, **OURS) == []


def test_the_function_is_bound_before_its_triggers_exist(here, plane, monkeypatch):
    def extend(*arguments):
        real(*arguments)
        seen.append((here.changes[-1], len(plane.admin.list(BINDINGS, **OURS))))

    seen, real = [], oci_deploy.rbac.extend
    monkeypatch.setattr(oci_deploy.rbac, "extend", extend)
    here.deploy()
    here.deploy()

    assert seen == [(FUNCTION_ONLY, 1), (f"docker push {IMAGE}", 1)]
    assert here.changes.count(WHOLE_APPLY) == 3


def test_a_retry_policy_that_oci_does_not_take_is_reported(here, capsys):
    here.tenancy.retry_ms = lambda: 7_200_000

    here.deploy()

    assert "failed invocations will pile up" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("answer", "shown"),
    [
        ([{"error": "cannot list pods: 403"}], "ran and failed: cannot list pods: 403"),
        (
            [{"code": "FunctionInvokeImageNotAvailable", "message": "No pull"}, 502],
            "Available: No pull",
        ),
        ([{"code": "NotAuthorizedOrNotFound", "message": "No."}, 404], "use fn-invocation"),
        ([{"passes": 1, "usable_groups": 1, "degraded": "no pods"}], "degraded: no pods"),
        ([{"passes": 1, "usable_groups": 1, "failed_actions": 3}], "3 actions failed"),
    ],
)
def test_a_deployment_whose_first_invocation_fails_ends_with_the_fault(here, answer, shown):
    here.tenancy.answers = [answer] * 2

    assert shown in here.refusal()
    assert here.changes[-1] == WHOLE_APPLY


def test_only_a_new_policy_is_waited_for_and_not_for_ever(here, monkeypatch, capsys):
    monkeypatch.setattr(oci_stack, "SystemClock", SimulatedClock)
    here.tenancy.answers = [NO_POLICY] * 2
    here.deploy()
    assert capsys.readouterr().out.endswith('{"passes": 1, "usable_groups": 1}\n')

    here.tenancy.answers = [NO_POLICY] * 40
    assert "NotAuthorizedOrNotFound" in here.refusal()
    assert len(here.tenancy.answers) == 38

    (here.folder / "variables.json").unlink()
    assert "NotAuthorizedOrNotFound" in here.refusal()
    assert len(here.tenancy.answers) == 38 - 34


def test_a_passing_fault_and_a_pool_that_awaits_the_policy_are_tried_again(here, monkeypatch):
    monkeypatch.setattr(oci_stack, "SystemClock", SimulatedClock)
    cold = [{"code": "FunctionInvokeServiceUnavailable", "message": "Later"}, 503]
    unread = [{"passes": 1, "group_problems": {"web": "NotAuthorizedOrNotFound"}}]
    here.tenancy.answers = [cold, *[unread] * 5]

    here.deploy()

    assert len(here.tenancy.invocations) == 7


def lose(name):
    return lambda tenancy: tenancy.resources.pop(name)


def change(name, **fields):
    return lambda tenancy: tenancy.resources[name].update(fields)


def move_pool(**fields):
    return lambda tenancy: tenancy.groups["web"].extra.update(fields)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda tenancy: tenancy.groups.clear(), "no pool to scale: pool ocid1.nodepool"),
        (move_pool(clusterId="ocid1.cluster.oc1.phx.other"), "it belongs to cluster"),
        (move_pool(compartmentId=PARENT), "outside compartment_id"),
        (lose(SUBNET), f"cannot read subnet {SUBNET}"),
        (change("routes", routeRules=[]), "no route to OCI's APIs"),
        (
            change("routes", routeRules=[{"networkEntityId": "ocid1.internetgateway.oc1.phx.a"}]),
            "add a service gateway",
        ),
        (
            change("outward", egressSecurityRules=[tcp(443, destination="0.0.0.0/0")]),
            "egress rule for TCP port 6443 to 10.0.0.0/28",
        ),
        (
            change("inward", ingressSecurityRules=[tcp(6443, source="10.0.10.0/24")]),
            "ingress rule for TCP port 6443 from 10.0.1.0/24",
        ),
    ],
)
def test_what_would_make_the_function_useless_is_found_before_anything_is_built(here, spoil, cause):
    spoil(here.tenancy)

    assert cause in here.refusal()
    assert here.changes == []


def test_security_groups_may_open_the_way_and_a_parent_compartment_will_do(here, capsys):
    ours, resources = "ocid1.networksecuritygroup.oc1.phx.functions", here.tenancy.resources
    resources["inward"]["ingressSecurityRules"] = resources["outward"]["egressSecurityRules"] = []
    resources[ours] = [tcp(6443, direction="EGRESS", destination=ENDPOINT_SECURITY_GROUP)]
    resources[ENDPOINT_SECURITY_GROUP] = [tcp(6443, direction="INGRESS", source=ours)]

    here.deploy(network_security_group_ids=[ours], compartment_id=PARENT)

    assert "warning" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("spoil", "warning"),
    [
        (lose("inward"), "not fully checked"),
        (change(SUBNET, vcnId="peer"), "not in the cluster's VCN"),
    ],
)
def test_what_cannot_be_known_or_spoils_only_one_pool_is_a_warning(here, capsys, spoil, warning):
    spoil(here.tenancy)

    here.deploy(f"--args={POOL} --nodes=0:1:ocid1.nodepool.oc1.phx.gone")

    shown = capsys.readouterr().out
    assert warning in shown
    assert "warning: pool ocid1.nodepool.oc1.phx.gone" in shown


def test_make_sends_the_event_to_the_deployed_function_once(here):
    here.deploy()
    sample = "events/oci-preemption.json"
    event = json.loads((ROOT / sample).read_text())

    answer = subprocess.check_output(
        ["make", "--quiet", "invoke-remote", "CLOUD=oci", f"CLUSTER={CLUSTER}", f"EVENT={sample}"],
        cwd=ROOT,
    )

    assert here.tenancy.invocations[1:] == [(FUNCTION, event | SCHEDULED_EVENT)]
    assert json.loads(answer) == {"passes": 1, "usable_groups": 1}


@pytest.mark.parametrize(
    ("sample", "cause"), [("oci-tick", "run make deploy CLOUD=oci"), ("schedule", "not an OCI")]
)
def test_invoking_names_what_is_wrong(here, sample, cause):
    with pytest.raises(SystemExit, match=cause):
        oci_invoke.main([f"--cluster={CLUSTER}", f"--event={ROOT}/events/{sample}.json"])
    assert here.tenancy.invocations == []


@pytest.mark.parametrize(
    ("cloud", "shown"), [("oci", "tools.deploy.oci.deploy --image="), ("gcp", "must be aws or oci")]
)
def test_make_goes_by_the_cloud(cloud, shown):
    command = ["make", "--dry-run", "deploy", f"CLOUD={cloud}", "IMAGE=a/b/c"]

    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert shown in run.stdout + run.stderr
