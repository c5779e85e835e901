"""A private account in moto, reached without patching the process and without a socket."""

import itertools
import os
from contextvars import ContextVar
from functools import cache
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import botocore.session
from botocore import xform_name
from botocore.awsrequest import AWSPreparedRequest, AWSResponse
from botocore.config import Config
from botocore.exceptions import ClientError
from moto.autoscaling.models import autoscaling_backends
from moto.core.botocore_stubber import BotocoreStubber, MockRawResponse
from moto.ec2.models import ec2_backends
from moto.eks.models import eks_backends

from nodetide.sandbox.objects import Json

ACCOUNT_HEADER = "x-moto-account-id"

_accounts = itertools.count(100_000_000_001)
_caller: ContextVar["MotoAccount"] = ContextVar("caller")
_SAME_FOR_ALL_ACCOUNTS = ("DescribeInstanceTypes", "DescribeAvailabilityZones")
_catalogue: dict[str, Json] = {}


class AwsError(Exception):
    """An error reply. Raised from a fault, it reaches the caller as AWS would send it."""

    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message
        self.status = status


def invalid(message: str) -> AwsError:
    """Auto Scaling has this one error code for nearly everything."""
    return AwsError("ValidationError", message)


def throttling() -> AwsError:
    return AwsError("Throttling", "Rate exceeded")


def is_write(operation: str) -> bool:
    return not operation.startswith(("Describe", "Get", "List"))


@cache
def offline_session() -> botocore.session.Session:
    """Ignores the user's profiles. It is shared because it holds the loaded service models."""
    unset = (None, None, None, None)
    nothing = (None, None, os.devnull, None)
    # The defaults mode "auto" would ask the instance metadata service where this runs.
    legacy = (None, None, "legacy", None)
    session = botocore.session.Session(
        {
            "profile": unset,
            "config_file": nothing,
            "credentials_file": nothing,
            "defaults_mode": legacy,
        }
    )
    session.set_credentials("sandbox", "sandbox")
    return session


def offline_client(service: str, region: str) -> Any:
    """A client with dummy credentials and a closed loopback port, for a handler to answer."""
    config = Config(
        retries={"total_max_attempts": 1, "mode": "standard"},
        proxies={},
    )
    create: Any = offline_session().create_client
    return create(service, region, endpoint_url="http://127.0.0.1:9", config=config)


class MotoAccount:
    """Reads are remembered until the next write to their service, so never edit a reply."""

    def __init__(self, region: str) -> None:
        self.region = region
        self.id = str(next(_accounts))
        self._replies: dict[str, dict[str, Json]] = {}
        # moto's hundreds of stock images take longer to load than a whole test takes to run.
        with mock.patch("moto.settings.ec2_load_default_amis", return_value=False):
            self.ec2: Any = ec2_backends[self.id][region]

    def close(self) -> None:
        for backends in (autoscaling_backends, ec2_backends, eks_backends):
            backends.pop(self.id, None)

    def call(self, service: str, operation: str, **params: Any) -> Json:
        if is_write(operation):
            self._replies.pop(service, None)
            return self._send(service, operation, params)
        is_public = operation in _SAME_FOR_ALL_ACCOUNTS
        replies = _catalogue if is_public else self._replies.setdefault(service, {})
        key = f"{self.region}{operation}{params}"
        if key not in replies:
            replies[key] = self._send(service, operation, params)
        return replies[key]

    def _send(self, service: str, operation: str, params: Json) -> Json:
        _caller.set(self)
        client = _moto_client(service, self.region)
        try:
            reply: Json = getattr(client, xform_name(operation))(**params)
        except ClientError as error:
            detail, status = error.response["Error"], error.response["ResponseMetadata"]
            raise AwsError(detail["Code"], detail["Message"], status["HTTPStatusCode"]) from error
        del reply["ResponseMetadata"]
        return reply


@cache
def _moto_client(service: str, region: str) -> Any:
    """Shared by all accounts, being slow to make."""
    client = offline_client(service, region)
    client.meta.events.register("before-send", _answer)
    return client


def _answer(request: AWSPreparedRequest, event_name: str, **_: object) -> AWSResponse:
    account = _caller.get()
    # moto picks the service by the host name, which is only ever matched, never dialled.
    host = f"{event_name.split('.')[1].replace('-', '')}.{account.region}.amazonaws.com"
    request.url = urlsplit(request.url)._replace(scheme="https", netloc=host).geturl()
    request.headers[ACCOUNT_HEADER] = account.id
    reply: Any = BotocoreStubber().process_request(request)
    status, headers, body = reply
    return AWSResponse(request.url, status, headers, MockRawResponse(body))
