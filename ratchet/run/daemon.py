"""One `ratchet run`, from its first checks to its last notice."""

import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import replace

from ratchet.agents.choice import Choice
from ratchet.cancel import Cancel
from ratchet.errors import Blocked, Cancelled, Exhausted, RatchetError
from ratchet.experiment.agents import Agents
from ratchet.experiment.experiment import Experiment, Stages
from ratchet.experiment.queue import Queue
from ratchet.lock import JUDGING, holder
from ratchet.project import Project
from ratchet.proof.promotion import ProofRunner
from ratchet.proof.verification import Unverified
from ratchet.records import Outcome
from ratchet.repo.git import Repository
from ratchet.run import baseline, checkout, pitfalls, verify, weaknesses
from ratchet.run.guards import RunGuards
from ratchet.run.heartbeat import Heartbeat
from ratchet.run.loop import Loop, RunEnding
from ratchet.run.memory_rewriter import MemoryRewriter
from ratchet.run.options import RunOptions, drop
from ratchet.run.recovery import recover
from ratchet.run.reloading import Reloader, store_settings
from ratchet.run.repo_lock import RepoLock, lock_repository
from ratchet.run.wiring import Mode, Runtime, make_agents, make_pipeline, open_runtime
from ratchet.sandbox import stay_awake
from ratchet.services.budget import Budget, deadline
from ratchet.services.listener import Listener
from ratchet.services.threads import TICK, repeating
from ratchet.store import Store, StoreUnavailable
from ratchet.store.rows import QuestionRow

_TOO_SHORT = (
    "The budget is too short: the time was up before the baseline had been measured. "
    "Give more time with --for, --until or `budget.time`."
)


def run(
    project: Project, options: RunOptions, listener: Listener, started: Callable[[], None], began: float
) -> tuple[str, RunEnding]:
    """Start or continue a run, and return its name and how it ended. Raises RatchetError if it cannot start.

    `started` is called once nothing in the set-up can refuse the run any more. `began` is by `time.monotonic`.
    """
    with Repository(project.root) as repository:
        repository.head()
    settings = options.settings(project)
    method, choice = project.method(settings), options.agent_for(settings)
    if options.limits.until:
        deadline(options.limits.until)
    _wait_for_verdict(project, listener)
    with lock_repository(project, "run") as lock:
        with Store(project.database, create=True) as store, Repository(project.root) as repository:
            row = options.find_or_create_run(project, store, repository, settings)
            budget = Budget(options.allowance(store, row, settings), began)
        lock.file.announce(run=row.name)
        mode = Mode(budget, daemon=True, on_wait=started)
        try:
            with open_runtime(lock, row, settings, listener, mode) as runtime, stay_awake():
                return row.name, Daemon(runtime, lock, options, started).run(choice, method)
        except RatchetError as error:
            _record_failed_start(project, row.name, error)
            raise


def _wait_for_verdict(project: Project, listener: Listener) -> None:
    """Wait for a `try`, `retry` or `undo` that works without a daemon, such as one that outlived the last."""
    told = False
    while (other := holder(project.git_dir)) and other.command in JUDGING:
        if not told:
            listener.say(f"Waiting for `ratchet {other.command}` (process {other.pid}).")
        told = True
        time.sleep(TICK)


def _record_failed_start(project: Project, name: str, error: RatchetError) -> None:
    """Record why a run could not start. One that has no baseline yet leaves no trace."""
    with Store(project.database) as store:
        if store.baseline(name):
            store.save(store.run(name).changed(state="stopped", why=str(error), activity=""))
        else:
            drop(project, store, name)


class Daemon:
    """Prepares a run, lets the loop run its experiments, verifies the gain, and records how it ended."""

    def __init__(
        self, runtime: Runtime, lock: RepoLock, options: RunOptions, started: Callable[[], None]
    ) -> None:
        self._runtime, self._journal, self._control = runtime, runtime.journal, runtime.control
        self._lock, self._options, self._started = lock, options, started
        # Once the set-up has been accepted, an error blocks the run. Before that, it keeps the run from starting.
        self._ready = False
        self._verification_warning: str | None = None  # what the final verification holds against the gain

    def run(self, choice: Choice, method: str) -> RunEnding:
        try:
            ending = self._work(choice, method)
        except Cancelled:
            ending = RunEnding.of(self._control)
        except Exhausted as error:
            ending = RunEnding("finished", str(error))
        except (RatchetError, OSError) as error:
            self._control.stop_if_folder_lost()
            if not (self._ready or self._control.failure or isinstance(error, Blocked | StoreUnavailable)):
                raise
            ending = RunEnding("blocked", self._control.failure or str(error))
        return self._end(ending)

    def _work(self, choice: Choice, method: str) -> RunEnding:
        """Recover, prepare the slots, measure the baseline, run the experiments, and prove and verify the gain."""
        runtime = self._runtime
        self._begin(choice)
        heartbeat = Heartbeat(
            self._journal,
            self._control,
            runtime.activities,
            runtime.scheduler,
            runtime.branch,
            runtime.notifier,
            runtime.listener,
        )
        with repeating(heartbeat.beat, self._log_error):
            recover(runtime.repository, runtime.store, self._journal, runtime.branch)
            agents = make_agents(runtime, choice, method)
            store_settings(runtime, runtime.settings.value, choice)
            baseline.build_pool(runtime)
            self._warn(pitfalls.before_baseline(runtime))
            reloader = Reloader(runtime, agents.instructions, self._options)
            with closing(reloader), repeating(reloader.look, self._log_error):
                self._get_ready(agents)
                queue, stages, proofs = make_pipeline(runtime, agents)
                verify.hold_back(runtime, proofs.pairs_needed())
                ending = self._make_loop(agents, reloader, queue, stages, proofs).run()
                if ending.can_measure and not self._control.stop_now.is_set():
                    self._prove_and_verify(proofs, ending)
            if not self._control.stop_now.is_set():
                weaknesses.note(runtime)
        return ending

    def _begin(self, choice: Choice) -> None:
        runtime, run, now = self._runtime, self._journal.run, time.time()
        # Starting again answers the question that a block left in the inbox.
        blocks = [
            row.id
            for row in runtime.store.open_questions(run.name)
            if row.text == run.why and not row.approval
        ]
        runtime.store.answer(blocks, "approved")
        self._journal.update_run(state="running", why="", warnings={}, started_at=now, updated_at=now)
        settings = runtime.settings.value
        verify.hold_back(runtime)
        verb = "Continuing" if self._has_baseline() else "Starting"
        self._journal.event(
            "start", f"{verb} the run {run.name}; budget: {runtime.budget.describe()}. {choice.explanation}"
        )
        for warning in checkout.left_out(runtime.project, settings, runtime.repository, run.base):
            self._journal.event("warning", f"Warning: {warning}")

    def _warn(self, found: Iterable[tuple[str, str]]) -> None:
        for _, warning in found:
            self._journal.event("warning", f"Warning: {warning}")

    def _get_ready(self, agents: Agents) -> None:
        """Measure what the first candidate has to beat: the baseline of a new run, or else the best."""
        runtime = self._runtime
        self._journal.update_run(sandbox=runtime.pool.value.level)
        if self._has_baseline():
            runtime.branch.move_git_branch()
            if not runtime.budget.why_spent():
                baseline.learn_behaviour(runtime)
            self._started()
            self._ready = True
            if not runtime.budget.why_spent():
                baseline.measure_best_again(runtime)
        else:
            if agents.instructions.value.choice.kind == "tuner" and runtime.budget.experiments_left():
                baseline.check_tuner_has_constants(runtime, agents)
            baseline.measure_baseline(runtime, self._started)
            self._warn(pitfalls.after_baseline(runtime))
            self._ready = True
            runtime.branch.move_git_branch()
        if not runtime.budget.why_spent():
            baseline.calibrate_pairs(runtime)
        runtime.store.adopt_suggestions(self._journal.run.name)
        weaknesses.note(runtime)
        self._journal.show(None, "")

    def _make_loop(
        self, agents: Agents, reloader: Reloader, queue: Queue, stages: Stages, proofs: ProofRunner
    ) -> Loop:
        runtime, journal = self._runtime, self._journal

        def on_outcome() -> None:
            verify.hold_back(runtime, proofs.pairs_needed())
            baseline.publish_pairing(runtime)

        return Loop(
            queue,
            lambda item, wake: Experiment(item, stages, journal, runtime.activities, wake),
            reloader.capacity,
            journal,
            runtime.budget,
            self._control,
            RunGuards(runtime.store, journal.run.name, runtime.settings),
            MemoryRewriter(agents, agents.briefs.memory, runtime.activities, runtime.branch),
            proofs,
            on_outcome,
        )

    def _prove_and_verify(self, proofs: ProofRunner, ending: RunEnding) -> None:
        """Give the promising changes their last proof. Verify a run that is finished, or that this proof has moved."""
        runtime, control = self._runtime, self._control
        best = runtime.branch.best
        if runtime.head.changes:
            verify.hold_back(runtime)
            with suppress(Exhausted):
                proofs.run(control.stop_now)
        if runtime.branch.best is not best:
            self._verify(control.stop_now)
        elif ending.state == "finished" and not control.stop.is_set():
            self._verify(control.stop)

    def _verify(self, cancel: Cancel) -> None:
        try:
            rows = verify.verify_gain(self._runtime, cancel)
            self._verification_warning = next(
                (f"THE GAIN DOES NOT HOLD. {r.summary}" for r in rows if not r.holds), None
            )
        except Unverified as error:
            self._verification_warning = str(error)
            self._journal.warn("verify", str(error))

    def _end(self, ending: RunEnding) -> RunEnding:
        """Record the ending and send the last notice. A run that ran out of time while it was stuck is blocked."""
        runtime, used_up = self._runtime, ending.state == "finished"
        if used_up and (trouble := runtime.alerts.oldest):
            ending = RunEnding(
                "blocked", f"The run ended, because {ending.why}, while it was held up. {trouble}"
            )
        elif used_up and not self._has_baseline() and self._control.stop_now.is_set():
            ending = RunEnding("blocked", _TOO_SHORT)
        last_words = None
        try:
            self._record(ending, used_up)
        except StoreUnavailable as error:
            last_words = f"The run ended ({ending.why.rstrip('.')}), and could not record that. {error}"
            ending = RunEnding("blocked", last_words)
            runtime.notifier.note_run(self._journal.run.changed(state="blocked"))
        self._lock.file.announce(needs=None, last_words=last_words)
        message = ". ".join(filter(None, (ending.why, self._verification_warning)))
        runtime.notifier.send("block" if ending.state == "blocked" else "end", message)
        runtime.notifier.flush()
        for failure in runtime.notifier.failures():
            with suppress(StoreUnavailable):
                self._journal.event("notify", failure)
        return replace(ending, doubt=self._verification_warning)

    def _record(self, ending: RunEnding, budget_used_up: bool) -> None:
        runtime, journal = self._runtime, self._journal
        if journal.run.branch_at and not self._control.failure:
            runtime.branch.move_git_branch()
        if not self._has_baseline():  # it stays unfinished, so that the next start measures it
            journal.update(0, outcome=Outcome.INTERRUPTED, reason=ending.why)
            if ending.state == "finished":
                journal.warn("baseline", f"The budget is too small for even the baseline: {ending.why}.")
        if cut_off := [f"#{row.id}" for row in journal.unfinished() if row.reached_review]:
            waiting = (
                f"A change that looked better was cut off in or after its review ({', '.join(cut_off)})."
            )
            journal.warn("review", f"{waiting} `ratchet run` goes on with it.")
        if ids := ", ".join(map(str, runtime.head.ids)):
            how = "`ratchet run --experiments 0` tries to prove them."
            journal.event("warning", f"Promising, and so not on the branch: {ids}. {how}")
        journal.end_run(ending.state, ending.why, budget_used_up=budget_used_up)
        if ending.state == "blocked":
            last = runtime.store.last_experiment_id(journal.run.name)
            runtime.store.add(
                QuestionRow(run=journal.run.name, experiment=last, approval=False, text=ending.why)
            )

    def _has_baseline(self) -> bool:
        return not self._journal.is_unfinished(0)

    def _log_error(self, error: Exception) -> None:
        if not self._control.stop_now.is_set():
            with suppress(RatchetError):
                self._journal.event("error", f"ratchet itself failed: {error!r}", loud=True)
