"""Holds each measurement to the baseline's examples, and says what an experiment made of those that are shown."""

import threading
from dataclasses import asdict, replace

import numpy as np

from ratchet.evaluation.slot import Result
from ratchet.judge.gains import sign
from ratchet.reading.examples import WORST_KEPT, failing
from ratchet.records import ExampleReport, Examples, ExampleSet, Failure, Goal, Outcome
from ratchet.services.journal import Journal

OTHER_EXAMPLES = "its examples have other ids or groups than the baseline's"
_IDS_KEPT = 100
# A change to a model or a prompt gives a gain about 0.8 of the error of the mean itself. A proof takes 1.3 of those.
_ERRORS_TO_SHOW = 1.0
_FIRST = threading.Lock()  # several slots measure the baseline at once


def with_same_examples(result: Result, journal: Journal) -> Result:
    """Reject a result whose examples are not the baseline's. The first result of a run says which those are."""
    if not (examples := result.examples) or result.value is None:
        return result
    with _FIRST:
        if not journal.run.examples:
            journal.update_run(examples=asdict(_describe(examples)))
    known = ExampleSet(**journal.run.examples)
    if examples.digest == known.digest:
        return result
    count = int(examples.shown.sizes.sum() + examples.aside.sizes.sum())
    reason = f"{OTHER_EXAMPLES}: it has {count:,}, and the baseline {known.shown + known.aside:,}"
    return replace(result, value=None, examples=None, failure=Failure(Outcome.REJECTED, reason, final=True))


def report_on(after: Examples, before: Examples | None, goal: Goal) -> ExampleReport:
    """List the examples that fail, and those that fare better or worse than before, the largest moves first."""
    failed, moves = failing(after.values, goal), sign(goal) * (after.values - (before or after).values)
    mended, broke = (np.argsort(-side, kind="stable")[: np.sum(side > 0)] for side in (moves, -moves))
    return ExampleReport(
        shown=len(after.ids),
        failing=len(failed),
        mended=len(mended),
        broke=len(broke),
        worst=[
            (after.ids[at], float(after.values[at]), after.notes.get(at, "")) for at in failed[:WORST_KEPT]
        ],
        mended_ids=[after.ids[at] for at in mended[:_IDS_KEPT]],
        broke_ids=[after.ids[at] for at in broke[:_IDS_KEPT]],
    )


def _describe(examples: Examples) -> ExampleSet:
    """It takes the scatter from the examples shown. If they all have one value, it takes two of them to change."""
    shown, aside = examples.shown, examples.aside
    spread = np.std(shown.sums - shown.mean * shown.sizes, ddof=1) / shown.sizes.mean()
    smallest = _ERRORS_TO_SHOW * spread / np.sqrt(len(aside.sizes)) or 2 / len(aside.sizes)
    return ExampleSet(examples.digest, int(shown.sizes.sum()), int(aside.sizes.sum()), float(smallest))
