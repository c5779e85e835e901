"""The scheduled function: scales up for pending pods, and removes unneeded nodes."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from nodetide.runtime.entrypoints import aws_lambda


def handle(event: dict[str, Any], context: LambdaContext) -> object:
    return aws_lambda.reconcile(event, context)
