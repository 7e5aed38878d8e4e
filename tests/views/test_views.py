"""status, log, show, runs and inbox, on stored runs."""

import re
import time
from pathlib import Path

import pytest

from ratchet.cli.reading import OUTCOMES
from ratchet.lock import Lock
from ratchet.records import Edit, File, Outcome
from ratchet.repo.git import Repository
from ratchet.store.rows import AllowanceRow, CallRow, EventRow, QuestionRow, SuggestionRow
from ratchet.views import diffs
from tests.records import Records, data, fits, night, ratchet, started


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    records = night(tmp_path_factory.mktemp("views") / "a night", 30, commits=2)
    records.log(4, "step 1\rstep 2\n" + "noise\n" * 100 + "ValueError: bad shape\n")
    records.folder.outputs(26).mkdir(parents=True)
    return records.save().root


def alive(project):
    return Lock(project.git_dir, "run", project.root, project.runs)


def words(root, *arguments, **options):
    return " ".join(ratchet(root, *arguments, **options).split())


def test_status_json_has_the_promised_fields(finished):
    status, log = data(finished, "status"), data(finished, "log")
    promised = {"run": "night", "branch": "ratchet/night", "state": "finished", "metric": "val_bpb"}
    promised |= {"goal": "minimize", "baseline": 3.4, "best": log[26]["value"], "usd": 0.0}
    promised |= {"counts": {"kept": 5, "discarded": 24, "crashed": 1, "rejected": 0, "interrupted": 0}}
    promised["counts"] |= {"promising": 0, "dropped": 0}
    promised |= {"protection": "sealed", "sandbox": "bubblewrap", "best_commit": log[26]["commit"]}
    assert {key: status[key] for key in promised} == promised


def test_the_manual_lists_the_json_fields(finished):
    manual = (
        (Path(__file__).parents[2] / "docs" / "scripting.md")
        .read_text(encoding="utf-8")
        .partition("## JSON")[2]
        .partition("\n#")[0]
    )
    rows = re.findall(r"^\| `(\w+)`(?:, for each)? \| (.*) \|$", manual, re.MULTILINE)
    listed = {command: re.findall(r"`(\w+)`", fields) for command, fields in rows}
    listed["status"][:1], listed["show"][:1] = listed["runs"], listed["log"]
    del listed["verify"]  # it measures, and this run is made up
    for command, fields in listed.items():
        printed = data(finished, command, *[2] * (command == "show"))
        assert list(printed[0] if isinstance(printed, list) else printed) == fields


def test_status_answers_its_questions_on_one_screen(finished):
    text = ratchet(finished, "status")
    assert fits(text)
    assert re.match(
        r"night  finished at .*\nBest +val_bpb [\d.]+, [\d.]+% lower than 3.4 \(experiment 26\)", text
    )
    for answer in ("measured afresh", "sealed metric", "30 of 30 experiments, 2m00s, $0.00", "Needs you  no"):
        assert answer in text
    assert "runs/night/outputs/26" in text
    assert "3.4 ┤█" in text
    assert text.splitlines()[-1].split()[:2] == ["30", "discarded"]


@pytest.mark.parametrize("columns", [40, 60])
def test_status_fits_a_narrow_terminal(finished, columns):
    assert fits(ratchet(finished, "status", env={"COLUMNS": str(columns)}), columns)


def test_a_busy_run_with_long_words_still_fits(tmp_path):
    records = night(tmp_path, 30, state="running", weaknesses={"seed": "The seed is ignored."})
    for _ in range(8):
        records.experiment("running", reason="measuring", hypothesis="试验 " * 100)
    records.add(QuestionRow, experiment=31, approval=True, text="widen " * 100)
    with alive(project := records.save()) as lock:
        lock.announce(run="night")
        lock.leave_request("stop")
        text = ratchet(project.root, "status")
    assert fits(text)
    for answer in (
        "stopping after",
        "#31 measuring: 试验",
        "6 more in flight",
        "seed is ignored",
        "approve 31",
    ):
        assert answer in text


def test_status_tells_a_dead_daemon_from_a_live_one(tmp_path):
    records = started(tmp_path, state="running")
    records.experiment("running", reason="measuring")
    with alive(project := records.save()) as lock:
        lock.announce(run="night")
        status = data(tmp_path, "status")
        assert (status["state"], status["needs_you"], status["doing"][0]["id"]) == ("running", False, 1)
        lock.announce(run="another")
        assert data(tmp_path, "status")["state"] == "dead"
    status = data(project.root, "status")
    assert (status["state"], status["needs_you"], status["doing"]) == ("dead", True, [])
    assert "`ratchet run` goes on" in words(tmp_path, "status")
    assert data(tmp_path, "log")[1]["reason"].startswith("cut off")


def test_status_says_why_it_is_blocked_and_which_guard_acted(tmp_path):
    records = started(tmp_path, state="blocked", why="The key was refused.", sandbox="none")
    records.add(EventRow, kind="guard", message="it called view twice" + "\nand so on" * 500)
    records.add(QuestionRow, experiment=0, approval=False, text="The key was refused.")
    records.save()
    text = words(tmp_path, "status")
    assert fits(ratchet(tmp_path, "status"))
    assert text.count("The key was refused.") == 1
    for answer in ("Needs you The key was refused.", "it called view twice", "unconfined", "nothing is kept"):
        assert answer in text


def test_a_gain_that_does_not_hold_is_said_loudly(tmp_path):
    records = started(tmp_path)
    records.experiment("kept", 2.0)
    records.verification(1, 3.0, 2.0)
    records.verification(1, 3.0, 3.1, split="holdout")
    records.save()
    assert "THE GAIN DOES NOT HOLD. holdout" in words(tmp_path, "status")


def test_the_verification_of_an_earlier_best_does_not_count(tmp_path):
    records = started(tmp_path)
    records.experiment("kept", 2.0)
    records.verification(1, 3.0, 2.0)
    records.experiment("kept", 1.0)
    records.verification(2, 2.0, 1.0, against=1, each=True)
    records.save()
    assert data(tmp_path, "status")["verified"] == []
    assert "not verified: run `ratchet verify`" in words(tmp_path, "status")


def test_the_best_is_the_last_keep_on_the_branch_whatever_its_id(tmp_path):
    records = started(tmp_path, goal="maximize")
    records.experiment("kept", 4.0, id=2)
    records.experiment("kept", 6.0, id=1)
    records.save()
    assert "6, 100.0% higher than 3 (experiment 1)" in words(tmp_path, "status")


def test_an_unknown_cost_is_never_zero(tmp_path):
    records = started(tmp_path)
    records.experiment("discarded", 4.0, usd=None)
    records.experiment("discarded", 4.0, usd=1.0)
    records.add(AllowanceRow, spent_usd=1.0)
    records.save()
    assert data(tmp_path, "status")["usd"] is None
    assert "cost unknown" in words(tmp_path, "status")


def test_log_lists_every_experiment_and_filters(finished):
    log = data(finished, "log")
    assert [entry["id"] for entry in log] == list(range(31))
    assert (log[4]["value"], log[4]["measurements"]) == (None, [])
    assert log[8]["parent"] == log[2]["commit"]
    assert log[2]["value"] == pytest.approx(sum(m["value"] for m in log[2]["measurements"]) / 2)
    chosen = ratchet(finished, "log", "--outcome", "KEPT", "--outcome", "crashed").splitlines()[1:]
    assert [int(line.split()[0]) for line in chosen] == [2, 4, 8, 14, 20, 26]
    assert "ValueError: bad shape" in chosen[1]
    assert data(finished, "log", "--outcome", "rejected") == []
    assert set(OUTCOMES) == set(Outcome)


def test_only_the_measurements_of_the_last_version_decided_it(tmp_path):
    records = started(tmp_path)
    records.measurement(1, 9.0, "candidate", tree="before a repair")
    records.experiment("kept", 2.0, 2.2)
    records.measurement(1, 2.4, "incumbent")
    records.measurement(1, 7.0, "verify", split="holdout")
    records.save()
    detail = data(tmp_path, "show", 1)
    assert [m["value"] for m in detail["measurements"]] == [2.0, 2.2]
    assert [m["value"] for m in detail["other_measurements"]] == [2.4]


def test_show_has_the_hypothesis_evidence_diff_and_the_end_of_the_log(finished):
    entry, text = data(finished, "log")[2], words(finished, "show", 2)
    for part in (entry["hypothesis"], entry["reason"], "± 0.004", "-LR = 0.1 +import math"):
        assert part in text
    assert all(str(measurement["seed"]) in text for measurement in entry["measurements"])
    crash = ratchet(finished, "show", 4)
    assert crash.endswith("  noise\n  ValueError: bad shape\n")
    assert "step 2" not in crash


def test_trace_has_each_turn_with_its_tools_cost_and_disagreement(tmp_path):
    records = started(tmp_path)
    records.experiment("rejected")
    records.turn(1, "proposer", ("view", "failed"), prompt="Make it better", usd=0.25)
    records.turn(1, "sceptic", answer="No.", disagreement="it reads the answers", decisive=True)
    records.add(CallRow, experiment=1, role="proposer", model="m", seconds=1, usd=0.25, input_tokens=4321)
    records.save()
    text = words(tmp_path, "show", 1, "--trace")
    for part in ("Turn 1: proposer", "Make it better", "Tool view (failed)", "$0.25", "proposer 4321 - - -"):
        assert part in text
    assert "it changed the outcome Disagreed it reads the answers" in text
    assert "Make it better" not in ratchet(tmp_path, "show", 1)
    assert [turn["role"] for turn in data(tmp_path, "show", 1, "--trace")["turns"]] == ["proposer", "sceptic"]


def test_diffs_are_bounded_and_a_missing_commit_is_left_out(tmp_path):
    records = Records(tmp_path)
    texts = {
        "long": b"x\n" * 1000,
        "huge": b"x" * (diffs.BLOB_BYTES + 1),
        "wide": "LR = 2\r\n".encode("utf-16"),
    }
    with Repository(records.project.root) as repository:
        base = repository.load(records.base)
        edits = {name: (Edit("train.py", None, File(text)),) for name, text in texts.items()}
        edits["moved"] = (Edit(":a b.py", None, File(b"new\n")), Edit("train.py", File(b""), None))
        shas = {name: repository.commit(base, edit, name, f"refs/{name}").sha for name, edit in edits.items()}
    found = diffs.read_diffs(records.project, ["0" * 40, "--help", *shas.values()])
    long, huge, wide, moved = (found.pop(sha) for sha in shas.values())
    assert not found
    assert (long.count("\n"), "cut short" in long, "no room" in huge) == (diffs.LINES, True, True)
    assert wide.endswith("-LR = 0.1\n+LR = 2")
    assert "+++ b/:a b.py" in moved
    assert "+++ /dev/null" in moved


def test_inbox_has_what_is_unanswered(tmp_path):
    records = started(tmp_path)
    records.experiment("waiting", hypothesis="widen it")
    records.add(QuestionRow, experiment=0, approval=False, text="settled", answer="approved")
    records.add(
        QuestionRow, experiment=1, approval=True, text="widen it", assumptions=["it fits"], questions=["ok?"]
    )
    records.add(SuggestionRow, text="try dropout")
    records.add(SuggestionRow, text="taken up", experiment=1)
    records.save()
    text = words(tmp_path, "inbox")
    assert "Proposal widen it Assumes it fits Asks ok? Answer `ratchet approve 1`" in text
    assert ("try dropout" in text, "settled" in text, "taken up" in text) == (True, False, False)


def test_the_newest_run_is_current_and_another_can_be_picked(tmp_path):
    started(tmp_path, name="first", started_at=time.time() - 60).save()
    Records(tmp_path, name="second").save()
    assert [run["run"] for run in data(tmp_path, "runs")] == ["first", "second"]
    assert ratchet(tmp_path, "runs").splitlines()[-1].startswith("*  second")
    assert "no value of val_bpb yet" in ratchet(tmp_path, "status")
    assert data(tmp_path, "status", "--run", "first")["baseline"] == 3.0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("show", 31), "no experiment 31"),
        (("show", 10**30), "no experiment 1000"),
        (("status", "--run", "day"), "no run named 'day'"),
        (("status", "--watch", "--json"), "draws on a terminal"),
        (("log", "--outcome", "good"), "'good' is not one of"),
    ],
)
def test_mistakes_are_explained(finished, arguments, message):
    assert message in ratchet(finished, *arguments, code=2)


def test_without_a_run_the_views_say_so_and_write_nothing(tmp_path):
    for command in ("status", "log", "stats", "inbox", "report"):
        assert "no run here yet" in ratchet(tmp_path, command, code=2)
    assert data(tmp_path, "runs") == []
    assert not list(tmp_path.iterdir())
