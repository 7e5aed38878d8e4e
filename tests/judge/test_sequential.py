"""The one test, on seeded differences."""

import math
import random
from dataclasses import replace
from statistics import fmean, median

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratchet.judge import Answer, Noise, Question, decide
from ratchet.judge.allowance import free_pairs
from ratchet.judge.gains import after_log_gain, gain_of, log_gain
from ratchet.judge.noise import NO_NOISE, UNKNOWN_NOISE, critical_t, estimate_noise, tail_probability
from ratchet.judge.sequential import smallest_gain
from ratchet.proof.prover import TRIAL, proof_question
from ratchet.proof.timing import falls_short


def findings(count, gain, sd, question=TRIAL, *, limit=40, tails=False, louder=1):
    """With `tails`, one pair in ten is four times as noisy. `louder` is noise that the run has not seen."""
    rng, found = random.Random(7), []

    def noise():
        return rng.gauss(0, sd * (4 if tails and rng.random() < 0.1 else 1))

    for _ in range(count):
        prior, gains, finding = estimate_noise([abs(noise()) for _ in range(12)]), [], None
        while finding is None or (finding.answer is Answer.GO_ON and len(gains) < limit):
            gains.append(gain + louder * noise())
            finding = decide(gains, prior, question)
        found.append(finding)
    return found


def passed(found):
    return fmean(finding.better for finding in found)


@pytest.mark.parametrize(("t", "df"), [(6.314, 1), (2.92, 2), (2.015, 5), (1.697, 30)])
def test_students_distribution_matches_the_tables(t, df):
    assert tail_probability(t, df) == pytest.approx(0.05, abs=1e-4)
    assert critical_t(0.05, df) == pytest.approx(t, abs=1e-3)


@pytest.mark.parametrize("limit", [5, 40])
@pytest.mark.parametrize(("tails", "louder"), [(False, 1), (True, 1), (False, 3)])
def test_luck_passes_a_trial_less_than_once_in_a_hundred_even_if_the_noise_triples(limit, tails, louder):
    found = findings(1000, 0, 1, limit=limit, tails=tails, louder=louder)
    assert passed(found) <= 0.01
    assert median(finding.pairs for finding in found) <= 11


@pytest.mark.parametrize("free", [0, 8, 40])
def test_luck_passes_a_proof_less_than_once_in_twenty(free):
    assert passed(findings(1000, 0, 1, proof_question(free))) <= 0.05


def test_a_small_gain_passes_and_a_gross_loss_takes_one_pair():
    assert passed(findings(300, 0.03, 0.012, tails=True)) >= 0.9
    assert {finding.pairs for finding in findings(100, -0.4, 0.012)} == {1}
    assert decide([-0.07], Noise(0.015, 20, False), TRIAL).answer is Answer.GO_ON


def test_the_smallest_gain_passes_about_half_of_the_time():
    question = replace(TRIAL, allowance=20)
    assert 0.35 < passed(findings(400, smallest_gain(Noise(1, 12, False), question), 1, question)) < 0.65


def test_one_pair_is_no_trial_and_the_bar_must_be_cleared():
    assert decide([5.0], Noise(0.001, 20, False), TRIAL).answer is Answer.GO_ON
    assert passed(findings(100, 0.03, 0.005, replace(TRIAL, bar=0.03))) <= 0.01
    assert passed(findings(100, 0, 0.005, replace(TRIAL, bar=-0.03))) == 1


def test_pairs_that_are_far_quieter_than_the_run_show_a_gain_far_below_its_noise():
    """That is what a shared seed does."""
    assert passed(findings(100, 0.1, 1, louder=0.01)) >= 0.9


def test_no_number_of_pairs_removes_the_floor():
    assert decide([1.0] * 40, NO_NOISE, TRIAL).better
    assert not decide([1.0] * 40, NO_NOISE, TRIAL, floor=0.5).better


def test_nothing_passes_on_one_pair_of_unknown_noise():
    assert decide([9.0], UNKNOWN_NOISE, Question(0.05, 3)).answer is Answer.GO_ON
    assert decide([9.0], UNKNOWN_NOISE, Question(0.05, 1)).answer is Answer.NOT_BETTER


FLOATS = st.floats(allow_nan=False, allow_infinity=False)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    st.lists(FLOATS, min_size=1, max_size=12), FLOATS.map(abs), st.integers(0, 40), st.integers(1, 12), FLOATS
)
def test_any_numbers_get_an_answer_within_the_allowance_and_no_loss_passes(gains, sd, df, allowance, bar):
    finding = decide(gains, Noise(sd, df, not sd), Question(0.05, allowance, bar=bar))
    assert not math.isnan(finding.lead) and math.isfinite(finding.error)
    assert finding.answer is not Answer.GO_ON or len(gains) < allowance
    assert finding.gain > bar or not finding.better


def test_only_a_clear_shortfall_speaks_against_a_gain():
    assert falls_short([0.0, 0.001, 0.0], Noise(0.005, 6, False), 0.05) is Answer.BETTER
    assert falls_short([0.0, 0.001, 0.0], Noise(0.2, 6, False), 0.05) is not Answer.BETTER
    assert falls_short([0.04, 0.04], Noise(0.0, 6, False), 0.05) is Answer.NOT_BETTER


@pytest.mark.parametrize(
    ("seconds", "usd", "proposal", "run", "pairs"),
    [
        (0.1, 0, 0, math.inf, 40),
        (3.9, 0, 0, math.inf, 5),
        (4.1, 0, 0, math.inf, 4),
        (300, 0, 0, math.inf, 0),
        (10, 0, 120, math.inf, 6),
        (1, 0, 0, 600, 3),
        (0.1, 0.01, 120, math.inf, 0),
    ],
)
def test_the_free_pairs_follow_the_cost(seconds, usd, proposal, run, pairs):
    assert free_pairs(seconds, usd, proposal, run) == pairs


@pytest.mark.parametrize("goal", ["minimize", "maximize"])
def test_a_gain_leads_back_to_its_value_and_a_time_of_zero_is_no_error(goal):
    assert after_log_gain(8, log_gain(8, 6, goal), goal) == pytest.approx(6)
    assert (log_gain(8, 0, goal) > 0) == (goal == "minimize")
    assert log_gain(0, 0, goal) == gain_of(0.1 + 0.2, 0.3, goal) == 0
