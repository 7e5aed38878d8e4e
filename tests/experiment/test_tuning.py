"""A `Tune:` line has an idea's constants tuned before it is judged, and a keep's new ones are tuned after."""

import re

import pytest

from ratchet.records import TUNING_TRIES
from ratchet.store.tables import Measurement
from ratchet.team.answers import constants_to_tune

CODE = "playground/model.py"
# The loss is 100 without the idea. With it, it is 50 at best, and over 100 unless RATE is near 0.05.
RUN = f"""import math, os
exec(open("{CODE}").read())
loss = 50 + 20 * math.log(RATE / 0.05) ** 2 if "RATE" in vars() else 100
assert vars().get("RATE", 0) < 2, "it diverged"
open(os.environ["RATCHET_OUT"] + "/loss", "w").write(f"{{loss}}\\n")
"""


@pytest.fixture
def lab(lab):
    lab.commit({CODE: "OTHER = 3\nEPOCHS = 5\n", "prepare/run.py": RUN})
    lab.configure(evaluate={"run": '"$RATCHET_PYTHON" -S prepare/run.py'})
    return lab


def idea(rate, line=""):
    return f"echo 'RATE = {rate}' >> {CODE}; echo 'Hypothesis: use a rate'; echo '{line}'"


def purposes(lab, experiment):
    return [row.purpose for row in lab.rows(Measurement) if row.experiment == experiment]


@pytest.mark.long
@pytest.mark.each_level
def test_an_idea_with_a_bad_constant_is_kept_after_tune(lab, level):
    lab.configure(sandbox={"level": str(level)})
    lab.script(idea(0.7), idea(0.6, "Tune: RATE"))
    _, untuned, tuned = lab.run(2)
    assert (untuned["outcome"], tuned["outcome"]) == ("discarded", "kept") and tuned["value"] < 60

    rate = re.fullmatch(r"use a rate \(tuned RATE from 0.6 to (\S+)\)", tuned["hypothesis"])[1]
    assert lab.git("show", f"{lab.status()['branch']}:{CODE}") == f"OTHER = 3\nEPOCHS = 5\nRATE = {rate}"
    assert purposes(lab, 2)[: TUNING_TRIES + 2] == ["tuning"] * TUNING_TRIES + ["candidate"] * 2
    assert all(row.epoch is None for row in lab.rows(Measurement) if row.purpose == "tuning")
    shown = " ".join(lab.ratchet("show", 2).stdout.split())
    assert "as written: loss 173" in shown and f"Tuned RATE from 0.6 to {rate}." in shown


@pytest.mark.long
def test_a_constant_that_makes_the_idea_crash_is_rescued(lab):
    lab.script(idea(9.0, "Tune: rate"))
    assert lab.run(1)[1]["outcome"] == "kept"


@pytest.mark.long
def test_a_discarded_idea_may_come_again_to_be_tuned(lab):
    lab.script(idea(0.6), idea(0.6, "Tune: RATE"))
    assert [row["outcome"] for row in lab.run(2)[1:]] == ["discarded", "kept"]


def test_an_idea_that_always_fails_costs_few_measurements(lab):
    lab.script(idea(9.0, "Tune: RATE, OTHER") + f"; echo 'assert False' >> {CODE}")
    (_, row) = lab.run(1)
    assert (row["outcome"], row["hypothesis"]) == ("crashed", "use a rate")
    assert purposes(lab, 1).count("tuning") == 4


@pytest.mark.long
def test_the_tries_of_a_time_are_compared_in_pairs(lab):
    lab.commit({"prepare/run.sh": f"grep -q RATE {CODE} && sleep 0.01 || sleep 0.3\n"})
    lab.configure(
        metric={"name": "wall_seconds", "keep": "greedy"},
        evaluate={"run": "sh prepare/run.sh", "score": None},
    )
    lab.script(idea("1  # tune: 1..3", "Tune: RATE"))
    lab.run(1)
    ways = [row.pairing for row in lab.rows(Measurement) if row.purpose == "tuning"]
    assert [bool(way) for way in ways] == [False, *[False, True, True] * 2]


def test_the_yardstick_and_unknown_names_are_not_tuned(lab):
    lab.script(idea(0.05, "Tune: EPOCHS, NOTHING"))
    assert lab.run(1)[1]["value"] == 50 and "tuning" not in purposes(lab, 1)
    shown = " ".join(lab.ratchet("show", 1).stdout.split())
    assert "EPOCHS is not tuned, since it sets the budget" in shown and "NOTHING is not tuned" in shown


@pytest.mark.parametrize(
    ("reply", "names"),
    [
        ("Hypothesis: x\nTune: LR, WARMUP", ("LR", "WARMUP")),
        ("- **Tune:** `opt.lr` and `BETAS[0]`.\r\nTune: LR (I guessed it)", ("opt.lr", "BETAS[0]", "LR")),
        ("Tune: none\nI would Tune: LR\n# tune: 1..8", ()),
    ],
)
def test_the_line_is_read(reply, names):
    assert constants_to_tune(reply) == names


@pytest.mark.long
def test_a_models_keep_is_followed_by_a_short_pass_over_its_new_constants(lab):
    lab.configure(team={"tuner": True})
    lab.script(idea(0.2))
    log = lab.run(5)[1:]
    assert [row["route"] for row in log] == ["strong", "tuner", "tuner", "tuner", "strong"]
    assert all(re.fullmatch(r"\w+ RATE from \S+ to \S+", row["hypothesis"]) for row in log[1:4])
    assert min(row["value"] for row in log) < log[0]["value"]


def test_a_keep_that_brings_in_nothing_tunable_is_followed_by_the_model(lab):
    lab.configure(team={"tuner": True})
    lab.script(idea("0.2  # tune: off") + f"; echo 'MAX_STEPS = 9' >> {CODE}")
    assert [row["route"] for row in lab.run(3)[1:]] == ["strong"] * 3
