"""The commands that the sandbox puts on the PATH. Each asks its simulated cloud to do something."""

import argparse
import json
import os
import subprocess
import sys
from xmlrpc.client import Fault, ServerProxy

DESCRIPTIONS = {
    "interrupt": "Reclaims a spot or preemptible node, with two minutes' notice.",
    "new-image": "Makes every group launch a new image.",
}


def main() -> None:
    command, *arguments = sys.argv[1:]
    parser = argparse.ArgumentParser(command, description=DESCRIPTIONS[command])
    if command == "interrupt":
        parser.add_argument("node", help="NAME or node/NAME")
    options = parser.parse_args(arguments)
    sandbox = ServerProxy(os.environ["SANDBOX_URL"])
    try:
        if command == "interrupt":
            sys.exit(_interrupt(sandbox, options.node.removeprefix("node/")))
        sandbox.new_image()
        print("Every group now launches a new image.")
    except Fault as error:
        sys.exit(f"{command}: {error.faultString}")
    except OSError as error:
        sys.exit(f"{command}: the sandbox does not answer: {error}")


def _interrupt(sandbox: ServerProxy, node: str) -> int:
    """Delivers the notice to the lifecycle function, prints its log, and returns its status."""
    event = str(sandbox.interrupt(node))
    print(f"The cloud reclaims {node} in two minutes. Invoking the lifecycle function:", flush=True)
    invoke = [
        "nodetide",
        "invoke",
        "lifecycle",
        "-",
        os.environ["AS_FUNCTION"],
        "--watch-seconds=0",
    ]
    done = subprocess.run(invoke, input=event, capture_output=True, text=True, check=False)
    for line in done.stderr.splitlines():
        print(" ", json.loads(line)["message"] if line.startswith("{") else line)
    return done.returncode


if __name__ == "__main__":
    main()
