"""A release whose zips hold one line each, for tests of everything but the code."""

from tools.artifacts import release


def small_release(folder, layer="one", mode=0o644):
    for name, text in {"layer": layer, "reconcile": "schedule", "lifecycle": "event"}.items():
        file = folder / "code" / name / "package" / "module.py"
        file.parent.mkdir(parents=True)
        file.write_text(text)
        file.chmod(mode)
    release.package(folder / "code", folder / "release")
    return folder / "release"
