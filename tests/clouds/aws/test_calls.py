"""Over HTTP, because stubs answer before botocore's retries and parsers run."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from botocore.exceptions import ClientError

from nodetide.clouds.aws.api.clients import Clients
from nodetide.clouds.aws.api.failures import translate
from nodetide.clouds.aws.cloud import AwsCloud
from nodetide.clouds.aws.cluster_access import cluster_access
from nodetide.model.errors import Refused, TryLater
from nodetide.sandbox.clock import SimulatedClock
from nodetide.settings import parse_settings
from tests.clouds.aws.stubbed import DISCOVERY, new_session

HANG_UP = None


def error(status, code, message="Something happened."):
    detail = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return status, f"<ErrorResponse>{detail}</ErrorResponse>"


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests += 1
        if self.server.reply is not HANG_UP:
            status, body = self.server.reply
            self.send_response_only(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    do_GET = do_POST = answer


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = 0
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "10")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def clients(server):
    return Clients(SimulatedClock(), new_session())


@pytest.fixture
def cloud(clients):
    return AwsCloud(parse_settings([DISCOVERY]), clients.clock, clients)


@pytest.mark.parametrize(
    "write", [lambda cloud: cloud.grow("g", 2), lambda cloud: cloud.terminate("g", "i-1")]
)
@pytest.mark.parametrize(
    ("reply", "raised", "cause"),
    [
        (error(400, "Throttling"), TryLater, "Throttling"),
        (error(400, "ScalingActivityInProgress"), TryLater, "ScalingActivityInProgress"),
        (error(503, "ServiceUnavailable"), TryLater, "ServiceUnavailable"),
        ((502, "<html><body>Bad gateway</body></html>"), TryLater, "502"),
        (HANG_UP, TryLater, "closed"),
        (error(400, "ValidationError", "too\nlarge"), Refused, "too large"),
        (error(403, "AccessDenied"), Refused, "allow autoscaling:"),
        (error(403, "ExpiredToken"), Refused, "ExpiredToken"),
    ],
)
def test_a_write_is_sent_once_and_fails_in_one_line(server, cloud, write, reply, raised, cause):
    server.reply = reply

    with pytest.raises(raised, match=cause) as caught:
        write(cloud)

    assert server.requests == 1
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(("code", "requests"), [("Throttling", 5), ("ValidationError", 1)])
def test_a_read_is_repeated_only_if_that_can_help(server, cloud, code, requests):
    server.reply = error(400, code)

    with pytest.raises((TryLater, Refused), match=code):
        cloud.read_fleet()

    assert server.requests == requests


@pytest.mark.parametrize("body", ["", "<html><p>Sign in</p></html>", "<Describe><Auto", "{}"])
def test_a_reply_that_is_not_from_aws_is_never_an_empty_list(server, clients, cloud, body):
    server.reply = (200, body)

    with pytest.raises(TryLater, match="not from AWS"):
        cloud.read_fleet()
    with pytest.raises(TryLater, match="not from AWS"):
        clients.read_all("ec2:DescribeInstanceTypes", "look", "InstanceTypes")
    with pytest.raises(TryLater, match="not from AWS"):
        cluster_access("prod", clients)


@pytest.mark.parametrize("content", ["<imagesSet/>", "<requestId>1</requestId>"])
def test_an_empty_list_from_aws_is_one(server, clients, content):
    server.reply = (200, f"<DescribeImagesResponse>{content}</DescribeImagesResponse>")

    assert clients.read_all("ec2:DescribeImages", "look", "Images") == []


def test_every_modelled_error_is_translated_by_whether_waiting_helps():
    session, passing = new_session(), set()
    for service, operation in [
        ("autoscaling", "DescribeAutoScalingGroups"),
        ("autoscaling", "SetDesiredCapacity"),
        ("autoscaling", "TerminateInstanceInAutoScalingGroup"),
        ("eks", "DescribeCluster"),
        ("eks", "DescribeNodegroup"),
    ]:
        for shape in session.get_service_model(service).operation_model(operation).error_shapes:
            status = {"HTTPStatusCode": shape.metadata["error"]["httpStatusCode"]}
            reply = {"Error": {"Code": shape.error_code}, "ResponseMetadata": status}
            if isinstance(translate(ClientError(reply, operation), operation, "look"), TryLater):
                passing.add(shape.error_code)

    assert passing == {
        "ResourceContention",
        "ScalingActivityInProgress",
        "ServerException",
        "ServiceUnavailableException",
    }


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"AWS_DEFAULT_REGION": None}, "no AWS region"),
        ({"AWS_REGION": "us east"}, "us east"),
        ({"AWS_PROFILE": "absent"}, "absent"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1 9"}, "Invalid endpoint"),
        ({"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, "no AWS credentials"),
        ({"AWS_SECRET_ACCESS_KEY": None}, "AWS_SECRET_ACCESS_KEY"),
    ],
)
def test_a_faulty_environment_is_refused_by_its_cause(server, monkeypatch, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name)

    with pytest.raises(Refused, match=cause):
        AwsCloud(parse_settings([DISCOVERY]), SimulatedClock()).read_fleet()
    assert server.requests == 0


def test_aws_region_comes_before_the_default_region(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")

    assert Clients(SimulatedClock()).region == "eu-west-1"
