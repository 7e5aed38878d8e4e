"""Finds out from the baseline which seeds cannot vary, because it then fails or no longer agrees with `score`."""

from collections.abc import Sequence
from functools import cached_property

from ratchet.cancel import Cancel
from ratchet.config import OWN_METRICS
from ratchet.judge.noise import mean, standard_deviation
from ratchet.records import Failure, Purpose
from ratchet.run.wiring import Runtime
from ratchet.seeds.seed import Seed
from ratchet.services.activity import Activity

_FAILS, _DISAGREES = "the baseline fails without it", "`score` must agree with it"
# Luck moves a value by a share that is small, or by a few standard deviations. Other data moves it by more, or by a
# large factor, on every one of several seeds.
_SMALL, _SDS, _FACTOR, _TRIES = 0.01, 6.0, 1.5, 6


def varies_seeds(runtime: Runtime) -> bool:
    """Check whether seeds are a matter of luck here. For a time or memory, they make the workload."""
    return not (runtime.pairing.timed or runtime.settings.value.metric.name in OWN_METRICS)


def survey_seeds(runtime: Runtime, cancel: Cancel) -> None:
    """Decide which seeds vary in this run. It measures only if the base has some."""
    if runtime.settings.value.evaluate.seeds == "as-written" or not varies_seeds(runtime):
        return
    seeds, base = runtime.evaluator.seeds, runtime.branch.base.commit
    seeds.vary_all_but({})
    if not (found := seeds.plan(base).varied):
        return
    with runtime.activities.start(0, cancel, background=True) as activity:
        activity.show("finding out which seeds can vary")
        survey, needed = _Survey(runtime, activity, found), {}
        # The first measurement says which examples there are, so it must have the seeds as written.
        broken = runtime.settings.value.metric.examples and isinstance(survey.as_written, Failure)
        if not broken and survey.objection(found) and not isinstance(survey.as_written, Failure):
            needed = survey.needed([seed for seed in found if not seed.setting])
            needed |= survey.needed([seed for seed in found if seed.setting], beside=needed)
    seeds.vary_all_but({seed.place: reason for seed, reason in needed.items()})


class _Survey:
    def __init__(self, runtime: Runtime, activity: Activity, seeds: Sequence[Seed]) -> None:
        self._runtime, self._activity, self._seeds = runtime, activity, seeds
        self._objections: dict[frozenset[Seed], str] = {}

    @cached_property
    def as_written(self) -> float | Failure:
        return self._measure(())

    def needed(self, group: Sequence[Seed], beside: dict[Seed, str] | None = None) -> dict[Seed, str]:
        """Halve the group until the seeds are found that cannot vary. With `beside`, all but those vary meanwhile."""
        others = [] if beside is None else [s for s in self._seeds if not s.setting and s not in beside]
        if not group or not (objection := self.objection([*group, *others])):
            return {}
        if len(group) == 1:
            return {group[0]: objection}
        half = len(group) // 2
        return self.needed(group[:half], beside) | self.needed(group[half:], beside)

    def objection(self, group: Sequence[Seed]) -> str:
        """Say why these seeds cannot all vary, or return ""."""
        if (key := frozenset(group)) not in self._objections:
            self._objections[key] = self._find_objection(group)
        return self._objections[key]

    def _find_objection(self, group: Sequence[Seed]) -> str:
        values: list[float] = []
        while len(values) < _TRIES:
            # One failure may be chance.
            if isinstance(value := self._measure(group), Failure) and isinstance(
                value := self._measure(group), Failure
            ):
                return _FAILS
            values.append(value)
            if not self._runtime.settings.value.evaluate.score or isinstance(self.as_written, Failure):
                return ""
            if _could_be_luck(self.as_written, values):
                return ""
        return _DISAGREES

    def _measure(self, varying: Sequence[Seed]) -> float | Failure:
        runtime = self._runtime
        runtime.evaluator.seeds.vary_all_but({s.place: "on trial" for s in self._seeds if s not in varying})
        slot, base = runtime.scheduler.slots[0], runtime.branch.base
        found = runtime.evaluator.measure(self._activity, slot, base, Purpose.SEEDS)
        return found if isinstance(found, Failure) else found.value


def _could_be_luck(written: float, values: Sequence[float]) -> bool:
    if abs(values[-1] - written) <= _SMALL * abs(written):
        return True
    sizes = sorted(map(abs, values))
    apart = sizes[0] > _FACTOR * abs(written) or _FACTOR * sizes[-1] < abs(written)
    return not apart and abs(mean(values) - written) <= _SDS * standard_deviation(values)
