"""The flags that the autoscaler under test runs with."""

import argparse
import os

from nodetide.model.errors import BadInput
from nodetide.runtime.flags.published_flags import Resolved, resolve
from nodetide.settings import split_arguments
from nodetide.settings.parsing import read_flags


def flags_for(options: argparse.Namespace) -> Resolved:
    """Those that it publishes, and then those of ARGS."""
    words = split_arguments(options.args or "")
    given = read_flags(words)
    if options.cluster:
        if (name := given.get("cluster-name", options.cluster)) != options.cluster:
            raise BadInput(f"--cluster-name={name} contradicts CLUSTER={options.cluster}")
        words = [f"--cloud-provider={options.cloud}", f"--cluster-name={options.cluster}", *words]
        # It would win over the name, and may point at any cluster.
        if not given.get("context"):
            os.environ.pop("KUBECONFIG", None)
    elif options.args is None:
        raise BadInput("name the cluster after make: CLUSTER=name")
    return resolve(words)
