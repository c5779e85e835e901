"""A small JSON client for any kind of object: for the local control plane, and to apply RBAC."""

import json
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

from nodetide.cluster.client.connection import Connection

Json = dict[str, Any]

_TIMEOUT_SECONDS = 60
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}


class ApiError(Exception):
    """The API server refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class AdminClient:
    """Calls the API by path, from any thread. Keyword arguments become query parameters."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._resources: dict[tuple[str, str], Json] = {}
        self._discovering = threading.Lock()

    def close(self) -> None:
        self._connection.pool.clear()

    def get(self, path: str, **query: object) -> Json:
        return self._json("GET", path, query)

    def list(self, path: str, **query: object) -> list[Json]:
        return list(self.get(path, **query)["items"])

    def watch(self, path: str, version: str) -> Iterator[Json]:
        """The events after that resourceVersion, until the server ends the watch."""
        url = f"{self._connection.server}{path}?watch=1&resourceVersion={version}"
        headers = {"Authorization": self._connection.authorization(_TIMEOUT_SECONDS)}
        lines = self._connection.pool.request(
            "GET", url, headers=headers, timeout=None, preload_content=False
        )
        for event in map(json.loads, lines):
            if event.get("type", "ERROR") == "ERROR":
                status = event.get("object", event)
                raise ApiError(status["code"], f"watching {path}: {status['message']}")
            yield event

    def create(self, path: str, body: Mapping[str, Any], **query: object) -> Json:
        return self._json("POST", path, query, body)

    def replace(self, path: str, body: Mapping[str, Any]) -> Json:
        return self._json("PUT", path, {}, body)

    def patch(self, path: str, body: object, kind: str = "merge") -> Json:
        return self._json("PATCH", path, {}, body, _PATCH_TYPES[kind])

    def delete(self, path: str, **query: object) -> Json:
        """Delete one object, or all of a collection."""
        return self._json("DELETE", path, query)

    def apply(
        self, manifests: Iterable[Mapping[str, Any]], namespace: str = "default", **query: object
    ) -> None:
        """Create or update objects of any served kind; `namespace` is for those that name none."""
        options = {"fieldManager": "nodetide", "force": "true", **query}
        for manifest in manifests:
            path = self.path_of(manifest, namespace)
            self._json("PATCH", path, options, manifest, "application/apply-patch+yaml")

    def path_of(self, manifest: Mapping[str, Any], namespace: str = "default") -> str:
        version, metadata = manifest["apiVersion"], manifest["metadata"]
        base = f"/apis/{version}" if "/" in version else f"/api/{version}"
        resource = self._resource(base, manifest["kind"])
        if resource["namespaced"]:
            base += f"/namespaces/{metadata.get('namespace') or namespace}"
        return f"{base}/{resource['name']}/{metadata['name']}"

    def request(
        self, method: str, path: str, body: object = None, content_type: str = "application/json"
    ) -> bytes:
        authorization = self._connection.authorization(_TIMEOUT_SECONDS)
        response = self._connection.pool.request(
            method,
            self._connection.server + path,
            body=None if body is None else json.dumps(body),
            headers={"Authorization": authorization, "Content-Type": content_type},
            timeout=_TIMEOUT_SECONDS,
        )
        if response.status >= 400:
            reply = response.data.decode()
            raise ApiError(response.status, f"{method} {path}: {response.status} {reply}")
        return response.data

    def _json(
        self,
        method: str,
        path: str,
        query: Mapping[str, object],
        body: object = None,
        content_type: str = "application/json",
    ) -> Json:
        if query:
            path += "?" + urlencode(query)
        reply: Json = json.loads(self.request(method, path, body, content_type))
        return reply

    def _resource(self, base: str, kind: str) -> Json:
        with self._discovering:
            if (base, kind) not in self._resources:
                for resource in self.get(base)["resources"]:
                    if "/" not in resource["name"]:
                        self._resources[base, resource["kind"]] = resource
            if (base, kind) not in self._resources:
                raise ApiError(404, f"{base} serves no kind {kind}")
            return self._resources[base, kind]
