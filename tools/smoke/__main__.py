"""Checks, asks, runs the test, cleans up and reports. docs/deploy-aws.md has the exit statuses."""

import argparse
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from nodetide.cli.common.messages import describe_error, printable_line
from nodetide.cluster.client.api import Api
from nodetide.cluster.client.connection import Connection
from nodetide.cluster.operations.administration import Administration
from nodetide.model.errors import BadInput, NodetideError, Refused
from nodetide.runtime import bootstrap
from nodetide.runtime.autoscaler import Autoscaler
from nodetide.runtime.lease import LeaseLock
from nodetide.runtime.results import PassInput
from tools.deploy.command_line import one_line_errors
from tools.smoke import report
from tools.smoke.choice import choose
from tools.smoke.flags import flags_for
from tools.smoke.job import Job
from tools.smoke.run import Run, Verdict

_STATUSES = {"PASS": 0, "FAIL": 1, "INCONCLUSIVE": 3, "INTERRUPTED": 130}
_NOT_STARTED = 2
_LEASE_MAX_AGE = 180
"""Seconds: three scheduled invocations."""


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="make smoke")
    parser.add_argument("--cluster", default="")
    parser.add_argument("--cloud", choices=["aws", "oci"], default="aws")
    parser.add_argument("--args")
    parser.add_argument("--group", default="")
    parser.add_argument("--namespace", default="default")
    parser.add_argument("--image", default="busybox:1.37")
    parser.add_argument("--yes", default="")
    options = parser.parse_args(arguments)
    try:
        with one_line_errors():
            return _STATUSES[_smoke(options).word]
    except SystemExit as refusal:
        _say(str(refusal))
        return _NOT_STARTED
    except KeyboardInterrupt:
        return _STATUSES["INTERRUPTED"]


def _smoke(options: argparse.Namespace) -> Verdict:
    (settings, note, installation), clock = flags_for(options), bootstrap.SystemClock()
    cluster, cloud = bootstrap.open_cluster_and_cloud(settings, clock)
    read = Autoscaler(cluster, cloud, settings, clock).read
    connection = bootstrap.open_connection(settings, clock)
    api = Api(connection, clock)
    _say(f"Testing {settings.cluster_name or 'the cluster'} at {connection.endpoint}.")
    if not installation and options.args is None:
        raise Refused(f"the function's flags are unknown, so give them as ARGS ({note})")
    _say(note)
    last_pass = installation.last_pass if installation else None
    job = Job(api, options.namespace, options.image)
    _check_rights(connection, job)
    kubernetes = report.kubernetes_version(api)
    choice = choose(read(), options.group, job.namespace)
    if not LeaseLock(cluster, settings, clock).was_ours_within(_LEASE_MAX_AGE):
        raise Refused(
            "no nodetide has held the Lease in the last three minutes, so none would add a node: "
            "make invoke-remote shows why. In the sandbox, start nodetide run"
        )
    for line in report.offer(choice, job):
        _say(line)
    _ask(options.yes)

    # The question may have stood for long, and a node that has come since would take the pod.
    before = read()
    run = Run(choose(before, choice.template.id, job.namespace), job, before, read, clock, _say)
    verdict, left = run_and_clean_up(run, read)
    text = report.report(
        run, verdict, left, last_pass.version if last_pass else "unknown", kubernetes, api
    )
    try:
        print(text, flush=True)
    except OSError:  # Ctrl-C also ends the reader of a pipe.
        for line in text.splitlines():
            _say(line)
    return verdict


def _check_rights(connection: Connection, job: Job) -> None:
    administration = Administration(connection, bootstrap.SystemClock())
    for call in (job.call("create"), job.call("delete")):
        if not administration.allows(call):
            raise Refused(
                f"you may not {call.verb} Jobs in the namespace {job.namespace}: give "
                "NAMESPACE=name, or use an administrator's credentials or --kubeconfig"
            )


def _ask(yes: str) -> None:
    if yes.lower() in ("1", "y", "yes", "true"):
        return
    if not sys.stdin.isatty():
        raise BadInput("there is no terminal to ask on, so nothing was done: add YES=1 to agree")
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise BadInput("you did not agree, so nothing was done")


def run_and_clean_up(run: Run, read: Callable[[], PassInput]) -> tuple[Verdict, list[str]]:
    """The verdict, and what is left behind."""
    try:
        with _interruptible():
            verdict = run.test()
    except KeyboardInterrupt as interrupt:
        verdict = Verdict("INTERRUPTED", f"by {interrupt}")
    except Exception as error:
        verdict = Verdict("INCONCLUSIVE", f"the test could not go on: {describe_error(error)}")
    job, left = run.job, []
    if job.may_exist:
        _say(f"Deleting Job {job.namespace}/{job.name}.")
    try:
        job.delete()
    except NodetideError as error:
        left.append(
            f"Job {job.namespace}/{job.name} may be left ({error}). It ends at its deadline, or "
            f"at once with: kubectl -n {job.namespace} delete job {job.name}"
        )
    if verdict.word != "PASS":
        # A scale-up may have begun since the last read.
        latest = run.pass_input
        with suppress(KeyboardInterrupt, NodetideError), _interruptible():
            latest = read()
        left += report.surplus(run, latest.world.fleet)
    return verdict, left


@contextmanager
def _interruptible() -> Iterator[None]:
    """The first signal raises KeyboardInterrupt. Later ones, and any afterwards, do nothing."""
    is_armed = True

    def interrupt(number: int, _: object) -> None:
        nonlocal is_armed
        if is_armed:
            is_armed = False
            raise KeyboardInterrupt(signal.Signals(number).name)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, interrupt)
    try:
        yield
    finally:
        is_armed = False


def _say(text: str) -> None:
    with suppress(OSError):  # A closed terminal must not stop the clean-up.
        print(text if text.isprintable() else printable_line(text), file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
