"""`apply` on a HEAD that has taken some of the keeps, and has gone on."""

import pytest

from tests.exchange.rig import BRANCH, applied, commit, git, ratchet, script
from tests.records import Records


@pytest.fixture
def records(tmp_path):
    Records(tmp_path)
    commit(tmp_path, script())
    records = Records(tmp_path)
    records.experiment("baseline", 3.0)
    return records


def take(root, only, how="merge"):
    ratchet(root, "apply", "--only", only, "--branch", "first", *["--squash"] * (how == "--squash"))
    if how == "squash merge":
        git(root, "merge", "--squash", "first")
        git(root, "commit", "--no-edit")
    else:
        git(root, "merge", "first")


@pytest.mark.parametrize("how", ["merge", "retyped"])
def test_an_added_line_is_not_added_again(records, how):
    text = script().replace("WIDTH", "CACHE = 1\nWIDTH")
    records.experiment("kept", 2.0, text=text)
    root = records.save().root
    if how == "merge":
        take(root, "1")
    commit(root, text.replace("LR = 1", "LR = 1  # tuned"))
    assert "1: HEAD has it already.\nNothing to apply" in ratchet(root, "apply").stdout


@pytest.mark.parametrize("how", ["merge", "--squash", "squash merge"])
@pytest.mark.parametrize("lr", [1, 7], ids=["reverted", "adjusted"])
def test_what_was_done_to_an_applied_keep_stays(records, how, lr):
    records.experiment("kept", 2.8, text=script(2))
    records.experiment("kept", 2.6, text=script(2, 2))
    take(root := records.save().root, "1", how)
    commit(root, script(lr))
    said = ratchet(root, "apply").stdout
    assert applied(root) == script(lr, 2)
    assert ("a later commit took it back" in said) == (lr == 1)


def test_another_clones_run_of_the_same_name_is_not_taken_for_this_one(records):
    records.experiment("kept", 2.8, text=script(2))
    root = records.save().root
    git(root, "commit", "--allow-empty", "-m", "Theirs\n\nRatchet-Run: night\nRatchet-Experiment: 1")
    ratchet(root, "apply")
    assert applied(root) == script(2)


@pytest.mark.parametrize("how", ["merge", "retyped"])
def test_the_undo_of_a_keep_that_was_applied_alone_is_applied(records, how):
    records.experiment("kept", 2.8, text=script(2))
    records.experiment("kept", 2.6, text=script(2, 2))
    records.experiment("kept", 2.8, text=script(2), undoes=2, hypothesis="Undo experiment 2: idea 2")
    root = records.save().root
    if how == "merge":
        take(root, "2")
    else:
        commit(root, script(1, 2))
    assert "Left out" not in ratchet(root, "apply").stdout
    assert applied(root) == script(2)
    git(root, "merge", BRANCH)
    assert "Nothing to apply" in ratchet(root, "apply").stdout


def test_a_keep_that_takes_an_applied_one_back_is_applied(records):
    for text in (script(2), script(2, 2), script(1, 2)):
        records.experiment("kept", 2.8, text=text)
    take(root := records.save().root, "1,2")
    ratchet(root, "apply")
    assert applied(root) == script(1, 2)


def test_a_dropped_change_that_head_took_is_named(records):
    dropped = records.experiment("dropped", 2.8, text=script(2))
    git(root := records.save().root, "merge", dropped.commit)
    assert f"dropped, but HEAD has it from the commit {dropped.commit[:12]}" in ratchet(root, "apply").stdout
