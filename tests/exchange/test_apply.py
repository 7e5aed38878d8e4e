"""Keeps carried onto a HEAD that has moved on."""

import pytest

from tests.exchange.rig import BRANCH, CLEAN, applied, commit, git, ratchet, script
from tests.records import Records


@pytest.fixture
def root(tmp_path):
    """The branch has the keeps 1, 3, 2, in that order; 2 changes the line that 1 did."""
    Records(tmp_path)
    commit(tmp_path, script())
    records = Records(tmp_path)
    records.experiment("baseline", 3.0)
    records.experiment("kept", 2.8, text=script(2))
    records.experiment("kept", 2.6, text=script(2, 2), id=3)
    records.experiment("kept", 2.4, text=script(3, 2), id=2)
    records.experiment("discarded", 2.9, text=script(9, 2))
    return records.save().root


def test_keeps_land_beside_the_users_changes_and_touch_nothing_else(root):
    commit(root, script(depth=7))
    (root / "train.py").write_text("staged")
    git(root, "add", "train.py")
    (root / "train.py").write_text("unstaged")
    refs, index = git(root, "for-each-ref"), (root / ".git/index").read_bytes()
    said = ratchet(root, "apply").stdout
    assert applied(root) == script(3, 2, 7)
    assert git(root, "log", "--format=%s", f"HEAD..{BRANCH}").split("\n") == ["idea 2", "idea 3", "idea 1"]
    assert [line for line in git(root, "for-each-ref").split("\n") if BRANCH not in line] == refs.split("\n")
    assert (root / ".git/index").read_bytes() == index and (root / "train.py").read_text() == "unstaged"
    assert f"--branch {BRANCH} --verify" in said


def test_squash_and_only(root):
    ratchet(root, "apply", "--squash", "--only", "2, 1", "--branch", "lr")
    assert applied(root, "lr") == script(3)
    assert git(root, "rev-parse", "lr^") == git(root, "rev-parse", "HEAD")


@pytest.mark.parametrize("how", ["merged", "retyped"])
def test_keeps_that_head_has_are_skipped(root, how):
    if how == "merged":
        git(root, "merge", "--ff-only", "refs/ratchet/night/3")
    else:
        commit(root, script(2, 2))
    said = ratchet(root, "apply").stdout
    assert "Skipped experiment 1" in said and "Skipped experiment 3" in said and "1 keep (2)" in said
    commit(root, script(3, 2, 5))
    assert "Nothing to apply" in ratchet(root, "apply").stdout


def test_a_conflict_is_named_and_leaves_nothing(root):
    commit(root, script(width=5))
    before = git(root, "for-each-ref"), git(root, "count-objects")
    said = ratchet(root, "apply", code=1).stderr
    assert "Experiment 3" in said and "train.py" in said and "--only 1,2" in said
    assert (git(root, "for-each-ref"), git(root, "count-objects")) == before
    ratchet(root, "apply", "--only", "1,2")
    assert applied(root) == script(3, 5)


def test_a_new_file_does_not_replace_a_folder(tmp_path):
    git(tmp_path, "init", "-q")
    git(tmp_path, "commit", "--allow-empty", "-m", "Start")
    records = Records(tmp_path)
    records.experiment("kept", 2.0, text=script(), id=1)
    records.save()
    (tmp_path / "train.py").mkdir()
    (tmp_path / "train.py/mine").write_text("mine")
    git(tmp_path, "add", "train.py")
    git(tmp_path, "commit", "-m", "Add a folder")
    assert "conflicts in train.py" in ratchet(tmp_path, "apply", code=1).stderr


def test_a_branch_is_never_moved(root):
    ratchet(root, "apply")
    tip = git(root, "rev-parse", BRANCH)
    assert f"{BRANCH} has" in ratchet(root, "apply").stdout
    assert f"{BRANCH}-2 has" in ratchet(root, "apply", "--squash").stdout
    assert "exists already" in ratchet(root, "apply", "--only", "1", "--branch", BRANCH, code=2).stderr
    for name in (f"{BRANCH}/below", "ratchet-applied"):
        assert "leaves no room" in ratchet(root, "apply", "--branch", name, code=2).stderr
    assert git(root, "rev-parse", BRANCH) == tip and git(root, "for-each-ref", "refs/ratchet-apply") == ""


def test_wrong_choices_are_explained(root):
    (root / "old.tsv").write_text(CLEAN, encoding="utf-8")
    ratchet(root, "import", "old.tsv")
    for arguments, message in (
        (("--only", "4"), "Experiment 4 is not a keep"),
        (("--only", "1-3"), "such as 3,7,12"),
        (("--branch", "a b"), "cannot name a branch"),
        (("--branch", ""), "cannot name a branch"),
        (("--run", "old"), "imported log"),
    ):
        assert message in ratchet(root, "apply", *arguments, code=2).stderr


def test_an_undo_under_many_later_keeps_has_a_short_error(tmp_path):
    Records(tmp_path)
    commit(tmp_path, script())
    records = Records(tmp_path)
    records.experiment("baseline", 30.0)
    for n in range(2, 14):
        records.experiment("kept", 30.0 - n, text=script(n))
    said = ratchet(records.save().root, "undo", 1, code=1).stderr
    assert "11 later keeps" in said and len(said) < 300
