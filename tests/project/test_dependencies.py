"""pyproject.toml declares every package that is imported, and none that is not."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from tests.project.imports import imported

pytestmark = pytest.mark.xdist_group("imports")  # one worker parses the source, once

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DISTRIBUTIONS = {"sklearn": ["scikit-learn"], **packages_distributions()}  # only `bench` installs that one


def normal(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def declared(*extras):
    optional = (name for extra in extras for name in PROJECT["optional-dependencies"][extra])
    return set(map(normal, (*PROJECT["dependencies"], *optional)))


def used(*folders):
    """Names the distributions that the code in these folders imports. A script may import the file beside it."""
    modules = {
        module
        for folder in folders
        for path in (ROOT / folder).rglob("*.py")
        for name in imported(path)
        if not (path.parent / f"{(module := name.split('.')[0])}.py").exists() or module in DISTRIBUTIONS
    }
    own = {path.name for path in ROOT.iterdir() if path.is_dir()}
    modules -= own | sys.stdlib_module_names
    return {normal(DISTRIBUTIONS.get(module, [module])[0]) for module in modules}


def test_the_package_declares_what_it_imports():
    assert used("ratchet") - declared("ray", "openai") == set()


def test_every_dependency_is_imported():
    assert declared() - used("ratchet") == set()


def test_the_tests_and_benchmarks_declare_what_they_import():
    everything = declared(*PROJECT["optional-dependencies"])
    assert used("tests", "benchmarks", "playground", "prepare") - everything == set()
