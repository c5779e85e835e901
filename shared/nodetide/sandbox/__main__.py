"""`make sandbox`: a local cluster and cloud account to play with, until interrupted."""

import argparse
import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from nodetide.model import keys
from nodetide.sandbox import manifests
from nodetide.sandbox.aws.instances import NodeProfile
from nodetide.sandbox.binaries import BinariesUnavailable
from nodetide.sandbox.control_plane import RBAC_MANIFEST, ControlPlane
from nodetide.sandbox.live import LiveCloud, LiveOciWorld, LiveWorld
from nodetide.sandbox.processes import ProcessDied

_FLAGS = (
    "--balance-similar-node-groups",
    "--scale-down-unneeded-time=20s",
    "--scale-down-delay-after-add=20s",
)
_NODE = NodeProfile(join_seconds=0, not_ready_seconds=2)
"""Long enough for --steer-placement to hold it."""
_GUIDE = """\
The sandbox is up, with the empty groups {groups}.
In another terminal, paste this. You are the administrator; $AS_FUNCTION has the shipped RBAC.

{exports}

Then try:

  kubectl scale deployment web --replicas=12
  nodetide plan                                  # what a pass would do, and why
  nodetide run "$AS_FUNCTION" --once --watch-seconds=0
  kubectl get nodes -L {zone}
  kubectl scale deployment web --replicas=2
  nodetide run "$AS_FUNCTION"                    # until Ctrl-C; idle nodes go within a minute

The control plane's logs are in {directory}. Ctrl-C here stops and deletes everything."""


def main() -> None:
    parser = argparse.ArgumentParser("python -m nodetide.sandbox", description=__doc__)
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


def _aws_world(plane: ControlPlane) -> LiveWorld:
    world = LiveWorld(plane)
    for zone in "abc":
        world.aws.add_group(f"general-{zone}", zones=zone, node=_NODE)
    return world


def _oci_world(plane: ControlPlane) -> LiveOciWorld:
    world = LiveOciWorld(plane)
    for domain in "123":
        world.oci.add_pool(f"general-{domain}", domains=domain, node=_NODE)
    world.add_virtual_nodes(2)
    return world


_WORLDS: dict[str, Callable[[ControlPlane], LiveCloud]] = {"aws": _aws_world, "oci": _oci_world}


def _serve(new_world: Callable[[ControlPlane], LiveCloud], rbac: Path, flags: list[str]) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="nodetide-sandbox-") as directory,
        ControlPlane(Path(directory), taints_new_nodes=True) as plane,
        new_world(plane) as world,
    ):
        plane.apply_rbac(rbac)
        spread = [manifests.spread("web", keys.ZONE)]
        web = manifests.workload(
            "web", 0, kind="Deployment", cpu="1", memory="1Gi", topologySpreadConstraints=spread
        )
        plane.admin.apply([web])
        guide = _GUIDE.format(
            groups=", ".join(world.account.groups),
            exports="\n".join(f"  export {each}" for each in _exports(world, flags)),
            zone=keys.ZONE,
            directory=directory,
        )
        print(guide, flush=True)
        while True:
            world.check()
            time.sleep(1)


def _exports(world: LiveCloud, flags: list[str]) -> list[str]:
    plane = world.plane
    variables = {
        **world.environment,
        "KUBECONFIG": str(plane.admin_kubeconfig),
        "NODETIDE_ARGS": shlex.join([*world.flags, *_FLAGS, *flags]),
        "AS_FUNCTION": f"--kubeconfig={plane.kubeconfig}",
    }
    programs = f"{Path(sys.executable).parent}:{plane.kubectl.parent}"
    return [
        *(f"{name}={shlex.quote(value)}" for name, value in variables.items()),
        f'PATH={shlex.quote(programs)}:"$PATH"',
    ]


if __name__ == "__main__":
    main()
