"""Compares two versions in every way that `[behaviour]` asks for."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ratchet.behaviour.aim import aim_at
from ratchet.behaviour.calls import Calls
from ratchet.behaviour.commands import Command
from ratchet.behaviour.recorded import Recording, record
from ratchet.behaviour.sides import Agreement, Difference, Side
from ratchet.config import Settings
from ratchet.reading.units import involves_time

Known = Mapping[str, Sequence[Any]]  # by kind, the `case` of earlier differences

_MOST_SEEDS = 20


def _seed() -> int:
    return secrets.randbelow(2**31 - 1)


def knowing_unit(settings: Settings, unit: str) -> Settings:
    """Return settings that count as timed also if only the metric's unit shows that, as in `results.mean: 3 ms`."""
    if settings.is_timed or not involves_time(unit):
        return settings
    return settings.model_copy(
        update={"evaluate": settings.evaluate.model_copy(update={"pairing": "in-turn"})}
    )


class Comparer:
    """Holds what was learnt from the base. Making it raises SetupError if `[behaviour]` cannot work."""

    def __init__(self, settings: Settings, base: Side, recording: Recording | None = None) -> None:
        """`recording` saves recording the calls again."""
        wanted, steps = settings.behaviour, settings.evaluate
        commands = [Command("run", steps.run, settings)] if settings.compares_run else []
        commands += [Command("observe", wanted.observe, settings)] if wanted.observe else []
        self._run_seed = (
            _seed()
        )  # `run` is dear, so the base's output on this one serves until a candidate differs
        for command in commands:
            command.learn(base, self._run_seed if command.kind == "run" else _seed())
        self._commands = [command for command in commands if command.size]
        self.recording, self._calls = recording, None
        if wanted.calls:
            self.recording = recording or record(base, wanted.calls, steps, (_seed(), _seed()))
            self._calls = Calls(self.recording, wanted.tolerance, steps.timeout, base)

    @property
    def covers(self) -> list[str]:
        """Say what is compared. It is empty if nothing is left to compare."""
        found = [
            f"the output of `{one.kind}` ({one.size:,} line{'s' * (one.size > 1)})" for one in self._commands
        ]
        if self.recording:
            found.append(f"variations of {len(self.recording.calls):,} recorded calls")
        return found

    def retry(self, base: Side, candidate: Side, known: Known) -> Difference | None:
        """Try the inputs on which earlier candidates differed."""
        if (
            self._calls
            and known.get("calls")
            and (found := self._calls.retry(base, candidate, known["calls"]))
        ):
            return found
        for command in self._commands:
            for seed in known.get(command.kind, ()):
                if isinstance(result := command.compare(base, candidate, [seed], 0), Difference):
                    return result
        return None

    def compare(
        self,
        base: Side,
        candidate: Side,
        seconds: float,
        sources: Collection[bytes] = (),
        *,
        before: Collection[bytes] = (),
        quick: bool = False,
        afresh: bool = False,
    ) -> Agreement | Difference:
        """Compare on new inputs, for about so many seconds of the base's time.

        `sources` is the candidate's editable code, and `before` the code that it came from. A `quick` comparison does
        not look for the smallest input. `afresh` gives even `run` only seeds that no candidate has had.
        """
        total = Agreement()
        if self._calls:
            aim = aim_at(sources, before)
            found = self._calls.compare(base, candidate, _seed(), seconds, aim, shrink=not quick)
            if isinstance(found, Difference):
                return found
            total += found
        for command in self._commands:
            share = seconds / (len(self._commands) + 2 * bool(self._calls))
            seeds = [self._run_seed] if command.kind == "run" and not afresh else []
            found = command.compare(base, candidate, seeds + [_seed() for _ in range(_MOST_SEEDS)], share)
            if isinstance(found, Difference):
                if found.case == self._run_seed:  # the agent is about to hear of it
                    self._run_seed = _seed()
                return found
            total += found
        return total

    def only_remembers(self, base: Side, candidate: Side) -> str | None:
        """Say so if the candidate is faster only on inputs that `run` always uses."""
        return self._calls.only_remembers(base, candidate, _seed()) if self._calls else None
