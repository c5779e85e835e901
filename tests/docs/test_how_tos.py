"""Follows each how-to in one sandbox, from where the tutorial's step 3 leaves it.

Those that scale `web` down come after those that need it.
"""

import re

import pytest

from tests.docs.pages import Step, inline_code, steps_in, tokens_of
from tests.docs.terminals import Terminals
from tools.paths import ROOT

HOW_TOS = ROOT / "docs" / "how-to"
APPLY_WEB = Step("kubectl apply -f examples/web.yaml")
RUN = 'nodetide run "$AS_FUNCTION"'
NO_TIMERS = "--scale-down-unneeded-time=1s --scale-down-delay-after-add=0s --scan-interval=1s"


@pytest.fixture(scope="module")
def terminals(start_control_plane):
    with Terminals() as terminals:
        terminals.start_sandbox(f"make sandbox ARGS='{NO_TIMERS}'")
        terminals.follow(APPLY_WEB)
        terminals.start_nodetide(RUN)
        terminals.follow(Step("kubectl rollout status deployment web"))
        yield terminals


def read(name):
    """Returns the commands of the page's line on the sandbox, and its steps.

    As the tutorial says, `make deploy` becomes a restart with the new flags.
    """
    preparation, steps = [], []
    for token in tokens_of(HOW_TOS / f"{name}.md"):
        steps += map(without_deploying, steps_in(token))
        if token.content.startswith("In the [sandbox]"):
            preparation = [Step(code) for code in inline_code(token)]
        elif token.content.startswith("Before another how-to"):
            steps += map(Step, inline_code(token))
    assert steps
    return preparation, steps


def without_deploying(step):
    if not step.command.startswith("make "):
        return step
    flags = re.fullmatch(r'make deploy CLUSTER=prod ARGS="YOUR_FLAGS (.+)"', step.command)[1]
    return Step(f"{RUN} {flags}")


def follow(terminals, steps):
    for step in steps:
        if step.command.startswith(RUN):
            terminals.start_nodetide(step.command)
        else:
            terminals.follow(step)


def test_every_how_to_is_followed_here():
    for page in HOW_TOS.iterdir():
        assert f"test_{page.stem.replace('-', '_')}" in globals()


def test_pod_will_not_start(terminals):
    preparation, steps = read("pod-will-not-start")
    follow(terminals, [*preparation, *steps, Step("kubectl delete pod report")])


def test_run_beside_karpenter(terminals):
    (add_node, taint_node), (warned, taint_node_pool, settled) = read("run-beside-karpenter")
    assert taint_node_pool.command.startswith("kubectl patch nodepool")
    follow(
        terminals, [add_node, warned, taint_node, settled, Step("kubectl delete node karpenter")]
    )


def test_stop_it_now(terminals):
    """tests/e2e/test_controls.py runs the page's kubectl commands."""
    _, (pause, status, resume, *_) = read("stop-it-now")
    terminals.follow(pause)
    terminals.follow(status, statuses=[3])
    with terminals.start(resume.command) as resuming:
        terminals.follow(Step("kubectl -n kube-system wait --for=delete configmap/nodetide-pause"))
        # While paused, nodetide looks once a minute. A restart saves that wait.
        terminals.start_nodetide(RUN)
    assert resuming.returncode == 0


def test_cut_the_bill(terminals):
    preparation, steps = read("cut-the-bill")
    follow(terminals, [*preparation, *steps])


def test_roll_out_an_image(terminals):
    (new_image,), (by_aws, *steps) = read("roll-out-an-image")
    assert by_aws.command.startswith("aws ")
    follow(terminals, [new_image, *steps])


def test_node_will_not_go(terminals):
    preparation, steps = read("node-will-not-go")
    terminals.follow(
        Step("kubectl wait --for=delete node --field-selector=spec.unschedulable=true")
    )
    node = terminals.follow(Step("kubectl get pods -o jsonpath='{.items[0].spec.nodeName}'"))
    named = [step._replace(command=step.command.replace("NODE", node)) for step in steps]
    follow(terminals, [*preparation, *named])


def test_keep_spare_capacity(terminals):
    _, steps = read("keep-spare-capacity")
    follow(terminals, [APPLY_WEB, *steps])


def test_add_a_gpu_group(terminals):
    _, (doctor, *steps) = read("add-a-gpu-group")
    assert "the sandbox has no IAM" in terminals.follow(doctor)
    follow(terminals, steps)


def test_the_other_examples_work(terminals):
    steps = [
        Step("kubectl apply -f examples/gang.yaml -f examples/buffer.yaml"),
        Step("kubectl get pods -l app=training", "training-... Running ...\n" * 3),
        Step("nodetide explain buffer/web", "provisioned: ... 3 pods"),
    ]
    follow(terminals, steps)
