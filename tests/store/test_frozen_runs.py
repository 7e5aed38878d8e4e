"""A run and a bundle that an earlier release made open, show the same JSON and go on.

tests/frozen/make_run.py makes them. Only the command line is used here, so the inside is free to change.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.store.upgrading import as_upgraded

RELEASES = sorted((Path(__file__).parents[1] / "frozen").glob("run-*"))


def differences(then, now, where=""):
    """Lists what was lost or changed. An object may gain fields."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            yield from differences(value, now.get(key, "<missing>"), f"{where}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, (old, new) in enumerate(zip(then, now, strict=True)):
            yield from differences(old, new, f"{where}[{index}]")
    elif then != now or isinstance(then, bool) != isinstance(now, bool):
        yield f"{where}: {then!r} became {now!r}"


@pytest.fixture(
    params=[(release, kind) for release in RELEASES for kind in ("run", "bundle")],
    ids=lambda param: f"{param[0].name}-{param[1]}",
)
def frozen(lab, request):
    """Puts the frozen run in the lab's checkout, and returns what each command printed for it."""
    release, kind = request.param
    shutil.rmtree(lab.root)
    checkout = lab.root if kind == "run" else lab.shared / "origin"
    with tarfile.open(release / "checkout.tar.xz") as archive:
        archive.extractall(checkout, filter="data")
    if kind == "bundle":
        lab.root.mkdir()
        lab.git("clone", "-q", "--single-branch", checkout.as_uri(), ".")
        lab.ratchet("import", release / "bundle.zip")
    root = json.dumps(str(lab.root.resolve()))[1:-1]
    return as_upgraded(json.loads((release / f"{kind}.json").read_text().replace("<checkout>", root)))


def test_the_comparison_allows_only_new_fields():
    then = {"a": [{"b": 1, "c": None}]}
    assert not list(differences(then, {"a": [{"b": 1, "c": None, "new": 2}], "new": 3}))
    for now in ([{"b": 2, "c": None}], [{"b": True, "c": None}], [{"b": 1}], [], None):
        assert list(differences(then, {"a": now}))


def test_it_shows_the_same_json(lab, frozen):
    assert {row["outcome"] for row in frozen["log"]} >= {"kept", "discarded", "crashed", "rejected"}
    assert frozen["status"]["noise"] > 0
    now = {command: lab.json(*command.split()) for command in frozen}
    assert list(differences(frozen, now)) == []


def test_it_goes_on_without_a_new_run(lab, frozen):
    old = frozen["log"]
    log = lab.run(2)
    assert [row["outcome"] for row in log[len(old) :]] == ["kept", "kept"]
    assert log[len(old)]["parent"] == frozen["status"]["best_commit"]
    assert list(differences(old, log[: len(old)])) == []
    assert lab.status()["run"] == frozen["status"]["run"]
    assert lab.branch() == [row["commit"] for row in log if row["outcome"] == "kept"]
    lab.git("fsck", "--strict")


def test_a_waiting_near_miss_goes_on_as_promising_and_a_part_of_a_bundle_can_be_undone(lab):
    shutil.rmtree(lab.root)
    with tarfile.open(Path(__file__).parents[1] / "frozen/bundles.tar.xz") as archive:
        archive.extractall(lab.root, filter="data")
    log = lab.log()
    assert lab.outcomes() == ["discarded", "discarded", "kept", "promising", "rejected"]
    assert log[3]["proven_with"] == [1, 2] and log[1]["reason"].startswith("kept as a part of experiment 3")
    assert lab.run(0)[4]["outcome"] == "kept"
    lab.ratchet("undo", 1)
    lab.ratchet("apply", "--branch", "taken")
    for branch in ("ratchet/frozen", "taken"):
        assert lab.git("diff", "--name-only", "main", branch).split() == ["playground/2", "playground/4"]
