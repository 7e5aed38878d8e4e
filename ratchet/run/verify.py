"""Measures a gain afresh, with values that no decision has seen."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import pairwise

from ratchet.cancel import Cancel
from ratchet.config import Settings
from ratchet.errors import Cancelled, Exhausted, RatchetError, SetupError
from ratchet.judge.gains import base_by_chain, gain_of, log_gain
from ratchet.project import Project
from ratchet.proof.schedule import clear_ones, pairs_to_show
from ratchet.proof.verification import Claim, Effort, Unverified, VerifyingPairs, verify_pairs
from ratchet.records import Holds, Outcome, Purpose
from ratchet.run import own_benchmark
from ratchet.run.baseline import build_pool
from ratchet.run.options import changed_keys, stored_settings
from ratchet.run.repo_lock import lock_repository
from ratchet.run.seed_survey import survey_seeds
from ratchet.run.wiring import Mode, Runtime, open_runtime, open_scratch_runtime
from ratchet.services.branch import Version
from ratchet.services.evaluator import BrokenPair, MeasuredPair
from ratchet.services.listener import Listener
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow, RunRow, VerificationRow
from ratchet.text import some

_EACH_SECONDS = 20.0


def hold_back(runtime: Runtime, pairs_for_proof: int = 0) -> None:
    """Keep the time and the money for the last proof, and for the verification as the run stands now."""
    runtime.budget.hold_back(2 * sum(_least_pairs(runtime).values()), 2 * pairs_for_proof)


def evaluations(settings: Settings) -> int:
    """Return how many evaluations a run holds back for its verification, while it has no large gain."""
    return 2 * Effort.least * len(_splits(settings))


def verify_gain(
    runtime: Runtime, cancel: Cancel, *, each: bool = False, repeats: int | None = None
) -> list[VerificationRow]:
    """Compare the best with the base, and with `each`, every keep with the one before. Raises Unverified."""
    branch, store, keeps = runtime.branch, runtime.store, runtime.store.keeps(runtime.journal.run)
    found, splits_to_do = list[VerificationRow](), _least_pairs(runtime) if _has_gain(runtime) else {}
    for split in list(splits_to_do):
        effort = Effort(repeats=repeats, least=splits_to_do.pop(split))
        runtime.budget.hold_back(2 * sum(splits_to_do.values()))
        claim = _claim(runtime, keeps)
        if found and claim.gain and 0 < found[0].gain < claim.gain:  # what was luck cannot carry over
            claim = replace(
                claim, gain=found[0].gain, share=log_gain(found[0].before, found[0].after, claim.goal)
            )
        found.append(store.add(_afresh(runtime, cancel, (branch.base, branch.best), split, claim, effort)))
    steps = pairwise([branch.base, *(branch.load(row.id, row.commit) for row in keeps)] if each else [])
    for (before, after), keep in zip(steps, keeps, strict=False):
        split = _splits(runtime.settings.value)[-1]
        claim, effort = _claim(runtime, [keep]), Effort(_EACH_SECONDS, repeats)
        found.append(
            store.add(
                _afresh(runtime, cancel, (before, after), split, claim, effort, whole=False).changed(
                    each=True
                )
            )
        )
    runtime.journal.warn("verify", None)
    return found


def _afresh(
    runtime: Runtime,
    cancel: Cancel,
    versions: tuple[Version, Version],
    split: str,
    claim: Claim,
    effort: Effort,
    *,
    whole: bool = True,
) -> VerificationRow:
    """Measure pairs of two versions, and say whether the claim holds. Raises Unverified.

    The `whole` gain holds only if the later version also behaves as the base does.
    """
    (before, after), budget, claim = versions, runtime.budget, replace(claim, split=split)
    effort = replace(
        effort, seconds=0 if budget.evaluation_usd else effort.seconds, seconds_left=budget.seconds_left
    )
    with runtime.activities.start(0, cancel, background=True) as activity:
        activity.urgent = runtime.control.stop.is_set()  # a pause does not hold up the end of a run

        def measure(in_turn: bool, after_first: bool) -> MeasuredPair | BrokenPair:
            activity.show(f"verifying experiment {after.experiment} on {split}: pair {pairs.rounds + 1}")
            slot = runtime.scheduler.slots[0]
            return runtime.evaluator.measure_pair(
                activity,
                slot,
                before,
                after,
                Purpose.VERIFY,
                in_turn=in_turn,
                after_first=after_first,
                split="validation" if split == "aside" else split,
            )

        pairs = VerifyingPairs(measure, after, claim, effort)
        blank = VerificationRow(
            run=runtime.journal.run.name, experiment=after.experiment, against=before.experiment, split=split
        )
        row = verify_pairs(pairs, claim, effort, blank)  # first, since the clock of its allowance is running
        agrees, covers = True, ""
        if split != "holdout" and whole:
            with suppress(Exhausted):
                agrees, covers = runtime.behaviour.of_best(
                    activity, runtime.scheduler.slots[0], after, budget.seconds_left()
                )
        if not agrees:
            return row.changed(holds=False, verdict=Holds.NO, summary=f"{covers} {row.summary}")
        return row.changed(summary=f"{row.summary} {covers}".strip())


def _least_pairs(runtime: Runtime) -> dict[str, int]:
    """Return the fewest pairs for each split. Clear promising changes count, since the run ends with their proof."""
    run, store, noise = runtime.journal.run, runtime.store, runtime.ledger.noise
    pairs = dict.fromkeys(_splits(runtime.settings.value), Effort.least)
    if noise.sd and not run.timing and "validation" in pairs:
        gain = sum(one.gain or 0.0 for one in store.bests(run)) + sum(
            c.gain for c in clear_ones(runtime.head.changes)
        )
        pairs["validation"] = pairs_to_show(gain, noise)
    return pairs


def _has_gain(runtime: Runtime) -> bool:
    """Check whether the best differs from the base. It does not if nothing was kept, or all of it was undone."""
    return runtime.branch.best.commit.tree != runtime.branch.base.commit.tree


def verify(
    project: Project, name: str | None, each: bool, listener: Listener, repeats: int | None = None
) -> tuple[RunRow, list[VerificationRow]]:
    """Do what `ratchet verify` asks, and return the run and what was found."""
    with Store(project.database) as store:
        name = store.run(name).name
    with lock_repository(project, "verify") as lock:
        with Store(project.database) as store:
            run, kept = store.run(name), store.experiments(name, Outcome.KEPT, last=1)
        if not run.base:
            raise SetupError(f"{run.name} is an imported log, which has no commits to measure.")
        if not kept:
            return run, []
        settings = _settings(project, run, listener)
        with open_runtime(lock, run, settings, listener, Mode()) as runtime, _with_slots(runtime):
            try:
                return run, verify_gain(runtime, runtime.control.stop, each=each, repeats=repeats)
            except Unverified as error:  # or `status` would go on showing an earlier success alone
                runtime.journal.update_run(warnings=run.warnings | {"verify": str(error)})
                raise


def compare(
    project: Project, run: RunRow, before: str, after: str, listener: Listener
) -> list[VerificationRow]:
    """Compare two commits that differ in editable files only, by the run's metric. Nothing is recorded."""
    settings = _settings(project, run, listener)
    before, after, added = own_benchmark.added_to(project, settings, run.base or before, before, after)
    if added:
        listener.say(f"Measuring both sides with the run's own {some(added)}.")
    with (
        lock_repository(project, "apply") as lock,
        open_scratch_runtime(lock, before, settings, listener) as runtime,
        _with_slots(runtime),
    ):
        runtime.journal.update_run(
            unit=run.unit,
            units=run.units,
            members=run.members,
            rewritten=run.rewritten,
            prints_cpu=run.prints_cpu,
        )
        survey_seeds(runtime, runtime.control.stop)
        versions = runtime.branch.base, runtime.branch.load(1, after)
        return [
            _afresh(runtime, runtime.control.stop, versions, split, _claim(runtime, ()), Effort())
            for split in _splits(settings)
        ]


@contextmanager
def _with_slots(runtime: Runtime) -> Iterator[None]:
    """Build the slots for a command that only verifies, and turn a Ctrl-C into its error message."""
    try:
        build_pool(runtime)
        yield
    except Cancelled as error:
        raise RatchetError(
            runtime.control.failure or "Stopped before the verification was complete."
        ) from error
    finally:
        runtime.journal.show(None, "")


def _splits(settings: Settings) -> tuple[str, ...]:
    """Return the data to verify on. The last gives the headline."""
    return ("aside" if settings.metric.examples else "validation", *["holdout"] * settings.evaluate.holdout)


def _settings(project: Project, run: RunRow, listener: Listener) -> Settings:
    """Return today's settings, or the run's own if today's no longer measure the same thing."""
    try:
        if not changed_keys(run, settings := project.settings()):
            return settings
    except SetupError:
        pass
    listener.say(f"Using the settings that {run.name} ran with, since today's differ.")
    return stored_settings(run)


def _claim(runtime: Runtime, keeps: Sequence[ExperimentRow]) -> Claim:
    """Return what these keeps, which follow one another on the branch, have claimed."""
    metric = runtime.settings.value.metric
    claim = Claim(metric.goal, runtime.ledger.noise, metric.looks_like_time or runtime.pairing.timed)
    if not keeps:
        return claim
    last, steps = (
        keeps[-1].value or 0.0,
        [(row.value or 0.0, row.gain or 0.0, row.simplification) for row in keeps],
    )
    before = base_by_chain(metric.goal, last, steps)
    gain = gain_of(before, last, metric.goal)
    simpler = [keep.simplification for keep in keeps]
    if any(simpler) and (all(simpler) or gain <= 0):
        return replace(claim, tolerance=metric.simplify_within or 0.0)
    if gain <= 0:
        return claim
    return replace(
        claim,
        gain=gain,
        level=before,
        share=log_gain(before, last, metric.goal) if min(before, last) > 0 else None,
    )
