"""`make sandbox`: a local cluster and cloud account to play with, until interrupted."""

import argparse
import shlex
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from xmlrpc.client import Fault
from xmlrpc.server import SimpleXMLRPCServer

from nodetide.model.errors import BadInput
from tools.binaries import BinariesUnavailable
from tools.paths import EXAMPLES, RBAC_MANIFEST, ROOT
from tools.sandbox.control_plane import ControlPlane
from tools.sandbox.playground import AwsPlayground, OciPlayground, Playground
from tools.sandbox.processes import ProcessDied

_WORLDS: dict[str, Callable[[ControlPlane], Playground]] = {
    "aws": AwsPlayground,
    "oci": OciPlayground,
}
_FLAGS = (
    "--balance-similar-node-groups",
    "--scale-down-unneeded-time=20s",
    "--scale-down-delay-after-add=20s",
    "--enable-provisioning-requests",
    "--capacity-buffer-controller-enabled",
    "--capacity-buffer-pod-injection-enabled",
)
_GUIDE = """\
Up, with the empty groups {groups}.
Paste this into two other terminals. It makes you the administrator:
  . {env}

In one, run nodetide with the function's RBAC. Idle nodes go within a minute:
  nodetide run "$AS_FUNCTION"

In the other, try:
  kubectl scale deployment web --replicas=12  # web.yaml, spread over zones
  kubectl apply -f "$EXAMPLES/buffer.yaml"    # spare room for web
  kubectl apply -f "$EXAMPLES/gpus.yaml"      # pods that claim GPUs
  kubectl apply -f "$EXAMPLES/gang.yaml"      # a Job and its nodes, in one zone
  kubectl apply -f "$EXAMPLES/spot.yaml"      # pods on a {spot} node
  kubectl rollout status deployment worker    # wait for that node
  interrupt "$(kubectl get nodes -l pool=spot -o name | head -1)"
  kubectl get nodes -L pool,topology.kubernetes.io/zone
  nodetide plan                               # what a pass would do, and why
  nodetide explain buffer/web                 # or pod/NAME, or node/NAME
  nodetide doctor "$AS_FUNCTION"

Logs are in {directory}. Ctrl-C here deletes everything."""


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.sandbox", description=__doc__)
    parser.add_argument("--cloud-provider", choices=list(_WORLDS), default="aws")
    parser.add_argument("--rbac", type=Path, default=RBAC_MANIFEST)
    parser.add_argument("flags", nargs="*", help="further ones for nodetide, after --")
    options = parser.parse_args()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    print("Starting a control plane. The first start downloads it from conda-forge.", flush=True)
    try:
        _serve(_WORLDS[options.cloud_provider], options.rbac, options.flags)
    except KeyboardInterrupt:
        print("Stopped.")
    except (BinariesUnavailable, ProcessDied, OSError) as error:
        sys.exit(f"sandbox: {error}")


def _serve(new_world: Callable[[ControlPlane], Playground], rbac: Path, flags: list[str]) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="nodetide-sandbox-") as directory,
        ControlPlane(
            Path(directory), taints_new_nodes=True, more_controllers=["resourceclaim-controller"]
        ) as plane,
        new_world(plane) as world,
        _interruption_server(world) as server,
    ):
        plane.apply_rbac(rbac)
        world.install()
        env = _write_env(world, flags, f"http://127.0.0.1:{server.server_address[1]}")
        guide = _GUIDE.format(
            groups=", ".join(world.account.groups),
            env=shlex.quote(str(env)),
            spot=world.spot_word,
            directory=directory,
        )
        print(guide, flush=True)
        while True:
            world.check()
            server.handle_request()


def _interruption_server(world: Playground) -> SimpleXMLRPCServer:
    """What the `interrupt` command calls."""

    def interrupt(node: object, /) -> str:
        try:
            return world.interrupt(str(node))
        except BadInput as error:
            raise Fault(1, str(error)) from None

    server = SimpleXMLRPCServer(("127.0.0.1", 0), logRequests=False)
    server.register_function(interrupt, "interrupt")
    server.timeout = 1
    return server


def _write_env(world: Playground, flags: list[str], url: str) -> Path:
    """A file for the user's shell to source, and the command that it puts on the PATH."""
    plane = world.plane
    command = plane.directory / "interrupt"
    module = shlex.join(
        ["env", f"PYTHONPATH={ROOT}", sys.executable, "-m", "tools.sandbox.interrupt"]
    )
    command.write_text(f'#!/bin/sh\nSANDBOX_URL={url} exec {module} "$@"\n')
    command.chmod(0o700)
    variables = {
        **world.environment,
        "KUBECONFIG": str(plane.admin_kubeconfig),
        "NODETIDE_ARGS": shlex.join([*world.flags, *_FLAGS, *flags]),
        "AS_FUNCTION": f"--kubeconfig={plane.kubeconfig}",
        "EXAMPLES": str(EXAMPLES),
    }
    programs = f"{Path(sys.executable).parent}:{plane.kubectl.parent}:{plane.directory}"
    exports = [
        *(f"{name}={shlex.quote(value)}" for name, value in variables.items()),
        f'PATH={shlex.quote(programs)}:"$PATH"',
    ]
    env = plane.directory / "env"
    env.write_text("".join(f"export {each}\n" for each in exports))
    return env


if __name__ == "__main__":
    main()
