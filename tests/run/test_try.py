"""`try`, `retry` and `undo` without a daemon: what is measured, what is refused, and what stays untouched."""

import os

import pytest

import ratchet
from ratchet.store import Store
from ratchet.store.rows import QuestionRow
from ratchet.store.tables import Allowance
from tests.lab import MODEL
from tests.records import Records
from tests.repo.snapshots import snapshot
from tests.run.rig import model


def best(lab, path=MODEL):
    return lab.git("show", f"{lab.status()['branch']}:{path}") + "\n"


def judged(lab, *command):
    """Return the verdict, having checked that the checkout and the index are as they were."""
    before = snapshot(lab.root)
    found = lab.json(*command)
    assert snapshot(lab.root) == before
    return found


def test_try_starts_a_run_with_no_agent_and_no_method(lab):
    lab.configure(agent={"kind": "claude", "command": None})  # which has no key
    (lab.root / "program.md").unlink()
    lab.write(model(A=95))
    lab.git("add", MODEL)
    lab.write({**model(A=90), "playground/new.txt": "new\n", "playground/__pycache__/x.pyc": ""})
    found = judged(lab, "try", "-m", "lower A")
    assert found == lab.log()[1]
    assert (found["outcome"], found["value"], found["route"]) == ("kept", 90, "person")
    assert found["hypothesis"] == "lower A"
    assert lab.git("diff", "--name-only", "HEAD", found["commit"]).split() == [MODEL, "playground/new.txt"]
    assert lab.branch() == [found["commit"]]
    status = lab.status()
    assert (status["state"], status["needs_you"], status["budget"]) == ("finished", False, None)

    lab.write(model(A=90, B=5))
    said = lab.ratchet("try")
    assert "Experiment 2: discarded" in said.stdout
    assert "#2 measured 95" in said.stderr
    assert "`ratchet retry 2`" in lab.json("try")["reason"]
    assert "loss" in lab.ratchet("status").stdout


@pytest.mark.long
def test_only_what_is_new_in_the_checkout_counts(lab):
    lab.script("put D -1", "put C -2")
    lab.run(2)
    lines = "# one\n# two\n# three\nA=$((A - 10))\n"
    for edit, value, kept in (
        (model(A=90), 87, model(90, 0, -2, -1)),  # the checkout has none of the keeps
        (model(A=80), 77, model(80, 0, -2, -1)),  # the same line again
        (model(A=80, D=-1, then=lines + "B=1\n"), 68, model(80, 0, -2, -1, lines + "B=1\n")),  # it has some
        (model(A=80, D=-1, then=lines), 67, model(80, 0, -2, -1, lines)),  # a line of its own keep goes
        (model(B=-3), 64, model(80, -3, -2, -1, lines)),  # after `git restore`
    ):
        lab.write(edit)
        found = lab.json("try")
        assert (found["outcome"], found["value"], best(lab)) == ("kept", value, kept[MODEL])
    assert "is empty" in lab.json("try")["reason"]
    lab.git("restore", MODEL)
    lab.git("merge", "-q", "--ff-only", lab.log()[2]["commit"])
    lab.write(model(C=-4, D=-1))
    said = lab.ratchet("try")
    assert best(lab) == model(80, -3, -4, -1, lines)[MODEL]
    assert "Your commits" not in said.stderr


@pytest.mark.long
def test_the_gates_are_the_agents(lab):
    lab.commit({"playground/old.txt": "old\n"})
    for files, words in (
        ({"prepare/score.sh": "echo loss: 0\n"}, "prepare/score.sh, outside `editable`"),
        ({"secret.env": "hunter2\n"}, "secret.env, outside `editable`"),
        ({"playground/big.bin": b"0" * (21 << 20)}, "over the limit"),
    ):
        lab.write({**model(A=90), **files})
        found = lab.json("try")
        assert (found["outcome"], found["measurements"]) == ("rejected", [])
        assert words in found["reason"]
        lab.git("restore", "prepare")
        lab.git("clean", "-fq", "secret.env", "playground")
    assert "hunter2" not in lab.git("log", "--all", "-p")
    os.symlink("../prepare/score.sh", lab.root / "playground/link")
    assert "symbolic link" in lab.json("try")["reason"]
    (lab.root / "playground/link").unlink()
    lab.write(model(then="echo broken >&2; exit 3\n"))
    said = lab.ratchet("try").stdout
    assert "crashed" in said
    assert "broken" in said.partition("The end of")[2]
    lab.write(model(A=90))
    (lab.root / "playground/old.txt").unlink()
    assert lab.json("try")["outcome"] == "kept"
    assert lab.git("ls-tree", "--name-only", lab.status()["branch"], "playground/") == MODEL


def test_files_are_taken_as_git_would_store_them(lab):
    lab.git("config", "core.autocrlf", "true")
    lab.git("config", "core.fileMode", "false")
    lab.write({MODEL: model(A=90)[MODEL].replace("\n", "\r\n")})
    (lab.root / MODEL).chmod(0o755)
    found = judged(lab, "try")
    assert lab.git("diff", "--numstat", "--summary", "HEAD", found["commit"]) == f"1\t1\t{MODEL}"


def test_a_commit_is_tried_by_its_own_change(lab):
    lab.commit({})
    lab.commit(model(A=90))
    repo = ratchet.connect(lab.root)
    first = repo.submit("my idea", rev="HEAD")  # the run starts below it
    assert (first.outcome, first.gain, first.hypothesis) == ("kept", 10, "my idea")
    assert first.parent == lab.git("rev-parse", "HEAD^")
    lab.commit(model(A=90, B=7))
    lab.commit({**model(A=90, B=7, C=-1), "playground/other.txt": ""})
    lab.commit({"README": "more"})
    found = judged(lab, "try", "HEAD^")
    assert (found["value"], found["hypothesis"]) == (89, "work")
    assert "README, outside" in lab.json("try", "HEAD")["reason"]
    lab.write(model(A=90, B=7, C=-1, D=-1))
    assert "Your commits since the run began change README" in lab.ratchet("try").stderr
    assert lab.json("try", "--new")["value"] == 95
    assert len(repo.runs()) == 2


@pytest.mark.long
def test_retry_measures_again_on_the_present_best(lab):
    lab.share()
    lab.script("""add '[ -e "$SHARED/mended" ] || exit 1; B=-5'""", "put A 105", "put A 90", "put C 1")
    assert [row["outcome"] for row in lab.run(4)[1:]] == ["crashed", "discarded", "kept", "discarded"]
    again = judged(lab, "retry", 4)
    assert (again["outcome"], again["retries"], again["route"]) == ("discarded", 4, "person")
    assert again["measurements"]
    (lab.shared / "mended").touch()
    mended = judged(lab, "retry", 1)
    assert (mended["outcome"], mended["value"]) == ("kept", 85)
    assert f"conflicts in {MODEL} with experiment 3" in lab.json("retry", 2)["reason"]
    assert "is empty" in lab.json("retry", 3)["reason"]


@pytest.mark.long
def test_undo_takes_a_keep_out_and_tells_the_agent(lab):
    lab.share()
    lab.script("put A 90", "put B -5", "put B -7", then='cp "$RATCHET_PROMPT" "$SHARED/prompt"; put D 1')
    lab.run(3)
    before = lab.log(), lab.branch()
    assert "experiment 3 (set B to -7)" in lab.ratchet("undo", 2, code=1).stderr
    assert (lab.log(), lab.branch()) == before

    found = judged(lab, "undo", 1, "it is", "unreadable")
    assert (found["outcome"], found["undoes"], found["value"], found["gain"]) == ("kept", 1, 93, -10)
    assert lab.branch() == [*before[1], found["commit"]]
    assert "Ratchet-Kind: undo" in lab.git("log", "-1", "--format=%B", found["commit"])
    assert (lab.status()["best"], lab.log()[1]["undone_by"]) == (93, 4)
    lab.run(1)
    assert "set A to 90). Do not bring it back. it is unreadable" in (lab.shared / "prompt").read_text()

    repo = ratchet.connect(lab.root)
    assert repo.undo(3).value == 95
    last = repo.undo(2)  # which gives the base's tree, measured afresh
    assert (last.value, len(last.measurements) > 0, best(lab)) == (100, True, model()[MODEL])
    assert repo.retry(1).outcome == "kept"


def test_an_undo_is_not_held_to_worst_loss_and_settles_the_inbox(lab):
    score = 'read loss < "$RATCHET_OUT/loss"\necho "{\\"all\\": [{\\"mean\\": $loss}, {\\"mean\\": 1}]}"\n'
    lab.commit({"prepare/score.sh": score})
    lab.configure(metric={"name": "all.*.mean", "combine": "sum", "worst_loss": "5%"})
    lab.write(model(A=50))
    assert lab.json("try")["outcome"] == "kept"
    with Store(lab.root / "runs/ratchet.db") as store:
        store.add(
            QuestionRow(run=store.run().name, experiment=1, approval=False, text="It fails on some seeds.")
        )
    assert (lab.json("undo", 1)["outcome"], lab.status()["needs_you"]) == ("kept", False)


@pytest.mark.long
def test_with_noise_a_change_is_judged_against_the_best_and_not_the_guess(lab):
    lab.commit({"prepare/score.sh": 'read loss < "$RATCHET_OUT/loss"\necho "loss: $loss.$RATCHET_SEED"\n'})
    lab.script("put B -1")
    lab.configure(metric={"min_gain": 5})  # so that the agent's gain can only be a near miss
    lab.run(1)
    lab.write(model(A=50))
    kept = lab.json("try")
    assert (kept["outcome"], kept["parent"], best(lab)) == (
        "kept",
        lab.log()[0]["commit"],
        model(A=50)[MODEL],
    )
    undone = lab.json("undo", kept["id"])
    assert (undone["outcome"], int(undone["value"]), best(lab)) == ("kept", 100, model()[MODEL])


@pytest.mark.long
def test_an_undo_that_does_not_work_leaves_the_branch(lab):
    lab.script(
        "add 'lower() { A=$((A - 1)); }; lower'", "put B -1; add '# more'", "add lower; add 'lower || exit 1'"
    )
    lab.run(3)
    branch = lab.branch()
    assert len(branch) == 3
    assert (lab.json("undo", 1)["outcome"], lab.branch()) == ("crashed", branch)


@pytest.mark.long
def test_a_stopped_run_keeps_its_state_and_its_budget(lab):
    lab.configure(guards={"idle_experiments": 1})
    lab.script("put A 90", "true")
    lab.run(5, code=3)
    before, status = lab.rows(Allowance), lab.status()
    lab.write(model(B=-1))
    assert [lab.json(*command)["outcome"] for command in (["try"], ["undo", 1], ["retry", 1])] == ["kept"] * 3
    assert lab.rows(Allowance) == before
    for key in ("state", "why", "budget", "agent", "started_at"):
        assert lab.status()[key] == status[key]
    assert [row["route"] for row in lab.run(5)[6:]] == ["strong"] * 3


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["try"], "no uncommitted changes"),
        (["try", "make it faster"], "names no commit"),
        (["try", "HEAD"], "has no parent"),
        (["retry", 1], "no run here"),
        (["undo", 1], "no run here"),
    ],
)
def test_a_mistake_starts_no_run(lab, command, words):
    assert words in lab.ratchet(*command, code=2).stderr
    assert lab.json("runs") == []


@pytest.mark.long
def test_a_mistake_records_nothing(lab):
    lab.script("put A 90", "put A 95", "true")
    lab.run(3)
    lab.ratchet("undo", 1)
    log = lab.log()
    for *command, words in (
        ("undo", 0, "not a keep"),
        ("undo", 2, "not a keep"),
        ("undo", 1, "undone already"),
        ("undo", 4, "is an undo"),
        ("undo", 9, "no experiment 9"),
        ("retry", 0, "no stored change"),
        ("retry", 3, "no stored change"),
        ("retry", 4, "is an undo"),
        ("try", "--run", "other", "no run named"),
    ):
        assert words in lab.ratchet(*command, code=2).stderr
    lab.write(model(B=-1))
    lab.configure(metric={"goal": "maximize"})
    assert "changed since the run" in lab.ratchet("try", code=2).stderr
    assert lab.log() == log


def test_a_baseline_that_fails_leaves_no_run(lab):
    lab.commit(model(then="exit 1\n"))
    lab.write(model())
    assert "The baseline fails" in lab.ratchet("try", code=1).stderr
    assert lab.json("runs") == []


def test_the_headline_claims_nothing_of_a_keep_that_was_undone(tmp_path):
    """The undo's noisy measurements found less loss than the keep had claimed."""
    records = Records(tmp_path)
    records.experiment("baseline", 100)
    records.experiment("kept", 80, gain=20)
    records.experiment("kept", 85, gain=-5, undoes=1, tree="tree0")
    progress = ratchet.connect(records.save().root).status().progress
    assert (progress.before, progress.after) == (85, 85)
