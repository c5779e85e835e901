"""Has the sandbox's cloud end a spot or preemptible node, and gives nodetide the notice."""

import argparse
import os
import subprocess
import sys
from xmlrpc.client import Fault, ServerProxy


def main() -> None:
    parser = argparse.ArgumentParser("interrupt", description=__doc__)
    parser.add_argument("node", help="NAME or node/NAME")
    node = parser.parse_args().node.removeprefix("node/")
    try:
        event = ServerProxy(os.environ["SANDBOX_URL"]).interrupt(node)
    except Fault as error:
        sys.exit(f"interrupt: {error.faultString}")
    except OSError as error:
        sys.exit(f"interrupt: the sandbox does not answer: {error}")
    print(f"The cloud ends {node} in two minutes. Invoking the lifecycle function:", flush=True)
    invoke = ["nodetide", "invoke", "lifecycle", "-", os.environ["AS_FUNCTION"]]
    invoked = subprocess.run([*invoke, "--watch-seconds=0"], input=str(event).encode(), check=False)
    sys.exit(invoked.returncode)


if __name__ == "__main__":
    main()
