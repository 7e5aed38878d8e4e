"""Tests a set-up with planted faults: a slowdown must show in the metric, and bugs in the comparison."""

import math
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ratchet.behaviour import planting
from ratchet.behaviour.comparer import Comparer
from ratchet.behaviour.recorded import profile
from ratchet.behaviour.sides import Difference, Side
from ratchet.config import Settings
from ratchet.evaluation.probes import Probe
from ratchet.evaluation.slot import Job, Result
from ratchet.judge import Question, decide
from ratchet.judge.gains import log_gain
from ratchet.judge.noise import UNKNOWN_NOISE, mean
from ratchet.records import Change, Edit, File
from ratchet.repo.files import changed
from ratchet.run.wiring import Runtime
from ratchet.services.activity import Activity
from ratchet.services.evaluator import new_seed
from ratchet.setup.checks import Check
from ratchet.text import decode, some

_SLOWER = Question(p=0.01, allowance=10, least=3, bar=math.log(1.4))  # of the logarithms of ratios
_BUGS, _BUG_SECONDS, _COMPARE_SECONDS = 12, 45.0, 0.5
_LEAST_CAUGHT = 0.6
_QUICK_SECONDS = 30.0  # `doctor` plants nothing if an evaluation takes longer


@dataclass(frozen=True)
class Planter:
    """Plants faults in the base, with `added` applied, and measures or compares it by `settings`."""

    runtime: Runtime
    activity: Activity
    settings: Settings
    added: Change = ()

    def side(self, texts: Mapping[str, str] | None = None) -> Side:
        runtime = self.runtime
        slot, base = runtime.scheduler.slots[0], runtime.branch.base
        return runtime.behaviour.side(self.activity, slot, base, self._change(texts or {}), self.settings)

    def measure(self, texts: Mapping[str, str], seed: int, timeout: float | None = None) -> Result:
        runtime, change, steps = self.runtime, self._change(texts), self.settings.evaluate
        steps = steps.model_copy(update={"timeout": timeout or steps.timeout})
        files = changed(runtime.pool.value.layout.visible(runtime.branch.base.commit), change)
        tree = f"{runtime.branch.base.commit.tree}+{hash(change)}"
        job = Job(self.settings.model_copy(update={"evaluate": steps}), tree, files, 0, seed)
        job = replace(job, prints_cpu=runtime.journal.run.prints_cpu)
        return self.activity.retry(lambda: runtime.scheduler.slots[0].evaluate(job, self.activity.cancel))

    def texts(self, paths: Sequence[str]) -> dict[str, str]:
        """Return the base's source files among these."""
        read, files = self.runtime.repository.read, self.runtime.branch.base.commit.files
        found = {
            path: decode(file.data)
            for path in paths
            if planting.is_source(path) and (file := read(files.get(path)))
        }
        return {path: one.text for path, one in found.items() if one.is_text}

    def slowdown(self, texts: Mapping[str, str]) -> Check | None:
        """Slow these files down, and see whether the metric shows it. Returns None if that cannot be done."""
        slowed = {path: slow for path, text in texts.items() if (slow := planting.slowed(path, text)) != text}
        if not slowed or not self.settings.is_timed:
            return None
        self.activity.show("measuring with a planted slowdown")
        losses, where = list[float](), some(sorted(slowed), 3)
        while not _is_settled(losses):
            old = self.measure({}, seed := new_seed())
            new = self.measure(slowed, seed, 10 * old.seconds + 10)
            if new.failure and "`run` timed out" in new.failure.reason:
                return Check("planted", "ok", f"A slowdown planted in {where} shows: `run` times out.")
            if not old.value or not new.value or new.unit != old.unit:
                return None
            losses.append(-log_gain(old.value, new.value, self.settings.metric.goal))
        ratio = math.exp(mean(losses))
        if mean(losses) >= _SLOWER.bar:
            return Check(
                "planted", "ok", f"A slowdown planted in {where} shows: it is {ratio:.1f} times as slow."
            )
        text = (
            f"A slowdown planted in {where} hardly shows ({ratio - 1:+.0%}): `run` spends little time there."
        )
        return Check("planted", "warning", f"{text} Give that code more work, or the rest less.")

    def bugs(self, comparer: Comparer, texts: Mapping[str, str]) -> Check | None:
        """Plant one bug at a time, in Python only where `run` goes, and count those that the comparison catches."""
        base, steps, python = (
            self.side(),
            self.settings.evaluate,
            [path for path in texts if path.endswith(".py")],
        )
        hot = (profile(base, steps.run, python, steps.timeout).lines or None) if python else None
        until, caught, missed = time.monotonic() + _BUG_SECONDS, 0, list[str]()
        for bug in planting.bugs(texts, hot, random.Random(0)):
            if (tried := caught + len(missed)) == _BUGS or time.monotonic() > until:
                break
            self.activity.show(f"comparing with planted bug {tried + 1}")
            side = self.side({bug.path: bug.text})
            if steps.build and side(Probe("true", 0, steps.timeout)).failure:
                continue  # it does not build
            sources = [text.encode() for text in texts.values()]
            if isinstance(comparer.compare(base, side, _COMPARE_SECONDS, sources, quick=True), Difference):
                caught += 1
            else:
                missed.append(bug.words)
        if not (tried := caught + len(missed)):
            return None
        where = "in lines that `run` executes" if hot else f"in {some(sorted(texts), 3)}"
        text = f"The comparison catches {caught} of {tried} bugs planted {where} ({caught / tried:.0%})."
        text += f" It misses {'; '.join(missed[:5])}." if missed else ""
        return Check("planted", "ok" if caught >= _LEAST_CAUGHT * tried else "warning", text)

    def _change(self, texts: Mapping[str, str]) -> Change:
        files = self.runtime.branch.base.commit.files
        return (
            *self.added,
            *(Edit(path, None, File(text.encode(), files[path].mode)) for path, text in texts.items()),
        )


def _is_settled(losses: Sequence[float]) -> bool:
    """Check whether these pairs show the slowdown to be over the bar or under it, or are all that it may take."""
    if len(losses) < _SLOWER.least:
        return False
    over = decide(losses, UNKNOWN_NOISE, _SLOWER)
    under = decide([-loss for loss in losses], UNKNOWN_NOISE, replace(_SLOWER, bar=-_SLOWER.bar))
    return over.better or under.better or len(losses) >= _SLOWER.allowance


def checks(runtime: Runtime, activity: Activity) -> Iterator[Check]:
    """Say for `doctor` what is compared, and test a set-up that is quick and free."""
    settings, budget = runtime.behaviour.wanted, runtime.budget
    if comparer := runtime.behaviour.learn(activity, runtime.scheduler.slots[0]):
        yield Check("same", "ok", f"A candidate must agree with the base on {' and '.join(comparer.covers)}.")
    elif settings.behaviour.same is False and (settings.behaviour.calls or settings.behaviour.observe):
        yield Check("same", "warning", "With `same = false`, `calls` and `observe` are not used.")
    if (
        settings.compares_behaviour
        and budget.evaluation_seconds < _QUICK_SECONDS
        and not budget.evaluation_usd
    ):
        planter = Planter(runtime, activity, settings)
        texts = planter.texts(sorted(runtime.pool.value.layout.editable(runtime.branch.base.commit)))
        yield from filter(None, [planter.slowdown(texts)])
        yield from filter(None, [comparer and planter.bugs(comparer, texts)])
