"""A run carried to another clone in one file."""

import json
import os
import pty
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing

import pytest

from ratchet.exchange import bundle as bundles
from ratchet.project import Project
from ratchet.repo.git import versions_ref
from ratchet.store import Store
from ratchet.store.rows import (
    AllowanceRow,
    CallRow,
    DocumentRow,
    EventRow,
    QuestionRow,
    SuggestionRow,
    TurnRow,
)
from ratchet.store.tables import PARTS
from tests.exchange.rig import CLEAN, git, ratchet
from tests.records import Records


def rows(root, name):
    with Store(Project(root).database) as store:
        return {
            kind: [row.model_dump(exclude={"id", "run"}) for row in store.parts(name) if type(row) is kind]
            for kind in PARTS
        }


def repacked(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name, data in ({name: old.read(name) for name in old.namelist()} | change).items():
            new.writestr(name, data)
    return target


def edited_records(source, folder, statement):
    with (
        zipfile.ZipFile(source) as archive,
        closing(sqlite3.connect(archive.extract("records.db", folder))) as db,
    ):
        db.executescript(statement)
    return {"records.db": (folder / "records.db").read_bytes()}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Taken while a write is in progress, from a run whose branch has not caught up with its keeps."""
    root = tmp_path_factory.mktemp("rented")
    other = Records(root, "other")
    other.experiment("baseline", 1.0, hypothesis="a private matter")
    other.save()
    records = Records(root, state="running")
    records.experiment("baseline", 3.0)
    records.experiment("kept", 2.5, text="LR = 0.2\n", id=2, usd=None)
    best = records.experiment("kept", 2.0, text="LR = 0.3\n", id=1).commit
    replaced = records.experiment("discarded", 2.6, text="LR = 9\n").commit
    records.experiment("running")
    records.verification(1, 3.0, 2.0)
    records.add(AllowanceRow, experiments=10, spent_experiments=3)
    records.add(EventRow, kind="start", message="started")
    records.add(CallRow, experiment=1, role="proposer", model="m", seconds=1.0)
    records.add(
        TurnRow,
        experiment=1,
        role="proposer",
        model="m",
        ended="done",
        steps=1,
        seconds=1,
        answer="a",
        prompt="p",
    )
    records.add(DocumentRow, kind="memory", digest="d", by_person=True, text="notes")
    records.add(QuestionRow, experiment=1, approval=False, text="why?")
    records.add(SuggestionRow, text="try this")
    records.log(1, "val_bpb: 2.0\n")
    records.folder.memory.write_text("notes")
    project = records.save()
    git(root, "branch", "ratchet/night")
    git(root, "update-ref", f"{versions_ref('night')}/1-old", replaced)
    with closing(sqlite3.connect(project.database)) as daemon:
        daemon.execute("DELETE FROM measurement")
        ratchet(root, "export", "--run", "night", "-o", "night.bundle")
    return root, root / "night.bundle", best


@pytest.fixture
def home(tmp_path):
    """A repository that shares no commit with the run."""
    (root := tmp_path / "home").mkdir()
    git(root, "init", "-q")
    return root


def test_a_bundle_restores_in_any_repository(exported, home):
    rented, file, best = exported
    ratchet(home, "import", file, "--name", "back")
    status = json.loads(ratchet(home, "status", "--json").stdout)
    assert [status[key] for key in ("run", "state", "best_commit", "usd")] == ["back", "stopped", best, None]
    assert git(home, "rev-parse", "ratchet/back") == best
    expected = git(rented, "for-each-ref", "refs/ratchet/night", versions_ref("night")).replace(
        "night", "back"
    )
    assert set(expected.splitlines()) <= set(git(home, "for-each-ref").splitlines())
    git(home, "fsck", "--strict")
    before, after = rows(rented, "night"), rows(home, "back")
    assert after[PARTS[1]].pop()["outcome"] == "interrupted"
    assert before[PARTS[1]].pop()["outcome"] == "running"
    assert after == before and all(after.values())
    shown = ratchet(home, "show", "1").stdout
    assert "+LR = 0.3" in shown and "val_bpb: 2.0" in shown
    assert Project(home).folder("back").memory.read_text() == "notes"


def test_the_run_is_still_there_when_its_settings_follow(exported, home, tmp_path):
    statement = """UPDATE run SET settings = json_set(settings, '$.runs_dir', '.ratchet')"""
    file = repacked(exported[1], tmp_path / "aside.bundle", edited_records(exported[1], tmp_path, statement))
    ratchet(home, "import", file)
    assert "night" in ratchet(home, "status").stdout
    (home / "ratchet.toml").write_text('runs_dir = ".ratchet"')
    assert "night" in ratchet(home, "status").stdout


def test_other_runs_are_not_in_it(exported):
    with zipfile.ZipFile(exported[1]) as archive:
        assert b"a private matter" not in archive.read("records.db")


def test_no_run_or_branch_is_overwritten(exported, tmp_path):
    _, file, best = exported
    Records(tmp_path, "mine").save()
    git(tmp_path, "branch", "ratchet/night")
    git(tmp_path, "branch", "ratchet/nested/branch")
    refs = git(tmp_path, "for-each-ref")
    assert "The run mine exists" in ratchet(tmp_path, "import", file, "--name", "mine", code=2).stderr
    assert "The branch ratchet/night exists" in ratchet(tmp_path, "import", file, code=2).stderr
    assert "ratchet/nested/branch" in ratchet(tmp_path, "import", file, "--name", "nested", code=2).stderr
    assert git(tmp_path, "for-each-ref") == refs
    assert [run["run"] for run in json.loads(ratchet(tmp_path, "runs", "--json").stdout)] == ["mine"]
    git(tmp_path, "branch", "-f", "ratchet/night", best)
    assert "--run night" in ratchet(tmp_path, "import", file).stdout


def test_a_failure_at_the_last_step_takes_the_refs_back(exported, home, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(bundles.shutil, "move", full)
    ratchet(home, "import", exported[1], code=1)
    assert git(home, "for-each-ref") == ""
    assert json.loads(ratchet(home, "runs", "--json").stdout) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"../outside": b"x"}, "does not belong"),
        ({"logs/../../outside.log": b"x"}, "does not belong"),
        ({"commits.bundle": b"nothing"}, "cannot read its commits"),
        ({"records.db": b"not a database" * 20}, "damaged"),
        ("PRAGMA user_version = 999", "bad.bundle was written by a newer ratchet"),
        ("DROP TABLE turn", "damaged"),
        ("UPDATE run SET base = '--all'", "no commit"),
        (f"UPDATE run SET base = '{'1' * 40}'", "neither in it nor here"),
    ],
)
def test_a_bad_bundle_leaves_nothing(exported, home, tmp_path, change, message):
    change = edited_records(exported[1], tmp_path, change) if isinstance(change, str) else change
    assert (
        message
        in ratchet(home, "import", repacked(exported[1], tmp_path / "bad.bundle", change), code=2).stderr
    )
    assert os.listdir(home) == [".git"] and git(home, "for-each-ref") == ""


def test_cut_oversized_and_foreign_zip_files_are_refused(exported, home, monkeypatch):
    (home / "cut").write_bytes(exported[1].read_bytes()[:-200])
    assert "cut short" in ratchet(home, "import", "cut", code=2).stderr
    with zipfile.ZipFile(home / "results.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    assert "save it as CSV" in ratchet(home, "import", "results.xlsx", code=2).stderr
    monkeypatch.setattr(bundles, "UNPACKED_LIMIT", 1000)
    assert "limit" in ratchet(home, "import", exported[1], code=2).stderr


def test_a_bundle_from_a_shallow_clone_restores_in_a_full_one(tmp_path):
    Records(full := tmp_path / "full")
    git(full, "commit", "--allow-empty", "-m", "Second")
    git(tmp_path, "clone", "--depth=1", full.as_uri(), "shallow")
    records = Records(tmp_path / "shallow")
    records.experiment("baseline", 3.0)
    records.experiment("kept", 2.0, text="LR = 0.2\n")
    ratchet(records.save().root, "export", "-o", tmp_path / "night.bundle")
    ratchet(full, "import", tmp_path / "night.bundle")
    assert git(full, "rev-list", "--count", "ratchet/night") == "3"


def test_an_imported_log_travels_without_git(tmp_path):
    (tmp_path / "log.tsv").write_text(CLEAN, encoding="utf-8")
    ratchet(tmp_path, "import", "log.tsv")
    (tmp_path / "piped").write_bytes(ratchet(tmp_path, "export", "--format", "bundle").stdout_bytes)
    ratchet(tmp_path, "import", "piped", "--name", "copy")
    assert ratchet(tmp_path, "export", "--run", "copy").stdout == CLEAN


def test_a_bundle_is_not_written_to_a_terminal(exported):
    ours, theirs = pty.openpty()
    with open(ours), open(theirs) as terminal:
        command = [sys.executable, "-m", "ratchet", "export", "--format", "bundle"]
        done = subprocess.run(command, cwd=exported[0], stdout=terminal, stderr=subprocess.PIPE, timeout=120)
    assert done.returncode == 2 and b"-o FILE" in done.stderr
