"""Prints the RBAC for the flags given. Without any, it writes deploy/rbac.yaml."""

import sys

from nodetide.settings import Settings, parse_settings
from tools.paths import RBAC_MANIFEST
from tools.rbac import text_for

if sys.argv[1:]:
    print(text_for(parse_settings(sys.argv[1:])))
else:
    RBAC_MANIFEST.write_text(text_for(Settings()))
