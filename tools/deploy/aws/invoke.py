"""`make invoke-remote`: calls the function that takes an event, and shows what it answers."""

import base64
import json
import sys
from collections.abc import Sequence
from typing import Any

from botocore.config import Config
from botocore.exceptions import ClientError

from nodetide.model.errors import BadInput, Refused
from nodetide.runtime.entrypoints.aws_lambda import check_event, check_scheduled_event
from tools.deploy.aws.stack import Stack
from tools.deploy.command_line import invoke_parser, one_line_errors
from tools.deploy.inputs import read_event

# The default would time out after a minute, and then invoke the function again.
_LONG_TIMEOUT = Config(read_timeout=910, retries={"total_max_attempts": 1}, tcp_keepalive=True)


def main(arguments: Sequence[str]) -> None:
    options = invoke_parser("make invoke-remote").parse_args(arguments)
    with one_line_errors():
        event = read_event(options.event, sample="events/schedule.json")
        invoke(Stack.from_options(options), event)


def _output_naming_function_for(event: object) -> str:
    try:
        check_scheduled_event(event)
    except BadInput:
        check_event(event)  # Refuses here what neither function would take.
        return "LifecycleFunctionName"
    return "ReconcileFunctionName"


def invoke(stack: Stack, event: object) -> dict[str, Any]:
    """Prints the end of the log and the answer. Raises the function's error as Refused."""
    output = _output_naming_function_for(event)
    deployed = stack.deployed()
    function = deployed and deployed.outputs.get(output)
    if not function:
        raise BadInput(
            f"{stack.name} is not deployed in {stack.session.region_name}: "
            f"run make deploy CLUSTER={stack.cluster}"
        )
    print(f"Invoking {function}, which may take two minutes.", file=sys.stderr)
    try:
        reply = stack.session.client("lambda", config=_LONG_TIMEOUT).invoke(
            FunctionName=function, Payload=json.dumps(event), LogType="Tail"
        )
    except ClientError as error:
        raise Refused(f"{function} cannot be invoked: {error}") from error
    # The tail is the log's last 4 KB, and may begin inside a character.
    print(base64.b64decode(reply["LogResult"]).decode(errors="replace"), file=sys.stderr)
    text = reply["Payload"].read().decode()
    print(text)
    answer: dict[str, Any] = json.loads(text)
    if "FunctionError" in reply:
        raise Refused(f"{function} failed: {answer.get('errorMessage', text)}")
    if answer.get("batchItemFailures"):
        raise Refused(f"{function} failed on some of the batch's messages: its log says why")
    return answer


if __name__ == "__main__":
    main(sys.argv[1:])
