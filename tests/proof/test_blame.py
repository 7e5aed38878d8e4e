"""Failures that are not the candidate's, and a best or a machine that changes under it, through the daemon."""

import time

import pytest

from ratchet.cancel import Cancel
from ratchet.experiment.commit import Committer
from ratchet.experiment.review import Reviewer
from ratchet.records import Edit, File
from ratchet.services.branch import Version
from ratchet.store import Store
from ratchet.store.tables import Question, Turn
from tests.cases import add_noise, confine
from tests.lab import MODEL, wait


def test_a_keep_that_fails_on_some_seeds_is_traced_and_later_ideas_are_not_blamed(lab):
    """The fault sleeps until the third experiment, and then strikes on the first seed that it meets."""
    lab.share()
    confine(lab, "none")
    fault = """[ ! -e "$SHARED/armed" ] || { [ -s "$SHARED/armed" ] || echo $RATCHET_SEED > "$SHARED/armed"
        [ $RATCHET_SEED != $(cat "$SHARED/armed") ] || exit 7; }"""
    lab.commit({"prepare/fault.sh": fault})
    lab.script("put A 90; add '. prepare/fault.sh'", "put B -5", 'put C -5; : > "$SHARED/armed"')
    lab.run(3)
    assert lab.outcomes() == ["kept"] * 3
    (asked,) = lab.rows(Question)
    assert asked.experiment == 1
    assert (lab.shared / "armed").read_text().strip() in asked.text
    assert "ratchet undo 1" in lab.ratchet("inbox").stdout


@pytest.mark.parametrize("step", ["run", "checks"])
def test_once_the_best_has_failed_too_a_failure_is_retried(lab, step):
    """After the baseline, the step fails for the first candidate, for the best, and later for the second alone."""
    lab.share()
    confine(lab, "none")
    flaky = """n=$(cat "$SHARED/$RATCHET_EXPERIMENT" || echo 0); echo $((n + 1)) > "$SHARED/$RATCHET_EXPERIMENT"
        [ ! -e "$SHARED/once" ] || { rm "$SHARED/once"; exit 1; }
        case $RATCHET_EXPERIMENT.$n in 1.0) : > "$SHARED/once"; exit 1 ;; 2.0) exit 1 ;; esac"""
    lab.commit({"prepare/flaky.sh": flaky})
    command = {"run": "sh prepare/flaky.sh && sh prepare/run.sh", "checks": ["sh prepare/flaky.sh"]}[step]
    lab.configure(evaluate={step: command})
    lab.script("put A 90", "put A 80")
    lab.run(2)
    assert lab.outcomes() == ["kept", "kept"]
    assert not lab.rows(Question)


def test_a_candidate_whose_crash_always_takes_the_next_evaluation_with_it_is_blamed_in_the_end(lab):
    lab.share()
    confine(lab, "none")
    lab.configure(evaluate={"run": 'if rm "$SHARED/busy"; then exit 1; fi; sh prepare/run.sh'})
    lab.script("""add ': > "$SHARED/busy"; exit 9'""", "put A 90")
    crash = lab.run(2)[1]
    assert lab.outcomes() == ["crashed", "kept"]
    assert "exited with 9" in crash["reason"] and "6 failures in a row" in crash["reason"]


def test_a_winner_that_needs_no_new_measurement_on_a_new_best_keeps_its_outputs(lab, monkeypatch):
    """The second is kept during the first's review, and makes one of the first's two edits."""

    def review(reviewer, activity, result):
        if activity.experiment == 1:
            (lab.shared / "in-review").touch()
            wait(lambda: reviewer.agents.store.keeps(reviewer.journal.run))
        return result

    monkeypatch.setattr(Reviewer, "needs_review", lambda *_: True)
    monkeypatch.setattr(Reviewer, "review", review)
    lab.share()
    lab.configure(evaluate={"lookahead": 1})
    lab.script("put A 90; put D -5", 'until [ -e "$SHARED/in-review" ]; do sleep 0.02; done; put A 90')
    log = lab.run(2)
    assert lab.branch() == [log[2]["commit"], log[1]["commit"]]
    assert [file.read_text() for file in lab.root.glob("runs/*/outputs/*/loss")] == ["85\n"]


def test_a_tree_is_measured_again_once_the_conditions_have_changed(lab):
    confine(lab, "none")
    lab.commit({"prepare/run.sh": f'. ./{MODEL}\necho $((A + B * ${{WEIGHT:-0}})) > "$RATCHET_OUT/loss"\n'})
    lab.script(then="put B -10")
    lab.run(2)
    lab.configure(evaluate={"env": {"WEIGHT": "1"}})
    lab.run(1)
    assert lab.outcomes() == ["discarded", "rejected", "kept"]


def test_a_tree_is_measured_again_once_the_link_that_it_lacked_is_added(lab):
    lab.commit({".gitignore": "runs/\nweight\n"})
    lab.commit(
        {"prepare/run.sh": f'. ./{MODEL}\necho $((A + B * $(cat weight || echo 0))) > "$RATCHET_OUT/loss"'}
    )
    (lab.root / "weight").write_text("1")
    lab.script(then="put B -10")
    lab.run(2)
    lab.configure(link=["weight"])
    lab.run(1)
    assert lab.outcomes() == ["discarded", "rejected", "kept"]


def test_after_a_slowdown_a_cheap_gain_is_kept_and_status_and_the_prompt_agree(lab):
    add_noise(lab, [-1, 1, 0, 1, -1, 0, 0])
    confine(lab, "none")
    lab.script('echo 130 > "$SHARED/offset"; put A 93', 'echo 50 > "$SHARED/offset"; put A 200')
    log = lab.run(3)
    assert lab.outcomes() == ["kept", "discarded", "discarded"]
    assert log[1]["gain"] == pytest.approx(7, abs=2)
    assert f"is now {lab.status()['best']:g}" in lab.rows(Turn, Turn.experiment == 3)[0].prompt


def test_an_outage_of_the_agent_is_no_spare_time_for_measuring(lab, monkeypatch):
    clock, sleep = time.monotonic, Cancel.sleep

    def wait_an_hour(cancel, seconds):
        monkeypatch.setattr(time, "monotonic", lambda: clock() + 3600)
        sleep(cancel, 0)

    monkeypatch.setattr(Cancel, "sleep", wait_an_hour)
    lab.share()
    lab.script('[ -e "$SHARED/tried" ] || { touch "$SHARED/tried"; exit 75; }; put A 120')
    assert lab.run(1)[1]["seconds"] > 3600
    with Store(lab.root / "runs" / "ratchet.db") as store:
        assert 0 < store.run().proposal_seconds < 600


def test_a_candidate_that_returns_from_a_dropped_head_is_stored_as_it_was_measured(lab, monkeypatch):
    rebase = Committer.rebase

    def onto_a_head_and_back(committer, activity, candidate, onto):
        extra = (Edit("playground/head", None, File(b"1")),)
        head = Version(0, committer.repository.commit(onto.commit, extra, "head\n", "refs/test/head"))
        rebase(committer, activity, candidate, head)
        return rebase(committer, activity, candidate, onto)

    monkeypatch.setattr(Committer, "rebase", onto_a_head_and_back)
    lab.script("put A 120")
    base, discard = lab.run(1)
    assert discard["parent"] == base["commit"]
    assert lab.git("diff", "--name-only", base["commit"], discard["commit"]) == MODEL
