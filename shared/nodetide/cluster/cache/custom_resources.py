"""Watches a custom resource, whose CRD may be installed, removed or upgraded at any time."""

from collections.abc import Sequence

from nodetide.cluster.cache import lists
from nodetide.cluster.cache.reflector import Reflector
from nodetide.cluster.cache.store import ObjectStore
from nodetide.cluster.client.api import Api
from nodetide.cluster.client.failures import Rejected
from nodetide.cluster.kinds import Kind


class CustomResource:
    """`versions` has the preferred one first. Kinds `along_with` it are read while it is served."""

    def __init__(
        self,
        api: Api,
        store: ObjectStore,
        versions: Sequence[Kind],
        along_with: Sequence[Kind] = (),
    ) -> None:
        self._api, self._store, self._versions = api, store, versions
        self.api = api.copy()
        """Used to find the served version."""
        self.reflector = Reflector(api, versions[0], store)
        self._others = [Reflector(api, kind, store) for kind in along_with]
        self._is_served = False

    def served_kind(self) -> Kind | None:
        """Asks the API server which version it serves, if any."""
        for kind in self._versions:
            try:
                lists.cached_version(self.api, kind)
            except Rejected as rejected:
                if rejected.status.code != 404:
                    raise
            else:
                return kind
        return None

    def find_version(self) -> None:
        """Switches the reflector to the served version."""
        self.reflector.apply_arrived()
        if self.reflector.is_watching:
            return  # The server ends a watch when it stops serving that version.
        kind = self.served_kind()
        self._is_served = kind is not None
        self._store.set_served(self.reflector.kind.name, self._is_served)
        if kind is None:
            self.reflector.start_over()
            for reflector in self._others:
                reflector.close()
        elif kind != self.reflector.kind:
            self.reflector.close()
            self.reflector = Reflector(self._api, kind, self._store)

    def reflectors(self) -> list[Reflector]:
        return [self.reflector, *self._others] if self._is_served else []
