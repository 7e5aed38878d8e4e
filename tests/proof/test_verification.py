"""The verdict on fresh pairs, and the chain of gains that stands in for it until there is one."""

import math
import random
from collections import Counter
from itertools import chain, cycle, repeat

import pytest

from ratchet.judge import Noise, Sample
from ratchet.judge.gains import base_by_chain
from ratchet.proof.schedule import pairs_to_show
from ratchet.proof.verification import Claim, Effort, VerifyingPairs, verify_pairs
from ratchet.records import Failure, Holds, Outcome, Way
from ratchet.services.branch import Version
from ratchet.services.evaluator import BrokenPair, MeasuredPair
from ratchet.store.rows import VerificationRow
from tests.records import Records, data, ratchet

EXACT, NOISY = Noise(0.0, 20, True), Noise(1.0, 20, False)


BASE, BEST = Version(0, None), Version(1, None)


def verdict(pairs, noise=NOISY, goal="minimize", together=None, effort=None, **claim):
    """A pair is two values, or the version that fails. They come round again for as long as they are asked for."""
    sources = {Way.IN_TURN: cycle(pairs), Way.TOGETHER: cycle(together or ())}

    def measure(in_turn, after_first):
        way = Way.TOGETHER if together and not in_turn else Way.IN_TURN
        if isinstance(pair := next(sources[way]), Version):
            return BrokenPair(pair, Failure(Outcome.CRASHED, "it fails"), way)
        return MeasuredPair(Sample(pair[0], 0), Sample(pair[1], 0), way)

    claim, effort = Claim(goal, noise, **claim), effort or Effort(seconds=0)
    blank = VerificationRow(run="r", experiment=1, against=0, split="validation")
    return verify_pairs(VerifyingPairs(measure, BEST, claim, effort), claim, effort, blank)


@pytest.mark.parametrize(
    ("after", "claimed", "holds", "pairs"),
    [
        ([5, 5], 20, Holds.YES, 2),
        ([9.5, 9.5], 1, Holds.CANNOT_TELL, 5),
        ([10, 10.5], None, Holds.CANNOT_TELL, 5),
        ([9.5, 9.5], 6, Holds.NO, 5),
        ([15, 15], None, Holds.NO, 2),
    ],
)
def test_three_verdicts(after, claimed, holds, pairs):
    found = verdict(zip([9.5, 10.5], after, strict=True), gain=claimed)
    assert (found.verdict, found.pairs, found.before) == (holds, pairs, pytest.approx(10, abs=0.11))


def test_an_exact_metric_is_trusted_only_while_it_ties():
    assert verdict([(1, 1.001)], EXACT, "maximize").verdict is Holds.YES
    assert verdict([(1, 1)], EXACT, "maximize").verdict is Holds.NO
    assert verdict([(1, 1)], EXACT, tolerance=0.0).verdict is Holds.YES
    two = Effort(repeats=2)
    assert verdict([(1, 2.5), (2, 2.2)], EXACT, "maximize", effort=two).verdict is Holds.CANNOT_TELL


@pytest.mark.parametrize(
    ("rounds", "holds", "pairs"),
    [
        ([(100, 90), BEST, BEST], Holds.NO, 3),
        (chain([(100, 90), BEST], repeat((100, 90))), Holds.YES, 19),
        ([(100, 90), BEST, BASE], Holds.YES, 2),
    ],
)
def test_failures_count_against_the_best_only_if_the_base_has_fewer(rounds, holds, pairs):
    found = verdict(rounds, EXACT)
    assert (found.verdict, found.pairs) == (holds, pairs)


def test_a_best_that_fails_often_but_not_provably_more_is_not_said_to_hold():
    found = verdict([(100, 90), BEST], EXACT, effort=Effort(repeats=4))
    assert (found.verdict, found.clear, found.failures) == (Holds.CANNOT_TELL, False, 3)


def test_a_gain_on_a_shared_core_that_is_not_there_alone_does_not_count():
    timed = {"together": ((2.0, 1.0), (2.02, 1.0), (2.0, 1.01)), "timing": True, "effort": Effort()}
    agreed = verdict(((1.0, 0.4), (1.0, 0.6)), Noise(0.01, 20, False), **timed)
    assert (agreed.verdict, agreed.before, agreed.after) == (Holds.YES, 1, pytest.approx(0.5, abs=0.01))
    alone = verdict(((1.0, 1.1), (1.0, 1.12)), Noise(0.01, 20, False), **timed)
    assert (alone.verdict, alone.after) == (Holds.NO, pytest.approx(1.11, abs=0.01))


@pytest.mark.parametrize("together", [None, ((2.0, 1.5), (2.02, 1.5), (2.0, 1.51))])
def test_a_burst_of_load_on_the_first_pairs_does_not_refute_a_time(together):
    spoiled = chain([(3.0, 3.0), (3.0, 3.01), (3.01, 3.0)], repeat((1.0, 0.75)))
    timed = {"timing": True, "gain": 0.25, "share": 0.29, "together": together, "effort": Effort()}
    assert verdict(spoiled, Noise(0.01, 20, False), **timed).verdict is Holds.YES


@pytest.mark.parametrize(("gain", "least", "most"), [(0.0, 0, 16), (0.36, 199, 200)])
def test_looking_after_every_pair_seldom_passes_luck_and_never_fails_a_large_gain(gain, least, most):
    """Times that scatter by a quarter in each pair."""
    chance, found = random.Random(3), Counter()
    claim = {"timing": True, "gain": 0.36, "share": -math.log(0.64), "effort": Effort()}
    for _ in range(200):
        pairs = (
            (chance.lognormvariate(0, 0.17), (1 - gain) * chance.lognormvariate(0, 0.17)) for _ in range(100)
        )
        found[verdict(pairs, Noise(0.17, 10, False), **claim).verdict] += 1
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


def test_one_pair_is_planned_only_for_a_gain_that_one_pair_can_show():
    few_repeats = Noise(1.0, 3, False)
    assert [pairs_to_show(gain, few_repeats) for gain in (6.9, 7)] == [2, 1]
    no_time = Effort(least=1, seconds_left=lambda: 0)
    found = verdict([(10, 3)], few_repeats, gain=7, effort=no_time)
    assert (found.verdict, found.pairs) == (Holds.YES, 1)
