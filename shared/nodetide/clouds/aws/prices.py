"""Fetches list and spot prices in the background, so that slow pricing never delays a pass."""

import json
import logging
import statistics
import threading
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from nodetide.clouds.aws.api.clients import Clients, Json
from nodetide.model.errors import TryLater
from nodetide.model.groups import CapacityType, Group, Price

_log = logging.getLogger(__name__)

_REFRESH_AFTER: dict[CapacityType, float] = {"on-demand": 24 * 3600.0, "spot": 3600.0}
_RETRY_AFTER = 15 * 60.0
# Throttling passes quickly, and so does a call that was cut off when the function was frozen.
_RETRY_BUSY_AFTER = 60.0
# China's prices are in yuan. A rough rate keeps them comparable with the estimates.
_YUAN_PER_DOLLAR = 7.0
_PRODUCT = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}


class _Wanted(Struct, frozen=True):
    instance_type: str
    market: CapacityType
    zones: tuple[str, ...]


def pricing_region(region: str, partition: str) -> str | None:
    """The nearest region that serves this one's list prices, outside the sealed partitions."""
    if partition != "aws":
        return "cn-northwest-1" if partition == "aws-cn" else None
    if region.startswith(("eu-", "af-", "il-", "me-")):
        return "eu-central-1"
    return "ap-south-1" if region.startswith("ap-") else "us-east-1"


class Quotes:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        # The thread only sets single keys of these, so they need no lock.
        self._prices: dict[str, Price] = {}
        self._retry_at: dict[str, float] = {}
        """By price key, or by market where the service itself failed."""
        self._thread: threading.Thread | None = None

    def quote(
        self, groups: Sequence[Group], known: Mapping[str, Price], wait: float
    ) -> dict[str, Price]:
        wanted = {
            group.price_key(machine): _Wanted(
                machine.instance_type, group.capacity_type, tuple(zone.name for zone in group.zones)
            )
            for group in groups
            for machine in group.machines
        }
        if self._thread is None or not self._thread.is_alive():
            due = {key: each for key, each in wanted.items() if self._is_due(key, each, known)}
            if due:
                self._thread = threading.Thread(target=self._fetch_all, args=[due], daemon=True)
                self._thread.start()
        if self._thread is not None:
            self._thread.join(wait)
        return {key: price for key in wanted if (price := self._freshest(key, known))}

    def _freshest(self, key: str, known: Mapping[str, Price]) -> Price | None:
        prices = filter(None, (known.get(key), self._prices.get(key)))
        return max(prices, key=lambda price: price.quoted_at, default=None)

    def _is_due(self, key: str, wanted: _Wanted, known: Mapping[str, Price]) -> bool:
        if self._failed_lately(key) or self._failed_lately(wanted.market):
            return False
        price, now = self._freshest(key, known), self._clients.clock.now()
        return price is None or now - price.quoted_at >= _REFRESH_AFTER[wanted.market]

    def _failed_lately(self, key: str) -> bool:
        return self._clients.clock.now() < self._retry_at.get(key, 0.0)

    def _fetch_all(self, due: Mapping[str, _Wanted]) -> None:
        for key, wanted in due.items():
            if self._failed_lately(wanted.market) or not self._clients.has_time():
                continue
            now = self._clients.clock.now()
            try:
                price = self._fetch(wanted, now)
            except Exception as error:  # Whatever went wrong, the estimates will do.
                self._note_failure(wanted.market, error, now)
                continue
            if price is None:
                self._retry_at[key] = now + _RETRY_AFTER
            else:
                self._prices[key] = price
                self._retry_at.pop(wanted.market, None)

    def _note_failure(self, market: CapacityType, error: Exception, now: float) -> None:
        _log.warning("%s prices are not being refreshed: %s", market, error)
        is_temporary = isinstance(error, TryLater) and market not in self._retry_at
        self._retry_at[market] = now + (_RETRY_BUSY_AFTER if is_temporary else _RETRY_AFTER)

    def _fetch(self, wanted: _Wanted, now: float) -> Price | None:
        partition = self._clients.session.get_partition_for_region(self._clients.region)
        currency, per_dollar = ("CNY", _YUAN_PER_DOLLAR) if partition == "aws-cn" else ("USD", 1.0)
        if wanted.market == "spot":
            amount = self._spot_price(wanted, now)
            return Price(amount / per_dollar, "spot-history", now) if amount else None
        endpoint = pricing_region(self._clients.region, partition)
        amount = self._list_price(wanted.instance_type, endpoint, currency) if endpoint else None
        return Price(amount / per_dollar, "list", now) if amount else None

    def _list_price(self, instance_type: str, endpoint: str, currency: str) -> float | None:
        fields = _PRODUCT | {"regionCode": self._clients.region, "instanceType": instance_type}
        filters = [{"Type": "TERM_MATCH", "Field": key, "Value": fields[key]} for key in fields]
        pages = self._pages(
            "pricing:GetProducts", endpoint, ServiceCode="AmazonEC2", Filters=filters
        )
        amounts = (
            float(dimension["pricePerUnit"].get(currency, 0))
            for page in pages
            for product in page.get("PriceList", [])
            for term in json.loads(product)["terms"].get("OnDemand", {}).values()
            for dimension in term["priceDimensions"].values()
        )
        return next(filter(None, amounts), None)

    def _spot_price(self, wanted: _Wanted, now: float) -> float | None:
        # A start time of now asks for the one price that is in force in each zone.
        pages = self._pages(
            "ec2:DescribeSpotPriceHistory",
            self._clients.region,
            InstanceTypes=[wanted.instance_type],
            ProductDescriptions=["Linux/UNIX", "Linux/UNIX (Amazon VPC)"],
            StartTime=datetime.fromtimestamp(now, UTC),
        )
        history = [entry for page in pages for entry in page.get("SpotPriceHistory", [])]
        latest = {
            entry["AvailabilityZone"]: float(entry["SpotPrice"])
            for entry in sorted(history, key=lambda entry: entry["Timestamp"])
            if entry["AvailabilityZone"] in wanted.zones
        }
        return round(statistics.fmean(latest.values()), 6) if latest else None

    def _pages(self, action: str, region: str, **parameters: Any) -> Iterator[Json]:
        """Yields a call's pages, without retries: only the pass's thread may sleep."""
        while True:
            page = self._clients.attempt(action, "fetch prices", region, **parameters)
            yield page
            if not page.get("NextToken"):
                return
            parameters["NextToken"] = page["NextToken"]
