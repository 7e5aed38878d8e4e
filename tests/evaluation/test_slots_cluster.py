"""Runs the tests of Ray slots in another pytest, inside the namespaces of tests/cluster.py."""

import sys
from pathlib import Path

import pytest

from tests import cluster

ROOT = Path(__file__).parents[2]


@pytest.mark.long
def test_the_slots_on_ray(monkeypatch):
    if reason := cluster.unavailable():
        pytest.skip(reason)
    monkeypatch.setenv("WORKERS_API_KEY", "theirs")
    files = ("tests/evaluation/test_slots.py", "tests/evaluation/test_slots_ray.py")
    command = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", "-m", "not live", *files]
    done = cluster.run(command, workers=2, cpus=1, cwd=ROOT, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "test_slots_ray.py::" in done.stdout, "the inner tests did not find themselves in a cluster"


def test_nothing_starts_ray_outside_the_namespaces():
    assert not cluster.inside()
    assert "ray" not in sys.modules
