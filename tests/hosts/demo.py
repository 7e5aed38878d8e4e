"""The demo's task, in a repository of its own."""

import tomllib
from pathlib import Path

from tests.lab import Lab

ROOT = Path(__file__).parents[2]
FILES = ("program.md", "playground/train.py", "prepare/.gitignore", "prepare/data.py", "prepare/score.py")


def demo(folder, launch):
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ratchet"]
    lab = Lab(folder, {name: (ROOT / name).read_text() for name in FILES}, settings)
    lab.configure(evaluate={"launch": launch})
    return lab


def assert_verified_keep(lab):
    status = lab.status()
    assert status["counts"]["kept"] >= 1 and lab.branch()
    assert {one["split"]: one["verdict"] for one in status["verified"]} == {"validation": "holds", "holdout": "holds"}
