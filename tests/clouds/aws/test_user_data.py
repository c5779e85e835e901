import gzip
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from nodetide.clouds.aws.templates.user_data import AwsKubelet, read_user_data
from nodetide.model.resources import GIB, MIB
from nodetide.model.selectors import Taint
from tests.clouds.aws.stubbed import encoded

NODE_CONFIG = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n"
NODEADM = f"""\
MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="//"

--//
Content-Type: application/node.eks.aws

{NODE_CONFIG}spec:
  kubelet:
    config:
      maxPods: 17
      kubeReserved: {{cpu: 200m}}
    flags: ["--node-labels=app=web", "--register-with-taints=gpu=yes:NoSchedule,bare:NoExecute"]
--//
Content-Type: application/node.eks.aws

{NODE_CONFIG}spec:
  kubelet:
    config:
      maxPods: 40
      systemReserved: {{memory: 1Gi}}
      evictionHard: {{memory.available: 500Mi, nodefs.available: 15%}}
--//--
"""
BOTTLEROCKET = """\
[settings.kubernetes]
max-pods = 40
kube-reserved = {cpu = "200m"}
system-reserved = {memory = "1Gi"}
eviction-hard = {"memory.available" = "500Mi", "nodefs.available" = "15%"}
node-labels = {app = "web"}
node-taints = {gpu = "yes:NoSchedule", bare = [":NoExecute"]}
"""
SCRIPT = """\
#!/bin/bash
# --max-pods=5
/etc/eks/bootstrap.sh prod --use-max-pods false --kubelet-extra-args '--max-pods=40 \\
  --node-labels=app=web,id=$ID --register-with-taints=gpu=yes:NoSchedule,bare:NoExecute \\
  --kube-reserved cpu=200m --system-reserved=memory=1Gi \\
  --eviction-hard=memory.available<500Mi,nodefs.available<15%'
"""
CONFIG = {
    "maxPods": 40,
    "kubeReserved": {"cpu": "200m"},
    "systemReserved": {"memory": "1Gi"},
    "evictionHard": {"memory.available": "500Mi", "nodefs.available": "15%"},
}
FLAGS = {
    "max-pods": "40",
    "kube-reserved": "cpu=200m",
    "system-reserved": "memory=1Gi",
    "eviction-hard": "memory.available<500Mi,nodefs.available<15%",
}
TAINTS = "gpu=yes:NoSchedule,bare:NoExecute"


def cloud_config(command, *contents, **encoding):
    files = [{"path": "/etc/file", "content": each, **encoding} for each in contents]
    config = yaml.safe_dump({"write_files": files, "runcmd": [command]})
    return f"## template: jinja\n#cloud-config\n{config}"


def here_document(document, command):
    return f"#!/bin/bash\ncat > /etc/file << 'EOF'\n{yaml.safe_dump(document)}EOF\n{command}\n"


def kubeadm(flags):
    taints = [
        {"key": "gpu", "value": "yes", "effect": "NoSchedule"},
        {"key": "bare", "effect": "NoExecute"},
    ]
    registration = {"name": "{{ ds.hostname }}", "kubeletExtraArgs": flags, "taints": taints}
    return {"kind": "JoinConfiguration", "nodeRegistration": registration}


EKSCTL_FILES = (json.dumps(CONFIG), f"NODE_LABELS=app=web\nNODE_TAINTS={TAINTS}")
BOOTSTRAP = ["/bin/bash", "-c", "/etc/eks/bootstrap.sh prod"]
LABELLED = FLAGS | {"node-labels": "app=web"}
RKE2 = {
    "kubelet-arg": [f"{flag}={value}" for flag, value in FLAGS.items()],
    "node-label+": "app=web",
    "node-taint": TAINTS.split(","),
}
K3S = "k3s agent --node-label app=web --node-taint gpu=yes:NoSchedule --node-taint=bare:NoExecute"
TALOS = {
    "token": "secret",
    "nodeLabels": {"app": "web"},
    "kubelet": {"extraConfig": CONFIG, "extraArgs": {"register-with-taints": TAINTS}},
}
FORMATS = {
    "nodeadm": (NODEADM, "amazon-linux", True),
    "bottlerocket": (BOTTLEROCKET, "bottlerocket", None),
    "script": (SCRIPT, "other", True),
    "eksctl": (cloud_config(BOOTSTRAP, *EKSCTL_FILES), "other", True),
    "encoded files": (
        cloud_config(
            BOOTSTRAP,
            *(encoded(gzip.compress(each.encode())) for each in EKSCTL_FILES),
            encoding="gz+b64",
        ),
        "other",
        True,
    ),
    "binary files": (
        cloud_config(
            BOOTSTRAP, *(gzip.compress(each.encode()) for each in EKSCTL_FILES), encoding="gzip"
        ),
        "other",
        True,
    ),
    "cluster api": (
        cloud_config("kubeadm join", yaml.safe_dump(kubeadm(LABELLED))),
        "other",
        False,
    ),
    "kubeadm v1beta4": (
        here_document(
            kubeadm([{"name": flag, "value": value} for flag, value in LABELLED.items()]),
            "kubeadm join",
        ),
        "other",
        False,
    ),
    "rke2": (here_document(RKE2, "systemctl start rke2-agent"), "other", False),
    "k3s": (K3S + "".join(f" --kubelet-arg='{k}={v}'" for k, v in FLAGS.items()), "other", False),
    "talos": (yaml.safe_dump({"machine": TALOS}), "other", False),
}


@pytest.mark.parametrize("pack", [str.encode, lambda text: gzip.compress(text.encode())])
@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_same_settings(name, newline, pack):
    text, family, eks_bootstrap = FORMATS[name]

    assert read_user_data(encoded(pack(text.replace("\n", newline)))) == AwsKubelet(
        family=family,
        eks_bootstrap=eks_bootstrap,
        max_pods=40,
        labels={"app": "web"},
        taints={
            ("gpu", "NoSchedule"): Taint("gpu", "yes"),
            ("bare", "NoExecute"): Taint("bare", "", "NoExecute"),
        },
        kube_reserved={"cpu": 200},
        system_reserved={"memory": GIB},
        evict_below={"memory": 500 * MIB, "ephemeral-storage": 0.15},
    )


def test_eksctls_variables_are_read_from_its_cloud_config():
    text = "#cloud-config\nwrite_files:\n- content: |-\n    NODE_LABELS=a=b\n    MAX_PODS=20\n"

    assert read_user_data(encoded(text)) == AwsKubelet(max_pods=20, labels={"a": "b"})


def test_the_kubelet_settings_in_kops_cluster_spec_are_read():
    spec = {"kubelet": {"maxPods": 50, "evictionHard": "memory.available<1Gi"}}

    assert read_user_data(encoded(here_document(spec, "./nodeup"))) == AwsKubelet(
        eks_bootstrap=False, max_pods=50, evict_below={"memory": GIB}
    )


def test_a_flag_overrides_the_kubelets_configuration():
    text = NODE_CONFIG + "spec: {kubelet: {flags: [--max-pods=9], config: {maxPods: 30}}}"

    kubelet = read_user_data(encoded(text))

    assert (kubelet.max_pods, kubelet.faults) == (9, [])


def test_turning_the_address_limit_off_leaves_the_kubelets_own():
    assert read_user_data(encoded("bootstrap.sh prod --use-max-pods false")).max_pods == 110


@pytest.mark.parametrize(
    "content",
    [
        "--max-pods=$(calculate)",
        b"\x1f\x8bnot gzip",
        b"\xff\xfe\x00",
        NODE_CONFIG + "spec: [unclosed",
        NODE_CONFIG + "spec: " + "[" * 600,
        "a = " + "[" * 2000,
        "a = " + "9" * 5000,
        "settings = 3",
        "#cloud-config\nwrite_files: [3, {content: [], encoding: {}}, {content: x, encoding: b64}]",
        "maxPods: !!int many",
    ],
    ids=range(10),
)
def test_what_cannot_be_read_leaves_the_defaults(content):
    assert replace(read_user_data(encoded(content)), eks_bootstrap=None) == AwsKubelet()


def test_settings_of_the_wrong_type_are_skipped():
    config = "{maxPods: [1], kubeReserved: 3, registerWithTaints: x, evictionHard: {a: b}}"
    text = NODE_CONFIG + f"spec: {{kubelet: {{flags: 7, config: {config}}}}}"

    kubelet = read_user_data(encoded(text))

    assert replace(kubelet, faults=[]) == AwsKubelet(family="amazon-linux", eks_bootstrap=True)
    assert [each.partition(":")[0] for each in kubelet.faults] == [
        "'3' in its user data is skipped"
    ]


@pytest.mark.parametrize(
    "flag",
    [
        "--max-pods=$(calculate)",
        "--node-labels=id=${ID}",
        "--node-labels=id=`hostname`",
        '--register-with-taints=team="$TEAM":NoSchedule',
        "--kube-reserved=cpu={{ cpu }}",
        "--node-labels=image=ami-'$ID'",
        "\nsed -i 's/--max-pods=[0-9]*/--max-pods=110/' /etc/kubelet",
        "\nsed -i 's/--node-labels=/--node-labels=a=b,/g' /etc/kubelet",
        '\nMAX_PODS="58"\nNODE_TAINTS=""',
    ],
)
def test_a_value_that_the_script_computes_is_not_reported(flag):
    assert read_user_data(encoded(f"/etc/eks/bootstrap.sh prod {flag}")).faults == []


@pytest.mark.parametrize(
    "computed",
    [
        "${ID}",
        "${A:-${B}}",
        "${IDS:-a,b=c}",
        "$(hostname)",
        "$(cat /etc/id)",
        "$(cut -d, -f1 /etc/id)",
        "$(basename $(cat /etc/id) .txt)",
        "`cat /etc/id`",
        "{{ id }}",
        '"$ID"',
        """'"${ID}"'""",
    ],
)
def test_the_items_after_a_computed_one_are_read(computed):
    flags = f"--node-labels=id={computed},team=a --register-with-taints={computed},gpu:NoSchedule"

    kubelet = read_user_data(encoded(f'bootstrap.sh prod --kubelet-extra-args "{flags}"'))

    assert (kubelet.labels, kubelet.faults) == ({"team": "a"}, [])
    assert list(kubelet.taints) == [("gpu", "NoSchedule")]


@pytest.mark.parametrize(
    "line",
    [
        "bootstrap.sh --kubelet-extra-args '--node-labels=' prod",
        """bootstrap.sh --kubelet-extra-args '--register-with-taints=""' "prod\"""",
        "echo 'adding --node-labels to the kubelet'",
        "true # raise --max-pods later",
        "maxPods: 0",
    ],
)
def test_a_setting_without_a_value_changes_nothing(line):
    assert read_user_data(encoded(line)) == AwsKubelet()


def test_eksctls_variables_may_be_quoted():
    kubelet = read_user_data(encoded('NODE_TAINTS="a:NoSchedule,b:NoSchedule"\r\n'))

    assert [key for key, _ in kubelet.taints] == ["a", "b"]


def test_a_percentage_needs_no_leading_zero():
    kubelet = read_user_data(encoded("kubelet --eviction-hard=nodefs.available<.5%"))

    assert (kubelet.evict_below, kubelet.faults) == ({"ephemeral-storage": 0.005}, [])


def test_a_threshold_may_be_escaped_for_the_shell():
    kubelet = read_user_data(encoded(r"kubelet --eviction-hard=nodefs.available\<15%"))

    assert (kubelet.evict_below, kubelet.faults) == ({"ephemeral-storage": 0.15}, [])


def test_a_threshold_of_a_hundred_percent_is_turned_off():
    kubelet = read_user_data(encoded("--eviction-hard=nodefs.available<100%"))

    assert kubelet.evict_below == {"ephemeral-storage": 0}


@given(
    st.sampled_from([text for text, _, _ in FORMATS.values()]),
    st.integers(0, 600),
    st.text(max_size=8),
)
def test_damaged_user_data_never_yields_an_impossible_setting(text, place, noise):
    kubelet = read_user_data(encoded(text[:place] + noise + text[place + 3 :]))

    assert kubelet.max_pods is None or kubelet.max_pods > 0
    assert all(amount >= 0 for amount in kubelet.kube_reserved.values())
