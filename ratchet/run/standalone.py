"""Judges one submission in this process while no daemon runs, with the daemon's own queue and stages.

It uses no agent. It leaves the run's state and its allowance alone, so a later `ratchet run` resumes as before.
"""

from contextlib import suppress

from ratchet.agents.choice import choose
from ratchet.cancel import Cancel
from ratchet.errors import Cancelled, RatchetError, SetupError
from ratchet.experiment.experiment import Experiment
from ratchet.project import Project
from ratchet.repo.git import Repository
from ratchet.run import baseline, pitfalls, weaknesses
from ratchet.run.following import Follower
from ratchet.run.options import RunOptions, drop
from ratchet.run.recovery import recover
from ratchet.run.reloading import store_settings
from ratchet.run.repo_lock import lock_repository
from ratchet.run.wiring import Mode, Runtime, make_agents, make_pipeline, open_runtime
from ratchet.sandbox import stay_awake
from ratchet.services.listener import Listener
from ratchet.services.threads import repeating
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow, SubmissionRow
from ratchet.text import number


def judge(
    project: Project, command: str, options: RunOptions, submission: SubmissionRow, listener: Listener
) -> ExperimentRow:
    """Take the repository's lock, and return the submission's finished experiment. Raises Busy without the lock."""
    settings = project.settings()
    with lock_repository(project, command) as lock:
        with Store(project.database, create=True) as store, Repository(project.root) as repository:
            run = options.find_or_create_run(project, store, repository, settings)
            if fresh := not store.baseline(run.name) and not store.latest_allowance(run.name):
                run = run.changed(state="finished", why="`ratchet try` started it, and no agent has run")
                store.save(run)
                listener.say(f"Starting the run {run.name} from {(run.base or '')[:7]}.")
        lock.file.announce(run=run.name)
        try:
            with open_runtime(lock, run, settings, _RunOnly(listener), Mode()) as runtime, stay_awake():
                try:
                    if submission.undoes not in runtime.head.ids:  # to drop a promising change takes no slot
                        _get_ready(runtime)
                    return _judge(runtime, submission, listener)
                except Cancelled as error:
                    raise RatchetError(runtime.control.failure or "Stopped before the verdict.") from error
                finally:
                    runtime.journal.show(None, "")
        except RatchetError:
            with Store(project.database) as store:
                if fresh and not store.baseline(run.name):
                    drop(project, store, run.name)
            raise


def _get_ready(runtime: Runtime) -> None:
    """Do what a daemon does before its first experiment."""
    recover(runtime.repository, runtime.store, runtime.journal, runtime.branch)
    store_settings(runtime, runtime.settings.value, None)
    baseline.build_pool(runtime)
    if runtime.journal.is_unfinished(0):
        baseline.measure_baseline(runtime, lambda: None)
        for _, warning in (*pitfalls.before_baseline(runtime), *pitfalls.after_baseline(runtime)):
            runtime.journal.event("warning", f"Warning: {warning}")
    else:
        baseline.measure_best_again(runtime)
    runtime.branch.move_git_branch()
    baseline.learn_behaviour(runtime)
    baseline.calibrate_pairs(runtime)
    weaknesses.note(runtime)
    runtime.journal.show(None, "")


def _judge(runtime: Runtime, submission: SubmissionRow, listener: Listener) -> ExperimentRow:
    store, journal, settings = runtime.store, runtime.journal, runtime.settings.value
    method = ""
    with suppress(SetupError):
        method = runtime.project.method(settings)
    # The stages need a team, but never call it for a person's change. The tuner's needs no model or key.
    idle = choose(settings.model_copy(update={"agent": settings.agent.model_copy(update={"kind": "tuner"})}))
    queue, stages, _ = make_pipeline(runtime, make_agents(runtime, idle, method))
    queued = store.add(submission.changed(run=journal.run.name))
    if not (item := queue.begin_submission(queued)):
        return store.experiments_with_ids(queued.run, [queued.undoes or 0])[0]
    experiment = Experiment(item, stages, journal, runtime.activities, lambda: None)
    experiment.cancel = Cancel(runtime.control.stop)  # someone is watching, so the first Ctrl-C ends it
    follower = Follower(queued, listener, with_events=False)  # the journal says them here

    def follow() -> None:
        follower.look(store)

    try:
        follow()
        with repeating(follow, on_error=lambda _: None):
            experiment.run()
    except (Cancelled, RatchetError) as error:
        if journal.is_unfinished(item.id):
            journal.interrupt(item.id, str(error) or runtime.control.why)
        raise
    finally:
        follow()
        follower.close()
    assert follower.experiment
    return follower.experiment


class _RunOnly:
    """Passes on messages and the run's own work. The Follower tells of the experiment, as it does with a daemon."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def say(self, message: str, *, loud: bool = False) -> None:
        self._listener.say(message, loud=loud)

    def doing(self, key: object, activity: str | None) -> None:
        if key is None:
            self._listener.doing(key, activity)

    def finished(self, experiment: ExperimentRow) -> None:
        if experiment.id == 0:
            self._listener.say(f"The baseline is {number(experiment.value)} ({experiment.reason}).")
