"""The format of the ConfigMap nodetide-status, and how the commands find it.

No pass reads it, so its loss changes no decision.
"""

from typing import TypeVar

import msgspec
from msgspec import Struct, field

from nodetide.clouds.protocol import Location
from nodetide.cluster.protocol import Cluster
from nodetide.model import keys
from nodetide.model.errors import BadInput, NodetideError, Refused
from nodetide.runtime.reporting.status.last_pass import LastPass
from nodetide.settings import Settings
from nodetide.settings.discovery import Discovery
from nodetide.settings.parsing import read_flags
from nodetide.settings.published import accepted

STATUS_KEY = "status.json"
FAILURE_KEY = "failure.json"
FLAGS_KEY = "flags"
FLAGS_FAULT_KEY = "flags-fault.json"
LOCATION_KEY = "location.json"

_OCID = "ocid1."
_OWN_CONFIG_MAPS = (keys.STATUS_CONFIG_MAP, keys.STATE_CONFIG_MAP)
"""The first release wrote only the state."""

_Value = TypeVar("_Value")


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
    """A deployed nodetide, as its ConfigMap shows it. A key that cannot be read is None."""

    namespace: str
    data: dict[str, str] = field(default_factory=dict)
    """The ConfigMap's data. Empty for a release that publishes nothing."""

    @property
    def last_pass(self) -> LastPass | None:
        return self._decoded(STATUS_KEY, LastPass)

    @property
    def failure(self) -> FailedPass | None:
        """The error of the latest invocation, if no pass has completed since."""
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
    """Finds the installation: in --namespace if that is given, and otherwise in any namespace.

    Raises NoInstallation, or BadInput if there are several or it is not that of --cluster-name.
    """
    namespace, where = settings.namespace, f"in the namespace {settings.namespace}"
    if "namespace" not in settings.given:
        try:
            found = sorted(
                {each for name in _OWN_CONFIG_MAPS for each in cluster.namespaces_with(name)}
            )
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
    """Raises BadInput if the kubeconfig has led to a cluster other than --cluster-name."""
    if not name:
        return
    flags = read_flags(accepted(installation.flags or ())[0])
    pools = flags.get("node-group-auto-discovery", Discovery()).pools
    names = {flags.get("cluster-name", ""), *(rule.cluster for rule in pools)} - {"", None}
    ocids = {each for each in names if each.startswith(_OCID)}
    # On OCI any other name is only a label, which cannot contradict an OCID.
    is_on_oci = flags.get("cloud-provider") == "oci"
    known = ocids if is_on_oci and name.startswith(_OCID) else names
    if known and name not in known:
        raise BadInput(
            f"wrong cluster: --cluster-name is {name}, but nodetide at {cluster.endpoint} runs for "
            f"{min(ocids or names)}: choose another --context, or correct --cluster-name"
            f"{', which on OCI takes the OCID' if is_on_oci else ''}"
        )
