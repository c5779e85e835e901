"""`nodetide snapshot`: saves the input of a pass, for use with `--snapshot`."""

import sys
from argparse import Namespace

from nodetide.cli.common import files
from nodetide.cli.common.messages import tell
from nodetide.cli.common.pass_input import as_deployed
from nodetide.model.errors import BadInput
from nodetide.runtime.snapshots import snapshot


def execute(options: Namespace) -> None:
    if options.output in ("json", "yaml", "text"):
        raise BadInput("a snapshot is always JSON, and -o names its file, as in -o snapshot.json")
    if options.output == "-" and sys.stdout.isatty():
        raise BadInput("a snapshot is too long for a terminal: give -o FILE, or redirect it")
    with as_deployed(options) as settings:
        if options.output == "-":
            files.print_bytes(snapshot.take(settings))
        else:
            files.save(options.output, lambda: snapshot.take(settings))
            tell(f"saved {options.output}")
