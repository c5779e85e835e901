"""Signs in to OCI, and finds the region."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import oci

from nodetide.clouds.oci.api.config import Options
from nodetide.model.errors import Refused
from nodetide.model.text import one_line


@dataclass(frozen=True)
class Identity:
    signer: Any
    region: str
    config: dict[str, Any]
    """What the SDK's clients want beside an API key's signer."""


def sign_in(options: Options) -> Identity:
    try:
        config = _read_config(options) if options.principal == "config file" else {}
        signer = _signer(options, config)
    except oci.exceptions.ConfigFileNotFound:
        raise Refused(
            f"no OCI credentials: {options.config_file or oci.config.DEFAULT_LOCATION} does not "
            "exist; set OCI_CONFIG_FILE, OCI_USE_INSTANCE_PRINCIPAL or OCI_USE_WORKLOAD_IDENTITY"
        ) from None
    # The SDK lets through the errors of its INI, JWT, key and HTTP libraries.
    except Exception as error:
        cause = f"{error} is not set" if isinstance(error, KeyError) else one_line(error)
        raise Refused(f"cannot sign in to OCI by {options.principal}: {cause}") from error
    region = options.region or config.get("region") or getattr(signer, "region", None)
    if not region:
        raise Refused("no OCI region: set OCI_REGION")
    return Identity(signer, full_region_name(region), config)


def full_region_name(region: str) -> str:
    return str(oci.regions.REGIONS_SHORT_NAMES.get(region, region))


def _read_config(options: Options) -> dict[str, Any]:
    # Left to itself, the SDK prefers ~/.oci/config to the file that OCI_CONFIG_FILE names.
    path = options.config_file or oci.config.DEFAULT_LOCATION
    config: dict[str, Any] = oci.config.from_file(path, options.profile)
    return config | ({"region": options.region} if options.region else {})


def _signer(options: Options, config: dict[str, Any]) -> Any:
    signers = oci.auth.signers
    match options.principal:
        case "workload identity":
            return signers.get_oke_workload_identity_resource_principal_signer()
        case "instance principal":
            return signers.InstancePrincipalsSecurityTokenSigner()
        case "resource principal":
            return signers.get_resource_principals_signer()
    if "security_token_file" not in config:
        return oci.signer.Signer.from_config(config)
    token = Path(config["security_token_file"]).expanduser().read_text().strip()
    key = oci.signer.load_private_key_from_file(config["key_file"], config.get("pass_phrase"))
    return signers.SecurityTokenSigner(token, key)
