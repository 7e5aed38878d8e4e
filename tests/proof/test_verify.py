"""The morning after: fresh measurements of base and best, the holdout, and a gain that does not hold."""

import json

import pytest

from ratchet.store.tables import Measurement
from tests.cases import Case, confine, play
from tests.lab import MODEL

LOUD = "THE GAIN DOES NOT HOLD"
# B helps on the validation split only, and C only while $SHARED/lucky exists.
RUN = f"""
. ./{MODEL}
[ $RATCHET_SPLIT = validation ] || B=$((0 - B))
[ -e "$SHARED/lucky" ] || C=0
[ $RATCHET_SPLIT$D != holdout-1 ] || exit 4
echo $((A + B + C + D)) > "$RATCHET_OUT/loss"
"""
SCORE = """
read loss < "$RATCHET_OUT/loss"
[ $RATCHET_SPLIT = validation ] || loss=$((loss + 730000))
echo "loss: $loss"
"""


@pytest.fixture
def task(lab):
    lab.share()
    (lab.shared / "lucky").touch()
    lab.commit({"prepare/run.sh": RUN, "prepare/answers/score.sh": SCORE})
    lab.configure(
        hidden=["prepare/answers/"], evaluate={"score": "sh prepare/answers/score.sh", "holdout": True}
    )
    confine(lab, "none")
    return lab


def figures(rows):
    return [(row["split"], row["before"], row["after"], row["holds"]) for row in rows]


def words(result):
    return " ".join(result.stdout.split())


def test_a_run_ends_with_fresh_measurements_and_verify_shows_which_keeps_carry_the_gain(task):
    task.run(0)
    assert "kept nothing" in task.ratchet("verify").stdout
    assert task.json("verify")["holds"] is None
    play(task, Case("put A 90", "kept"), Case("put C -5", "kept"))
    fresh = task.rows(Measurement, Measurement.purpose == "verify")[4:]  # after the guard of each keep
    assert [(one.split, one.experiment) for one in fresh] == [
        (split, id) for split in ("validation", "holdout") for id in (0, 2, 2, 0)
    ]
    assert figures(task.status()["verified"]) == [
        ("validation", 100, 85, True),
        ("holdout", 730100, 730085, True),
    ]
    assert "Measured afresh: 100 → 85, better by 15" in words(task.last)
    assert "On the holdout" in words(task.last)
    assert LOUD not in task.last.output

    (task.shared / "lucky").unlink()
    before = task.log(), task.branch()
    verdict = task.json("verify", "--each")
    assert verdict["holds"]
    assert figures(verdict["verified"])[0] == ("validation", 100, 90, True)
    assert [(one["experiment"], one["against"], one["gain"]) for one in verdict["each"]] == [
        (1, 0, 10),
        (2, 1, 0),
    ]
    said = words(task.ratchet("verify", "--each"))
    assert "#1 carries gain, on the holdout: 730100 → 730090" in said
    assert "#2 at fault, on the holdout: 730090 → 730090" in said
    assert task.status()["verified"] == verdict["verified"]
    assert (task.log(), task.branch()) == before


@pytest.mark.long
def test_a_gain_that_has_gone_is_said_loudly_everywhere_until_it_holds_again(task):
    task.configure(evaluate={"holdout": False})
    play(task, Case("put C -5", "kept"))
    (task.shared / "lucky").unlink()
    assert f"{LOUD}. Measured afresh: 100 → 100" in words(task.ratchet("verify", code=1))
    assert json.loads(task.ratchet("verify", "--json", code=1).stdout)["holds"] is False
    assert LOUD in words(task.ratchet("status"))
    assert LOUD in task.ratchet("apply", "--no-verify", "--branch", "a").output
    assert LOUD in task.ratchet("apply", "--verify", "--branch", "a", code=1).stdout.splitlines()[-1]

    (task.shared / "lucky").touch()
    task.ratchet("verify")
    assert LOUD not in task.ratchet("status").output + task.ratchet("apply", "--branch", "a").output


@pytest.mark.long
def test_the_holdout_guards_the_branch_and_no_agent_hears_of_it(task, level):
    confine(task, level)
    play(
        task,
        Case("put B -10", "discarded", "the gain does not carry over to data that the search does not see"),
        Case("put D -1", "discarded", "it fails on data that the search does not see"),
        Case("put A 90", "kept"),
    )
    assert task.status()["progress"] == {"before": 730100, "after": 730090, "basis": "verified"}

    task.script(
        then='cat "$RATCHET_PROMPT" > "$SHARED/seen"; env >> "$SHARED/seen"; git log >> "$SHARED/seen"'
    )
    task.run(1)
    seen = (task.shared / "seen").read_text().replace(str(task.root.parent), "")
    assert "kept at 90" in seen
    assert not [told for told in ("730100", "730110", "730090", "730,", "On the holdout") if told in seen]


def test_a_gain_that_mostly_did_not_carry_over_needs_you_and_the_keep_is_found(task):
    task.configure(notify=f'cat > "{task.shared}/notice"')
    play(task, Case("put C -5", "kept"), Case("put A 78; put B -20", "kept"), code=3)
    assert f"{LOUD}. On the holdout" in (task.shared / "notice").read_text()
    assert "better by 7 (exact: 2 measurements against 2); most of the gain did not carry over" in words(
        task.last
    )
    each = json.loads(task.ratchet("verify", "--each", "--json", code=1).stdout)["each"]
    assert [(one["experiment"], one["gain"], one["holds"]) for one in each] == [(1, 5, True), (2, 2, False)]


def test_of_changes_that_are_proven_together_the_holdout_drops_the_one_at_fault(task):
    task.commit(
        {
            "prepare/answers/score.sh": f"{SCORE}echo cost_usd: 0.01\n".replace(
                '$loss"', '$loss.$((RATCHET_SEED % 1000))"'
            )
        }
    )
    play(task, Case("put A 80", "kept"), Case("put B -60", "dropped", "does not carry over"))


def test_a_best_that_fails_on_the_holdout_is_not_verified(task):
    task.configure(metric={"keep": "greedy"})  # which the holdout does not guard
    play(task, Case("put D -1", "kept"), code=3)
    failure = "THE GAIN IS NOT VERIFIED: experiment 1 fails on holdout (`run` exited with 4)"
    assert failure in task.last.stderr
    assert "THE GAIN IS NOT VERIFIED" in words(task.last)
    assert task.status()["needs_you"]
    assert failure in task.ratchet("apply").stderr
    task.ratchet("report", "-o", task.shared / "night.html")
    page = (task.shared / "night.html").read_text()
    assert "Not verified: " in page
    assert "Verified: " not in page


def test_a_failed_verification_replaces_an_earlier_success(task):
    task.configure(evaluate={"holdout": False, "run": 'sh prepare/run.sh; test -e "$SHARED/lucky"'})
    play(task, Case("put A 90", "kept"))
    (task.shared / "lucky").unlink()
    assert "the base fails on validation" in task.ratchet("verify", code=1).stderr
    assert "THE GAIN IS NOT VERIFIED" in words(task.ratchet("status"))
    (task.shared / "lucky").touch()
    task.ratchet("verify")
    assert not task.status()["needs_you"]


def test_apply_measures_the_keeps_on_todays_head_and_records_nothing(task):
    play(task, Case("put A 90", "kept"))
    task.commit({MODEL: "A=100\nB=0\nC=0\nD=50\n"})
    before = task.status()["verified"], len(task.rows(Measurement))
    said = words(task.ratchet("apply", "--verify"))
    assert "Measured afresh: 150 → 140, better by 10" in said
    assert "On the holdout" in said
    assert (task.status()["verified"], len(task.rows(Measurement))) == before
    assert len(task.json("runs")) == 1


def test_verify_keeps_to_the_metric_that_the_run_had(task):
    task.configure(evaluate={"holdout": False})
    play(task, Case("put A 90", "kept"))
    task.configure(evaluate={"score": "echo loss: 1"})
    done = task.ratchet("verify", "--json")
    assert figures(json.loads(done.stdout)["verified"]) == [("validation", 100, 90, True)]
    assert "today's differ" in done.stderr


def test_repeats_are_exact_and_a_gain_that_does_not_hold_needs_you(task):
    task.configure(evaluate={"holdout": False})
    play(task, Case("put C -5", "kept"))
    assert "The gain holds. Measured afresh" in words(task.ratchet("verify", "--repeats", 3))
    assert len(task.rows(Measurement, Measurement.purpose == "verify")) == 4 + 6
    assert not task.status()["needs_you"]
    (task.shared / "lucky").unlink()
    task.ratchet("verify", code=1)
    status = task.status()
    assert (status["needs_you"], status["verified"][0]["verdict"]) == (True, "does not hold")
    assert status["progress"] == {"before": 100, "after": 100, "basis": "verified"}


@pytest.mark.parametrize("cost", ["", "echo cost_usd: 0.01"])
def test_a_keep_that_often_crashes_does_not_hold_and_its_failures_are_stored(task, cost):
    task.commit({"prepare/answers/score.sh": SCORE + cost})
    flaky = 'echo >> "$SHARED/n"; [ -e "$SHARED/lucky" ] || [ $(($(wc -l < "$SHARED/n") % 3)) = 0 ] || exit 9'
    task.configure(evaluate={"holdout": False})
    play(task, Case(f"put A 90; add '{flaky}'", "kept"))
    (task.shared / "lucky").unlink()
    assert "the best failed 5 times and the base 0 times (first: `run` exited with 9)" in words(
        task.ratchet("verify", code=1)
    )
    (found,) = task.status()["verified"]
    assert (found["verdict"], found["failures"], found["base_failures"]) == ("does not hold", 5, 0)
    assert len(task.rows(Measurement, Measurement.purpose == "verify", Measurement.crashed)) == 5


@pytest.mark.long
def test_the_run_finishes_at_its_target_which_can_be_moved(lab):
    lab.configure(metric={"target": 98.0})
    lab.script(then="put A $((100 - RATCHET_EXPERIMENT))")
    assert [row["value"] for row in lab.run(10)] == [100, 99, 98]
    assert (lab.status()["state"], lab.status()["why"]) == ("finished", "the target of 98 is reached")
    assert len(lab.run(10)) == 3
    lab.configure(metric={"target": 97.5})
    assert lab.run(10)[-1]["value"] == 97
