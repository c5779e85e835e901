"""Makes the AWS reads that only `doctor` needs, and that the function's role does not allow."""

from typing import Any

from botocore import xform_name
from botocore.config import Config
from botocore.session import Session

from nodetide.clouds.aws.api.clients import Json
from nodetide.clouds.aws.api.failures import SDK_ERRORS, translate

_CONFIG = Config(connect_timeout=3, read_timeout=15, retries={"total_max_attempts": 2})


class Account:
    def __init__(self, session: Session, region: str) -> None:
        self._session, self.region = session, region
        self._clients: dict[str, Any] = {}

    def get(self, action: str, **parameters: Any) -> Json:
        return self._call(action, parameters, paged=False)

    def list_all(self, action: str, key: str, **parameters: Any) -> list[Json]:
        return list(self._call(action, parameters, paged=True).get(key, []))

    def _call(self, action: str, parameters: Json, *, paged: bool) -> Json:
        service, _, operation = action.partition(":")
        try:
            if service not in self._clients:
                self._clients[service] = self._session.create_client(
                    service, self.region, config=_CONFIG
                )
            client, method = self._clients[service], xform_name(operation)
            if paged:
                return dict(client.get_paginator(method).paginate(**parameters).build_full_result())
            return dict(getattr(client, method)(**parameters))
        except SDK_ERRORS as error:
            raise translate(error, action, "ask AWS") from error
