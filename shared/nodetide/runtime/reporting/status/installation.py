"""The ConfigMap nodetide-status: the function publishes it, and the commands find it.

No pass reads it, so its loss changes no decision.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from nodetide.clouds.protocol import Cloud, Location
from nodetide.cluster.protocol import ANY_VERSION, Cluster, ConfigMap
from nodetide.model import keys
from nodetide.model.clock import Clock
from nodetide.model.errors import BadInput, Conflict, NodetideError, Refused
from nodetide.model.text import shortened
from nodetide.planning import Decision
from nodetide.runtime.flags.args_from import InForce
from nodetide.runtime.reporting.status.last_pass import LastPass, last_pass
from nodetide.runtime.results import PassResult
from nodetide.runtime.state_store import StateStore
from nodetide.settings import Settings
from nodetide.settings.discovery import Discovery
from nodetide.settings.parsing import read_flags
from nodetide.settings.published import accepted, published_arguments

STATUS_KEY = "status.json"
FAILURE_KEY = "failure.json"
FLAGS_KEY = "flags"
FLAGS_FAULT_KEY = "flags-fault.json"
LOCATION_KEY = "location.json"

_OCID = "ocid1."
_REFRESH_SECONDS = 25
_MARKS = (keys.STATUS_CONFIG_MAP, keys.STATE_CONFIG_MAP)
"""The first release wrote only the state."""

_Value = TypeVar("_Value")

log = logging.getLogger("nodetide")


class NoInstallation(NodetideError):
    """Nothing in the cluster shows that nodetide has run there."""


class FailedPass(Struct, frozen=True):
    at: float
    message: str


class FlagsFault(Struct, frozen=True):
    """Why the published flags are not those of the ConfigMap of --args-from."""

    message: str | None = None
    lacks_good_flags: bool = False


class Installation(Struct, frozen=True):
    namespace: str
    data: dict[str, str] = field(default_factory=dict)
    """What is published. Empty for a release that publishes nothing."""

    @property
    def last_pass(self) -> LastPass | None:
        return self._decoded(STATUS_KEY, LastPass)

    @property
    def failure(self) -> FailedPass | None:
        """Of the latest invocation, if no pass has completed since."""
        return self._decoded(FAILURE_KEY, FailedPass)

    @property
    def flags(self) -> list[str] | None:
        return self._decoded(FLAGS_KEY, list[str])

    @property
    def flags_fault(self) -> FlagsFault:
        return self._decoded(FLAGS_FAULT_KEY, FlagsFault) or FlagsFault()

    @property
    def location(self) -> Location:
        found = self._decoded(LOCATION_KEY, dict[str, object]) or {}
        return Location(*(str(found.get(name, "")) for name in Location._fields))

    def _decoded(self, key: str, kind: type[_Value]) -> _Value | None:
        try:
            return msgspec.json.decode(self.data.get(key, ""), type=kind)
        except (msgspec.DecodeError, RecursionError):
            return None


def find_installation(cluster: Cluster, settings: Settings) -> Installation:
    """In --namespace if that is given.

    Raises NoInstallation, or BadInput if there are several or it is not that of --cluster-name.
    """
    namespace, where = settings.namespace, f"in the namespace {settings.namespace}"
    if "namespace" not in settings.given:
        try:
            found = sorted({each for name in _MARKS for each in cluster.namespaces_with(name)})
        except Refused:
            where += " (you may not list ConfigMaps, so give --namespace if it is in another)"
        else:
            if len(found) > 1:
                raise BadInput(f"nodetide is in {', '.join(found)}: choose one with --namespace")
            namespace, where = next(iter(found), namespace), "in any namespace"
    if published := cluster.read_config_map(namespace, keys.STATUS_CONFIG_MAP):
        installation = Installation(namespace, published.data)
        _require_cluster(settings.cluster_name, installation, cluster)
        return installation
    if cluster.read_config_map(namespace, keys.STATE_CONFIG_MAP):
        return Installation(namespace)
    raise NoInstallation(
        f"found no installation {where}: nodetide is not deployed, runs with --dry-run, which "
        "writes nothing, or has been failing or paused from the start; its log says which"
    )


def _require_cluster(name: str, installation: Installation, cluster: Cluster) -> None:
    """A kubeconfig comes before --cluster-name, and may lead to another cluster."""
    if not name:
        return
    flags = read_flags(accepted(installation.flags or ())[0])
    pools = flags.get("node-group-auto-discovery", Discovery()).pools
    names = {flags.get("cluster-name", ""), *(rule.cluster for rule in pools)} - {"", None}
    ocids = {each for each in names if each.startswith(_OCID)}
    # On OCI any other name is only a label, which cannot contradict an OCID.
    is_on_oci = flags.get("cloud-provider", "aws") != "aws"
    known = ocids if is_on_oci and name.startswith(_OCID) else names
    if known and name not in known:
        raise BadInput(
            f"wrong cluster: --cluster-name is {name}, but nodetide at {cluster.endpoint} runs for "
            f"{min(ocids or names)}: choose another --context, or correct --cluster-name"
            + ", which on OCI takes the OCID"
            * is_on_oci
        )


class Publisher:
    """Serves one invocation, and never raises. A write that fails is its last."""

    def __init__(self, cluster: Cluster, cloud: Cloud, settings: Settings, clock: Clock) -> None:
        self._cloud = cloud
        self._flags: list[str] = []
        self._cluster, self._settings, self._clock = cluster, settings, clock
        self._is_on = not settings.dry_run
        self._published: LastPass | None = None

    def publish(
        self, decision: Decision, outcome: PassResult, store: StateStore, args: InForce
    ) -> None:
        """Writes at once what has changed, and otherwise about twice a minute."""
        if not self._is_on:
            return
        with self._forgiving():
            status, before = last_pass(decision, outcome, store.state), self._published
            is_recent = before and status.at - before.at < _REFRESH_SECONDS
            flags = published_arguments(outcome.settings)
            if (
                before
                and is_recent
                and flags == self._flags
                and replace(before, at=status.at) == status
            ):
                return
            data = {STATUS_KEY: msgspec.json.encode(status).decode(), FAILURE_KEY: ""}
            data[FLAGS_KEY] = msgspec.json.encode(flags).decode()
            fault = FlagsFault(args.fault and shortened(args.fault), args.degraded is not None)
            data[FLAGS_FAULT_KEY] = msgspec.json.encode(fault).decode()
            data[LOCATION_KEY] = msgspec.json.encode(self._cloud.location()._asdict()).decode()
            try:
                self._write(data, ANY_VERSION)
            except Conflict:
                # During a pause, what `nodetide uninstall` has removed stays removed.
                if store.exists or outcome.mode.kind != "paused":
                    self._write(data, None)
            self._published, self._flags = status, flags

    def publish_failure(self, error: Exception) -> None:
        """Creates nothing, as this may not be the groups' cluster. BadInput says that it is not."""
        if not self._is_on or isinstance(error, BadInput):
            return
        is_foreseen = isinstance(error, NodetideError)
        message = shortened(str(error)) if is_foreseen else f"unexpected {type(error).__name__}"
        with self._forgiving(), suppress(Conflict):
            failure = msgspec.json.encode(FailedPass(self._clock.now(), message))
            self._write({FAILURE_KEY: failure.decode()}, ANY_VERSION)

    def _write(self, data: dict[str, str], version: str | None) -> None:
        place = self._settings.namespace, keys.STATUS_CONFIG_MAP
        self._cluster.write_report(ConfigMap(*place, data, version))

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._is_on = False
            log.warning("the ConfigMap %s is not written: %s", keys.STATUS_CONFIG_MAP, error)
