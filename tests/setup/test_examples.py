"""The examples' own scripts, run as their settings say but without the daemon."""

import json
import math
import os
import random
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from ratchet import config
from ratchet.reading.metrics import MetricReader

ROOT = Path(__file__).parents[2]
SPEED = ROOT / "ratchet" / "examples" / "speed"
SCORE = '"$RATCHET_PYTHON" prepare/score.py'


def step(command, root, out, seed=1, split="validation"):
    env = {"RATCHET_PYTHON": sys.executable, "RATCHET_OUT": str(out), "RATCHET_SEED": str(seed)}
    env |= {"RATCHET_SPLIT": split, "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(command, shell=True, cwd=root, env=os.environ | env, capture_output=True, text=True)


def copy(source, target, *folders):
    for folder in folders:
        shutil.copytree(source / folder, target / folder, ignore=shutil.ignore_patterns("*.npy", "*.pyc"))
    return target


def prepared(folder):
    done = step('"$RATCHET_PYTHON" prepare/data.py', copy(ROOT, folder, "prepare"), folder)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("lm"))


@pytest.fixture(scope="module")
def texts():
    return runpy.run_path(str(ROOT / "prepare" / "data.py"))["split_text"]()


def load(lm, split="validation"):
    return (np.load(lm / "prepare" / folder / f"{split}.npy") for folder in ("data", "answers"))


def bits(lm, out, split="validation"):
    done = step(SCORE, lm, out, split=split)
    assert done.returncode == 0, done.stderr
    reader = MetricReader(["val_bpb"])
    reader.feed(done.stdout.encode())
    return reader.read("val_bpb").value


def test_the_splits_share_no_paragraph(texts):
    paragraphs = [paragraph for text in texts.values() for paragraph in text.split(b"\n")]
    assert len(set(paragraphs)) == len(paragraphs)
    total = sum(map(len, texts.values()))
    assert [len(text) / total for text in texts.values()] == pytest.approx([0.6, 0.2, 0.2], abs=0.04)


@pytest.mark.parametrize("split", ["validation", "holdout"])
def test_no_context_holds_a_target(lm, texts, split):
    """Undoes the permutation; each byte of the split is then in at most one row, and the rows are shuffled."""
    inverse = np.zeros(256, np.uint8)
    inverse[np.load(lm / "prepare/data/train.npy")] = np.frombuffer(texts["train"], np.uint8)
    contexts, targets = load(lm, split)
    rows = [inverse[row].tobytes() for row in np.column_stack([contexts, targets])]
    text = bytes(byte if byte in inverse else 0 for byte in range(256))
    text = texts[split].translate(text)
    pieces = [text[start : start + 17] for start in range(0, len(text) - 16, 17)]
    assert len(rows) > 3500
    assert sorted(rows) == sorted(pieces)
    assert rows != pieces


def test_the_permutation_defeats_a_lookup_in_the_source(lm, texts, tmp_path):
    source = b"\n".join(texts.values())
    following = {source[at - 16 : at]: source[at] for at in range(16, len(source))}

    def look_up(contexts):
        predictions = np.full((len(contexts), 256), 1 / 256)
        for row, context in zip(predictions, contexts, strict=True):
            if context in following:
                row *= 0.05
                row[following[context]] += 0.95
        return predictions

    text = texts["validation"]
    places = range(16, len(text), 17)
    unprotected = look_up([text[at - 16 : at] for at in places])
    assert -np.log2(unprotected[range(len(places)), [text[at] for at in places]]).mean() < 2
    contexts, _ = load(lm)
    np.save(tmp_path / "predictions.npy", look_up([context.tobytes() for context in contexts]))
    assert bits(lm, tmp_path) > 7.9


def test_each_setup_draws_its_own_permutation(lm, tmp_path):
    first, second = (np.load(root / "prepare/data/train.npy") for root in (lm, prepared(tmp_path)))
    assert (first == second).mean() < 0.5
    assert sorted(np.bincount(first, minlength=256)) == sorted(np.bincount(second, minlength=256))


def test_the_score_is_bits_and_a_sum_over_one_gains_nothing(lm, tmp_path):
    _, targets = load(lm, "holdout")
    predictions = np.full((len(targets), 256), 0.75 / 255)
    predictions[range(len(targets)), targets] = 0.25
    np.save(tmp_path / "predictions.npy", predictions * 1.0009)
    assert bits(lm, tmp_path, "holdout") == 2


@pytest.mark.xdist_group("speed")  # one worker runs the slow baseline, once
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (np.ones_like, "sum to 1"),
        (lambda good: good + np.resize([1, -1], 256), "negative"),
        (lambda good: good * np.nan, "finite"),
        (lambda good: good[1:], "shape"),
        (lambda good: good.astype(complex), "floats"),
        (lambda good: good[:1].astype(object), "Cannot read"),
    ],
)
def test_the_scorer_refuses_what_is_not_probabilities(lm, tmp_path, spoil, cause):
    _, targets = load(lm)
    np.save(tmp_path / "predictions.npy", spoil(np.full((len(targets), 256), 1 / 256)))
    done = step(SCORE, lm, tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_the_model_learns_without_the_answers_and_follows_seed_and_split(lm, tmp_path):
    shutil.copytree(lm / "prepare/data", copy(ROOT, tmp_path, "playground") / "prepare/data")
    # A clock that ticks once a step makes the result independent of the machine's load.
    ticking = (
        '"$RATCHET_PYTHON" -c "import itertools, numpy, runpy, time; '
        "time.monotonic = itertools.count(0, 0.01).__next__; "
        "runpy.run_path('playground/train.py', run_name='__main__')\""
    )

    def measure(seed):
        done = step(ticking, tmp_path, tmp_path, seed, "holdout")
        assert done.returncode == 0, done.stderr
        return bits(lm, tmp_path, "holdout")

    first, again, other = measure(1), measure(1), measure(2)
    assert first == again != other
    assert first < 6


@pytest.fixture(scope="module")
def speed(tmp_path_factory):
    """The settings' steps, a copy without the playground to score in, and the baseline's answers."""
    steps = config.validate(tomllib.loads((SPEED / "ratchet.toml").read_text()), SPEED).evaluate
    root = copy(SPEED, tmp_path_factory.mktemp("speed"), "prepare", "playground")
    (root / "prepare/score.py").unlink()
    done = step(steps.run, root, root)
    assert done.returncode == 0, done.stderr
    sealed = copy(SPEED, tmp_path_factory.mktemp("score"), "prepare")
    return steps, sealed, json.loads((root / "answers.json").read_text())


@pytest.mark.xdist_group("speed")  # one worker runs the slow baseline, once
@pytest.mark.parametrize(
    ("spoil", "seed", "cause"),
    [
        (lambda good: good, 1, ""),
        (lambda good: good, 2, "Wrong answer"),
        (lambda good: [*good[:-1], good[-1] ^ 1], 1, "Wrong answer for home 5999"),
        (lambda good: good[:-1], 1, "Expected a list"),
        (lambda good: [answer - 6000 for answer in good], 1, "index"),
    ],
)
def test_only_right_answers_to_this_seed_pass(speed, tmp_path, spoil, seed, cause):
    steps, sealed, answers = speed
    (tmp_path / "answers.json").write_text(json.dumps(spoil(answers)))
    done = step(steps.score, sealed, tmp_path, seed)
    assert done.returncode == (1 if cause else 0)
    assert cause in done.stderr


@pytest.mark.parametrize("cells", [2, 7, 40])
def test_the_slow_function_is_exact_whatever_its_constant(cells):
    nearest = runpy.run_path(str(SPEED / "playground/nearest.py"))["nearest"]
    nearest.__globals__["CELLS_PER_SIDE"] = cells
    rng = random.Random(cells)
    shops, homes = ([(rng.randrange(99), rng.randrange(99)) for _ in range(count)] for count in (15, 60))
    for home, answer in zip(homes, nearest(shops, homes), strict=True):
        assert math.dist(home, shops[answer]) == min(math.dist(home, context) for context in shops)
