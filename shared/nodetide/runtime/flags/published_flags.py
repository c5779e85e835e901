"""A command's settings: the flags that the function publishes, overridden by the user's own."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from nodetide.model.durations import format_duration
from nodetide.model.errors import BadInput, NodetideError, Refused, TryLater
from nodetide.model.text import shortened
from nodetide.runtime import bootstrap
from nodetide.runtime.reporting.status.installation import (
    Installation,
    NoInstallation,
    find_installation,
)
from nodetide.runtime.reporting.status.last_pass import OVERDUE_SECONDS
from nodetide.settings import Settings, parse_settings
from nodetide.settings.inputs import check_arguments
from nodetide.settings.parsing import read_flags, settings_of
from nodetide.settings.published import accepted, name_in, published_arguments

# A region becomes part of a host's name. This admits no dot, and no service's name such as s3.
_REGION = re.compile(r"[a-z]{2,4}(-[a-z]{1,20}){1,3}-[0-9]{1,2}")
_COMPARTMENT = re.compile(r"ocid1\.(compartment|tenancy)\.[a-z0-9._-]{1,200}")


class Resolved(NamedTuple):
    settings: Settings
    note: str = ""
    """Tells the user which flags these are."""
    installation: Installation | None = None
    """The installation whose flags are used, if any."""

    def announced(self, level: int = logging.INFO) -> Settings:
        """Logs the note, and returns the settings."""
        if self.note:
            bootstrap.connection_log.log(level, "%s", shortened(self.note))
        return self.settings


def resolve(words: Sequence[str], *, despite_outage: bool = False) -> Resolved:
    """Merges the published flags with `words`, each of which replaces every use of its flag."""
    settings = settings_of(read_flags(words))
    if not settings.use_published_flags:
        return Resolved(parse_settings(words))
    clock = bootstrap.SystemClock()
    try:
        cluster = bootstrap.open_cluster(settings, clock)
    except NodetideError as error:
        if isinstance(error, TryLater) and not despite_outage:
            raise
        # The command connects in the same way, and will report the error itself.
        return Resolved(parse_settings(words))
    try:
        installation = find_installation(cluster, settings)
    except (NoInstallation, Refused, TryLater) as error:
        if isinstance(error, TryLater) and not despite_outage:
            raise
        return Resolved(parse_settings(words), f"using only the flags given: {error}")
    finally:
        cluster.end()
    words = [f"--namespace={installation.namespace}", *words]
    if (published := installation.flags) is None:
        why = f"nodetide in {installation.namespace} has published none that can be read"
        return Resolved(parse_settings(words), f"using only the flags given: {why}")
    return _inherit(installation, published, settings, words, clock.now())


def _inherit(
    installation: Installation, published: list[str], own: Settings, words: list[str], now: float
) -> Resolved:
    source = f"the flags that nodetide publishes in {installation.namespace}"
    try:
        check_arguments(published)
        taken, left_out = accepted(published)
        inherited = [word for word in taken if name_in(word) not in own.given]
        settings = parse_settings([*inherited, *words])
    except BadInput as error:
        raise BadInput(f"{error} (with {source}; --use-published-flags=false omits them)") from None
    region, compartment = installation.location
    settings = replace(
        settings,
        # The published flags hold those of the ConfigMap, which must not undo the user's.
        given=settings.given - ({"args-from"} - own.given),
        region=region if _REGION.fullmatch(region) else "",
        compartment=compartment if _COMPARTMENT.fullmatch(compartment) else "",
        args_fault=installation.flags_fault.message,
        lacks_good_args=installation.flags_fault.lacks_good_flags,
        reached_by=own,
    )
    notes = [f"using {source}"]
    if (last := installation.last_pass) and now - last.at > OVERDUE_SECONDS:
        notes.append(f"its last loop was {format_duration((now - last.at) // 60 * 60)} ago")
    changed = set(taken).symmetric_difference(published_arguments(settings))
    if replaced := sorted(own.given.intersection(map(name_in, taken), map(name_in, changed))):
        notes.append(f"yours replace --{', --'.join(replaced)}")
    if left_out:
        notes.append(f"this release does not accept its --{', --'.join(left_out)}")
    return Resolved(settings, "; ".join(notes), installation)
