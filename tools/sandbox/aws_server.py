"""The simulated AWS over HTTP on loopback, for other processes. It needs moto's server extra."""

import json
import re
from collections.abc import Iterable
from typing import Any

from moto.core.exceptions import ServiceException
from moto.core.request import Request
from moto.core.responses import ActionResult, BaseResponse
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wrappers import Response

from nodetide.sandbox.aws.moto_account import AwsError
from nodetide.sandbox.aws.simulated import SimulatedAws
from tools.sandbox.server_thread import ServerThread

_SIGNED_FOR = re.compile(r"/([a-z0-9-]+)/aws4_request")
# moto raises at SimulatePrincipalPolicy, which is all that nodetide asks of IAM.
_NO_IAM = (
    "<ErrorResponse><Error><Code>InvalidAction</Code>"
    "<Message>the sandbox has no IAM</Message></Error></ErrorResponse>"
)


class AwsServer(ServerThread):
    """moto's server, with the services that nodetide scales by answered by `aws`."""

    def __init__(self, aws: SimulatedAws) -> None:
        self._aws = aws
        self._moto = DomainDispatcherApplication(create_backend_app)
        super().__init__(
            make_server("127.0.0.1", 0, self._route, threaded=True, request_handler=_QuietHandler)
        )

    @property
    def environment(self) -> dict[str, str]:
        """What points an SDK here, and nowhere else."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "sandbox",
            "AWS_SECRET_ACCESS_KEY": "sandbox",
            "AWS_REGION": self._aws.region,
            "AWS_DEFAULT_REGION": self._aws.region,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def _route(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        signed = _SIGNED_FOR.search(environ.get("HTTP_AUTHORIZATION", ""))
        service = signed[1] if signed else ""
        application: Any = self._moto
        if service == "pricing":
            application = self._answer_pricing(Request(environ))
        elif service == "iam":
            application = Response(_NO_IAM, 400, content_type="text/xml")
        elif service in ("autoscaling", "ec2", "eks"):
            application = self._answer(service, Request(environ))
        body: Iterable[bytes] = application(environ, start_response)
        return body

    def _answer(self, service: str, request: Request) -> Response:
        """moto decodes the request and encodes the reply, in the service's own protocol."""
        codec: Any = BaseResponse(service)
        codec.automated_parameter_parsing = True
        codec.setup_class(request)
        result: object
        try:
            result = self._aws.serve(service, codec._get_action(), dict(codec.params))
        except AwsError as error:
            result = ServiceException(error.code, error.message)
        status, headers, body = codec.serialized(ActionResult(result))
        return Response(body, status, headers)

    def _answer_pricing(self, request: Request) -> Response:
        operation = request.headers["X-Amz-Target"].rpartition(".")[2]
        try:
            status, reply = 200, self._aws.serve("pricing", operation, json.loads(request.data))
        except AwsError as error:
            status, reply = error.status, {"__type": error.code, "message": error.message}
        return Response(json.dumps(reply), status, content_type="application/x-amz-json-1.1")


class _QuietHandler(WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Errors are still logged."""
