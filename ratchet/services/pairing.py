"""Chooses how two versions are timed against each other, from what their steps have been seen to do."""

import math
import threading
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import cast

from ratchet.config import CPU_SECONDS, WALL_SECONDS, Settings
from ratchet.judge import Noise
from ratchet.judge.gains import log_gain
from ratchet.judge.noise import estimate_noise
from ratchet.reading.units import involves_time
from ratchet.records import Goal, Purpose, Usage, Way
from ratchet.services.current import Current
from ratchet.services.journal import Journal
from ratchet.store import Store
from ratchet.store.rows import MeasurementRow

# A step counts as one busy thread if it is idle, or has several threads busy, for at most this share of its time.
_IDLE_SHARE, _PARALLEL_SHARE = 0.1, 0.05
# Two versions that do the same work differ by about this much, through the layout of their code in memory.
LAYOUT_BIAS = 0.0025
KNOWN_AFTER = 6  # residuals, which show the noise of a way
_MEMORY_SHARE = 0.4  # of the free memory, for one of the two
_LOOKS, _TREES, _RESIDUALS = 3, 200, 40  # how many of the latest are remembered
_CLASHES = 3  # a version that fails this often in a row on a shared core is not put there again
_TIES = 2  # a number that ties in all of at least this many pairs of one version is not read from a clock


@dataclass(frozen=True)
class Choice:
    """Holds a way to run a pair, and the reason for it."""

    way: Way
    why: str


@dataclass
class _Series:
    """Holds what one slot's pairs of one way have shown."""

    residuals: deque[float] = field(default_factory=lambda: deque(maxlen=_RESIDUALS))
    last: tuple[tuple[str, str], float] | None = None  # the trees of the latest pair, and its gain

    def add(self, trees: tuple[str, str], gain: float) -> None:
        if trees[0] == trees[1]:
            self.residuals.append(abs(gain))
        elif self.last and self.last[0] == trees:
            self.residuals.append(abs(gain - self.last[1]) / math.sqrt(2))
        self.last = trees, gain


class Pairing:
    """Knows each version's behaviour and the noise of pairs.

    Live and on replay, that changes only through `take_in`, so a restarted daemon decides as the live one would.
    """

    def __init__(self, store: Store, journal: Journal, settings: Current[Settings]) -> None:
        self._journal, self._settings = journal, settings
        self._goal = cast(Goal, journal.run.goal)
        self._lock = threading.RLock()
        self._latest: dict[str, MeasurementRow] = {}  # by slot
        self._alone: dict[tuple[str, str], tuple[Usage, ...]] = {}  # by slot and tree
        self._series: dict[tuple[str, str], _Series] = defaultdict(_Series)  # by slot and way
        # By slot and tree: why it failed on a shared core, each time since it last worked there.
        self._clashes: dict[tuple[str, str], list[str]] = {}
        self._baseline: list[float] = []
        self._ties: list[bool] = []  # for each pair of the baseline against itself
        for row in store.measurements(journal.run.name):
            self.take_in(row)

    @property
    def is_time(self) -> bool:
        """Check whether the metric is a time, in pairs or not. Its unit shows that only after the first measurement."""
        return self._settings.value.is_timed or self.timed

    @property
    def timed(self) -> bool:
        """Check whether the settings, or the metric's name or unit, say that it is a time to compare in pairs."""
        settings, unit = self._settings.value, self._journal.run.unit
        if settings.evaluate.pairing == "auto" and involves_time(unit):
            return True
        return settings.is_timed and settings.evaluate.pairing != "off"

    @property
    def uses_timing_pairs(self) -> bool:
        """Check whether `TimedPairs` makes the comparisons: the metric is a time, and its values vary as times do."""
        with self._lock:
            clockless = len(self._ties) >= _TIES and all(self._ties)
            varies = len(set(self._baseline)) > 1
            return self.timed and varies and min(self._baseline) > 0 and not clockless

    @property
    def ratchet_clock(self) -> str | None:
        """Return the metric's name if ratchet times `run` itself, and None for a benchmark that times itself."""
        run = self._journal.run
        own = (WALL_SECONDS,) if run.prints_cpu else (WALL_SECONDS, CPU_SECONDS)
        return run.metric if run.metric in own else None

    def latest(self, slot: str) -> MeasurementRow | None:
        """Return the slot's latest measurement."""
        with self._lock:
            return self._latest.get(slot)

    def take_in(self, row: MeasurementRow) -> None:
        """Learn from a stored measurement."""
        with self._lock:
            earlier, self._latest[row.slot] = self._latest.get(row.slot), row
            if row.pairing == Way.TOGETHER:
                self._note_clash(row, earlier)
            if row.value is None or row.split != "validation":
                return
            looks = self._alone.pop((row.slot, row.tree), ())
            if row.usage and row.pairing != Way.TOGETHER:
                looks = (*looks, Usage(**row.usage))[-_LOOKS:]
            self._alone[row.slot, row.tree] = looks
            if len(self._alone) > _TREES:
                del self._alone[next(iter(self._alone))]
            if row.purpose == Purpose.BASELINE:
                self._baseline.append(row.value)
            if earlier and earlier.value is not None:
                if row.partner == earlier.id and row.pairing:
                    self._add_pair(earlier, row, Way(row.pairing))
                    self._ties += [row.value == earlier.value] if row.tree == earlier.tree else []
                elif row.purpose == earlier.purpose == Purpose.BASELINE:
                    self._add_pair(earlier, row, Way.IN_TURN)

    def choose(self, slot: str, *trees: str) -> Choice:
        """Return the way for pairs of these trees on this slot. What has not been seen alone goes in turn."""
        settings = self._settings.value
        with self._lock:
            seen = [self._alone.get((slot, tree), ()) for tree in trees]
            clashes = max((self._clashes.get((slot, tree), []) for tree in trees), key=len)
        if settings.evaluate.pairing in ("in-turn", "off"):
            return Choice(Way.IN_TURN, "`evaluate.pairing` says so")
        if not all(seen):
            return Choice(Way.IN_TURN, "the threads of `run` cannot be watched here")
        if len(clashes) >= _CLASHES:
            return Choice(Way.IN_TURN, f"it fails on a shared core ({clashes[-1]})")
        if settings.evaluate.pairing == "together":
            return Choice(Way.TOGETHER, "`evaluate.pairing` says so")
        if settings.sandbox.writable:
            return Choice(Way.IN_TURN, "two copies could meet in `sandbox.writable`")
        for looks in seen:
            # One odd look may be the machine's doing, such as a cold disk.
            habits = [self._habit(usage) for usage in looks]
            if trouble := next(filter(None, map(_conflict, looks)), None) or (all(habits) and habits[-1]):
                return Choice(Way.IN_TURN, f"`run` {trouble}")
        # A benchmark that times itself may time very little of its run, so there any new use of threads counts.
        parallel = [list(map(_parallel_seconds, looks)) for looks in seen]
        if self.ratchet_clock is None and max(map(min, parallel)) > 2 * min(map(max, parallel)):
            return Choice(Way.IN_TURN, "`run` keeps more threads busy in one of the two versions")
        together, in_turn = self.noise(slot, Way.TOGETHER), self.noise(slot, Way.IN_TURN)
        if min(together.df, in_turn.df) >= KNOWN_AFTER and 2 * in_turn.sd + LAYOUT_BIAS < together.sd:
            return Choice(Way.IN_TURN, "that is the less noisy way here")
        return Choice(Way.TOGETHER, "`run` is one busy thread")

    def objection(self, usage: Usage) -> str | None:
        """Say what a step did on a shared core that makes its pair worthless, if anything."""
        if usage.strayed:
            return "left its core, or a priority was changed"
        return _conflict(usage) if self._settings.value.evaluate.pairing == "auto" else None

    def noise(self, slot: str, way: Way) -> Noise:
        """Return the scatter of one pair's gain, as seen lately."""
        with self._lock:
            return estimate_noise(self._series[slot, way].residuals)

    def uncalibrated(self, slot: str, best: str, residuals: int) -> Way | None:
        """Return a way whose noise rests on fewer residuals than these, if there is one."""
        ways = (self.choose(slot, best).way, Way.IN_TURN)
        return next((way for way in ways if self.noise(slot, way).df < residuals), None)

    def _note_clash(self, row: MeasurementRow, earlier: MeasurementRow | None) -> None:
        """Note whether a version worked on a shared core. Beside itself, both copies must have."""
        twin = earlier if earlier and row.partner == earlier.id and row.tree == earlier.tree else None
        if row.purpose == Purpose.INCUMBENT or (row.purpose == Purpose.CALIBRATION and not twin):
            return  # a candidate may be the cause of the best's failure
        if failure := row.failure or (twin.failure if twin else None):
            self._clashes.setdefault((row.slot, row.tree), []).append(failure)
        else:
            self._clashes.pop((row.slot, row.tree), None)

    def _add_pair(self, one: MeasurementRow, other: MeasurementRow, way: Way) -> None:
        one, other = sorted((one, other), key=lambda row: row.tree)
        gain = log_gain(one.value or 0.0, other.value or 0.0, self._goal)
        self._series[one.slot, way].add((one.tree, other.tree), gain)

    def _habit(self, usage: Usage) -> str | None:
        """Say how a step that ran alone differs from one busy thread, if it does."""
        wall = usage.wall_seconds
        if _parallel_seconds(usage) > _PARALLEL_SHARE * wall:
            return "keeps more than one thread busy"
        # Other work on the machine stretches the wall time and the waits in the kernel, but not a sleep.
        asleep = usage.idle_seconds / (usage.idle_seconds + usage.cpu_seconds) if usage.idle_seconds else 0.0
        share = max(asleep, (usage.idle_seconds + usage.blocked_seconds) / wall if wall else 0.0)
        if share > _IDLE_SHARE and self.ratchet_clock != CPU_SECONDS:
            return f"sleeps or waits for {share:.0%} of its time"
        return None


def _parallel_seconds(usage: Usage) -> float:
    """Return how long several threads were busy: as seen, or as shown by more CPU time than the clock allows."""
    return max(usage.parallel_seconds, usage.cpu_seconds - usage.wall_seconds - 0.005)


def _conflict(usage: Usage) -> str | None:
    """Say what two copies of a step could fight over, if anything."""
    if usage.gpu:
        return "uses a GPU"
    if usage.network:
        return "opens a port or a connection"
    if usage.memory_share > _MEMORY_SHARE:
        return f"takes {usage.memory_share:.0%} of the free memory"
    return None
