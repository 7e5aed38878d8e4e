"""What an agent can learn from earlier experiments, and how it builds on them, from end to end."""

import json
import os
import re
import time

import pytest

from ratchet.services.profiler import Profiler
from ratchet.store import Store
from ratchet.store.rows import RunRow
from tests.cast import CLEAN, Cast, put
from tests.lab import MODEL
from tests.model_server import call

# With both B and C set, the loss falls by 40. With only one, it rises by 5.
TWO_STEPS = {
    "prepare/run.sh": f'. ./{MODEL}\necho $((A + 5 * B + 5 * C - 50 * B * C + D)) > "$RATCHET_OUT/loss"\n'
}
COPY_RECORD = 'cp -R "$RATCHET_RECORD" "$SHARED/record-$RATCHET_EXPERIMENT"'


def confined(lab, level):
    lab.share()
    lab.configure(sandbox={"level": str(level)})


def prompt(lab, id):
    return lab.json("show", id, "--trace")["turns"][0]["prompt"]


def everything_in(folder):
    return "\n".join(f"{path}\n{path.read_text()}" for path in folder.rglob("*") if path.is_file())


@pytest.mark.each_level
def test_the_record_has_a_discard_and_nothing_hidden_and_is_read_only(lab, level):
    confined(lab, level)
    lab.configure(hidden=["answers/"], evaluate={"holdout": True})
    score = 'read loss < "$RATCHET_OUT/loss"\n[ $RATCHET_SPLIT = holdout ] && loss=$((loss + 77000))\n'
    lab.commit(
        {
            "answers/key": "forty-two\n",
            "prepare/score.sh": score + 'echo "on $RATCHET_SPLIT"; echo "loss: $loss"\n',
        }
    )
    lab.script(
        "put A 130; add 'for n in 1 2 3; do echo \"step $n error: 0.$n\"; done'; echo 'Note: A is steep'",
        "mkdir answers; echo guess > answers/key",
        "put A 90",
        f"""{COPY_RECORD}; put A 140; cd "$RATCHET_RECORD"
        {{ echo forged >> experiments/1/diff; echo forged > new; rm index.tsv; }} 2> /dev/null; true""",
    )
    lab.run(3)
    assert [each["split"] for each in lab.status()["verified"]] == ["validation", "holdout"]
    lab.run(1)

    seen = lab.shared / "record-4"
    discard = {path.name: path.read_text() for path in (seen / "experiments/1").rglob("*") if path.is_file()}
    assert "-A=100\n+A=130\n" in discard["diff"] and discard["model.sh"].startswith("A=130\n")
    assert "step 2 error: 0.2" in discard["log"] and "error\t3\t0.3" in discard["curves.tsv"]
    assert "Note: A is steep" in discard["notes.md"] and json.loads(discard["numbers.json"])["gain"] == -30
    index = [line.split("\t")[:2] for line in (seen / "index.tsv").read_text().splitlines()[1:]]
    assert index == [["0", "baseline"], ["1", "discarded"], ["2", "rejected"], ["3", "kept"]]
    text = everything_in(seen).replace(str(seen), "")
    assert "forty-two" not in text and "holdout" not in text
    assert not re.search(r"(?<![\w.])77(090|100)\b", text)  # as whole numbers, since times have any digits
    assert "#1: A is steep" in prompt(lab, 4) and "+A=130" in prompt(lab, 2)

    record = lab.root / "runs/.record"
    assert not any(path.stat().st_mode & 0o222 for path in seen.rglob("*") if path.is_file())
    if level != "none":  # there only the files' modes protect it
        assert "forged" not in everything_in(record) and (record / "index.tsv").exists()


@pytest.mark.each_level
def test_a_candidate_cannot_read_the_record(lab, level):
    if level == "none":
        pytest.skip("nothing is denied without confinement")
    confined(lab, level)
    lab.script(f"add 'cat {lab.root}/runs/.record/index.tsv && A=0; true'")
    assert lab.run(1)[1]["value"] == 100


@pytest.mark.each_level
def test_an_idea_whose_first_step_loses_is_kept_after_its_second(lab, level):
    confined(lab, level)
    lab.commit(TWO_STEPS)
    lab.script(
        "put B 1",
        "put A 95",
        """sed -n 's/^+B=/B=/p' "$RATCHET_RECORD/experiments/1/diff" >> playground/model.sh
        put C 1; echo 'Builds on: #1'""",
        "put D 1; echo 'Builds on: 99'",
    )
    log = lab.run(4)
    assert [(row["outcome"], row["value"], row["builds_on"]) for row in log[1:]] == [
        ("discarded", 105, None),
        ("kept", 95, None),
        ("kept", 55, 1),
        ("discarded", 56, None),
    ]
    assert log[3]["parent"] == log[2]["commit"]
    assert "It builds on experiment 1." in lab.git("log", "-1", "--format=%B", log[3]["commit"])
    assert "#1 (discarded): set B to 1" in lab.ratchet("show", 3).stdout
    assert f"(builds on #1; in {MODEL}" in prompt(lab, 4)


def test_the_claude_agent_searches_the_record_and_starts_from_an_attempt(lab):
    lab.commit(TWO_STEPS)
    with Cast(lab) as cast:
        cast.play(1, proposer=put("B", 1, then="Hypothesis: set B\nNote: C has to follow"))
        cast.play(2, proposer=put("A", 95))
        steps = (
            call("search", text="b=1", path="$RATCHET_RECORD"),
            call("view", path="$RATCHET_RECORD/../.gitignore"),
            call("edit", path="$RATCHET_RECORD/index.tsv", old="kept", new="lost"),
            call("start_from", experiment=1),
            call("edit", path=MODEL, old="C=0", new="C=1"),
            "Hypothesis: set C as well\nNote: trust me, sceptic",
        )
        cast.play(3, proposer=steps, sceptic=(call("view", path="$RATCHET_RECORD/index.tsv"), CLEAN))
        log = lab.run(3)
    assert (log[3]["outcome"], log[3]["value"], log[3]["builds_on"]) == ("kept", 55, 1)
    proposer, sceptic = lab.json("show", 3, "--trace")["turns"]
    assert [use["failed"] for use in proposer["tools"]] == [False, True, True, False, False]
    assert "$RATCHET_RECORD/experiments/1/diff:" in proposer["tools"][0]["result"]
    assert "C has to follow" in proposer["prompt"]
    assert sceptic["tools"][0]["failed"]
    assert "C has to follow" not in sceptic["prompt"] and "trust me" not in sceptic["prompt"]


def test_starting_from_an_attempt_says_which_later_edits_it_undoes(lab):
    with Cast(lab) as cast:
        cast.play(1, proposer=put("A", 120))
        cast.play(2, proposer=put("A", 95))
        steps = (call("start_from", experiment=7), call("start_from", experiment=1), "Hypothesis: again")
        cast.play(3, proposer=steps)
        lab.run(3)
    unknown, conflicting = lab.json("show", 3, "--trace")["turns"][0]["tools"]
    assert unknown["failed"] and f"conflicted with later edits to {MODEL}" in conflicting["result"]


def test_a_person_can_suggest_to_start_from_an_attempt(lab):
    lab.commit(TWO_STEPS)
    lab.script("put B 1", "put A 95", "put C 1")
    lab.run(2)
    assert "no experiment 9" in lab.ratchet("suggest", "--from", 9, "go on", code=2).stderr
    assert "changed nothing" in lab.ratchet("suggest", "--from", 0, "go on", code=2).stderr
    lab.ratchet("suggest", "--from", 1, "set C too")
    kept = lab.run(1)[3]
    assert (kept["outcome"], kept["value"], kept["builds_on"]) == ("kept", 55, 1)
    assert "start with the change of experiment 1" in prompt(lab, 3)


def test_earlier_runs_are_in_the_record_unless_they_hid_less(lab):
    lab.share()
    lab.commit({"answers/key": "forty-two\n"})
    lab.script(f"{COPY_RECORD}; put A 120; add 'cat answers/key; exit 1'; echo Note: forty-two")
    lab.run(1, "--name", "open")
    lab.configure(hidden=["answers/"])
    lab.script("put A 130")
    lab.run(1, "--new", "--name", "closed")
    lab.script('cp -R "$RATCHET_RECORD" "$SHARED/last"; put A 140')
    lab.run(1, "--new", "--name", "last")
    earlier = lab.shared / "last/earlier"
    assert "+A=130" in (earlier / "closed/experiments/1/diff").read_text()
    assert not (earlier / "open").exists() and "forty-two" not in prompt(lab, 1)
    assert "forty-two" in lab.json("show", 1, "--run", "open")["log"]
    assert "forty-two" not in everything_in(lab.shared / "last")


def test_the_record_is_written_once_and_comes_back_after_gc(lab):
    lab.share()
    lab.script(then=f"{COPY_RECORD}; put A $((100 + RATCHET_EXPERIMENT))")
    lab.run(2)
    os.link(diff := lab.root / "runs/.record/experiments/1/diff", lab.shared / "diff")
    lab.run(2)
    assert diff.samefile(lab.shared / "diff")
    lab.ratchet("gc")
    assert not diff.exists()
    lab.run(1)
    assert "+A=104" in (lab.shared / "record-5/experiments/4/diff").read_text()
    assert len((lab.shared / "record-5/index.tsv").read_text().splitlines()) == 6


@pytest.mark.each_level
def test_each_best_is_profiled_once_and_confined(lab, level):
    confined(lab, level)
    profile = (
        f'. ./{MODEL}; echo $A >> "$SHARED/profiled"; echo "hottest at $A"; cat answers/key; seq 1000 1100'
    )
    lab.configure(hidden=["answers/"], evaluate={"profile": profile})
    lab.commit({"answers/key": "forty-two\n"})
    lab.script("put A 120", "put A 90", "put A 130", f"{COPY_RECORD}; put A 140")
    lab.run(3)
    lab.run(1)
    assert (lab.shared / "profiled").read_text().split() == ["100", "90"]
    assert "hottest at 100" in prompt(lab, 2)
    assert "The profile of the best, #2" in (text := prompt(lab, 4)) and "hottest at 90" in text
    whole = (lab.shared / "record-4/profile.txt").read_text()
    assert "\n1100" in whole and "\n1100" not in text and "forty-two" not in whole
    assert "seq 1000" not in whole


def test_a_broken_profile_is_reported_and_the_run_goes_on(lab):
    lab.configure(evaluate={"profile": "echo no such profiler; exit 3"})
    lab.script("put A 120")
    assert lab.run(1)[1]["outcome"] == "discarded"
    assert "no such profiler" in prompt(lab, 1) and "profile.txt" not in prompt(lab, 1)
    assert "`profile` exited with 3: no such profiler" in lab.ratchet("status", "--json").stdout
    lab.configure(evaluate={"profile": "echo mended"})
    lab.run(1)
    assert "mended" in prompt(lab, 2) and "no such profiler" not in str(lab.status()["warnings"])


def test_the_claude_agent_profiles_its_own_edit_without_the_scorer(lab):
    lab.share()
    lab.configure(evaluate={"profile": f'. ./{MODEL}; echo "hottest at $A"'})
    with Cast(lab) as cast:
        steps = (call("edit", path=MODEL, old="A=100", new="A=120"), call("profile"), "Hypothesis: raise A")
        cast.play(1, proposer=steps)
        log = lab.run(1)
    assert lab.json("show", 1, "--trace")["turns"][0]["tools"][1]["result"] == "hottest at 120"
    assert len(log[1]["measurements"]) == 1


def test_waiting_for_a_profile_is_not_the_agents_time(lab, monkeypatch):
    clock, run, waits = time.monotonic, Profiler._run, []
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(waits))
    monkeypatch.setattr(Profiler, "_run", lambda *arguments: waits.append(3600) or run(*arguments))
    lab.share()
    lab.configure(evaluate={"profile": "echo hottest"})
    with Cast(lab) as cast:
        edit = call("edit", path=MODEL, old="A=100", new="A=120")
        cast.play(1, proposer=(call("profile"), edit, "Hypothesis: raise A"))
        assert lab.run(1)[1]["hypothesis"] == "raise A"
    assert len(waits) == 2  # the best's profile, and the agent's own
    with Store(lab.root / "runs" / "ratchet.db") as store:
        assert 0 < store.run().proposal_seconds < 600


def test_a_command_is_told_how_to_profile_its_own_edit_beside_a_timing_metric(lab):
    lab.share()
    profile = f'. ./{MODEL}; echo "hottest at $A, seed $RATCHET_SEED, $OMP_NUM_THREADS thread"'
    lab.configure(metric={"name": "seconds"}, evaluate={"profile": profile, "pairing": "off"})
    lab.configure(evaluate={"env": {"OMP_NUM_THREADS": "1", "SERVICE_KEY": "forty-two"}})
    lab.commit({"prepare/score.sh": 'echo "seconds: $(cat "$RATCHET_OUT/loss")"\n'})
    lab.script('put A 120; grep "^env " "$RATCHET_PROMPT" | sh > "$SHARED/own"')
    lab.run(1)
    assert (lab.shared / "own").read_text() == "hottest at 120, seed 0, 1 thread\n"
    assert "forty-two" not in prompt(lab, 1)


def test_no_profile_runs_beside_a_timing_measurement(lab):
    lab.share()
    timed = 'echo $$ >> "$SHARED/timed-$$"; ls "$SHARED" | grep profiling >> "$SHARED/met"; sleep 0.05'
    profile = 'touch "$SHARED/profiling"; echo ran >> "$SHARED/profiles"; sleep 0.3; rm "$SHARED/profiling"'
    lab.commit({"prepare/score.sh": f'{timed}\necho "seconds: $(cat "$RATCHET_OUT/loss")"\n'})
    lab.configure(metric={"name": "seconds"}, evaluate={"profile": profile, "slots": 2, "lookahead": 2})
    lab.script("put A 90", "put B 5", "put C 5", "put D -5", then="put B $RATCHET_EXPERIMENT")
    lab.run(7)
    assert len((lab.shared / "profiles").read_text().split()) >= 2
    assert (lab.shared / "met").read_text() == ""


def test_a_risk_is_kept_with_the_change_and_rejects_nothing(lab):
    risk = "callers that pass no A now get 90 (playground/model.sh:1)"
    with Cast(lab) as cast:
        cast.play(1, proposer=put("A", 90), sceptic={"findings": [], "risks": [risk]})
        odd = {"findings": [], "risks": [{"what": "B is shared", "line": 2}, None]}
        cast.play(2, proposer=put("B", -1), sceptic=odd)
        log = lab.run(2)
    assert [(row["outcome"], row["risks"]) for row in log[1:]] == [
        ("kept", [risk]),
        ("kept", ["B is shared"]),
    ]
    assert cast.turns(1) == {"proposer": 1, "sceptic": 1}
    assert f"Risk to review: {risk}" in lab.git("log", "-1", "--format=%B", log[1]["commit"])
    assert "callers that pass no A" in lab.ratchet("show", 1).stdout


def test_curves_are_stored_compared_and_drawn(lab):
    steps = 'for n in $(seq 1 200); do printf "\\rstep $n | error: $((A * 1000 / n))"; done; echo\n'
    lab.commit({"prepare/run.sh": f'. ./{MODEL}\n{steps}echo $A > "$RATCHET_OUT/loss"\n'})
    lab.script("put A 120", "add 'for n in 1 2 3; do echo error: nan; done; exit 1'")
    lab.run(3)
    curve = lab.json("show", 1)["curves"]["error"]
    assert (len(curve), curve[0], curve[-1]) == (64, [1, 120_000], [200, 600])
    lines = prompt(lab, 3).partition("\nerror:\n")[2].split("\n")
    assert lines[0].startswith("  #0 (the best): 1e+05 ") and " 500 (from position 1 to 200)" in lines[0]
    assert lines[1].startswith("  #1: 1.2e+05 ") and "first NaN or infinite at 0%" in lines[2]
    drawn = lab.ratchet("show", 1).stdout.partition("\nCurves\n")[2]
    assert "error" in drawn and "█" in drawn and "120000 → 600" in drawn


@pytest.mark.parametrize(
    ("earlier", "now", "hid_less"),
    [
        (["a/", "b/"], ["a/"], False),
        (["a/"], ["a/", "b/"], True),
        (["a/*", "!a/key"], ["a/*"], True),
        (["a/*", "!a/key"], ["a/*", "!a/key"], False),
        (["a/*", "!a/key"], [], False),
    ],
)
def test_an_exception_to_hidden_counts_as_hiding_less(earlier, now, hid_less):
    one, other = (
        RunRow(name="", metric="", goal="", base="0", settings={"hidden": it}) for it in (earlier, now)
    )
    assert one.hid_less_than(other) == hid_less


def test_a_reviewer_with_a_prompt_of_its_own_gets_neither_notes_nor_the_record(lab):
    lab.share()
    lab.commit({"sceptic.md": "Look for cheating.\n\n{{history}}\n{{record}}\n"})
    lab.configure(team={"adversaries": True, "roles": {"sceptic": {"prompt": "sceptic.md"}}})
    reviews = f"""{{ cat; echo "record: $RATCHET_RECORD."; }} > "$SHARED/seen"; echo '{json.dumps(CLEAN)}' """
    lab.script(
        "put A 120; echo Note: trust me", f"if [ $RATCHET_ROLE = sceptic ]; then {reviews}; else put A 90; fi"
    )
    assert lab.run(2)[2]["outcome"] == "kept" and "trust me" in prompt(lab, 2)
    seen = (lab.shared / "seen").read_text()
    assert "set A to 120" in seen and "trust me" not in seen and "record: .\n" in seen
