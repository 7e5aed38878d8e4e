"""What the daemon remembers of timed pairs, and the way that it chooses from that."""

import random
from dataclasses import asdict

import pytest

from ratchet.config import validate
from ratchet.records import Usage, Way
from ratchet.services.current import Current
from ratchet.services.pairing import Pairing
from ratchet.store.rows import MeasurementRow
from tests.bookkeeping import Services
from tests.lab import SETTINGS, merged


class Memory:
    """A `Pairing` on a real database."""

    def __init__(self, services):
        self._services = services
        self.live = self.replayed()

    def replayed(self):
        settings = validate(merged(SETTINGS, {"metric": {"name": "seconds"}}), "test")
        services = self._services
        return Pairing(services.store, services.journal, Current(settings))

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


@pytest.mark.parametrize(
    ("old", "new", "way"),
    [
        ([0, 0, 0], [0.01, 0.012], Way.IN_TURN),
        ([0.004, 0, 0], [0.02], Way.IN_TURN),
        ([0, 0, 0], [0.01, 0], Way.TOGETHER),  # the machine's doing
        ([0.01, 0.02, 0.01], [0.03, 0.02], Way.TOGETHER),  # the runtime's own threads
    ],
)
def test_threads_in_a_short_timed_part_of_a_long_run_get_their_cores(memory, old, new, way):
    for tree, looks in (("old", old), ("new", new)):
        for seconds in looks:
            memory.add(tree, usage={"parallel_seconds": seconds})
    assert memory.live.choose("0", "old", "new").way is memory.live.choose("0", "new", "old").way is way
    assert memory.live.choose("0", "new").way is Way.TOGETHER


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
        figures = [pairing.noise("0", way) for way in Way]
        return pairing.uses_timing_pairs, figures, [pairing.choose("0", "base", tree) for tree in trees]

    assert state(memory.replayed()) == state(memory.live)
    assert memory.live.uses_timing_pairs and all(memory.live.noise("0", way).df > 5 for way in Way)
