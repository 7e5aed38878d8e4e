"""The judge of paired times, on seeded pairs, and what the daemon remembers of pairs."""

import math
import random
from dataclasses import asdict
from statistics import fmean, median

import pytest

from ratchet.config import validate
from ratchet.judge import Noise, pairs
from ratchet.judge.noise import estimate_noise
from ratchet.judge.pairs import PairRule, Step
from ratchet.records import Usage, Way
from ratchet.services.current import Current
from ratchet.services.pairing import Pairing
from ratchet.store.rows import MeasurementRow
from tests.bookkeeping import Services
from tests.lab import SETTINGS, merged


def trials(count, gain, sd, rule, *, tails=False, louder=1):
    """The verdict and the number of pairs of each. With `tails`, one pair in ten is four times as noisy."""
    rng, found = random.Random(7), []

    def noise():
        return rng.gauss(0, sd * (4 if tails and rng.random() < 0.1 else 1))

    for _ in range(count):
        prior, gains, verdict = estimate_noise([abs(noise()) for _ in range(12)]), [], None
        while verdict is None or verdict.step is Step.ANOTHER_PAIR:
            gains.append(gain + louder * noise())
            verdict = pairs.decide(gains, prior, rule)
        found.append((verdict, len(gains)))
    return found


def kept(found):
    return sum(verdict.step is Step.KEEP for verdict, _ in found) / len(found)


@pytest.mark.parametrize("most", [5, 40])
@pytest.mark.parametrize(("sd", "tails"), [(0.01, True), (0.2, False)])
def test_luck_is_kept_less_than_once_in_a_hundred(most, sd, tails):
    found = trials(1500, 0, sd, PairRule(most), tails=tails)
    assert kept(found) <= 0.01
    assert sum(verdict.near_miss for verdict, _ in found) / len(found) < 0.1
    assert median(count for _, count in found) <= most / 4 + 1 and max(count for _, count in found) <= most


def test_luck_is_not_kept_when_the_machine_turns_noisier():
    assert kept(trials(1000, 0, 0.01, PairRule(40), louder=3)) <= 0.01


def test_a_small_gain_is_kept_and_a_clear_loss_takes_one_pair():
    assert kept(trials(300, 0.03, 0.012, PairRule(40), tails=True)) >= 0.9
    assert {count for _, count in trials(100, -0.4, 0.012, PairRule(40))} == {1}
    assert pairs.decide([-0.07], Noise(0.015, 20, False), PairRule(40)).step is Step.ANOTHER_PAIR


def test_a_keep_does_not_overstate_its_gain():
    found = trials(200, 0.03, 0.021, PairRule(30), tails=True)
    assert fmean(verdict.gain for verdict, _ in found if verdict.step is Step.KEEP) < 0.0315


def test_the_smallest_gain_is_proven_about_half_of_the_time():
    smallest = pairs.smallest_gain(Noise(0.02, 12, False), 20)
    assert 0.35 < kept(trials(400, smallest, 0.02, PairRule(20))) < 0.65


def test_one_pair_is_never_proof_and_the_bar_must_be_cleared():
    quiet = Noise(0.001, 20, False)
    assert pairs.decide([5.0], quiet, PairRule(40)).step is Step.ANOTHER_PAIR
    assert kept(trials(100, 0.03, 0.005, PairRule(40, min_log_gain=0.03))) <= 0.01
    assert kept(trials(100, 0, 0.005, PairRule(40, min_log_gain=-0.03))) == 1


def test_the_allowance_follows_the_cost():
    assert [pairs.allowance(seconds, False) for seconds in (0, 1, 10, 300, math.inf)] == [40, 40, 13, 5, 5]
    assert pairs.allowance(0.1, True) == 5


@pytest.mark.parametrize("goal", ["minimize", "maximize"])
def test_a_gain_leads_back_to_its_value_and_a_time_of_zero_is_no_error(goal):
    assert pairs.after_gain(8, pairs.pair_gain(8, 6, goal), goal) == pytest.approx(6)
    assert (pairs.pair_gain(8, 0, goal) > 0) == (goal == "minimize")
    assert pairs.pair_gain(0, 0, goal) == 0


def test_only_a_clear_shortfall_speaks_against_a_gain():
    assert pairs.falls_short([0.0, 0.001], Noise(0.005, 6, False), 0.05)
    assert not pairs.falls_short([0.0, 0.001], Noise(0.2, 6, False), 0.05)
    assert not pairs.falls_short([0.04, 0.04], Noise(0.0, 6, False), 0.05)


class Memory:
    """A `Pairing` on a real database."""

    def __init__(self, services):
        self._services = services
        self.live = self.replayed()

    def replayed(self):
        settings = validate(merged(SETTINGS, {"metric": {"name": "seconds"}}), "test")
        services = self._services
        return Pairing(services.store, services.journal, Current(settings), services.budget)

    def add(self, tree, purpose="candidate", value=1.0, usage=None, **fields):
        usage = asdict(Usage(**{"wall_seconds": 1.0, "cpu_seconds": 1.0, **(usage or {})}))
        fields |= {"run": "r", "experiment": 0, "slot": "0", "seed": 1, "seconds": 1.0, "usage": usage}
        row = self._services.store.add(MeasurementRow(tree=tree, purpose=purpose, value=value, **fields))
        self.live.take_in(row)
        return row.id


@pytest.fixture
def memory(tmp_path):
    with Services(tmp_path) as services:
        yield Memory(services)


@pytest.mark.parametrize(
    ("usage", "why"),
    [
        ({"wall_seconds": 9.0}, "one busy thread"),  # the machine is loaded
        ({"wall_seconds": 9.0, "idle_seconds": 0.5}, "sleeps or waits for 33%"),
        ({"wall_seconds": 9.0, "blocked_seconds": 0.5}, "one busy thread"),
        ({"wall_seconds": 2.0, "blocked_seconds": 1.0}, "sleeps or waits for 50%"),
        ({"parallel_seconds": 0.2}, "more than one thread"),
        ({"cpu_seconds": 1.2}, "more than one thread"),
        ({"gpu": True}, "GPU"),
        ({"network": True}, "port"),
        ({"memory_share": 0.6}, "60% of the free memory"),
    ],
)
def test_the_way_follows_what_either_version_does_alone(memory, usage, why):
    memory.add("plain")
    memory.add("other", usage=usage)
    for trees in (("plain", "other"), ("other", "plain")):
        choice = memory.live.choose("0", *trees)
        assert why in choice.why and (choice.way is Way.TOGETHER) == ("one busy" in why)
    assert memory.live.choose("0", "plain", "unseen").way is Way.IN_TURN
    assert memory.live.choose("another slot", "plain").way is Way.IN_TURN


def test_a_best_that_fails_beside_itself_is_timed_in_turn(memory):
    memory.add("base")
    for _ in range(3):
        first = memory.add("base", "calibration", None, pairing="together", failure="address in use")
        memory.add("base", "calibration", pairing="together", partner=first)
    assert "address in use" in memory.live.choose("0", "base").why


def test_a_replay_gives_the_live_state(memory):
    rng = random.Random(3)
    for _ in range(3):
        memory.add("base", "baseline", rng.uniform(1, 2))
    trees = [f"tree{number}" for number in range(8)]
    for tree in trees:
        memory.add(tree, usage={"idle_seconds": rng.choice([0, 1])})
        for way in rng.choices(list(Way), k=6):
            first = memory.add("base", "incumbent", rng.uniform(1, 2), pairing=way)
            memory.add(tree, value=rng.uniform(1, 2), pairing=way, partner=first)

    def state(pairing):
        figures = [(pairing.noise("0", way), pairing.allowance("0", way)) for way in Way]
        return pairing.uses_timing_pairs, figures, [pairing.choose("0", "base", tree) for tree in trees]

    assert state(memory.replayed()) == state(memory.live)
    assert memory.live.uses_timing_pairs and all(memory.live.noise("0", way).df > 5 for way in Way)
