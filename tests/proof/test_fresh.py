"""The verdict on fresh pairs, and the chain of gains that stands in for it until there is one."""

import math
import random
from collections import Counter

import pytest

from ratchet.judge import Noise
from ratchet.judge.fresh import ClaimedGain, FreshPairs, Holds, base_by_chain, judge_fresh, least_pairs
from tests.records import Records, data, ratchet

EXACT, NOISY = Noise(0.0, 20, True), Noise(1.0, 20, False)


def verdict(pairs, noise=NOISY, goal="minimize", failures=(0, 0), **claim):
    return judge_fresh(FreshPairs(tuple(pairs), (), *failures), ClaimedGain(goal, noise, **claim))


@pytest.mark.parametrize(
    ("after", "claimed", "holds", "settled"),
    [
        ([5, 5], 20, Holds.YES, True),
        ([9.5, 9.5], 1, Holds.CANNOT_TELL, False),
        ([10, 10.5], None, Holds.CANNOT_TELL, False),
        ([9.5, 9.5], 6, Holds.NO, False),
        ([9.5, 9.5], 20, Holds.NO, True),
        ([15, 15], None, Holds.NO, True),
    ],
)
def test_three_verdicts(after, claimed, holds, settled):
    found = verdict(zip([9.5, 10.5], after, strict=True), gain=claimed)
    assert (found.holds, found.settled, found.before) == (holds, settled, 10)


def test_an_exact_metric_is_trusted_only_while_it_ties():
    assert verdict([(1, 1.001)] * 2, EXACT, "maximize").holds is Holds.YES
    assert verdict([(1, 1)] * 2, EXACT, "maximize").holds is Holds.NO
    assert verdict([(1, 1)] * 2, EXACT, tolerance=0.0).holds is Holds.YES
    assert verdict([(1, 2.5), (2, 2.2)], EXACT, "maximize").holds is Holds.CANNOT_TELL


@pytest.mark.parametrize(
    ("pairs", "failures", "holds", "settled"),
    [
        (4, (0, 8), Holds.NO, True),
        (2, (0, 3), Holds.CANNOT_TELL, False),
        (2, (0, 1), Holds.YES, False),
        (19, (0, 1), Holds.YES, True),
        (4, (3, 4), Holds.YES, True),
    ],
)
def test_failures_count_against_the_best_only_if_the_base_has_fewer(pairs, failures, holds, settled):
    found = verdict([(100, 90)] * pairs, EXACT, failures=failures)
    assert (found.holds, found.settled) == (holds, settled)


def test_a_gain_on_a_shared_core_that_is_not_there_alone_does_not_count():
    together, claim = ((2.0, 1.0), (2.02, 1.0), (2.0, 1.01)) * 3, ClaimedGain("minimize", NOISY, timing=True)
    agreed = judge_fresh(FreshPairs(((1.0, 0.4), (1.0, 0.6)), together), claim)
    assert (agreed.holds, agreed.before, agreed.after) == (Holds.YES, 1, pytest.approx(0.5, abs=0.01))
    alone = judge_fresh(FreshPairs(((1.0, 1.1), (1.0, 1.12)) * 4, together), claim)
    assert (alone.holds, alone.only_in_turn, alone.after) == (Holds.NO, True, pytest.approx(1.11, abs=0.01))


@pytest.mark.parametrize(("gain", "least", "most"), [(0.0, 0, 16), (0.36, 199, 200)])
def test_looking_after_every_pair_seldom_passes_luck_and_never_fails_a_large_gain(gain, least, most):
    """Times that scatter by a quarter in each pair, with an allowance of 25 pairs."""
    chance, found = random.Random(3), Counter()
    claim = ClaimedGain("minimize", Noise(0.17, 10, False), timing=True, gain=0.36, before=1.0)
    for _ in range(200):
        pairs = ()
        for _ in range(25):
            pairs += ((math.exp(chance.gauss(0, 0.17)), (1 - gain) * math.exp(chance.gauss(0, 0.17))),)
            if (last := judge_fresh(FreshPairs(pairs), claim)).settled:
                break
        found[last.holds] += 1
    assert least <= found[Holds.YES] <= most


@pytest.mark.parametrize(
    ("goal", "keeps", "base"),
    [
        ("minimize", [(90, 10, False), (80, 10, False)], 100),
        ("minimize", [(45, 5, False), (20, 5, False)], 20 / 0.72),  # the machine doubled its speed twice
        ("maximize", [(-5, 5, False), (5, 10, False)], -10),
        ("minimize", [(90, 10, False), (91, -1, True), (92, -2, True)], 100),
    ],
)
def test_the_chain_of_gains(goal, keeps, base):
    assert base_by_chain(goal, 100, keeps) == pytest.approx(base)


def test_the_headline_never_sets_an_old_baseline_against_a_new_value(tmp_path):
    records = Records(tmp_path)
    records.experiment("baseline", 3.0)
    records.experiment("kept", 0.7, gain=0.3)
    records.save()
    said = " ".join(ratchet(tmp_path, "status").split())
    assert "val_bpb 0.7, 30.0% lower than 1 (experiment 1), by the keeps' own gains" in said
    assert data(tmp_path, "runs")[0]["progress"] == {"before": 1, "after": 0.7, "basis": "chain"}


def test_two_pairs_that_happen_to_agree_do_not_settle_a_gain_of_unknown_noise():
    claim, pairs = ClaimedGain("minimize", Noise(0.0, 0, exact=False)), ((2.0, 1.5), (2.4, 1.901))
    assert not judge_fresh(FreshPairs(pairs), claim).settled
    assert judge_fresh(FreshPairs((*pairs, (2.2, 1.69))), claim).settled


def test_one_pair_is_planned_only_for_a_gain_that_one_pair_can_show():
    few_repeats = Noise(1.0, 3, False)
    assert [least_pairs(gain, few_repeats) for gain in (6.9, 7)] == [2, 1]
    assert verdict([(10, 3)], few_repeats, gain=7).holds is Holds.YES
