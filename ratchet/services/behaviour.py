"""Holds candidates to the base's behaviour: runs the comparisons on a slot, and remembers what they found."""

import json
import threading
from collections.abc import Hashable
from dataclasses import asdict, dataclass, field
from typing import Any

from ratchet.behaviour.comparer import Comparer, knowing_unit
from ratchet.behaviour.recorded import Recording
from ratchet.behaviour.sides import Agreement, Difference, Side
from ratchet.config import Settings
from ratchet.errors import SetupError
from ratchet.evaluation.probes import Output, Probe
from ratchet.evaluation.slot import Slot
from ratchet.records import Change, Failure, Outcome
from ratchet.services.activity import Activity
from ratchet.services.branch import Branch, Version
from ratchet.services.current import Current
from ratchet.services.evaluator import Evaluator
from ratchet.services.journal import Journal
from ratchet.services.pool import CurrentPool

DIFFERS = "behaves differently"
# The base's time for a would-be keep's comparison is a tenth of an evaluation or of a proposal, within these bounds.
_LEAST_SECONDS, _MOST_SECONDS, _LONGER = 1.0, 60.0, 3  # verification takes so many times as long
_KNOWN = {"calls": 100, "observe": 3, "run": 1}  # how many of the latest differences are tried first
_SOURCE_BYTES = 4 * 2**20
_REUSED, _REUSED_BYTES = 100, 64 * 2**20  # outputs that are held for reuse


class _Outputs:
    """Holds the outputs of probes that were last used, as many as fit."""

    def __init__(self) -> None:
        self._held: dict[Hashable, Output] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Output | None:
        with self._lock:
            if key in self._held:
                self._held[key] = self._held.pop(key)
            return self._held.get(key)

    def add(self, key: Hashable, output: Output) -> None:
        with self._lock:
            held = self._held
            held[key] = output
            while len(held) > _REUSED or sum(one.size for one in held.values()) > _REUSED_BYTES:
                del held[next(iter(held))]


@dataclass
class Behaviour:
    """Compares versions with the base, on a slot that the caller holds."""

    settings: Current[Settings]
    evaluator: Evaluator
    pool: CurrentPool
    branch: Branch
    journal: Journal
    _comparer: Comparer | None = None
    _made_for: object = None
    _agreed: dict[str, str] = field(default_factory=dict)  # by tree, in words
    _reported: set[str] = field(default_factory=set)  # the bests that are known to differ
    _outputs: _Outputs = field(default_factory=_Outputs)
    _lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def wanted(self) -> Settings:
        """Return the settings by which behaviour is compared."""
        return knowing_unit(self.settings.value, self.journal.run.unit)

    @property
    def covers(self) -> list[str] | None:
        """Say what is compared. It is None until `learn` has run."""
        if self._made_for is None:
            return None
        return self._comparer.covers if self._comparer else []

    def learn(self, activity: Activity, slot: Slot) -> Comparer | None:
        """Return the comparer for today's settings, or None if nothing is compared.

        Settings that cannot work raise SetupError at the start. Saved during a run, they only bring a warning.
        """
        with self._lock:
            settings = self.wanted
            wanted = (settings.behaviour, settings.compares_behaviour, settings.evaluate.env)
            if wanted != self._made_for:
                try:
                    self._comparer = (
                        self._make(activity, slot, settings) if settings.compares_behaviour else None
                    )
                    self.journal.warn("behaviour", None)
                except SetupError as error:
                    if self._made_for is None:
                        raise
                    self.journal.warn("behaviour", f"The earlier [behaviour] stays in force. {error}")
                self._made_for, self._agreed = wanted, {}
            return self._comparer if self.covers else None

    def on_known_inputs(self, activity: Activity, slot: Slot, version: Version) -> Failure | None:
        """Try the inputs on which earlier candidates differed."""
        if not (known := self._read("differences")) or not (comparer := self.learn(activity, slot)):
            return None
        base, best = self.branch.base, self.branch.best
        oracle = best if best.commit.tree in self._reported else base
        sides = self.side(activity, slot, oracle), self.side(activity, slot, version)
        found = comparer.retry(*sides, known)
        if found and oracle is best and not self.shows(activity, slot, version, found):
            return None  # it mends the best's fault
        return None if not found or self._is_the_bests(activity, slot, oracle, found) else _failure(found)

    def of_would_be_keep(
        self, activity: Activity, slot: Slot, parent: Version, version: Version
    ) -> str | Failure:
        """Compare broadly. Returns words for the keep's evidence, which are empty if nothing is compared."""
        if not (comparer := self.learn(activity, slot)):
            return ""
        if version.commit.tree in self._agreed:
            return self._agreed[version.commit.tree]
        activity.show("comparing its behaviour with the base's")
        oracle, whose = self.branch.base, "the base"
        found = self._compare(activity, slot, oracle, parent, version, self._seconds())
        if isinstance(found, Difference) and self._is_the_bests(activity, slot, oracle, found):
            oracle, whose = self.branch.best, "the best, which differs from the base,"
            found = self._compare(activity, slot, oracle, parent, version, self._seconds())
        if isinstance(found, Difference):
            return _failure(found)
        sides = self.side(activity, slot, parent), self.side(activity, slot, version)
        if self.wanted.is_timed and (remembers := comparer.only_remembers(*sides)):
            return Failure(Outcome.REJECTED, remembers)
        self._agreed[version.commit.tree] = words = f"; agrees with {whose} on {_inputs(found)}"
        return words

    def of_best(
        self, activity: Activity, slot: Slot, version: Version, seconds_left: float
    ) -> tuple[bool, str]:
        """Compare for longer, to verify. Returns whether it agrees, and a sentence that says what that covers."""
        if not (comparer := self.learn(activity, slot)):
            return (
                True,
                "Its behaviour was not compared with the base's." * self.wanted.compares_behaviour,
            )
        activity.show("comparing the best's behaviour with the base's")
        base, seconds = self.branch.base, max(1.0, min(_LONGER * self._seconds(), seconds_left / 6))
        sides = self.side(activity, slot, base), self.side(activity, slot, version)
        found = comparer.retry(*sides, self._read("differences")) or self._compare(
            activity, slot, base, base, version, seconds, afresh=True
        )
        if isinstance(found, Difference):
            return False, f"It {_failure(found).reason}."
        return True, f"It agrees with the base on {_inputs(found)}: {'; '.join(found.parts)}."

    def shows(
        self, activity: Activity, slot: Slot, version: Version, difference: Difference | None = None
    ) -> bool:
        """Check whether a version differs from the base on this input, or on any known one."""
        comparer = self.learn(activity, slot)
        known = {difference.kind: [difference.case]} if difference else self._read("differences")
        sides = self.side(activity, slot, self.branch.base), self.side(activity, slot, version)
        return bool(comparer and comparer.retry(*sides, known))

    def side(
        self,
        activity: Activity,
        slot: Slot,
        version: Version,
        change: Change = (),
        settings: Settings | None = None,
    ) -> Side:
        def run(probe: Probe) -> Output:
            steps = (settings or self.settings.value).evaluate.model_dump_json()
            key = (version.commit.tree, change, steps, probe.command, probe.seed, *probe.files.items())
            if probe.reuse and (earlier := self._outputs.get(key)):
                return earlier
            result = self.evaluator.probe(activity, slot, version, probe, change, settings)
            output = result.output or Output(f"fails: {result.failure.reason if result.failure else ''}")
            if probe.reuse and not output.failure:
                self._outputs.add(key, output)
            return output

        return run

    def _make(self, activity: Activity, slot: Slot, settings: Settings) -> Comparer:
        activity.show("learning what the base does")
        scope = self.pool.value.layout.scope
        named = (
            word.strip("\"'").removeprefix("./") for word in (settings.behaviour.observe or "").split()[:2]
        )
        if script := next(
            (w for w in named if w in self.branch.base.commit.files and scope.may_edit(w)), None
        ):
            raise SetupError(
                f"`behaviour.observe` runs {script}, which a candidate may edit. Move it out of `editable`."
            )
        stored = self._read("calls")
        same = stored.pop("names", None) == settings.behaviour.calls
        comparer = Comparer(
            settings, self.side(activity, slot, self.branch.base), Recording(**stored) if same else None
        )
        if comparer.recording and not same:
            self._write(activity, "calls", {"names": settings.behaviour.calls, **asdict(comparer.recording)})
        return comparer

    def _seconds(self) -> float:
        usual = max(self.evaluator.budget.evaluation_seconds, self.journal.run.proposal_seconds)
        return min(max(usual / 10, _LEAST_SECONDS), _MOST_SECONDS)

    def _compare(
        self,
        activity: Activity,
        slot: Slot,
        oracle: Version,
        parent: Version,
        version: Version,
        seconds: float,
        *,
        afresh: bool = False,
    ) -> Agreement | Difference:
        assert self._comparer
        sides = self.side(activity, slot, oracle), self.side(activity, slot, version)
        found = self._comparer.compare(
            *sides, seconds, self._sources(version), before=self._sources(parent), afresh=afresh
        )
        if isinstance(found, Difference):
            with self._lock:
                known = self._read("differences")
                others = [case for case in known.get(found.kind, ()) if case != found.case]
                self._write(
                    activity, "differences", known | {found.kind: [found.case, *others][: _KNOWN[found.kind]]}
                )
        return found

    def _sources(self, version: Version) -> list[bytes]:
        """Return a version's editable Python code, if `calls` can use its constants."""
        pool, found = self.pool.value, list[bytes]()
        for path, entry in (
            pool.layout.editable(version.commit).items() if self.wanted.behaviour.calls else ()
        ):
            if path.endswith((".py", ".pyx")) and sum(map(len, found)) < _SOURCE_BYTES:
                found += [file.data] if (file := pool.repository.read(entry)) else []
        return found

    def _is_the_bests(self, activity: Activity, slot: Slot, oracle: Version, found: Difference) -> bool:
        """Check whether the best has this difference already. That is no candidate's fault, so the person is told."""
        best = self.branch.best
        if best.commit.tree == oracle.commit.tree or not self.shows(activity, slot, best, found):
            return False
        if best.commit.tree not in self._reported:
            self._reported.add(best.commit.tree)
            keep = self.branch.first_keep(lambda version: self.shows(activity, slot, version, found))
            self.journal.ask(
                keep, f"Keep {keep} {_failure(found).reason}. `ratchet undo {keep}` takes it out."
            )
        return True

    def _read(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.journal.folder.path / f"{name}.json").read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def _write(self, activity: Activity, name: str, value: dict[str, Any]) -> None:
        (path := self.journal.folder.path / f"{name}.new").parent.mkdir(parents=True, exist_ok=True)
        activity.retry(lambda: path.write_text(json.dumps(value), "utf-8"))
        path.replace(path.with_suffix(".json"))


def _inputs(agreement: Agreement) -> str:
    return f"{agreement.inputs:,} input{'s' * (agreement.inputs != 1)}"


def _failure(found: Difference) -> Failure:
    return Failure(
        Outcome.REJECTED, f"{DIFFERS} on {found.words(170)}", f"{found.log}\n{found.words(1200)}".strip()
    )
