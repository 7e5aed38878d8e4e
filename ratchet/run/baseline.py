"""Gets a run ready for its first candidate: builds the slots, and measures what that candidate has to beat."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from statistics import fmean

from ratchet import sandbox
from ratchet.agents.tuner import Measuring, Survey, Tuner, exhausted_message
from ratchet.cancel import Cancel
from ratchet.errors import RatchetError, SetupError
from ratchet.evaluation.slot import Slot
from ratchet.experiment.agents import Agents
from ratchet.proof.schedule import is_cheap
from ratchet.proof.timing import describe_timing
from ratchet.records import Failure, Outcome, Purpose, Way
from ratchet.repo.git import experiment_ref
from ratchet.run.seed_survey import survey_seeds
from ratchet.run.wiring import Runtime
from ratchet.services.activity import Activity
from ratchet.services.pairing import KNOWN_AFTER
from ratchet.services.threads import in_parallel
from ratchet.text import counted


def build_pool(runtime: Runtime) -> None:
    """Run the `setup` step if it is needed, and make the slots."""
    with runtime.activities.start(0, runtime.control.stop, background=True) as activity:
        activity.show("running `setup`" if runtime.settings.value.evaluate.setup else "preparing")
        activity.retry(lambda: runtime.pool.build(runtime.settings.value, activity.cancel))
    if failure := runtime.pool.value.setup_failure:
        warning = f"`setup` fails on this machine, so the agents go without what it makes: {failure}"
        runtime.journal.event("warning", f"Warning: {warning}")


def measure_baseline(runtime: Runtime, worked: Callable[[], None]) -> None:
    """Measure the base until its noise is known, and finish experiment 0. `worked` is called once it has run."""
    journal, base, now = runtime.journal, runtime.branch.base, runtime.control.stop_now

    def repeat(activity: Activity, slot: Slot) -> None:
        while needs_repeat(runtime, slot):
            runtime.evaluator.measure_best(activity, slot, base, Purpose.BASELINE)

    journal.update(0, outcome=Outcome.RUNNING, reason="")
    first, *_ = measure_once_on_each_slot(runtime, now)
    learn_behaviour(runtime)
    worked()
    _on_each_slot(runtime, now, "measuring the baseline", repeat)
    with runtime.activities.start(0, now, background=True) as activity:
        runtime.recorder.save_outputs(activity, first, 0)
        for slot in runtime.scheduler.slots:
            slot.discard_outputs()
        ref = experiment_ref(journal.run.name, 0)
        activity.retry(lambda: runtime.repository.write("update-ref", ref, base.commit.sha))
    rows, noise = runtime.store.measurements(journal.run.name, Purpose.BASELINE), runtime.ledger.noise
    values = [row.value for row in rows if row.value is not None]
    journal.finish(
        0,
        Outcome.BASELINE,
        f"{counted(len(values), 'measurement')}, {'all equal' if noise.exact else f'sd {noise.sd:.2g}'}",
        value=values[0] if len(set(values)) == 1 else fmean(values),
        seconds=sum(row.seconds for row in rows),
    )


def measure_once_on_each_slot(runtime: Runtime, cancel: Cancel) -> Sequence[Slot]:
    """Check and measure the base on the slots that are ready, and return them. Raises RatchetError if it fails."""

    def measure(activity: Activity, slot: Slot) -> None:
        found = runtime.evaluator.measure(activity, slot, runtime.branch.base, Purpose.BASELINE, checks=True)
        if isinstance(found, Failure):
            advice = sandbox.advice(found.log, slot.level) or "Mend it, commit, and run again."
            end = f"\nIts log ends:\n{found.log}" if found.log.strip() else " It printed nothing."
            raise RatchetError(f"The baseline fails: {found.reason.rstrip('.')}. {advice}{end}")

    survey_seeds(runtime, cancel)
    return _on_each_slot(runtime, cancel, "measuring the baseline", measure)


def needs_repeat(runtime: Runtime, slot: Slot) -> bool:
    """Check whether the judge wants another value of the base on this slot."""
    with runtime.ledger.evidence() as evidence:
        return evidence.baseline_needs_more(runtime.branch.base.commit.tree, slot.name)


def measure_best_again(runtime: Runtime) -> None:
    """Measure the best on every slot, since the machine may have changed while the run was stopped."""

    def measure(activity: Activity, slot: Slot) -> None:
        runtime.evaluator.measure_best(activity, slot, runtime.branch.best, Purpose.RECHECK)

    _on_each_slot(runtime, runtime.control.stop, "measuring the best again", measure)


def learn_behaviour(runtime: Runtime) -> None:
    """Find out what candidates can be held to. Raises SetupError if `[behaviour]` cannot work."""
    with runtime.activities.start(0, runtime.control.stop, background=True) as activity:
        runtime.behaviour.learn(activity, runtime.scheduler.slots[0])


def calibrate_pairs(runtime: Runtime) -> None:
    """Time the best against itself on every slot, until the noise of a pair is known well enough to start."""
    evaluator, pairing, best = runtime.evaluator, runtime.pairing, runtime.branch.best

    def calibrate(activity: Activity, slot: Slot) -> None:
        residuals = KNOWN_AFTER if is_cheap(evaluator.free_pairs) else 2
        for count in range(2 * KNOWN_AFTER):
            if not (way := pairing.uncalibrated(slot.name, best.commit.tree, residuals)):
                return
            in_turn, second = way is Way.IN_TURN, count % 2 == 1
            evaluator.measure_pair(
                activity, slot, best, best, Purpose.CALIBRATION, in_turn=in_turn, after_first=second
            )

    if pairing.uses_timing_pairs:
        _on_each_slot(runtime, runtime.control.stop, "timing the best against itself", calibrate)
    publish_pairing(runtime)


def publish_pairing(runtime: Runtime) -> None:
    """Store for `status` how times are compared now."""
    evaluator, journal, found = runtime.evaluator, runtime.journal, {}
    if evaluator.times_in_pairs and runtime.scheduler.slots:
        pairing, slot, goal = (
            evaluator.pairing,
            runtime.scheduler.slots[0].name,
            runtime.settings.value.metric.goal,
        )
        choice = pairing.choose(slot, runtime.branch.best.commit.tree)
        found = asdict(describe_timing(choice, pairing.noise(slot, choice.way), evaluator.free_pairs, goal))
    if found != journal.run.pairing:
        journal.update_run(pairing=found, durable=False)


def survey_constants(runtime: Runtime, agents: Agents) -> Survey:
    """Return what the tuner would change in the baseline, and what it leaves alone."""
    with (
        runtime.activities.start(0, runtime.control.stop_now, background=True) as activity,
        agents.context(activity, runtime.branch.base).workspace() as workspace,
    ):
        return Tuner(Measuring.of(runtime.settings.value)).survey(workspace)


def check_tuner_has_constants(runtime: Runtime, agents: Agents) -> None:
    """Raise SetupError if the tuner would have nothing to change."""
    if not (found := survey_constants(runtime, agents)).constants:
        raise SetupError(exhausted_message(found))


def _on_each_slot(
    runtime: Runtime, cancel: Cancel, text: str, action: Callable[[Activity, Slot], None]
) -> Sequence[Slot]:
    """Do it at once on all slots that are ready, and return those. If it fails on one, the others are cancelled."""
    cancel = Cancel(cancel)

    def on(slot: Slot) -> None:
        with runtime.activities.start(0, cancel, background=True) as activity:
            activity.show(text)
            action(activity, slot)

    in_parallel(on, slots := runtime.scheduler.ready_slots(), on_error=cancel.set)
    return slots
