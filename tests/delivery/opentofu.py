"""OpenTofu with a real provider from conda-forge, so that no test needs a registry."""

import os
import re
import subprocess

import pytest

from tools import binaries
from tools.deploy.oci.stack import install_opentofu


def initialized_tofu(module, mirror, provider, version):
    """Returns a function that runs tofu in the `module` folder. `mirror` is a folder to create."""
    try:
        program = install_opentofu()
        name = f"terraform-provider-{provider}"
        prefix = binaries.install(f"{name}-{version}", [f"{name}=={version}"])
    except binaries.BinariesUnavailable as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"THE TERRAFORM MODULE IS NOT VALIDATED: {error}")

    def run(*arguments):
        return subprocess.run([program, *arguments], cwd=module, capture_output=True, text=True)

    # conda-forge files the provider under another address than the one that the module names.
    (installed,) = prefix.parent.glob(f"plugins/*/*/{provider}/{version}/*")
    (address,) = set(re.findall(r"provider\[(.+?)\]", run("providers").stdout))
    link = mirror / address / version / installed.name
    link.parent.mkdir(parents=True)
    link.symlink_to(installed)
    started = run("init", "-backend=false", f"-plugin-dir={mirror}")
    assert started.returncode == 0, started.stderr
    return run
