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
from tools.sandbox import commands
from tools.sandbox.control_plane import ControlPlane
from tools.sandbox.playground import AwsPlayground, OciPlayground, Playground
from tools.sandbox.processes import ProcessDied

_WORLDS: dict[str, Callable[[ControlPlane], Playground]] = {
    "aws": AwsPlayground,
    "oci": OciPlayground,
}
_FLAGS = (
    "--balance-similar-node-groups",
    "--enable-provisioning-requests",
    "--capacity-buffer-controller-enabled",
    "--capacity-buffer-pod-injection-enabled",
    # Short timers, so that nobody waits ten minutes to see a node removed.
    "--scan-interval=2s",
    "--scale-down-unneeded-time=10s",
    "--scale-down-delay-after-add=10s",
    "--node-delete-delay-after-taint=1s",
    "--replace-min-node-age=0s",
)
_GREETING = """\
The sandbox is up, with the empty groups {groups}.
To point another terminal at it, as the administrator, paste:
  . {env}

There you can follow docs/tutorial.md, or use:
  nodetide run "$AS_FUNCTION"   run nodetide, with the function's RBAC
  kubectl apply -f examples/X   {examples}
  interrupt NODE                reclaim a {spot} node
  new-image                     make every group launch a new image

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
        _command_server(world) as server,
    ):
        plane.apply_rbac(rbac)
        world.install()
        env = _write_env(world, flags, f"http://127.0.0.1:{server.server_address[1]}")
        greeting = _GREETING.format(
            groups=", ".join(world.account.groups),
            env=shlex.quote(str(env)),
            examples=", ".join(sorted(each.name for each in EXAMPLES.glob("*.yaml"))),
            spot=world.spot_word,
            directory=directory,
        )
        print(greeting, flush=True)
        while True:
            world.check()
            server.handle_request()


def _command_server(world: Playground) -> SimpleXMLRPCServer:
    """Returns the server that commands.py calls."""

    def interrupt(node: object, /) -> str:
        try:
            return world.interrupt(str(node))
        except BadInput as error:
            raise Fault(1, str(error)) from None

    server = SimpleXMLRPCServer(("127.0.0.1", 0), logRequests=False, allow_none=True)
    server.register_function(interrupt, "interrupt")
    server.register_function(world.new_image, "new_image")
    server.timeout = 1
    return server


def _write_env(world: Playground, flags: list[str], url: str) -> Path:
    """Writes a file for the user's shell to source, and the commands that it puts on the PATH."""
    plane = world.plane
    module = ["env", f"PYTHONPATH={ROOT}", f"SANDBOX_URL={url}", sys.executable, "-m"]
    for name in commands.DESCRIPTIONS:
        script = plane.directory / name
        script.write_text(
            f'#!/bin/sh\nexec {shlex.join([*module, commands.__name__, name])} "$@"\n'
        )
        script.chmod(0o700)
    variables = {
        **world.environment,
        "KUBECONFIG": str(plane.admin_kubeconfig),
        "NODETIDE_ARGS": shlex.join([*world.flags, *_FLAGS, *flags]),
        "AS_FUNCTION": f"--kubeconfig={plane.kubeconfig}",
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
