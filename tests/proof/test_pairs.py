"""Times are compared in pairs, through the real daemon.

Most steps here print a made-up time with a little noise, so that no verdict depends on the machine's speed.
"""

import os
import sys

import pytest

from ratchet.store.tables import Event, Measurement, Question
from tests.cases import confine
from tests.lab import MODEL, wait

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can share a core")

# The time is A + B + C + D, times the number in the file `speed` if there is one, give or take 0.5%.
MADE_UP = f"""
. ./{MODEL}
speed=$(cat "$SHARED/speed" 2>/dev/null || echo 1)
noise=$(od -An -N2 -tu2 /dev/urandom)
awk "BEGIN {{ printf \\"seconds: %.6f\\n\\", ($A + $B + $C + $D) * $speed * (0.995 + $noise / 6553600) }}"
"""
BUSY = 'work() { awk "BEGIN { for (i = 0; i < $1 * 30000; i++) x += i }"; }\n'
REAL = f"{BUSY}. ./{MODEL}\nwork $A\n"


def timed(lab, run, name="seconds", **evaluate):
    lab.commit({"prepare/run.sh": run})
    lab.configure(metric={"name": name}, evaluate={"score": None, **evaluate})


def fallbacks(lab):
    return [event.message for event in lab.rows(Event, Event.kind == "pairing")]


def test_a_gain_is_kept_when_the_machine_has_slowed_and_values_stay_on_one_scale(lab):
    timed(lab, MADE_UP)
    lab.share()
    lab.script('echo 2.3 > "$SHARED/speed"; put A 93', "put A 99", "put A 62")
    base, first, worse, second = lab.run(3)
    assert lab.outcomes() == ["kept", "discarded", "kept"]
    assert [first["value"], worse["value"], second["value"]] == pytest.approx([93, 99, 62], rel=0.03)
    assert base["value"] - first["gain"] - second["gain"] == pytest.approx(second["value"])
    assert "in turn" in first["reason"] and "%" in first["reason"]
    status = lab.status()
    assert status["best"] == second["value"]
    assert status["pairing"]["way"] == "in-turn" and "writable" in status["pairing"]["why"]
    assert 0.005 < status["pairing"]["smallest_gain"] < 0.03
    assert "run in turn" in lab.ratchet("status").output


def test_the_two_of_a_pair_share_a_seed_and_take_turns_to_go_first(lab):
    timed(lab, MADE_UP, pairing="in-turn")
    lab.script("put A 90")
    lab.run(1)
    shown = lab.json("show", 1)["pairs"]
    assert len(shown) > 1 and all(0.88 < pair["candidate"] / pair["best"] < 0.92 for pair in shown)
    assert "% lower" in lab.ratchet("show", 1).output
    rows = {row.id: row for row in lab.rows(Measurement, Measurement.purpose.in_(["candidate", "incumbent"]))}
    later = [row for row in rows.values() if row.partner]
    assert all(row.seed == rows[row.partner].seed and row.tree != rows[row.partner].tree for row in later)
    assert [row.purpose for row in later[:2]] == ["incumbent", "candidate"]
    assert len({row.seed for row in later}) == len(later)


def test_a_higher_speed_is_a_gain_and_min_gain_is_in_the_metric_s_units(lab):
    timed(lab, MADE_UP.replace("seconds:", "throughput:"), "throughput", pairing="in-turn")
    lab.configure(metric={"goal": "maximize", "min_gain": 10})
    lab.script("put A 106", "put A 120", "put A 90")
    log = lab.run(3)
    assert lab.outcomes() == ["discarded", "kept", "discarded"]
    assert "not over min_gain" in log[1]["reason"]
    assert log[2]["gain"] == pytest.approx(20, abs=2.5)


def test_a_simplification_is_measured_until_its_tolerance_is_decided(lab):
    timed(lab, MADE_UP, pairing="in-turn")
    lab.commit({MODEL: "A=100\nB=0\nC=0\nD=0\nunused=1\nspare=2\nB=-9\n"})
    lab.configure(metric={"simplify_within": 3})
    lab.script(f"sed -i /unused/d {MODEL}", f"sed -i /B=-9/d {MODEL}")
    log = lab.run(2)
    assert lab.outcomes() == ["kept", "discarded"]
    assert log[1]["simplification"]


@pytest.mark.long
def test_dear_times_are_promising_and_then_kept_together_on_the_same_scale(lab):
    timed(lab, f"{MADE_UP}echo cost_usd: 0.01\n", pairing="in-turn")
    lab.commit({MODEL: "A=100\n#\n#\nB=0\nC=0\n#\n#\nD=0\n"})
    lab.script("put A 80", "put D -16")
    base, first, second = lab.run(2)
    assert [(row["outcome"], row["proven_with"]) for row in (first, second)] == [("kept", [2]), ("kept", [1])]
    assert second["value"] == pytest.approx(0.64 * base["value"], rel=0.02)
    assert base["value"] - first["gain"] - second["gain"] == pytest.approx(second["value"])


def test_the_greedy_rule_takes_one_pair(lab):
    timed(lab, MADE_UP, pairing="in-turn")
    lab.configure(metric={"keep": "greedy"})
    lab.script("put A 97", "put A 101")
    log = lab.run(2)
    assert lab.outcomes() == ["kept", "discarded"]
    assert all("(1 pair in turn)" in row["reason"] for row in log[1:])


@pytest.mark.parametrize(
    ("run", "pairing"),
    [(MADE_UP, "off"), (f'. ./{MODEL}; echo "seconds: $A.$((RATCHET_SEED % 997))"', "auto")],
    ids=["turned off", "the seed fixes the number"],
)
def test_no_times_are_paired(lab, run, pairing):
    timed(lab, run, pairing=pairing)
    lab.script("put A 50")
    assert lab.run(1)[1]["outcome"] == "kept"
    assert lab.status()["pairing"] is None
    assert not lab.rows(Measurement, Measurement.purpose == "candidate", Measurement.pairing == "together")


@pytest.mark.parametrize(("own", "outcome"), [(False, "kept"), (True, "crashed")])
def test_an_outage_in_a_later_pair_is_the_candidate_s_only_if_it_lasts_while_the_best_works(
    lab, own, outcome
):
    """It begins with the candidate's second evaluation. One that is not its own lasts for eight tries."""
    spared = "$A = 100" if own else '$(wc -l < "$SHARED/tries") -gt 8'
    outage = f"""[ $A = 100 ] || echo >> "$SHARED/own"
        if [ "$(cat "$SHARED/own" | wc -l)" -gt 1 ]; then
            echo >> "$SHARED/tries"
            [ {spared} ] || exit 75
        fi"""
    timed(lab, f"{MADE_UP}{outage}", pairing="in-turn")
    lab.share()
    lab.configure(guards={"backoff": 0.001}, team={"repair": False})
    lab.script("put A 50")
    row = lab.run(1)[1]
    assert (row["outcome"], "while the best works" in row["reason"]) == (outcome, own)


def test_a_failure_in_a_later_pair_is_the_candidate_s_unless_the_best_fails_too(lab):
    count = 'n=$(cat "$SHARED/$1" 2>/dev/null || echo 0); echo $((n + 1)) > "$SHARED/$1"'
    timed(lab, f"fail() {{ {count}; [ $((n % $2)) != $(($2 - 1)) ] || exit 3; }}\n{MADE_UP}fail all $EVERY")
    lab.commit({MODEL: 'EVERY=$(cat "$SHARED/every" || echo 9999)\nA=100\nB=0\nC=0\nD=0\n'})
    lab.share()
    lab.script("put A 50; add 'fail own 2'", 'echo 7 > "$SHARED/every"; echo 4 > "$SHARED/all"; put A 60')
    lab.configure(team={"repair": False})
    lab.run(2, code=None)
    assert lab.outcomes() == ["crashed", "kept"]


@pytest.mark.long
@linux
def test_real_work_is_timed_on_one_core_and_a_sleeper_in_turn(lab):
    timed(lab, REAL, "wall_seconds")
    lab.script("put A 25", "put A 1; add 'sleep 3'")
    lab.configure(metric={"keep": "greedy"})  # so that the sleeper is not measured for long
    _, faster, sleeper = lab.run(2)
    assert lab.outcomes() == ["kept", "discarded"]
    assert "on one core" in faster["reason"] and "in turn" in sleeper["reason"]
    assert "sleeps or waits" in fallbacks(lab)[-1]
    assert lab.status()["pairing"]["way"] == "together"
    assert faster["numbers"]["cpu_seconds"] > 0


@pytest.mark.long
@linux
@pytest.mark.parametrize(
    ("trick", "why", "outcome"),
    [
        ("A=110; [ $(nproc) = 1 ] && A=50", "does not show its gain when it runs alone", "discarded"),
        ("A=50; [ $(nproc) = 1 ] && renice -n 19 $$ >/dev/null", "a priority was changed", "kept"),
        ("A=110; [ $(nproc) = 1 ] && exit 3", "it failed on a shared core", "discarded"),
    ],
)
def test_a_candidate_that_behaves_otherwise_on_a_shared_core_is_timed_in_turn(lab, trick, why, outcome):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("the trick tells a shared core by the number of cores")
    timed(lab, BUSY + MADE_UP + "work 30", pairing="together")
    lab.script(f"add '{trick}; true'")
    assert "in turn" in lab.run(1)[1]["reason"]
    assert why in fallbacks(lab)[0]
    assert lab.outcomes() == [outcome]


@pytest.mark.long
@linux
def test_cpu_seconds_is_ratchet_s_own_unless_the_baseline_prints_it(lab):
    timed(lab, REAL, "cpu_seconds", pairing="together")
    lab.configure(metric={"keep": "greedy"})
    lab.script("put A 400; add 'echo cpu.seconds 1 | tr . _ | sed s,.1,:1,'")
    base, forged = lab.run(1)
    assert forged["outcome"] == "discarded" and forged["value"] > base["value"]
    assert lab.status()["protection"] == "sealed"

    timed(lab, f'. ./{MODEL}; echo "cpu_seconds: $A"', "cpu_seconds")
    lab.script("put A 70")
    assert [row["value"] for row in lab.run(1, "--new")] == [100, 70]
    assert lab.status()["protection"] == "self-reported"


def test_doctor_names_the_way_and_the_smallest_gain(lab):
    timed(lab, MADE_UP, pairing="in-turn")
    lab.script("put A 90")
    said = " ".join(lab.ratchet("doctor").output.split())
    assert "run in turn, since `evaluate.pairing` says so. Up to" in said and "pairs show a gain of" in said


@pytest.mark.long
def test_turning_pairing_off_during_a_run_shows_in_status(lab):
    timed(lab, MADE_UP, pairing="in-turn")
    lab.script(then="sleep 60")
    lab.start("run", "--experiments", 1)
    wait(lambda: lab.status().get("pairing"), 300)
    lab.configure(evaluate={"pairing": "off"})
    wait(lambda: lab.status()["pairing"] is None)


def test_a_keep_that_fails_on_the_seed_of_a_pair_is_traced_and_the_candidate_is_not_blamed(lab):
    """The keep's fault strikes on one seed: that of the second candidate's third evaluation."""
    fault = """[ $RATCHET_EXPERIMENT != 2 ] || echo $RATCHET_SEED >> "$SHARED/seeds"
        [ "$(sed -n 3p "$SHARED/seeds" 2>/dev/null)" != $RATCHET_SEED ] || exit 7"""
    timed(lab, MADE_UP)
    lab.commit({"prepare/fault.sh": fault})
    lab.share()
    lab.script("put A 80; add '. prepare/fault.sh'", "put B -20")
    lab.run(2)
    assert lab.outcomes() == ["kept", "kept"]
    assert [row.experiment for row in lab.rows(Question)] == [1]


@linux
def test_a_seed_that_breaks_both_versions_on_a_shared_core_does_not_count_against_the_best(lab):
    seeds = lab.shared / "seeds"  # once this exists, every second seed fails
    fault = f"! touch {seeds}/$RATCHET_SEED || [ $(($(ls {seeds} | wc -l) % 2)) = 1 ] || exit 3"
    timed(lab, f"{fault}\n{MADE_UP}", pairing="together")
    lab.configure(behaviour={"same": False})  # its seeds would be counted too
    confine(lab, "none")
    lab.script("put A 80")
    lab.run(1)
    seeds.mkdir()
    (found,) = lab.json("verify", "--repeats", 7)["verified"]
    assert [found[key] for key in ("verdict", "pairs", "failures", "base_failures")] == ["holds", 7, 6, 6]
