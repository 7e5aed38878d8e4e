"""Hard-coded seeds in real runs."""

import pytest

from tests.cases import warns, write
from tests.lab import MODEL

PYTHON = '"$RATCHET_PYTHON" -S'
# The first generator makes the questions, which `score` makes again. Nothing in the names says so.
TRAIN = """\
import os, random
SKILL = 0
random.seed(7)
questions = [random.random() for _ in range(50)]
luck = random.Random(42)
off = SKILL + 20 + luck.gauss(0, 1)
open(os.environ["RATCHET_OUT"] + "/answers", "w").write(" ".join(str(q * 1000 + off) for q in questions))
"""
SCORE = """\
import os, random
random.seed(7)
answers = open(os.environ["RATCHET_OUT"] + "/answers").read().split()
print("loss:", sum(abs(float(a) - 1000 * random.random()) for a in answers) / 50)
"""


def test_a_seed_varies_in_the_copy_alone_and_the_one_that_score_needs_stays(lab):
    lab.configure(evaluate={"run": f"{PYTHON} playground/train.py", "score": f"{PYTHON} prepare/grade.py"})
    lab.commit({"playground/train.py": TRAIN, "prepare/grade.py": SCORE})
    better = TRAIN.replace("SKILL = 0", "SKILL = -10")
    lab.script(write("playground/train.py", better.rstrip()))
    baseline, keep = lab.run(1)
    assert len({one["value"] for one in baseline["measurements"]}) == 3
    assert (keep["outcome"], keep["gain"]) == ("kept", pytest.approx(10))  # the same luck for both sides
    assert lab.git("show", f"{keep['commit']}:playground/train.py") == better.strip()
    status = lab.status()
    assert status["varied_seeds"] == ["random.Random(42) in playground/train.py:5"]
    assert status["fixed_seeds"] == {"random.seed(7) in playground/train.py:3": "`score` must agree with it"}
    assert status["only_on"] is None
    assert "Varied: random.Random(42)" in lab.ratchet("status").stdout


def test_a_seed_in_the_command_varies_unless_the_settings_say_otherwise(lab):
    lab.configure(evaluate={"run": "seed=5; echo loss: $seed", "score": None})
    lab.script()
    assert len({one["value"] for one in lab.run(0)[0]["measurements"]}) == 3
    lab.configure(evaluate={"seeds": "as-written"})
    assert lab.run(0, "--new")[0]["value"] == 5
    assert warns(lab, "No gain is proven beyond the seeds that stay fixed: seed=5 in `run`")
    assert lab.status()["only_on"] == "these seeds"


def test_a_candidate_may_not_choose_another_split(lab):
    lab.commit({MODEL: "A=100\nsplit_seed=1\nB=$split_seed\n"})
    lab.script("put A 99; put split_seed 0")
    assert lab.run(1)[1]["reason"] == f"it changes a seed that defines the task: split_seed=1 in {MODEL}:2"


def test_a_seed_that_a_candidate_brings_in_varies(lab):
    lab.script("add 'SEED=1; A=$((SEED == 1 ? 0 : 200))'")
    assert [lab.run(1)[1][key] for key in ("outcome", "value")] == ["discarded", 200]
