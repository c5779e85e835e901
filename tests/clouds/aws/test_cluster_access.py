import base64
import hmac
import os
from hashlib import sha256
from unittest import mock
from urllib.parse import parse_qs, parse_qsl, urlencode, urlsplit

import pytest
from botocore.auth import SigV4QueryAuth

from nodetide.clouds.aws.cluster_access import cluster_access
from nodetide.model.errors import Refused, TryLater
from nodetide.sandbox.aws.moto_account import AwsError
from tests.clouds.aws.stubbed import StubbedAws, encoded

PEM = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
CLUSTER = {"endpoint": "https://127.0.0.1:6443", "certificateAuthority": {"data": encoded(PEM)}}


def access(aws, cluster=CLUSTER):
    aws.answers["DescribeCluster"] = lambda _: {"cluster": cluster}
    return cluster_access("prod", aws.clients)


def url_of(token):
    prefix, _, text = token.partition(".")
    assert prefix == "k8s-aws-v1"
    assert "=" not in text
    return urlsplit(base64.urlsafe_b64decode(text + "==").decode())


def test_the_endpoint_and_authority_come_from_eks_and_the_token_needs_no_call(aws):
    found = access(aws)
    found.token()

    assert (found.server, found.ca_pem) == (CLUSTER["endpoint"], PEM)
    assert aws.calls == [("DescribeCluster", {"name": "prod"})]


def test_the_signature_covers_the_clusters_name_as_sts_will_check_it(aws):
    url = url_of(access(aws).token())
    query = dict(parse_qsl(url.query))
    signature = query.pop("X-Amz-Signature")

    canonical = [
        *("GET", "/", urlencode(sorted(query.items()))),
        *(f"host:{url.netloc}", "x-k8s-aws-id:prod", "", "host;x-k8s-aws-id"),
        sha256(b"").hexdigest(),
    ]
    scope = query["X-Amz-Credential"].partition("/")[2]
    digest = sha256("\n".join(canonical).encode()).hexdigest()
    signed = b"AWS4" + os.environ["AWS_SECRET_ACCESS_KEY"].encode()
    for text in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{query['X-Amz-Date']}\n{scope}\n{digest}"]:
        signed = hmac.digest(signed, text.encode(), "sha256")

    assert signature == signed.hex()
    assert (query["Action"], query["X-Amz-Expires"]) == ("GetCallerIdentity", "60")


@pytest.mark.parametrize(
    ("region", "suffix"),
    [("eu-west-1", "com"), ("us-gov-west-1", "com"), ("cn-north-1", "com.cn")],
)
def test_the_token_names_the_regions_own_sts_in_any_partition(region, suffix):
    url = url_of(access(StubbedAws(region)).token())

    assert url.netloc == f"sts.{region}.amazonaws.{suffix}"
    assert f"/{region}/sts/" in parse_qs(url.query)["X-Amz-Credential"][0]


def test_a_token_is_reused_and_then_renewed_before_eks_would_refuse_it(aws):
    token = access(aws).token
    signatures = []
    with mock.patch.object(SigV4QueryAuth, "add_auth") as sign:
        for seconds in (0, 5 * 60, 9 * 60):
            aws.clock.sleep(seconds)
            token()
            signatures.append(sign.call_count)

    assert signatures == [1, 1, 2]


def test_a_token_that_the_cluster_rejected_is_signed_anew(aws, monkeypatch):
    found = access(aws)
    found.token()
    signed = []
    monkeypatch.setattr("botocore.auth.SigV4QueryAuth.add_auth", lambda *_: signed.append(1))
    found.token()
    found.forget_token()
    found.token()
    assert signed == [1]


def test_new_credentials_are_used_at_once(aws):
    token = access(aws).token
    token()

    aws.clients.session.set_credentials("rotated", "secret", "session")

    assert parse_qs(url_of(token()).query)["X-Amz-Security-Token"] == ["session"]


def test_a_cluster_that_is_being_created_is_tried_later(aws):
    with pytest.raises(TryLater, match="its status is CREATING"):
        access(aws, {"status": "CREATING"})


def test_a_malformed_authority_is_refused(aws):
    with pytest.raises(Refused, match="not PEM"):
        access(aws, CLUSTER | {"certificateAuthority": {"data": "A"}})


def test_an_unknown_cluster_is_refused_by_name(aws):
    aws.fail("DescribeCluster", AwsError("ResourceNotFoundException", "No cluster found.", 404))

    with pytest.raises(Refused, match="cannot find cluster prdo"):
        cluster_access("prdo", aws.clients)
