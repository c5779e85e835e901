"""The endpoint overrides in a cloud config. Cluster Autoscaler reads nothing else there."""

import re
from typing import NamedTuple

from nodetide.clouds.cloud_config import CloudConfig
from nodetide.model.errors import BadInput

_KEYS = ("Service", "Region", "URL", "SigningRegion")
_URL = re.compile(r"https?://[\w.-]+(:[0-9]{1,5})?(/\S*)?")


class Endpoint(NamedTuple):
    url: str | None
    signing_region: str


Endpoints = dict[tuple[str, str], Endpoint]
"""By service and region."""


def endpoints_in(config: CloudConfig) -> Endpoints:
    endpoints: Endpoints = {}
    for section, values in config.sections().items():
        if not section.lower().startswith("serviceoverride"):
            continue
        given = {key: values.get(key.lower(), "") for key in _KEYS}
        service, region, url, signing_region = given.values()
        where = f"--cloud-config: [{section}] in {config.source}"
        if missing := [key for key, value in given.items() if not value]:
            raise BadInput(f"{where} lacks {' and '.join(missing)}")
        if not _URL.fullmatch(url):
            raise BadInput(f"{where} has a URL that is not of the form https://HOST")
        if (service, region) in endpoints:
            raise BadInput(f"{where} overrides {service} in {region} a second time")
        endpoints[service, region] = Endpoint(url, signing_region)
    return endpoints
