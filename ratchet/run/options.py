"""What `ratchet run` was asked to do, and which run and which allowance that means."""

import itertools
import time
from dataclasses import asdict, dataclass, field

from ratchet.agents.choice import Choice, choose
from ratchet.config import Settings, validate
from ratchet.errors import SetupError
from ratchet.project import Project, check_run_name
from ratchet.repo.files import remove
from ratchet.repo.git import Repository, experiment_ref
from ratchet.services.budget import Limits, deadline
from ratchet.store import Store
from ratchet.store.rows import AllowanceRow, ExperimentRow, RunRow

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


@dataclass(frozen=True)
class RunOptions:
    limits: Limits = field(default_factory=Limits)
    no_limit: bool = False
    agent: str | None = None
    new: bool = False
    name: str | None = None
    base: str | None = None  # the commit from which a new run starts, if not HEAD

    def settings(self, project: Project) -> Settings:
        """Read the settings, with --agent in place of `agent.kind`."""
        settings = project.settings()
        agent = settings.agent.model_copy(update={"kind": self.agent or settings.agent.kind})
        return settings.model_copy(update={"agent": agent})

    def agent_for(self, settings: Settings) -> Choice:
        """Choose the agent, and refuse one whose cost the limits would not bound."""
        choice, limits = choose(settings), self.limits.over(settings)
        if limits.usd is not None and choice.unpriced:
            raise SetupError(f"A dollar limit cannot be kept. {choice.unpriced}")
        if choice.paid and limits == Limits() and not self.no_limit:
            raise SetupError(
                f"{choice.explanation} It costs money, so give a limit: --usd, --experiments, --for or --until, "
                "a key under [budget], or else --no-limit."
            )
        return choice

    def allowance(self, store: Store, run: RunRow, settings: Settings) -> AllowanceRow:
        """Return the allowance that was cut short, if these are its limits, and else add a fresh one."""
        limits, latest = self.limits.over(settings), store.latest_allowance(run.name)
        if latest and limits.resumes(latest):
            return latest
        ends = deadline(limits.until) if limits.until else None
        return store.add(AllowanceRow(run=run.name, deadline=ends, **asdict(limits)))

    def find_or_create_run(
        self, project: Project, store: Store, repository: Repository, settings: Settings
    ) -> RunRow:
        """Return the run to continue, or make one from HEAD."""
        runs = [run for run in store.runs() if run.name == self.name or (run.base and self.name is None)]
        run = runs[-1] if runs and not (self.new and self.name is None) else None
        if run and not run.base:
            raise SetupError(
                f"{run.name} is an imported log, which cannot be continued. Choose another --name."
            )
        if run and not store.has_value(run.name):
            if changed_keys(run, settings) or run.base != (self.base or repository.head()):
                drop(project, store, run.name)  # it was cut short before it measured anything
                return self._create(project, store, repository, settings)
        elif run and self.new:
            raise SetupError(f"The run {run.name} exists already. Leave out --new to continue it.")
        if run is None:
            return self._create(project, store, repository, settings)
        check_frozen(run, settings)
        return run

    def _create(self, project: Project, store: Store, repository: Repository, settings: Settings) -> RunRow:
        if (
            repository.text("for-each-ref", "--format=%(refname)", "refs/heads/ratchet")
            == "refs/heads/ratchet"
        ):
            raise SetupError("A branch named `ratchet` leaves no room for `ratchet/<run>`. Rename it.")
        earlier, base, metric = store.runs(), self.base or repository.head(), settings.metric
        name = self._free_name(project, repository, {run.name.casefold() for run in earlier})
        run = RunRow(
            name=name, metric=metric.name, goal=metric.goal, base=base, settings=settings.model_dump()
        )
        tree = repository.text("rev-parse", f"{base}^{{tree}}")
        store.add_run(run, ExperimentRow(run=name, id=0, hypothesis="baseline", commit=base, tree=tree))
        return run

    def _free_name(self, project: Project, repository: Repository, taken: set[str]) -> str:
        def free(name: str) -> bool:
            refs = (f"refs/heads/ratchet/{name}", experiment_ref(name, 0).removesuffix("/0"))
            used = name.casefold() in taken or project.folder(name).path.exists()
            return not used and not repository.text("for-each-ref", "--count=1", *refs)

        if self.name is None:
            today = f"{_MONTHS[time.localtime().tm_mon - 1]}{time.localtime().tm_mday}"
            return next(filter(free, (f"{today}-{n}" if n > 1 else today for n in itertools.count(1))))
        if not free(check_run_name(self.name)):
            raise SetupError(f"The name {self.name} is taken by a run, a branch or a folder. Choose another.")
        return self.name


def drop(project: Project, store: Store, run: str) -> None:
    """Delete a run that never got its baseline."""
    remove(project.folder(run).path)
    store.drop_run(run)


def stored_settings(run: RunRow) -> Settings:
    return validate(run.settings, f"The stored settings of {run.name}")


def changed_keys(run: RunRow, settings: Settings) -> list[str]:
    """Return the settings that define the metric, and have changed since the run began."""
    before = stored_settings(run).metric_definition()
    return [key for key, value in settings.metric_definition().items() if before[key] != value]


def check_frozen(run: RunRow, settings: Settings) -> None:
    """Raise SetupError if these settings would measure something else than the run has measured."""
    if keys := changed_keys(run, settings):
        raise SetupError(
            f"{', '.join(f'`{key}`' for key in keys)} changed since the run {run.name} began, so its numbers "
            "would not compare. Change it back, or start another run with `ratchet run --new`."
        )
