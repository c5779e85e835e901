import json
import threading
from datetime import timedelta

import pytest

from nodetide.clouds.aws.prices import pricing_region
from nodetide.model.groups import Price
from nodetide.sandbox.aws.moto_account import AwsError
from tests.clouds.aws.stubbed import CREATED, StubbedAws, new_session

KEY = "m5.xlarge/on-demand"
SPOT = {"InstanceMarketOptions": {"MarketType": "spot"}}
UNTIL_DONE = 30


def products(*amounts, currency="USD"):
    dimensions = [{"priceDimensions": {"a": {"pricePerUnit": {currency: n}}}} for n in amounts]
    return {"PriceList": [json.dumps({"terms": {"OnDemand": {"b": each}}}) for each in dimensions]}


def spot(zone, price, hours_old=0):
    at = CREATED - timedelta(hours=hours_old)
    return {"AvailabilityZone": f"us-east-1{zone}", "SpotPrice": price, "Timestamp": at}


def quoting(aws):
    cloud = aws.cloud()
    groups = cloud.read_fleet().groups
    return lambda known=(), wait=UNTIL_DONE: cloud.quote(groups, dict(known), wait)


@pytest.fixture
def quote(aws):
    aws.add_group()
    aws.answers["GetProducts"] = lambda _: products("0.0000", "0.1920")
    return quoting(aws)


def test_the_list_price_is_that_of_shared_linux_in_this_region(aws, quote):
    assert quote() == {KEY: Price(0.192, "list", aws.clock.now())}
    filters = {each["Field"]: each["Value"] for each in aws.sent("GetProducts")[0]["Filters"]}
    wanted = {"regionCode": "us-east-1", "operatingSystem": "Linux", "tenancy": "Shared"}
    assert filters.items() >= (wanted | {"instanceType": "m5.xlarge"}).items()


def test_a_price_on_a_later_page_is_found(aws, quote):
    empty = {"PriceList": [], "NextToken": "2"}
    aws.answers["GetProducts"] = lambda sent: products("0.2") if "NextToken" in sent else empty

    assert quote()[KEY].usd_per_hour == 0.2


def test_a_spot_price_is_the_mean_of_the_latest_in_the_groups_zones(aws):
    aws.add_group(data=SPOT, AvailabilityZones=["us-east-1a", "us-east-1b"])
    history = [spot("a", "0.06"), spot("a", "0.5", 3), spot("b", "0.08"), spot("c", "0.9")]
    aws.answers["DescribeSpotPriceHistory"] = lambda _: {"SpotPriceHistory": history}

    assert quoting(aws)() == {
        "m5.xlarge/spot/us-east-1a/us-east-1b": Price(0.07, "spot-history", aws.clock.now())
    }


def test_a_stored_price_spares_the_call_until_it_is_a_day_old(aws, quote):
    known = {KEY: Price(0.3, "list", aws.clock.now())}
    assert quote(known) == known
    assert not aws.sent("GetProducts")

    aws.clock.sleep(24 * 3600)

    assert quote(known)[KEY].usd_per_hour == 0.192


def test_a_pass_goes_on_while_pricing_hangs_and_a_later_one_gets_the_price(aws, quote):
    released = threading.Event()
    aws.answers["GetProducts"] = lambda _: released.wait(UNTIL_DONE) and products("0.192")

    assert quote(wait=0) == quote(wait=0) == {}
    released.set()

    assert quote()[KEY].usd_per_hour == 0.192
    assert aws.counts()["GetProducts"] == 1


def test_a_refusal_keeps_the_stale_price_and_is_logged_once(aws, quote, caplog):
    aws.fail("GetProducts", AwsError("AccessDeniedException", "no"))
    stale = {KEY: Price(0.3, "list", 1.0)}

    assert quote(stale) == stale
    aws.clock.sleep(600)
    assert quote(stale) == stale

    (message,) = caplog.messages
    assert "allow pricing:GetProducts" in message


def test_a_passing_failure_is_retried_in_a_minute_and_a_lasting_one_seldom(aws, quote):
    aws.fail("GetProducts", AwsError("ThrottlingException", "slow down"))
    calls = []
    for _ in range(18):
        quote()
        calls.append(aws.counts()["GetProducts"])
        aws.clock.sleep(60)

    assert calls == [1, *[2] * 15, 3, 3]


@pytest.mark.parametrize("listed", [[], ["not json"], ["{}"], products("0")["PriceList"]])
def test_a_missing_or_malformed_price_leaves_the_estimate(aws, quote, listed):
    aws.answers["GetProducts"] = lambda _: {"PriceList": listed}

    assert quote() == quote() == {}
    assert aws.counts()["GetProducts"] == 1


def test_failing_list_prices_do_not_stop_spot_prices(aws):
    aws.add_group("a")
    aws.add_group("b", data=SPOT)
    aws.fail("GetProducts", AwsError("AccessDeniedException", "no"))
    aws.answers["DescribeSpotPriceHistory"] = lambda _: {"SpotPriceHistory": [spot("a", "0.06")]}

    assert list(quoting(aws)()) == ["m5.xlarge/spot/us-east-1a"]


def test_estimates_rank_spot_below_on_demand_below_larger_below_gpus(aws):
    aws.add_group("a", data=SPOT)
    for name, instance_type in {"b": "m5.xlarge", "c": "m5.2xlarge", "d": "g4dn.2xlarge"}.items():
        aws.add_group(name, instance_type)

    prices = [group.machines[0].estimated_usd_per_hour for group in aws.fleet().groups]

    assert prices == sorted(set(prices))


@pytest.mark.parametrize("partition", ["aws", "aws-cn"])
def test_every_region_is_sent_to_one_that_serves_prices(partition):
    session = new_session()
    regions = session.get_available_regions("ec2", partition)

    chosen = {pricing_region(region, partition) for region in regions}

    assert chosen == set(session.get_available_regions("pricing", partition))


def test_chinas_prices_are_converted_from_yuan():
    aws = StubbedAws("cn-north-1")
    aws.add_group()
    aws.answers["GetProducts"] = lambda _: products("1.4", currency="CNY")

    assert quoting(aws)()[KEY].usd_per_hour == pytest.approx(0.2)
    assert aws.regions["GetProducts"] == "cn-northwest-1"


def test_govcloud_has_no_list_prices_to_ask_for():
    aws = StubbedAws("us-gov-west-1")
    aws.add_group()

    assert quoting(aws)() == {}
    assert not aws.sent("GetProducts")
