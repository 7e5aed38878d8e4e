"""What is measured of a person's change, and what is refused before anything is."""

import random
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from ratchet.errors import SetupError
from ratchet.experiment.submissions import Submissions
from ratchet.records import Edit, File
from ratchet.repo.git import Repository
from ratchet.services.branch import Version
from ratchet.store import Store
from ratchet.store.rows import SubmissionRow
from tests.exchange.rig import BRANCH, commit, git, ratchet, script
from tests.lab import MODEL
from tests.records import Records
from tests.run.rig import model


@pytest.mark.parametrize("how", ["merged", "applied", "retyped"])
def test_on_a_checkout_of_the_best_the_persons_tree_is_measured(tmp_path, how):
    Records(tmp_path)
    commit(tmp_path, script(500))
    records, draw = Records(tmp_path), random.Random(0)
    for id, values in enumerate(((400, 1, 1), (300, 1, 1), (300, 2, 1), (300, 2, 2)), 1):
        last = records.experiment("kept", 1.0, text=script(*values), id=id)
    project = records.save()
    if how == "retyped":
        commit(tmp_path, script(300, 2, 2))
    else:
        ratchet(tmp_path, "apply")
        git(tmp_path, "merge", last.commit if how == "merged" else BRANCH)
    edits = [(draw.choice([500, 400, 300]), draw.randint(1, 3), draw.randint(1, 3)) for _ in range(10)]
    with Store(project.database) as store, Repository(tmp_path) as repository:
        head, best = repository.load(repository.head()), Version(last.id, repository.load(last.commit))
        submissions = Submissions(store, SimpleNamespace(run=records.run), repository)
        for id, values in enumerate([(400, 9, 2), *edits], 10):
            mine = Edit("train.py", File(script(300, 2, 2).encode()), File(script(*values).encode()))
            made = repository.commit(head, (mine,), "Mine", "refs/mine")
            store.add(SubmissionRow(run="night", hypothesis="mine", commit=made.sha, experiment=id))
            assert submissions.draft(id, best).proposal.change == (mine,) * (mine.before != mine.after)


def test_try_refuses_a_rebase_that_is_under_way(lab):
    lab.git("branch", "other")
    lab.commit(model(A=90))
    ours = lab.git("rev-parse", "HEAD")
    lab.git("switch", "-q", "other")
    lab.commit(model(A=80))
    with pytest.raises(subprocess.CalledProcessError):
        git(lab.root, "rebase", ours)
    assert f"{MODEL} has a conflict" in ratchet(lab.root, "try", code=2).stderr
    lab.git("add", MODEL)
    assert "`git rebase` is under way" in ratchet(lab.root, "try", code=2).stderr


def test_a_file_that_lies_too_deep_is_rejected(lab):
    folder = lab.root / "playground"
    for _ in range(1200):
        (folder := folder / "d").mkdir()
    (folder / "file").write_text("deep")
    try:
        found = lab.json("try")
    finally:
        subprocess.run(["rm", "-rf", lab.root / "playground/d"], check=True)
    assert found["outcome"] == "rejected" and "more than 100 folders deep" in found["reason"]


def test_a_git_folder_that_is_read_only_is_named(lab):
    sandbox = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", lab.root / ".git", lab.root / ".git"]
    if not shutil.which("bwrap") or subprocess.run([*sandbox, "true"], check=False).returncode:
        pytest.skip("bubblewrap does not work here")
    lab.write(model(A=90))
    command = [*sandbox, sys.executable, "-m", "ratchet", "try"]
    done = subprocess.run(command, cwd=lab.root, capture_output=True, text=True, check=False)
    assert done.returncode == SetupError.exit_code and "allow this command to run outside" in done.stderr


def test_a_suggestion_needs_a_change_that_fits_and_can_be_removed(tmp_path):
    records = Records(tmp_path, agent="command")
    with Repository(tmp_path) as repository:
        base = repository.load(records.base)
        for id, (outcome, paths) in enumerate((("discarded", ["g"]), ("kept", ["g/y"]), ("rejected", [])), 1):
            made = repository.commit(
                base, tuple(Edit(path, None, File(b"")) for path in paths), "m", f"refs/{id}"
            )
            records.experiment(outcome, id=id, commit=made.sha)
    records.save()
    assert "conflicts in g with the best" in ratchet(tmp_path, "suggest", "x", "--from", 1, code=2).stderr
    assert "is not stored" in ratchet(tmp_path, "suggest", "x", "--from", 3, code=2).stderr
    ratchet(tmp_path, "suggest", "go wider", "--from", 2)
    assert "`ratchet reject s1`" in ratchet(tmp_path, "inbox").stdout
    ratchet(tmp_path, "reject", "s1")
    assert "go wider" not in ratchet(tmp_path, "inbox").stdout
    assert "No suggestion s1" in ratchet(tmp_path, "reject", "s1", code=2).stderr


def test_a_branch_that_is_checked_out_is_said_to_be_behind_and_catches_up(lab):
    lab.write(model(A=90))
    assert "has it now" in lab.ratchet("try").stdout
    branch = lab.status()["branch"]
    lab.git("restore", MODEL)
    lab.git("switch", "-q", branch)
    said = " ".join(lab.ratchet("undo", 1).stdout.split())
    assert "does not have it yet" in said and "is checked out" in said
    lab.git("switch", "-q", "-")
    assert "checked out" not in lab.ratchet("status").stdout
    assert lab.git("rev-parse", branch) == lab.log()[2]["commit"]


@pytest.mark.long
def test_going_back_to_ones_own_earlier_value_is_measured(lab):
    for edit in (model(A=90), model(A=80), model(A=90, B=-1)):
        lab.write(edit)
        found = lab.json("try")
    assert (found["outcome"], found["value"]) == ("discarded", 89)


@pytest.mark.long
def test_a_commit_that_takes_a_merged_keep_back_is_said_to_be_left_out(lab):
    lab.script("put A 90", "put A 80")
    lab.run(2)
    lab.git("merge", "-q", "--ff-only", lab.status()["branch"])
    lab.commit(model(A=90))
    lab.write(model(A=90, B=-1))
    assert f"Your commits since the run began change {MODEL}" in lab.ratchet("try").stderr


@pytest.mark.long
def test_a_keep_whose_line_has_moved_is_not_added_again(lab):
    for text in ("A=100\nA=$((A-5))\nB=0\nC=0\nD=0\n", "A=100\nB=-1\nC=0\nD=0\nA=$((A-5))\n"):
        lab.write({MODEL: text})
        assert lab.json("try")["outcome"] == "kept"
        lab.commit({})
    assert "is empty" in lab.json("retry", 1)["reason"]


@pytest.mark.long
def test_an_agents_keep_stays_beside_a_line_that_the_person_has_changed_twice(lab):
    for edit in (model(A=90, B=-1), model(A=80, B=-1)):
        lab.write(edit)
        lab.ratchet("try")
    lab.script(then="put B -7")
    lab.run(1)
    lab.write(model(A=80, B=-1, D=-2))
    assert lab.json("try")["value"] == 71
