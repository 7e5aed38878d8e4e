"""Imports point downwards, as docs/architecture.md draws them."""

import re
from pathlib import Path

import pytest

from tests.project.imports import imported

pytestmark = pytest.mark.xdist_group("imports")  # one worker parses the source, once

PACKAGE = Path(__file__).parents[2] / "ratchet"
SHARED = [path for path in PACKAGE.glob("[!_]*.py") if path.stem != "api"]
LAYERS = (
    ("cli",),
    ("web",),
    ("api",),
    ("setup", "exchange"),
    ("run",),
    ("views",),
    ("experiment",),
    ("proof",),
    ("search",),
    ("services",),
    ("team",),
    ("agents", "gates", "behaviour"),
    ("evaluation",),
    ("reading", "seeds"),
    ("judge", "store", "repo", "sandbox"),
    tuple(path.stem for path in SHARED),
)
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
FOLDERS = sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py"))


def parts(*paths):
    return {name.split(".")[1] for name in imported(*paths) if name.startswith("ratchet.")}


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_package_imports_only_from_below(folder):
    used = parts(*(PACKAGE / folder).rglob("*.py")) - {folder}
    assert {name for name in used if DEPTH[name] <= DEPTH[folder]} == set()
    if folder in ("agents", "team"):
        assert not used & {"judge", "store"}


def test_only_the_store_knows_how_rows_are_stored():
    others = (path for path in PACKAGE.rglob("*.py") if "store" not in path.relative_to(PACKAGE).parts)
    inside = ("sqlmodel", "sqlalchemy", "ratchet.store.tables")
    assert [name for name in imported(*others) if name.startswith(inside)] == []


def test_the_shared_files_import_no_package():
    assert not parts(*SHARED) & {*FOLDERS, "api"}


def test_the_api_imports_only_from_below():
    assert {name for name in parts(PACKAGE / "api.py") if DEPTH[name] <= DEPTH["api"]} == set()


def test_the_judge_imports_nothing_that_does_io():
    outside = {name.split(".")[0] for name in imported(*(PACKAGE / "judge").glob("*.py"))} - {"ratchet"}
    assert outside <= {
        "collections",
        "dataclasses",
        "enum",
        "functools",
        "itertools",
        "math",
        "statistics",
        "sys",
    }
    assert parts(*(PACKAGE / "judge").glob("*.py")) <= {"judge", "records"}


def test_nothing_imports_a_test_file():
    """What several test files need belongs in a support module, such as `rig.py` beside them."""
    paths = (path for folder in ("tests", "benchmarks") for path in (PACKAGE.parent / folder).rglob("*.py"))
    found = [
        (path.name, name)
        for path in paths
        for name in imported(path)
        if re.match(r"tests\.(.+\.)?test_", name)
    ]
    assert found == []
