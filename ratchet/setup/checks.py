"""What `doctor` finds out by really running the steps and the agent."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from ratchet.agents.choice import Choice
from ratchet.errors import RatchetError, SetupError
from ratchet.records import Failure, Outcome, Purpose, Route
from ratchet.repo.scope import editable_spec
from ratchet.run import baseline, verify
from ratchet.run.wiring import Runtime, make_agents
from ratchet.services.activity import Activity
from ratchet.store.rows import ExperimentRow
from ratchet.text import counted, duration, number, one_line, some
from ratchet.views.wording import dollars

NIGHT = 8 * 3600.0
_MOST, _SPARE_SECONDS = 6, 15.0  # a quick, noisy baseline is measured more often than it has to be


@dataclass(frozen=True)
class Check:
    name: str
    verdict: Literal["ok", "warning", "failed"]
    text: str
    exit_code: int = 0


def launched_slots(runtime: Runtime) -> Iterator[Check]:
    """Say how each entry of `evaluate.launch` has fared. One that waits in a queue is not waited for."""
    if launchers := runtime.pool.value.launchers:
        launchers.settle(runtime.control.stop)
        for state in launchers.states:
            text = f"S{str(state)[1:]}."
            if state.state == "failed":
                yield Check("launch", "failed", text, SetupError.exit_code)
            else:
                yield Check("launch", "ok" if state.state == "ready" else "warning", text)


def baseline_runs(runtime: Runtime, activity: Activity) -> Check:
    """Measure the baseline on every slot, and on the holdout."""
    journal, steps = runtime.journal, runtime.settings.value.evaluate
    baseline.measure_once_on_each_slot(runtime, activity.cancel)
    _repeat(runtime, activity)
    if steps.holdout:
        _again(runtime, activity, Purpose.VERIFY, "holdout")
    value, seconds = fmean(baseline_values(runtime)), runtime.budget.evaluation_seconds
    row = journal.finish(0, Outcome.BASELINE, "", value=value)
    amount, source = f"{number(value)} {journal.run.unit}".strip(), runtime.evaluator.metric_source
    text = f"{journal.run.metric} is {amount}, and an evaluation takes {duration(seconds)}."
    text += f" It was last read from {source}." if source else ""
    if row.numbers.get("wall_seconds", 0) > 0.8 * steps.timeout:
        advice = f"Raise `evaluate.timeout` above {duration(steps.timeout)}, or slower ideas will time out."
        return Check("baseline", "warning", f"{text} {advice}")
    return Check("baseline", "ok", f"{text} The holdout works too." if steps.holdout else text)


def _repeat(runtime: Runtime, activity: Activity) -> None:
    until = time.monotonic() + _SPARE_SECONDS
    while baseline.needs_repeat(runtime, runtime.scheduler.slots[0]) or (
        not runtime.ledger.noise.exact
        and len(baseline_values(runtime)) < _MOST
        and time.monotonic() + runtime.budget.evaluation_seconds < until
        and not runtime.budget.evaluation_usd
    ):
        _again(runtime, activity, Purpose.BASELINE, "validation")


def _again(runtime: Runtime, activity: Activity, purpose: Purpose, split: str) -> None:
    activity.show(f"measuring the baseline again, on {split}")
    found = runtime.evaluator.measure(
        activity, runtime.scheduler.slots[0], runtime.branch.base, purpose, split=split
    )
    if isinstance(found, Failure):
        when = "on the holdout" if split == "holdout" else "on another seed, though it worked at first"
        raise RatchetError(
            f"The baseline fails {when}: {found.reason}. Mend it, and commit. Its log ends:\n{found.log}"
        )


def baseline_values(runtime: Runtime) -> list[float]:
    """Return the baseline's values on the first slot."""
    rows, slot = (
        runtime.store.measurements(runtime.journal.run.name, Purpose.BASELINE),
        runtime.scheduler.slots[0],
    )
    return [row.value for row in rows if row.value is not None and row.slot == slot.name]


def noise(runtime: Runtime) -> Check:
    found, count = runtime.ledger.noise, counted(len(baseline_values(runtime)), "measurement")
    if found.exact:
        return Check("noise", "ok", f"None: {count} on different seeds were equal.")
    text = f"The sd is {found.sd:.2g} over {count}. A gain under about {3 * found.sd:.2g} is hard to prove alone."
    return Check("noise", "ok", text)


def pairing(runtime: Runtime) -> Check | None:
    """Time the baseline against itself, if the metric is a time, and say how small a gain that can show."""
    baseline.calibrate_pairs(runtime)
    timing = runtime.journal.run.timing
    return Check("pairing", "ok", str(timing)) if timing else None


def editable(runtime: Runtime) -> Iterator[Check]:
    """List what each pattern of `editable` matches."""
    files = sorted(runtime.pool.value.layout.editable(runtime.branch.base.commit))
    for pattern in runtime.settings.value.editable:
        if pattern.startswith("!"):
            continue
        if matched := list(filter(editable_spec([pattern]).match_file, files)):
            yield Check(
                "editable", "ok", f"`{pattern}` matches {counted(len(matched), 'file')}: {some(matched, 20)}."
            )
        else:
            yield Check(
                "editable", "warning", f"`{pattern}` matches no file of the commit that the agent may edit."
            )


def agent_edits(runtime: Runtime, activity: Activity, choice: Choice, method: str) -> Check:
    """Ask the agent for one real proposal, which is thrown away."""
    agents = make_agents(runtime, choice, method)
    activity.show("asking the agent for one edit")
    proposal, *_ = agents.call(
        activity,
        runtime.branch.base,
        lambda brief, context: agents.team.propose(brief, Route.STRONG, None, context),
    )
    row = runtime.journal.row(activity.experiment)
    said = one_line(proposal.objection or proposal.hypothesis, 200)
    if not proposal.change:
        account = proposal.objection or proposal.why_empty or f"it said: {said}"
        raise SetupError(
            f"The agent changed no file. Make sure that it may edit, and that the method asks it to. "
            f"{account[0].upper()}{account[1:]}"
        )
    if violation := runtime.pool.value.layout.scope.violation(proposal.change):
        raise SetupError(
            f"The agent's edit would be rejected: {violation}. Widen `editable`, or say in the method what may change."
        )
    cost = f" for {dollars(row.usd)}" if row.usd else ""
    edited = one_line(", ".join(edit.path for edit in proposal.change), 120)
    return Check("agent", "ok", f"It edited {edited} in {duration(row.seconds)}{cost}: {said}")


def night(runtime: Runtime, proposal: ExperimentRow) -> Check:
    settings, evaluation = runtime.settings.value, runtime.budget.evaluation_seconds
    length, slots = settings.budget.time or NIGHT, len(runtime.scheduler.slots)
    overhead = (3 + verify.evaluations(settings)) * evaluation
    trial = evaluation * (3 if runtime.journal.run.timing else 1)  # a time takes a look alone and a pair
    ahead = settings.lookahead(slots, runtime.pairing.is_time)
    count = fitting(length - overhead, trial, proposal.seconds, slots, ahead)
    if not count:
        raise SetupError(
            f"No experiment fits in {duration(length)}, beside the baseline and the verification. Raise `budget.time`."
        )
    text = f"At most about {counted(count, 'experiment')} fit in {duration(length)}; promising ones are measured again."
    usd = (proposal.usd or 0.0) + runtime.budget.evaluation_usd
    cost = f" At {dollars(usd)} each they would cost {dollars(usd * count)}, so give --usd." if usd else ""
    return Check("night", "ok", text + cost)


def fitting(seconds: float, evaluation: float, proposal: float, slots: int, lookahead: int) -> int:
    """The slowest of three sets the pace: the slots, the proposers, and the room for experiments in flight."""
    pace = max(
        evaluation / slots, proposal / max(slots, lookahead), (evaluation + proposal) / (slots + lookahead)
    )
    return int(float(f"{max(0, seconds) // pace:.2g}"))
