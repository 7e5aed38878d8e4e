"""Makes the services of a run and connects them. Only this package sees them all at once."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ratchet.agents.choice import Choice
from ratchet.config import Settings
from ratchet.experiment.agents import Agents
from ratchet.experiment.best_of import DraftChooser
from ratchet.experiment.briefs import Briefs, Instructions
from ratchet.experiment.commit import Committer
from ratchet.experiment.experiment import Stages
from ratchet.experiment.propose import Proposer
from ratchet.experiment.queue import Queue
from ratchet.experiment.review import Reviewer
from ratchet.experiment.submissions import Submissions
from ratchet.experiment.trial import Trials
from ratchet.experiment.tuning import IdeaTuner
from ratchet.project import Project, RunFolder
from ratchet.proof.bench import Benches
from ratchet.proof.promotion import Promoter, ProofRunner
from ratchet.proof.proofs import Proofs
from ratchet.repo.files import empty
from ratchet.repo.git import Repository
from ratchet.run.controls import listening
from ratchet.run.repo_lock import RepoLock
from ratchet.search.commits import Commits
from ratchet.search.head import Head
from ratchet.search.storage import HeadStorage
from ratchet.services.activity import Activities
from ratchet.services.alerts import Alerts, StoreRetry
from ratchet.services.behaviour import Behaviour
from ratchet.services.branch import Branch
from ratchet.services.budget import Budget
from ratchet.services.control import Control
from ratchet.services.current import Current
from ratchet.services.evaluator import Evaluator
from ratchet.services.history import History
from ratchet.services.journal import Journal
from ratchet.services.ledger import Ledger
from ratchet.services.listener import Listener
from ratchet.services.memory import Memory
from ratchet.services.notify import Notifier
from ratchet.services.pairing import Pairing
from ratchet.services.pool import CurrentPool
from ratchet.services.profiler import Profiler
from ratchet.services.record import RecordFolder
from ratchet.services.recorder import Recorder
from ratchet.services.scheduler import Scheduler
from ratchet.services.seeds import Seeds
from ratchet.services.slot_board import show_slots
from ratchet.services.small_outputs import SmallOutputs
from ratchet.store import Store
from ratchet.store.rows import AllowanceRow, ExperimentRow, RunRow
from ratchet.team import Team


@dataclass(frozen=True)
class Runtime:
    """The services of one command's work on a run."""

    project: Project
    repository: Repository
    store: Store
    settings: Current[Settings]
    listener: Listener
    control: Control
    budget: Budget
    notifier: Notifier
    alerts: Alerts
    journal: Journal
    activities: Activities
    branch: Branch
    head: Head
    head_storage: HeadStorage
    ledger: Ledger
    scheduler: Scheduler
    pool: CurrentPool
    evaluator: Evaluator
    recorder: Recorder
    pairing: Pairing
    behaviour: Behaviour
    record_path: Path


@dataclass(frozen=True)
class Mode:
    """How a command uses its runtime."""

    budget: Budget | None = None  # None for a command that has no limits, and stores no allowance
    daemon: bool = False  # it calls `notify`, and finishes its work in hand on a first Ctrl-C
    waits_out_outages: bool = True  # it waits out outages, rather than reporting them
    on_wait: Callable[[], None] = lambda: None  # called whenever some work begins to wait
    scratch: RunFolder | None = None  # where the records go instead of the folder of runs


@contextmanager
def open_runtime(
    lock: RepoLock, run: RunRow, initial: Settings, listener: Listener, mode: Mode
) -> Iterator[Runtime]:
    """Make the services for a stored run, and close them when the block ends. No slot is built yet."""
    project, settings, control = lock.project, Current(initial), Control(lock.lost)
    budget = mode.budget or Budget(AllowanceRow(run=run.name), time.monotonic())
    folder = mode.scratch or project.folder(run.name)
    database = _scratch_database(mode.scratch) if mode.scratch else project.database
    lock.watch(database, project.work)
    with ExitStack() as stack:
        stack.enter_context(listening(control, lock.file, budget, listener if mode.daemon else None))
        notifier = Notifier(lambda: settings.value.notify if mode.daemon else None, project.root, run)
        stack.enter_context(closing(notifier))
        alerts = Alerts(lambda message: lock.file.announce(needs=message), notifier, listener)
        store = stack.enter_context(Store(database, retry=StoreRetry(alerts, control.stop_now)))
        stack.callback(lock.rescue, store)
        repository = stack.enter_context(Repository(project.root, control.stop_now))
        journal = Journal(store, run, folder, budget, listener, notifier)
        branch, ledger = Branch(repository, store, journal), Ledger(store, journal)
        scheduler = Scheduler(lambda: control.paused)
        pairing, report = Pairing(store, journal, settings), partial(show_slots, journal)
        pool = CurrentPool(
            project, repository, branch.base.commit, folder.setup, scheduler, report, lambda: pairing.is_time
        )
        stack.enter_context(closing(pool))
        activities = Activities(journal, settings, control, alerts, mode.on_wait, mode.waits_out_outages)
        head_storage = HeadStorage(store, journal, repository, branch, activities)
        recorder = Recorder(settings, journal, ledger, pairing, SmallOutputs(folder))
        evaluator = Evaluator(
            settings,
            pool,
            budget,
            journal,
            ledger,
            control,
            recorder,
            pairing,
            Seeds(settings, pool, journal, branch.base.commit),
        )
        yield Runtime(
            project=project,
            repository=repository,
            store=store,
            settings=settings,
            listener=listener,
            control=control,
            budget=budget,
            notifier=notifier,
            alerts=alerts,
            journal=journal,
            activities=activities,
            head=Head(head_storage),
            head_storage=head_storage,
            branch=branch,
            ledger=ledger,
            scheduler=scheduler,
            pool=pool,
            record_path=mode.scratch.path / "record" if mode.scratch else project.record,
            evaluator=evaluator,
            recorder=recorder,
            pairing=pairing,
            behaviour=Behaviour(settings, evaluator, pool, branch, journal),
        )


@contextmanager
def open_scratch_runtime(
    lock: RepoLock, base: str, settings: Settings, listener: Listener, *, waits_out_outages: bool = True
) -> Iterator[Runtime]:
    """Make the services for a throwaway run from this commit. It has no branch, and leaves no record."""
    folder = RunFolder(empty(lock.project.work / "scratch"))
    run = RunRow(name="scratch", metric=settings.metric.name, goal=settings.metric.goal, base=base)
    with Store(_scratch_database(folder), create=True) as store:
        store.add_run(run, ExperimentRow(run=run.name, id=0, commit=base))
    with open_runtime(
        lock, run, settings, listener, Mode(waits_out_outages=waits_out_outages, scratch=folder)
    ) as runtime:
        yield runtime


def make_agents(runtime: Runtime, choice: Choice, method: str) -> Agents:
    """Make the team, and what it needs to be told and to work with."""
    store, journal, settings = runtime.store, runtime.journal, runtime.settings
    team = Team(settings.value, choice, runtime.project.root)
    instructions = Current(
        Instructions(choice, team, method, journal.document("method", method, by_person=True))
    )
    history, memory = History(store, journal), Memory(store, journal, runtime.project)
    record = RecordFolder(runtime.record_path, store, journal, runtime.repository, runtime.pool)
    profiler = Profiler(settings, runtime.pool, runtime.scheduler, runtime.budget, journal, record)
    briefs = Briefs(
        instructions,
        store,
        journal,
        history,
        memory,
        runtime.head,
        runtime.ledger,
        record,
        profiler,
    )
    return Agents(instructions, briefs, settings, runtime.pool, runtime.budget, store, journal)


def make_pipeline(runtime: Runtime, agents: Agents) -> tuple[Queue, Stages, ProofRunner]:
    """Make the queue that hands out experiments, the stages that each goes through, and the runner of proofs."""
    store, journal, settings, repository = (
        runtime.store,
        runtime.journal,
        runtime.settings,
        runtime.repository,
    )
    branch, head, ledger = runtime.branch, runtime.head, runtime.ledger
    scheduler, evaluator, commits = runtime.scheduler, runtime.evaluator, Commits(repository)
    submissions = Submissions(store, journal, repository)
    committer = Committer(repository, commits, store, journal, settings, runtime.pool, submissions)
    benches = Benches(evaluator, ledger, branch, head, store, journal, runtime.behaviour)
    promoter = Promoter(head, runtime.head_storage, commits, branch, journal, runtime.notifier)
    stages = Stages(
        Proposer(agents, head, submissions, settings, journal),
        DraftChooser(scheduler, committer, evaluator, settings),
        IdeaTuner(agents, scheduler, committer, evaluator, journal, runtime.budget),
        committer,
        Trials(
            scheduler, committer, benches, runtime.recorder, ledger, head, branch, promoter, journal, settings
        ),
        Reviewer(agents, journal),
    )
    proofs = ProofRunner(
        Proofs(head, seldom=bool(settings.value.metric.examples)),
        head,
        promoter,
        benches,
        evaluator,
        runtime.recorder,
        ledger,
        scheduler,
        runtime.activities,
        journal,
        settings,
    )
    return (
        Queue(store, journal, repository, branch, head, runtime.budget, agents.instructions),
        stages,
        proofs,
    )


def _scratch_database(folder: RunFolder) -> Path:
    return folder.path / "scratch.db"
