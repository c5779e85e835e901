"""`make invoke-remote CLOUD=oci`: calls the deployed function, and shows what it answers."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import oci

from nodetide.clouds.oci.events import parse_event
from nodetide.model.errors import BadInput
from nodetide.runtime.entrypoints.oci_function import RETURN_ERROR
from tools.deploy.command_line import invoke_parser, one_line_errors
from tools.deploy.inputs import read_event
from tools.deploy.oci.stack import OciStack
from tools.deploy.verification import FunctionFailed

# The default would time out after a minute.
_TIMEOUTS = (10, 310)


def main(arguments: Sequence[str]) -> None:
    options = invoke_parser("make invoke-remote CLOUD=oci").parse_args(arguments)
    with one_line_errors():
        event = read_event(options.event, sample="events/oci-tick.json")
        parse_event(event)  # Refuses here what the function would.
        assert isinstance(event, dict)
        stack = OciStack.from_options(options)
        stack.open()
        outputs = stack.outputs()
        if "function_id" not in outputs:
            raise BadInput(
                f"{stack.name} is not deployed: run make deploy CLOUD=oci CLUSTER={stack.cluster}"
            )
        print(f"Invoking {stack.name}, which may take two minutes.", file=sys.stderr)
        print(invoke(stack, outputs, event))


def invoke(stack: OciStack, outputs: Mapping[str, Any], event: Mapping[str, Any]) -> str:
    """Returns the function's answer. Raises its error as FunctionFailed if it ran and failed."""
    client = stack.client(
        oci.functions.FunctionsInvokeClient,
        outputs["invoke_endpoint"],
        timeout=_TIMEOUTS,
        retry_strategy=oci.retry.NoneRetryStrategy(),
    )
    body = json.dumps({**event, RETURN_ERROR: True})
    with stack.calling(f"invoke {stack.name}", "use fn-invocation"):
        answer = str(
            client.invoke_function(outputs["function_id"], invoke_function_body=body).data.text
        )
        error = json.loads(answer).get("error")
    if error:
        raise FunctionFailed(f"{stack.name} ran and failed: {error}")
    return answer


if __name__ == "__main__":
    main(sys.argv[1:])
