"""Plausible, invented prices: moto has no Pricing API, and one constant for all spot prices."""

import json
import zlib
from datetime import UTC, datetime

from nodetide.model.clock import Clock
from nodetide.sandbox.aws.launcher import Launcher
from nodetide.sandbox.objects import Json

_USD_PER_CPU = 0.034
_USD_PER_GIB = 0.0035
_USD_PER_GPU = 0.334
_ARM_DISCOUNT = 0.8


class Prices:
    def __init__(self, launcher: Launcher, clock: Clock) -> None:
        self._launcher = launcher
        self._clock = clock

    def on_demand(self, type_name: str) -> float:
        described = self._launcher.instance_type(type_name)
        price: float = (
            described["VCpuInfo"]["DefaultVCpus"] * _USD_PER_CPU
            + described["MemoryInfo"]["SizeInMiB"] / 1024 * _USD_PER_GIB
            + sum(gpu["Count"] for gpu in described.get("GpuInfo", {}).get("Gpus", ()))
            * _USD_PER_GPU
        )
        is_arm = "arm64" in described["ProcessorInfo"]["SupportedArchitectures"]
        return round(price * _ARM_DISCOUNT if is_arm else price, 4)

    def spot(self, type_name: str, zone: str) -> float:
        """Between 30% and 45% of the on-demand price, fixed for each type and zone."""
        percent = 30 + zlib.crc32(f"{type_name}/{zone}".encode()) % 16
        return round(self.on_demand(type_name) * percent / 100, 4)

    def get_products(self, params: Json) -> Json:
        fields = {each["Field"]: each["Value"] for each in params["Filters"]}
        price = {
            "unit": "Hrs",
            "pricePerUnit": {"USD": str(self.on_demand(fields["instanceType"]))},
        }
        product = {
            "serviceCode": "AmazonEC2",
            "product": {"productFamily": "Compute Instance", "attributes": fields},
            "terms": {"OnDemand": {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": price}}}},
        }
        return {"FormatVersion": "aws_v1", "PriceList": [json.dumps(product)]}

    def describe_spot_price_history(self, params: Json) -> Json:
        history = [
            {
                "AvailabilityZone": zone,
                "InstanceType": type_name,
                "ProductDescription": "Linux/UNIX",
                "SpotPrice": f"{self.spot(type_name, zone):.6f}",
                "Timestamp": datetime.fromtimestamp(self._clock.now(), UTC),
            }
            for type_name in params["InstanceTypes"]
            for zone in self._launcher.zone_ids()
            if params.get("AvailabilityZone", zone) == zone
        ]
        return {"SpotPriceHistory": history}
