"""The demo's task, in a repository of its own."""

import tomllib
from pathlib import Path

from tests.lab import Lab, wait

ROOT = Path(__file__).parents[2]
FILES = ("program.md", "playground/train.py", "prepare/.gitignore", "prepare/data.py", "prepare/score.py")


def demo(folder, launch):
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ratchet"]
    lab = Lab(folder, {name: (ROOT / name).read_text() for name in FILES}, settings)
    lab.configure(evaluate={"launch": launch}, agent={"kind": "tuner"}, budget={"experiments": 100})
    return lab


def finish_with_verified_keep(lab, daemon):
    """Lowers the budget once something is kept, so that the run ends by itself, with its verification."""
    wait(lambda: "kept" in lab.outcomes() or daemon.poll() is not None, 900)
    lab.configure(budget={"experiments": 1})
    assert daemon.wait(900) == 0, daemon.output.read_text()
    print(daemon.output.read_text())
    status = lab.status()
    assert status["counts"]["kept"] >= 1 and lab.branch()
    assert {one["split"]: one["verdict"] for one in status["verified"]} == {
        "validation": "holds",
        "holdout": "holds",
    }
