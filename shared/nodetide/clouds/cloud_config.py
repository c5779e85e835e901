"""Reads the INI file that --cloud-config names."""

import configparser
import re
from typing import NamedTuple

from nodetide.model.errors import BadInput
from nodetide.settings import inputs


class _Parser(configparser.ConfigParser):
    # The library's own pattern takes quadratic time over a run of blanks.
    OPTCRE_NV = re.compile(r"(?P<option>[^=:]*)(?:(?P<vi>[=:])(?P<value>.*))?$")


class CloudConfig(NamedTuple):
    text: str = ""
    source: str = ""
    """Where it came from, for messages."""

    def sections(self) -> dict[str, dict[str, str]]:
        """Parses it as Go's reader does: keys in lower case, no quotes, and a bare key true."""
        inputs.CLOUD_CONFIG.check(len(self.text), f"--cloud-config: {self.source}")
        parser = _Parser(
            # Go's reader has no section that is copied into every other.
            default_section="",
            interpolation=None,
            inline_comment_prefixes=("#", ";"),
            allow_no_value=True,
            strict=False,
        )
        try:
            # An indented line is a setting, not the rest of the one above.
            parser.read_file(line.strip() for line in self.text.splitlines())
        except configparser.Error:
            raise BadInput(f"--cloud-config: {self.source} is not an INI file") from None
        return {
            section: {
                key: "true" if value is None else value.strip('" ')
                for key, value in parser.items(section)
            }
            for section in parser.sections()
        }


def read_cloud_config(path: str) -> CloudConfig:
    try:
        return CloudConfig(inputs.decode_text(inputs.read_file(path, inputs.CLOUD_CONFIG)), path)
    except BadInput as error:
        raise BadInput(f"--cloud-config: {error}") from None
    except UnicodeError:
        raise BadInput(f"--cloud-config: {path} is not UTF-8 text") from None
