import pytest

from nodetide.model.errors import BadInput
from tools.deploy.aws import parameters
from tools.deploy.oci import variables as oci_variables


@pytest.fixture(
    params=[(parameters, "AutoscalerArgs"), (oci_variables, "autoscaler_args")], ids=["aws", "oci"]
)
def read(request, tmp_path):
    """KEY stands for the cloud's own key for the flags."""
    module, key = request.param

    def read(text):
        path = tmp_path / "params.yaml"
        path.write_text(text.replace("KEY", key))
        return module.read(path)[key]

    return read


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("KEY: --dry-run\n\nKEY: --v=4", r"line 3 repeats the key \w+rgs of line 1"),
        ('{"KEY": "--dry-run",\n "KEY": "--v=4"}', r"line 2 repeats the key \w+rgs of line 1"),
        ("KEY:\n- a:\n    b: 1\n    'b': 2", "line 4 repeats the key b of line 3"),
        ("KEY: --dry-run\n---\nKEY: --v=4", "several YAML documents"),
    ],
)
def test_a_repeated_key_is_refused(read, text, said):
    with pytest.raises(BadInput, match=said):
        read(text)


def test_document_markers_change_nothing(read):
    assert read("---\nKEY: --dry-run\n---\n") == "--dry-run"


def test_a_yaml_error_quotes_nothing(read):
    with pytest.raises(BadInput, match=r"see line 2$") as raised:
        read("# flags\nKEY: hunter2: x")

    assert "hunter2" not in str(raised.value)
