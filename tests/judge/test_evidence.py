"""What the run's measurements say of the noise, and of a tree that need not be measured again."""

import itertools
import random

import pytest

from ratchet.judge import Evidence, Sample
from ratchet.judge.evidence import FRESH_FOR, SLUMP, TREES

SEEDS = itertools.count()


def add(evidence, tree, *values, slot="a"):
    for value in values:
        evidence.add(tree, slot, Sample(value, next(SEEDS)))
    return evidence


def of(*values):
    return add(Evidence("maximize"), "base", *values)


def level(evidence, tree="base", slot="a"):
    found = evidence.recall(tree, slot)
    return found and found.sample.value


@pytest.mark.parametrize(
    ("values", "more"), [([1], True), ([1, 1], False), ([1, 2], True), ([1, 2, 3], False)]
)
def test_the_baseline_is_measured_twice_and_again_if_the_two_differ(values, more):
    assert of(*values).baseline_needs_more("base", "a") == more


def test_the_noise_is_close_and_shrugs_off_a_spike():
    draws = random.Random(2)
    values = [draws.gauss(0, 1) for _ in range(40)]
    assert of(*values).noise.sd == pytest.approx(1, rel=0.25)
    assert of(*values[:20], 500, *values[20:]).noise.sd < 1.6


def test_one_mismatch_ends_exactness_and_rounding_is_none():
    assert of(0.3, 0.1 + 0.2).noise.exact
    assert not of(*[1] * 20, 2, *[1] * 10).noise.exact


def test_the_same_seed_again_says_nothing_of_the_noise():
    evidence = Evidence("maximize")
    for _ in range(3):
        evidence.add("base", "a", Sample(1.0, 7))
    assert evidence.noise.df == 0


def test_a_value_grows_too_old():
    evidence = of(5, 5)
    for n in range(FRESH_FOR):
        assert level(evidence) == 5
        add(evidence, f"other {n}", 1)
    assert level(evidence) is None


def test_a_slump_has_the_parent_measured_again_and_its_old_values_are_left_out():
    evidence = of(-1, 1, 0)
    for n in range(SLUMP):
        assert level(evidence) is not None
        add(evidence, f"other {n}", -40)
    assert level(evidence) is None
    assert level(add(evidence, "base", -40)) == pytest.approx(-40, abs=6)


def test_close_results_take_the_luck_out_of_a_value():
    evidence = add(of(-1, 1, 0), "lucky", 2.5)
    for n in range(8):
        add(evidence, f"other {n}", 0)
    assert level(evidence, "lucky") < 2 and evidence.recall("lucky", "a", plain=True).sample.value == 2.5


@pytest.mark.parametrize(
    ("values", "offset", "alike"),
    [((-1, 1, 0), 0.5, True), ((-1, 1, 0), 20, False), ((1, 1), 0, True), ((1, 1), 1e-6, False)],
)
def test_a_value_serves_another_slot_only_if_the_two_are_alike(values, offset, alike):
    evidence = add(of(*values), "base", *(value + offset for value in values), slot="b")
    assert (level(add(evidence, "new", 50), "new", "b") is not None) == alike
    assert evidence.noise.sd < 1.2


def test_a_combination_is_assumed_until_it_is_measured():
    evidence = of(5, 5)
    evidence.assume("one", "base", 1)
    evidence.assume("two", "one", 2)
    assert (level(evidence, "two"), evidence.recall("two", "a", plain=True)) == (8, None)
    assert level(add(evidence, "two", 7), "two") == 7


def test_forgetting_keeps_the_noise_and_the_memory_is_bounded():
    evidence = of(-1, 1, 0)
    noise = evidence.noise
    for n in range(2 * TREES):
        add(evidence, str(n), n)
    assert len(evidence._trees) == TREES
    evidence.forget_values()
    assert (level(evidence, str(n)), evidence.noise) == (None, noise)
