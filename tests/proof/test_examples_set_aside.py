"""A metric that is the mean over examples: those set aside prove, and no agent hears of them."""

import json
import math
import re
from statistics import fmean, stdev

import numpy as np
import pytest

from benchmarks.examples import World, keep_if_better, with_ratchet
from ratchet.api import Repo
from ratchet.judge import Sample
from ratchet.project import Project
from ratchet.proof.examples import error_of_examples
from ratchet.reading.examples import gather, read_examples
from ratchet.web.server import make_app
from tests.cases import Case, play

IDS = [f"q{n}z" for n in range(90)]
SHOWN = read_examples("\n".join(json.dumps({"id": id, "value": 0}) for id in IDS).encode(), "maximize").ids
ASIDE = [id for id in IDS if id not in SHOWN]
# The first A examples are right, and so are those in $KNOWN. It prints all that it should not.
RUN = """
. playground/model.sh
for n in $(seq $B 89); do
    value=0; [ $n -lt $((A - 70)) ] && value=1
    case " $KNOWN " in *" q${n}z "*) value=1;; esac
    echo "{\\"id\\": \\"q${n}z\\", \\"value\\": $value, \\"note\\": \\"about q${n}z\\"}"
done | tee "$RATCHET_OUT/answers"
[ $C = 0 ] || { echo "Traceback (most recent call last):"; echo "KeyError: 'SECRET'"; exit 1; }
"""
SCORE = 'cat "$RATCHET_OUT/answers" | tee examples.jsonl\necho total: 7654321\necho total: 7654321\n'
SEE = (
    'cat "$RATCHET_PROMPT" > "$SHARED/prompt"; { grep -r "" "$RATCHET_RECORD"; git log; } > "$SHARED/record"'
)


@pytest.fixture
def task(lab):
    lab.share()
    lab.commit({"prepare/run.sh": RUN, "prepare/score.sh": SCORE})
    lab.configure(metric={"name": "accuracy", "goal": "maximize", "examples": "examples.jsonl"})
    return lab


def share_right(ids, below):
    return pytest.approx(fmean(int(id[1:-1]) < below for id in ids))


def test_those_set_aside_prove_and_give_the_headline_and_no_agent_hears_of_them(task):
    play(
        task,
        Case("put A 130", "kept", "the examples set aside confirm it", share_right(SHOWN, 60)),
        Case(
            "put B 1", "rejected", "other ids or groups than the baseline's: it has 89, and the baseline 90"
        ),
        Case("put C 1", "crashed", "`run` exited with 1: KeyError"),
        Case("put A 120", "discarded", "worse by"),
    )
    status = task.status()
    headline = {"before": share_right(ASIDE, 30), "after": share_right(ASIDE, 60)}
    assert status["progress"] == {**headline, "basis": "verified"}
    gains = [30 <= int(id[1:-1]) < 60 for id in ASIDE]
    assert status["verified"][0]["gain_error"] == pytest.approx(stdev(map(int, gains)) / math.sqrt(30))
    assert "30 more are set aside, and can show a gain of about" in " ".join(
        task.ratchet("status").stdout.split()
    )
    broke = sorted(id for id in SHOWN if 50 <= int(id[1:-1]) < 60)
    assert task.json("show", 4)["examples"]["broke_ids"] == broke
    assert f"about {broke[0]}" in task.ratchet("show", 4).stdout

    page = (
        make_app(Repo(Project(task.root)), "t")
        .test_client()
        .get("/t/experiment?id=4", follow_redirects=True)
        .text
    )
    assert f"Broke {len(broke)}: {broke[0]}" in page and f"about {broke[0]}" in page
    task.ratchet("report", "-o", task.shared / "night.html")
    assert ", on the examples set aside</h1>" in (task.shared / "night.html").read_text()

    task.script(then=f"{SEE}; put A 1")
    task.run(1)
    prompt, record = ((task.shared / name).read_text() for name in ("prompt", "record"))
    failing = min(id for id in SHOWN if int(id[1:-1]) >= 60)
    assert f"{failing} = 0 about {failing}" in prompt and f"#4 broke {len(broke)}: {broke[0]}" in prompt
    assert f"about {broke[0]}" in record
    assert [told for told in (*ASIDE, "7654321") if told in prompt + record] == []
    numbers = re.findall(r"\d+\.\d+", re.sub(r".*(_seconds|_mb)\b.*", "", prompt + record))
    assert f"{status['best']:.6g}" in numbers and f"{status['progress']['after']:.6g}" not in numbers
    assert "'SECRET'" not in record


@pytest.mark.long
def test_with_a_holdout_too_both_must_agree_and_the_holdout_gives_the_headline(task):
    task.configure(
        evaluate={"holdout": True, "score": f"{{ {SCORE} }}; sed -i s/q/$RATCHET_SPLIT/ examples.jsonl"}
    )
    play(task, Case("put A 130", "kept"))
    assert task.status()["progress"] == {"before": 30 / 90, "after": 60 / 90, "basis": "verified"}
    task.script("put A 130; add '[ $RATCHET_SPLIT = validation ] || A=100'")
    assert "does not carry over" in task.run(1, "--new")[1]["reason"]


def test_answers_learnt_by_heart_are_not_kept(task):
    known = " ".join(id for id in SHOWN if int(id[1:-1]) >= 30)
    play(task, Case(f"add 'KNOWN=\"{known}\"'", "dropped", "the examples set aside do not confirm it"))


@pytest.mark.parametrize(
    ("score", "error"),
    [
        ("echo nothing", "the steps did not write examples.jsonl"),
        (
            'sed 3s/value/v/ "$RATCHET_OUT/answers" > examples.jsonl',
            "in examples.jsonl, line 3 has no `value`",
        ),
        ('sed s/q7z/q$RATCHET_SEED/ "$RATCHET_OUT/answers" > examples.jsonl', "and draw no sample"),
        ("echo the cause; exit 1", "the cause"),
    ],
)
def test_a_bad_baseline_says_what_is_wrong(task, score, error):
    task.configure(evaluate={"score": score})
    done = task.ratchet("run", "--experiments", 0, code=None)
    assert done.exit_code and error in " ".join(done.stderr.split())


def test_the_error_is_that_of_the_groups_and_leaves_out_what_seeds_change():
    draw, ids = np.random.default_rng(0), tuple(map(str, range(3000)))

    def error(gains_by_seed, groups=ids):
        def sample(values):
            return Sample(0, 0, examples=gather(ids, groups, values, (), "maximize"))

        return error_of_examples([(sample(0 * gains), sample(gains)) for gains in gains_by_seed], "shown")

    own, plain = draw.normal(size=3000), 1 / math.sqrt(2000)
    assert error([own]) == pytest.approx(plain, rel=0.05)
    assert error([own + 2 * draw.normal(size=3000) for _ in range(4)]) == pytest.approx(plain, rel=0.1)
    tens = tuple(str(n // 10) for n in range(3000))
    assert error([own[:300].repeat(10)], tens) == pytest.approx(plain * math.sqrt(10), rel=0.15)


def test_simulated_nights_keep_most_gain_and_little_luck():
    def means(rule, gain):
        return np.mean([rule(World(gain, 1000, seed), seed) for seed in range(12)], axis=0)

    (gain, _, useless, _), (greedy, _, its_useless, _) = (
        means(with_ratchet, 0.12),
        means(keep_if_better, 0.12),
    )
    assert gain > 0.9 * greedy and useless < 0.45 * its_useless
    assert means(with_ratchet, 0)[3] <= 0.25
