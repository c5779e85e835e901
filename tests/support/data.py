"""The optional real-world data that may lie beside the checkout."""

import pytest

from tools.paths import ROOT

DATA = ROOT.parent / "shared" / "data"

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")
