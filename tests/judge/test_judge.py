import math
import pickle
import random
from dataclasses import replace
from itertools import chain, count, islice, repeat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratchet.judge import (
    MIN_CHEAP_PAIRS,
    Action,
    Evidence,
    Gain,
    Noise,
    ProofSchedule,
    Rule,
    affordable_pairs,
)
from ratchet.judge.noise import tail_probability

PLAIN, CHEAP = Rule(), Rule(straight_to_pairs=True, max_pairs=20)
WOBBLE = [0.5, -0.5, 1.0, -0.5, 0.5, 0.0, -1.0, 0.5, 0.0, -0.5, 0.0]


def ledger(values, goal="maximize", slots=("a",)):
    evidence = Evidence(goal)
    for slot in slots:
        for value in values:
            evidence.add("best", slot, value)
    return evidence


def trial(evidence, candidate, incumbent, rule=PLAIN, slot="a", name="new"):
    """The verdict, and who was measured in order. A list's last value repeats."""
    new, old = (chain(values, repeat(values[-1])) for values in (candidate, incumbent))
    order, since = "", evidence.last_serial
    while (verdict := evidence.judge(name, "best", slot, rule, since)).action not in (
        Action.KEEP,
        Action.DISCARD,
    ):
        mine = verdict.action is Action.MEASURE_CANDIDATE
        evidence.add(name if mine else "best", slot, next(new if mine else old))
        order += "c" if mine else "i"
        assert len(order) < 100
    return verdict, order


def settle(evidence, value, slot="a"):
    for spent in range(10):
        if not evidence.drift_check_due("best", slot):
            return spent
        evidence.add("best", slot, value)
    raise AssertionError("drift_check_due never stops asking")


@pytest.mark.parametrize(("t", "df"), [(6.314, 1), (2.920, 2), (2.353, 3), (1.812, 10), (1.660, 99)])
def test_student_tail_matches_the_tables(t, df):
    assert tail_probability(t, df) == pytest.approx(0.05, abs=1e-4)


@pytest.mark.parametrize(
    ("values", "needs"), [([], True), ([1], True), ([1, 1], False), ([1, 2], True), ([1, 2, 3], False)]
)
def test_baseline_is_measured_twice_and_again_if_they_differ(values, needs):
    assert ledger(values).baseline_needs_more("best", "a") is needs


def test_noise_estimate_is_close_and_shrugs_off_a_spike():
    draw = random.Random(1)
    noise = ledger([*(draw.gauss(5, 2) for _ in range(90)), 1e6, 5]).noise
    assert 1.6 < noise.sd < 2.6
    assert (noise.df, noise.exact) == (91, False)


@pytest.mark.parametrize(("goal", "sign"), [("maximize", 1), ("minimize", -1)])
def test_exact_discard_costs_one_and_keep_two(goal, sign):
    evidence = ledger([0.1, 0.1, 0.1], goal)
    for name, value in (("tie", 0.1), ("worse", 0.1 - sign)):
        verdict, order = trial(evidence, [value], [0.1], name=name)
        assert (verdict.action, order, verdict.promising) == (Action.DISCARD, "c", False)
    verdict, order = trial(evidence, [0.1 + sign * 0.5], [0.1])
    assert (verdict.action, order) == (Action.KEEP, "cc")
    assert str(verdict.gain) == "0.5 (exact: 2 measurements against 3)"


def test_a_mismatch_ends_exactness():
    evidence = ledger([5, 5])
    verdict, _ = trial(evidence, [6, 5], [5])
    assert verdict.action is Action.DISCARD
    assert not evidence.noise.exact


def test_many_ties_do_not_hide_a_coarse_metrics_noise():
    assert ledger([5] * 8 + [6, 5, 5, 5, 6, 5]).noise.sd > 0.3


def test_a_noisy_keep_takes_a_repeat_and_a_fresh_look_at_the_incumbent():
    verdict, order = trial(ledger(WOBBLE), [8, 9], [0])
    assert (verdict.action, order, verdict.value) == (
        Action.KEEP,
        "cci",
        9,
    )  # the first look is no part of the proof


def test_luck_that_does_not_repeat_is_not_kept():
    assert trial(ledger(WOBBLE), [4, -1, 0], [0])[0].action is Action.DISCARD


@pytest.mark.parametrize(("value", "near_miss"), [(1.0, True), (-1.0, False)])
def test_a_small_gain_is_a_near_miss_at_the_cost_of_one_measurement(value, near_miss):
    verdict, order = trial(ledger(WOBBLE), [value], [0])
    assert (verdict.action, order, verdict.promising) == (Action.DISCARD, "c", near_miss)


def test_a_bundle_goes_straight_to_pairs_and_may_be_as_lucky_as_its_tries_allow():
    verdict, order = trial(ledger(WOBBLE), [0.8], [0], Rule(bundle=True, experiments_since_proof=60))
    assert (verdict.action, order) == (Action.KEEP, "ciic"[: len(order)])
    verdict, _ = trial(ledger(WOBBLE), [0.8], [0], Rule(bundle=True, experiments_since_proof=1))
    assert (verdict.action, verdict.promising) == (Action.DISCARD, True)
    verdict, order = trial(ledger(WOBBLE), [-1], [0], Rule(bundle=True, experiments_since_proof=60))
    assert (verdict.action, verdict.promising, order) == (Action.DISCARD, False, "ci")


def test_a_later_bundle_may_be_less_lucky_than_the_first():
    first, later = (ProofSchedule(False, 3, [1.0], ledger(WOBBLE).noise, 60, had, 4) for had in (False, True))
    assert trial(ledger(WOBBLE), [0.8], [0], first.rule(bundle=True))[0].action is Action.KEEP
    assert later.rule(bundle=True).max_p_value == 0.08 < first.rule(bundle=True).max_p_value == 0.24


@pytest.mark.parametrize(
    ("pairs", "gains", "tries", "left", "due"),
    [
        (20, [50], 5, 2, False),
        (20, [3, 3], 5, math.inf, False),
        (20, [1, 1], 5, 2, True),
        (20, [5, 5], 5, math.inf, True),
        (0, [50], 5, math.inf, False),
        (0, [50], 12, math.inf, True),
        (0, [3, 3], 12, math.inf, False),
        (0, [50], 49, 200, False),
        (0, [50], 50, 200, True),
        (0, [50], 50, 40, False),
        (0, [50], 5, 3, False),
        (0, [50], 5, 2, True),
        (0, [1], 5, 4, True),
        (0, [1], 0, 4, False),
    ],
)
def test_bundle_due(pairs, gains, tries, left, due):
    assert (
        ProofSchedule(pairs > 0, pairs or 3, gains, Noise(1.0, 9, False), tries, True, left).bundle_due is due
    )


@pytest.mark.parametrize(
    ("seconds", "usd", "proposal", "allowed", "pairs"),
    [
        (0.2, 0, 0, math.inf, 20),
        (1, 0, 0, 8 * 3600, 10),
        (1, 0, 0, 300, 0),
        (1, 0.01, 60, math.inf, 0),
        (5, 0, 120, 8 * 3600, 12),
        (300, 0, 120, 8 * 3600, 0),
    ],
)
def test_measurements_are_spent_by_what_they_cost(seconds, usd, proposal, allowed, pairs):
    found = affordable_pairs(seconds, usd, proposal, allowed)
    assert found == pairs if pairs else found < MIN_CHEAP_PAIRS


def seeded_trial(evidence, name, gain, rule, seeds):
    """Each seed has its own luck, with an sd of 1, which both trees share. Returns the verdict and the seeds."""
    since, used = evidence.last_serial, []
    while (verdict := evidence.judge(name, "best", "a", rule, since)).action not in (
        Action.KEEP,
        Action.DISCARD,
    ):
        mine, seed = verdict.action is Action.MEASURE_CANDIDATE, verdict.seed or next(seeds)
        own = random.Random(f"{name} {mine} {seed}").gauss(0, 0.02)
        evidence.add(
            name if mine else "best", "a", random.Random(seed).gauss() + own + (gain if mine else 0), seed
        )
        used += [seed] if mine else []
    return verdict, used


def seeded_ledger(seeds):
    evidence = Evidence("maximize")
    for seed in islice(seeds, 10):
        evidence.add("best", "a", random.Random(seed).gauss(), seed)
    return evidence


def test_a_first_look_reuses_the_bests_seed_and_the_proof_takes_new_ones():
    verdict, used = seeded_trial(seeded_ledger(seeds := count(1)), "new", 10, PLAIN, seeds)
    assert (verdict.action, used, verdict.gain.seeds) == (Action.KEEP, [10, 11], (11,))
    _, used = seeded_trial(seeded_ledger(seeds := count(1)), "new", 10, Rule(same_seed=False), seeds)
    assert used == [11, 12]


def test_first_looks_do_not_stay_on_one_seed():
    evidence = seeded_ledger(seeds := count(1))
    used = [seeded_trial(evidence, str(name), -5, PLAIN, seeds)[1] for name in range(7)]
    assert used == [[10]] * 5 + [[11], [12]]


def test_a_shared_seed_proves_a_gain_far_below_the_noise_and_that_is_learnt():
    evidence = seeded_ledger(seeds := count(1))
    verdict, used = seeded_trial(evidence, "new", 0.2, CHEAP, seeds)
    assert (verdict.action, len(used)) == (Action.KEEP, 4)
    assert verdict.gain.amount == pytest.approx(0.2, abs=0.05)
    assert evidence.same_seed_noise_share < 0.1
    assert evidence.noise.sd > 0.5
    off = replace(CHEAP, same_seed=False)
    assert seeded_trial(seeded_ledger(seeds), "new", 0.2, off, seeds)[0].action is Action.DISCARD


def test_the_noise_is_that_of_the_present_level():
    evidence = ledger([value * 0.2 + 1.6 for value in WOBBLE])
    for value in WOBBLE[:5]:
        evidence.add("later", "a", value * 0.02 + 0.2)
    assert evidence.noise.sd < 0.025


def test_rounding_is_a_tie():
    evidence = ledger([2.6, 2.6 + 4e-16])
    verdict, order = trial(evidence, [2.6 + 3e-12], [2.6])
    assert (verdict.action, order, verdict.gain.amount, evidence.noise.exact) == (
        Action.DISCARD,
        "c",
        0,
        True,
    )


def test_a_coarse_metric_that_ties_by_chance_is_found_to_be_noisy_without_any_winner():
    evidence = ledger([5, 5])
    for index in range(26):
        settle(evidence, 6)
        trial(evidence, [3], [6], name=str(index))
    evidence.add("best", "a", 5)
    assert not evidence.noise.exact


@pytest.mark.parametrize("rule", [PLAIN, CHEAP])
@pytest.mark.parametrize(("level", "action"), [(0, Action.KEEP), (-1.4, Action.DISCARD)])
def test_a_tolerance_is_measured_until_it_is_decided(rule, level, action):
    verdict, order = trial(
        ledger(WOBBLE), [level + it for it in WOBBLE], WOBBLE[::-1], replace(rule, min_gain=-0.9)
    )
    assert verdict.action is action
    assert order.count("c") >= 2 or action is Action.DISCARD


@pytest.mark.parametrize("history", [[0, 0], WOBBLE])
@pytest.mark.parametrize(
    ("value", "min_gain", "action"),
    [(8, 10, Action.DISCARD), (18, 10, Action.KEEP), (-1, -6, Action.KEEP), (-7, -6, Action.DISCARD)],
)
def test_min_gain_is_a_bar_or_a_tolerance(history, value, min_gain, action):
    assert trial(ledger(history), [value], [0], Rule(min_gain=min_gain))[0].action is action


@pytest.mark.parametrize(("value", "action"), [(0.2, Action.KEEP), (0.05, Action.DISCARD)])
def test_greedy_decides_on_one_number(value, action):
    verdict, order = trial(ledger([1, -1, 0]), [value], [0], Rule(greedy=True, min_gain=0.1))
    assert (verdict.action, order) == (action, "c")


def test_cheap_evaluations_prove_a_small_steady_gain():
    assert trial(ledger(WOBBLE), [0.6], WOBBLE * 2)[0].action is Action.DISCARD
    verdict, order = trial(ledger(WOBBLE), [0.6], WOBBLE * 2, CHEAP)
    assert verdict.action is Action.KEEP
    assert 4 < order.count("c") <= 20


@pytest.mark.parametrize(("value", "action"), [(100, Action.DISCARD), (110, Action.KEEP)])
def test_a_machine_that_speeds_up_makes_no_false_keep_and_loses_no_gain(value, action):
    assert trial(ledger(WOBBLE), [value], [100])[0].action is action


def test_a_throttle_during_a_trial_makes_no_false_keep():
    assert trial(ledger(WOBBLE), [4, 4, -100], [-100])[0].action is Action.DISCARD


@pytest.mark.parametrize(("history", "patience"), [(WOBBLE, 12), ([0, 0], 25)])
def test_after_a_throttle_a_real_gain_is_kept(history, patience):
    evidence = ledger(history)
    for index in range(patience):
        assert not evidence.drift_check_due("best", "a")
        trial(evidence, [-100], [-100], name=str(index))
    assert settle(evidence, -100) == 3
    assert evidence.current_value("best") == -100
    assert trial(evidence, [-93], [-100])[0].action is Action.KEEP


def test_a_steady_machine_is_checked_once_in_35_evaluations():
    evidence, checks = ledger(WOBBLE), 0
    for index in range(80):
        checks += settle(evidence, 0)
        trial(evidence, [-1], [0], name=str(index))
    assert checks == 2


def test_differences_between_slots_are_neither_noise_nor_gain():
    evidence = ledger(WOBBLE)
    noise = evidence.noise
    evidence.add("best", "fast", 50)
    assert evidence.noise == noise
    assert trial(evidence, [50], [50], slot="fast", name="useless")[0].action is Action.DISCARD
    verdict, order = trial(evidence, [-42], [-50], slot="slow")
    assert (verdict.action, order[:2]) == (Action.KEEP, "ic")
    assert abs(evidence.current_value("best")) < 1


def test_alike_slots_are_pooled_until_they_differ():
    evidence = ledger([1, 1], slots=("a", "b"))
    evidence.add("best", "other", 2)
    assert evidence.slots_agree(["a", "b"])
    assert not evidence.slots_agree(["a", "b", "other"])
    assert not evidence.slots_agree(["a", "unseen"])
    for tree, slot, value in (("good", "a", 3), ("good", "b", 3)):
        evidence.add(tree, slot, value)
    assert evidence.judge("good", "best", "a", PLAIN, 0).action is Action.KEEP
    for tree, slot, value in (("odd", "a", 3), ("odd", "b", 4)):
        evidence.add(tree, slot, value)
    assert evidence.judge("odd", "best", "a", PLAIN, 0).action is Action.MEASURE_CANDIDATE
    assert evidence.noise.exact
    assert not evidence.slots_agree(["a", "b"])


def test_forgetting_keeps_the_noise_and_bounds_the_memory():
    evidence, draw, sizes = ledger(WOBBLE), random.Random(0), {}
    for index in range(1501):
        for tree in (str(index), str(index), "best"):
            evidence.add(tree, "a", draw.gauss())
        noise = evidence.noise
        evidence.forget(str(index))
        assert (evidence.noise, evidence.current_value(str(index))) == (noise, None)
        if index in (150, 1500):
            sizes[index] = len(pickle.dumps(evidence))
    assert sizes[1500] < 1.1 * sizes[150]


EXTREMES = st.sampled_from([0.0, 1.0, 5e-324, 1e-300, 1e300, 1.7e308, -1.7e308])
VALUES = st.lists(EXTREMES | st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=30)


@settings(derandomize=True, database=None, deadline=None, max_examples=120)
@given(VALUES, VALUES, VALUES, st.builds(Rule, st.booleans(), st.just(0.0), st.booleans(), st.booleans()))
def test_any_values_end_in_a_verdict_and_asking_changes_nothing(history, candidate, incumbent, rule):
    evidence = ledger(history)
    verdict, order = trial(evidence, candidate, incumbent, rule)
    assert all(map(math.isfinite, (verdict.gain.amount, verdict.gain.error, verdict.value)))
    assert str(verdict.gain)
    if verdict.action is Action.KEEP:
        assert verdict.gain.amount > 0
        assert rule.greedy or order.count("c") >= 2
    state = pickle.dumps(evidence)
    evidence.drift_check_due("best", "a")
    assert evidence.judge("new", "best", "a", rule, len(history)) == verdict
    assert pickle.dumps(evidence) == state


@pytest.mark.parametrize("history", [[], [1, 1], WOBBLE])
@pytest.mark.parametrize("rule", [PLAIN, CHEAP, Rule(bundle=True), Rule(greedy=True), Rule(min_gain=-1)])
def test_a_tree_is_no_better_than_itself(history, rule):
    verdict, order = trial(ledger(history), [5], [5], rule, name="best")
    assert (verdict.action, verdict.gain.amount, verdict.promising) == (Action.DISCARD, 0, False)
    assert order == ("" if history else "i")


def test_a_gain_reads_as_plain_words():
    assert str(Gain(0.031, 0.009, 3, 4)) == "0.031 ± 0.009 (3 measurements against 4)"
    assert str(Gain(-1234.5, 210.3, 1, 6)) == "-1230 ± 210 (1 measurement against 6)"


def test_a_large_gain_that_was_queued_is_proven_alone_once_measuring_is_cheap():
    def due(gain):
        return ProofSchedule(
            True, 20, [gain], Noise(1.0, 9, False), 1, True, math.inf, may_bundle_one_alone=True
        ).bundle_due

    assert due(50) and not due(3)
