"""Installed outside the checkout, as a user would. It needs a package index."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab import Lab

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.long


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_ratchet_makes_its_examples_and_runs_one(source, tmp_path):
    uv = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
    tracked = run("git", "ls-files", "-z", cwd=ROOT).split("\0")[:-1]
    clone = Lab(tmp_path, {name: (ROOT / name).read_bytes() for name in tracked if (ROOT / name).exists()})
    clone.write({"prepare/answers/validation.npy": "left by a run"})
    package = f"git+{clone.root.as_uri()}"
    if source == "wheel":
        run(uv, "build", "--out-dir", tmp_path / "dist", cwd=clone.root)  # by way of the source distribution
        (package,) = (tmp_path / "dist").glob("*.whl")
    run(uv, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    run(uv, "pip", "install", "--python", "venv/bin/python", package, cwd=tmp_path)
    shutil.rmtree(clone.root)

    (installed,) = tmp_path.glob("venv/lib/*/site-packages")
    assert [name for name in tracked if name.startswith("ratchet/") and not (installed / name).exists()] == []
    assert not list(installed.glob("ratchet/**/*.npy"))
    ratchet, demo = tmp_path / "venv/bin/ratchet", tmp_path / "demo"
    run(ratchet, "init", "--example", "speed", "speed", cwd=tmp_path)
    assert "it fails, as it should" in run(ratchet, "doctor", "--agent", "tuner", cwd=tmp_path / "speed")
    run(ratchet, "init", "--example", "lm", "demo", cwd=tmp_path)
    # A loaded machine must not fail this test by the example's limit on wall time.
    settings = (demo / "ratchet.toml").read_text()
    (demo / "ratchet.toml").write_text(settings.replace('wall_seconds = "<= ', 'wall_seconds = "<= 10'))
    run(ratchet, "run", "--agent", "tuner", "--experiments", "10", cwd=demo)
    log = json.loads(run(ratchet, "log", "--json", cwd=demo))
    assert len(log) == 11
    assert sum(row["value"] is not None for row in log) > 5
    assert json.loads(run(ratchet, "status", "--json", cwd=demo))["protection"] == "sealed"
