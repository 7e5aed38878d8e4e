"""Curves as real training programs print them, and how a prompt compares them."""

import json
import math
import random
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratchet.reading.curves import CURVES, POINTS, CurveReader
from ratchet.team.attempts import compared_curves


def read(text, chunk=1000):
    reader, data = CurveReader(), text if isinstance(text, bytes) else text.encode()
    for start in range(0, len(data), chunk):
        reader.feed(data[start : start + chunk])
    return reader.curves()


def training(steps, odd=()):
    """A loss that falls with noise, behind carriage returns. `odd` gives the values of some steps."""
    rng, odd = random.Random(1), dict(odd)
    losses = (odd.get(step, 2 + 4 / (1 + step / 100) + rng.gauss(0, 0.03)) for step in range(steps))
    return "".join(
        f"\rstep {step:05d} ({step / steps:.1%}) | loss: {loss:.6f} | lrm: 1.00 | tok/sec: {1_234_000 + step:,}  "
        for step, loss in enumerate(losses)
    )


@pytest.mark.parametrize(
    ("line", "name", "positions"),
    [
        ("iter {n}0: loss {v}, time 12.5ms, mfu 30%\n", "loss", [10, 20, 30]),
        ("step {n}: train loss 9.{n}, val loss {v}\n", "val loss", [1, 2, 3]),
        ("\r 4{n}%|██   | 4{n}/100 [00:0{n}<00:03, 9.1it/s, \x1b[32mloss\x1b[0m={v}]", "loss", [0, 1, 2]),
        ("{{'loss': {v}, 'learning_rate': 5e-05, 'epoch': 0.{n}}}\n", "loss", [0.1, 0.2, 0.3]),
        ('{{"step": {n}, "train/loss": {v}}}\r\n', "train/loss", [1, 2, 3]),
        ("Epoch {n}/10\t- 3s - loss: {v} - accuracy: 0.9\n", "loss", [1, 2, 3]),
        ("epoch 1 loss tensor({v}, grad_fn=<NllLossBackward0>)\n", "loss", [0, 1, 2]),
    ],
)
def test_the_usual_formats_are_read(line, name, positions):
    text = "".join(line.format(n=n, v=v) for n, v in enumerate(("2.5", "1.25e-1", "nan"), 1))
    assert read(text)[name] == [list(point) for point in zip(positions, (2.5, 0.125, None), strict=True)]


def test_what_does_not_change_or_is_no_number_makes_no_curve():
    lines = (
        f"started 2030-01-0{n} 10:0{n}:00 version 1.2.{n} batch_size: 32 see info\n" for n in range(1, 9)
    )
    assert read("".join(lines) + "loss: 1\nloss: 2\n") == {}


def test_a_long_curve_keeps_its_ends_its_spike_and_where_it_broke():
    curves = read(training(5000, {0: 9, 2222: 7.5, 4000: math.inf, 4999: 1.5}))
    loss = curves["loss"]
    assert list(curves) == ["loss", "tok/sec"] and len(loss) == POINTS
    assert (loss[0], loss[-1]) == ([0, 9], [4999, 1.5]) and [2222, 7.5] in loss and [4000, None] in loss
    usual = [(step, value) for step, value in loss[2:-1] if step not in (2222, 4000)]
    assert all(abs(value - 2 - 4 / (1 + step / 100)) < 0.1 for step, value in usual)


def test_output_far_beyond_the_sample_is_covered_from_end_to_end():
    steps = [step for step, _ in read(training(100_000), chunk=65_536)["loss"]]
    assert (steps[0], steps[-1]) == (0, 99_999)
    assert max(after - before for before, after in pairwise(steps)) < 4000


PIECES = ["loss", "step", ": ", "=", " ", "\n", "\r", "1", "2.5", "e999", "-", ",", "nan", "\x1b[", "é", "\0"]


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join), st.integers(1, 200), st.integers(1, 99))
def test_any_output_gives_bounded_json_however_it_is_cut(text, times, chunk):
    curves = read(text * times, chunk)
    assert curves == read(text * times, 10**6)
    assert len(curves) <= CURVES and all(len(points) <= POINTS for points in curves.values())
    assert json.dumps(curves, allow_nan=False) and isinstance(compared_curves({0: curves}, 0), str)


def test_a_prompt_tells_an_unstable_run_from_a_steady_one():
    runs = ({}, {600: 7.5}, dict.fromkeys(range(500, 1000), math.nan))
    text = compared_curves({id: read(training(1000, odd)) for id, odd in enumerate(runs)}, 0)
    best, spiked, broken = text.split("\n")[2:5]
    assert best.startswith("  #0 (the best): 6.0") and best.endswith("(from position 0 to 999)")
    assert "jumps to 7.5 at 60%" in spiked and "first NaN or infinite at 5" in broken
    assert len(text) < 1000


def test_a_final_score_of_the_same_name_is_no_point_of_the_curve():
    text = "step 100 loss: 3\nstep 200 loss: 2\nstep 300 loss: 1\nloss: 7.5\n"
    assert read(text)["loss"] == [[100, 3], [200, 2], [300, 1]]
