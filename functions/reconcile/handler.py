"""The scheduled function: gives waiting pods nodes, and removes the nodes nobody needs."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from nodetide.runtime.entrypoints import aws_lambda


def handle(event: dict[str, Any], context: LambdaContext) -> object:
    return aws_lambda.reconcile(event, context)
