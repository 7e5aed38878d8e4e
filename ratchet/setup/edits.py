"""Proves that edits reach the metric, by breaking each kind of editable file on its own."""

import math
import re
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from statistics import fmean

from ratchet.config import Settings
from ratchet.errors import SetupError
from ratchet.evaluation.slot import Job, Result
from ratchet.judge.noise import difference, tail_probability
from ratchet.records import SYMLINK
from ratchet.run import compiled
from ratchet.run.pitfalls import BUILD_ADVICE
from ratchet.run.wiring import Runtime
from ratchet.services.activity import Activity
from ratchet.setup.checks import Check, baseline_values
from ratchet.text import number, one_line, some

_BROKEN = b")]} ratchet doctor broke this file on purpose '\n"
_BY_LUCK = 0.005
_MOST_KINDS = 8
_NEVER_RUN = re.compile(r"(^|/)(\.[^/]*|py\.typed|(README|LICEN[CS]E|CHANGE|NOTICE)[^/]*)$|\.(pyi|d\.ts)$")


@dataclass(frozen=True)
class _Effect:
    """Says what came of breaking some files."""

    noticed: bool
    text: str


def check(runtime: Runtime, activity: Activity) -> Iterator[Check]:
    """Yield a check for each kind of file. Raises SetupError if no kind has any effect, or a compiled one has none."""
    settings = runtime.settings.value
    editable = runtime.pool.value.layout.editable(runtime.branch.base.commit)
    kinds = _by_kind([path for path, entry in editable.items() if entry.mode != SYMLINK])
    tried, unnoticed = list(kinds)[:_MOST_KINDS], dict[str, str]()
    for kind in tried:
        which = f"the {kind} files" if len(kinds) > 1 else "the editable files"
        activity.show(f"measuring with {which} broken")
        effect = _break(runtime, activity, kinds[kind], settings)
        if effect.noticed:
            yield Check("edits", "ok", f"With {which} broken{effect.text}.")
        else:
            unnoticed[kind] = (
                f"With {which} broken{effect.text}: edits to {some(kinds[kind])} do not seem to reach the metric."
            )
    if untried := list(kinds)[_MOST_KINDS:]:
        yield Check("edits", "warning", f"These kinds of editable file were not tried: {some(untried)}.")
    fatal = [kind for kind in unnoticed if len(unnoticed) == len(tried) or compiled.SOURCE.search(kind)]
    for kind in (kind for kind in unnoticed if kind not in fatal):
        advice = "If they need a build, set `evaluate.build`; if `run` does not use them, take them out of `editable`."
        yield Check("edits", "warning", f"{unnoticed[kind]} {advice}")
    if fatal:
        raise SetupError(" ".join([*(unnoticed[kind] for kind in fatal), _advice(fatal, settings)]))
    yield from _build_is_used(runtime, activity, list(filter(compiled.SOURCE.search, editable)))


def _by_kind(paths: list[str]) -> dict[str, list[str]]:
    """Group the files by suffix, compiled kinds and then common ones first. Leave out those that nothing runs."""
    kinds = defaultdict(list)
    for path in sorted([path for path in paths if not _NEVER_RUN.search(path)] or paths):
        kinds[PurePosixPath(path).suffix or "suffixless"].append(path)
    return dict(sorted(kinds.items(), key=lambda kind: (not compiled.SOURCE.search(kind[0]), -len(kind[1]))))


def _advice(kinds: list[str], settings: Settings) -> str:
    if not any(map(compiled.SOURCE.search, kinds)):
        return (
            "Make sure that `editable` names the code that `run` uses, and that `run` takes it from its own folder, "
            "not from an installed package, an absolute path or an old build."
        )
    if settings.evaluate.build:
        return (
            "Make sure that `evaluate.build` compiles them and fails if it cannot, and that `evaluate.cache` and "
            "`link` bring in no old binary. If `run` does not use them, take them out of `editable`."
        )
    return f"{BUILD_ADVICE}, and `link` no binary. If `run` does not use them, take them out of `editable`."


def _build_is_used(runtime: Runtime, activity: Activity, sources: list[str]) -> Iterator[Check]:
    """Leave `build` out, since broken sources fail it even if `run` then uses another binary."""
    settings = runtime.settings.value
    if sources and settings.evaluate.build:
        activity.show("measuring without `build`")
        unbuilt = settings.model_copy(
            update={"evaluate": settings.evaluate.model_copy(update={"build": None})}
        )
        if not (effect := _break(runtime, activity, sources, unbuilt)).noticed:
            yield Check(
                "edits",
                "warning",
                f"Without `build`, and with its sources broken{effect.text}. "
                "Unless it has a fallback that does as well, `run` uses an installed or linked binary. "
                "Make sure that it uses what `build` makes.",
            )


def _break(runtime: Runtime, activity: Activity, paths: Collection[str], settings: Settings) -> _Effect:
    """Evaluate the base with nonsense in these files, and compare it with the baseline."""
    values, scatter = list[float](), runtime.ledger.noise
    for _ in range(1 if scatter.exact else 3):
        result = activity.retry(lambda: _evaluate(runtime, activity, paths, settings))
        if result.value is None:
            why = one_line(result.failure.reason if result.failure else "", 120)
            return _Effect(True, f" it fails, as it should ({why})")
        values.append(result.value)
    before = baseline_values(runtime)
    distance = abs(difference(fmean(values), fmean(before)))
    error = scatter.sd * math.sqrt(1 / len(values) + 1 / len(before))
    text = f", {runtime.journal.run.metric} is {number(fmean(values))}"
    if distance and (not error or tail_probability(distance / error, scatter.df) < _BY_LUCK):
        return _Effect(True, f"{text}, so edits reach the metric")
    return _Effect(False, f"{text}, which cannot be told from the baseline")


def _evaluate(runtime: Runtime, activity: Activity, paths: Collection[str], settings: Settings) -> Result:
    """Skip `checks`, since they can see the copy while `run` measures something else."""
    files = runtime.pool.value.layout.visible(runtime.branch.base.commit)
    files |= {path: files[path]._replace(content=_BROKEN) for path in paths}
    job = Job(settings, f"broken {min(paths, default='')}", files, 1, secrets.randbelow(2**31 - 1))
    result = runtime.scheduler.slots[0].evaluate(job, activity.cancel)
    runtime.journal.charge(activity.experiment, usd=result.usd)
    return result
