"""What counts as a number, and as a gain, from the command line."""

import re

import pytest

from ratchet.store.tables import Measurement, Turn
from tests.cases import EXTRA, WITH_EXTRA, Case, add_noise, confine, play, running
from tests.lab import MODEL

EDGES = [-10, 10, 0]  # a baseline of 100 with an sd of about 10


@pytest.fixture
def printing(lab):
    """`score` runs the shell code that `run` left, so that each case chooses its output and exit."""
    run = f'exec > "$RATCHET_OUT/text"\n. ./{EXTRA}\n'
    score = '. "$RATCHET_OUT/text"'
    lab.commit({EXTRA: "echo echo loss: 100\n", "prepare/run.sh": run, "prepare/score.sh": score})
    confine(lab, "none")
    return lab


def scoring(code):
    return running(f"cat << 'END'\n{code}\nEND")


def prints(text):
    return scoring(f"printf '{text}\\n'")


def evaluations(lab, experiment):
    return len(lab.rows(Measurement, Measurement.experiment == experiment, Measurement.purpose != "verify"))


@pytest.mark.long
def test_a_failure_has_no_value_and_output_is_read_right_or_refused(printing):
    play(
        printing,
        Case(scoring("echo loss: 0.0; exit 3"), "crashed", "exited with 3"),
        Case(scoring("echo loss: 1; kill -9 $$"), "crashed", "`score`"),
        Case(prints(r"loss: 1\nloss: nan"), "crashed", "nan"),
        Case(prints("loss: -inf"), "crashed", "inf"),
        Case(prints("best_loss: 1"), "crashed", "best_loss"),
        Case(prints("loss: 1,234"), "crashed", "1,234"),
        Case(prints("loss: 12 ms"), "crashed", "the unit of loss changed from none to ms"),
        Case(
            prints(r"loss: 1\rloss: 2\r\033[32mloss: 1,234.5\033[0m\nbest_loss: 3"), "discarded", value=1234.5
        ),
        Case(prints(r'{\n  "loss": 1.5e2,\n  "best_loss": 1\n}'), "discarded", value=150),
        Case(prints("loss: 0 ± 0.1"), "kept", value=0),
        Case(prints("loss: -1e-3"), "kept", value=-0.001),
    )
    assert printing.status()["best"] == -0.001


def test_the_goal_is_never_guessed_and_a_pattern_finds_the_number(printing):
    printing.commit({EXTRA: "echo echo TOTAL 410 29 93%\n"})
    printing.configure(metric={"name": "coverage", "goal": None, "pattern": r"TOTAL.* (\d+)%"})
    assert '`metric.goal` is required: "minimize" or "maximize"' in printing.ratchet("run", code=2).stderr
    printing.configure(metric={"goal": "maximize"})
    play(
        printing,
        Case(prints("TOTAL 410 41 90%%"), "discarded", "worse by 3", 90),
        Case(prints("coverage: 100"), "crashed", "no usable coverage"),
        Case(prints("TOTAL 410 20 95%%"), "kept", "better by 2", 95),
    )


@pytest.mark.parametrize("sealed", [True, False], ids=["sealed", "self-reported"])
def test_a_metrics_file_counts_only_if_the_last_step_has_just_written_it(lab, sealed):
    report = """read loss < "$RATCHET_OUT/loss"; [ $loss = 0 ] || echo "{\\"loss\\": $loss}" > metrics.json"""
    lab.commit({**WITH_EXTRA, "prepare/score.sh": f"{report}; echo loss: 2", "metrics.json": '{"loss": 1}'})
    lab.configure(metric={"file": "metrics.json"}, sandbox={"level": "none"})
    forged = """put A 0; add 'echo loss: 3 | tee metrics.json > "$RATCHET_OUT/metrics.json"'"""
    if not sealed:
        lab.configure(evaluate={"run": "sh prepare/run.sh; sh prepare/score.sh", "score": None})
    play(
        lab,
        Case("put A 0", "crashed", "did not write metrics.json"),
        Case(forged, *(("crashed", "did not write") if sealed else ("rejected", "reports the metric"))),
        Case("put A 90", "kept", value=90),
    )


def test_exact_metrics_cost_the_least_and_repeats_cost_nothing(lab):
    lab.configure(metric={"min_gain": 2.0}, sandbox={"level": "none"})
    play(
        lab,
        Case("put A 110", "discarded", "worse by 10"),
        Case("put A 110", "rejected", "it repeats experiment 1 (discarded: set A to 110)"),
        Case("put A 100", "rejected", "the change is empty"),
        Case("put A 98", "discarded", "not over min_gain"),
        Case("put A 97", "kept", "better by 3"),
        Case("put A 100", "rejected", "it repeats experiment 0"),
    )
    assert [evaluations(lab, id) for id in range(7)] == [2, 1, 0, 0, 1, 2, 0]
    assert "it repeats experiment 1" in lab.rows(Turn, Turn.experiment == 3)[0].prompt


def test_luck_is_not_kept_and_a_gain_is_told_with_its_uncertainty(lab, level):
    """Two useless changes get a draw of 4 sd, which does not come again."""
    luck = [-40, 12, -20, 30, 25, -22, -18, 28, 35, -25, -38, 9, -15, 30, 28, -20, -19, 33, 31, -28, 25, -12]
    add_noise(lab, [*EDGES, *luck, *[5, -3, -6, 4, 8, -9, 1] * 40])
    confine(lab, level)
    lab.script(*(f"add 'X={n}'" for n in range(5)), "put A 20", then="put A 999")
    log = lab.run(7)
    assert sum(one["value"] < 65 for row in log[1:6] for one in row["measurements"]) == 2
    assert [row["id"] for row in log if row["outcome"] == "kept"] == [6]
    assert lab.branch() == [log[6]["commit"]]

    words = rf"better by \d+\S* ± \d+\S* \({len(log[6]['measurements'])} measurements against \d\)"
    assert re.search(
        words, lab.git("log", "-1", "--format=%(trailers:key=Ratchet-Evidence)", log[6]["commit"])
    )
    assert re.search(words, " ".join(lab.ratchet("show", 6).stdout.split()))
    afresh = r"Measured afresh: \S+ → \S+ better by \S+ ± \S+ \(\d measurements against \d\)"
    assert re.search(afresh, " ".join(lab.ratchet("status").stdout.split()))


def test_the_greedy_rule_keeps_luck_and_says_so(lab):
    add_noise(lab, [*EDGES, -40, 0, 0, 0, 0, 0])
    lab.configure(metric={"keep": "greedy"}, sandbox={"level": "none"})
    play(lab, Case("add X=1", "kept", "by the greedy rule", 60), Case("put A 70", "discarded"), code=3)
    assert evaluations(lab, 1) == 1
    assert "THE GAIN DOES NOT HOLD" in lab.last.stdout


@pytest.mark.long
def test_after_a_throttle_the_best_is_measured_again_and_can_be_beaten(lab, level):
    add_noise(lab, [-1, 1, 0, 1, -1, 0, 0])
    confine(lab, level)
    throttle = 'echo 200 > "$SHARED/offset"; '
    worse = [Case(throttle + f"put A {110 + n}", "discarded") for n in range(8)]
    *_, gain = play(lab, *worse, Case("put A 80", "kept", "better by"))
    assert gain["value"] == pytest.approx(280, abs=1)
    assert gain["gain"] == pytest.approx(20, abs=2)
    assert lab.status()["verified"][0]["gain"] == pytest.approx(20, abs=2)


@pytest.mark.long
def test_simplifications_are_labelled_and_cannot_slide(lab):
    lab.commit({MODEL: "A=100\nB=-2\nC=-2\nD=0\nUNUSED=1\n"})
    lab.configure(metric={"simplify_within": 3.0}, sandbox={"level": "none"})
    drop = f'grep -v ^{{}}= {MODEL} > "$TMPDIR/m"; cat "$TMPDIR/m" > {MODEL}'.format
    rows = play(
        lab,
        Case("put D 1", "discarded", value=97),
        Case(drop("UNUSED"), "kept", "a simplification, within 3 of the best", 96),
        Case(drop("B"), "kept", "a simplification", 98),
        Case(drop("C"), "discarded", value=100),
        Case("put D -1", "kept", "better by 1", 97),
    )
    assert [row["simplification"] for row in rows] == [False, True, True, False, False]
    kinds = lab.git("log", "--format=%(trailers:key=Ratchet-Kind,valueonly)", lab.status()["branch"])
    assert kinds.split() == ["simplification"] * 2
    assert lab.status()["verified"][0]["holds"]

    lab.script(then=drop("[CD]"))  # a new daemon must find the same peak
    assert lab.run(1)[-1]["outcome"] == "discarded"


def test_a_machine_that_changed_does_not_pay_for_a_simplification(lab):
    add_noise(lab, [0])
    lab.commit({MODEL: "A=100\nB=-20\nC=0\nD=0\nUNUSED=1\n"})
    lab.configure(metric={"simplify_within": 3.0}, sandbox={"level": "none"})
    drop = f'grep -v ^{{}}= {MODEL} > "$TMPDIR/m"; cat "$TMPDIR/m" > {MODEL}'.format
    play(lab, Case(drop("UNUSED"), "kept", "a simplification", 80))
    (lab.shared / "offset").write_text("-50\n")
    lab.script(then=drop("B"))
    last = lab.run(1)[-1]
    assert (last["outcome"], last["value"]) == ("discarded", 50)
