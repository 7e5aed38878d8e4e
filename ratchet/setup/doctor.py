"""Checks the whole set-up before a night is spent on it. It records no run, and makes no branch or ref."""

from collections.abc import Iterator
from contextlib import contextmanager

from ratchet import sandbox
from ratchet.agents.choice import Choice
from ratchet.config import Settings
from ratchet.errors import Cancelled, Exhausted, RatchetError, SetupError
from ratchet.project import Project
from ratchet.records import ExampleSet
from ratchet.repo.git import Repository
from ratchet.run import baseline, checkout, pitfalls, weaknesses
from ratchet.run.options import RunOptions, check_frozen
from ratchet.run.repo_lock import lock_repository
from ratchet.run.wiring import Runtime, open_scratch_runtime
from ratchet.services.budget import Limits
from ratchet.services.pool import own_level
from ratchet.setup import checks, edits, planted, start_up, tunable
from ratchet.setup.checks import Check
from ratchet.setup.screen import Screen
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow, RunRow
from ratchet.views.screen import seed_lines


class Doctor:
    """A check that fails leaves out only those that depend on it."""

    def __init__(self, project: Project, agent: str | None, screen: Screen) -> None:
        self._project, self._options = project, RunOptions(no_limit=True, agent=agent)
        self._screen = screen
        self._failed: list[Check] = []

    def examine(self) -> list[Check]:
        """Returns the checks that failed."""
        with self._checking("git"), Repository(self._project.root) as repository:
            head = repository.head()
            if repository.resolve("refs/heads/ratchet"):
                raise SetupError("A branch named `ratchet` leaves no room for `ratchet/<run>`. Rename it.")
            self._say(Check("git", "ok", f"{repository.text('--version')}; HEAD is {head[:7]}."))
            with self._checking("settings"):
                settings = self._options.settings(self._project)
                method = self._project.method(settings)
                self._say(
                    Check(
                        "settings",
                        "ok",
                        f"{self._project.settings_file.name} and {settings.program} are valid.",
                    )
                )
                self._left_out(repository, settings, head)
                self._in_scratch(settings, method, head)
        return self._failed

    def _left_out(self, repository: Repository, settings: Settings, head: str) -> None:
        run = _current_run(self._project)
        for warning in checkout.left_out(self._project, settings, repository, (run and run.base) or head):
            self._say(Check("checkout", "warning", warning))
        try:
            if run:
                check_frozen(run, settings)
        except SetupError as error:
            self._say(Check("settings", "warning", str(error)))

    def _in_scratch(self, settings: Settings, method: str, head: str) -> None:
        choice = None
        with self._checking("agent"):
            choice = self._options.agent_for(settings)
            self._say(Check("agent", "ok", choice.explanation))
        with self._checking("sandbox"):
            level = own_level(settings)
            if level is not sandbox.Level.NONE and not settings.evaluate.launch:
                self._say(Check("sandbox", "ok", f"The steps run confined, by {level}."))
            with (
                self._checking("baseline"),
                lock_repository(self._project, "doctor") as lock,
                open_scratch_runtime(lock, head, settings, self._screen, waits_out_outages=False) as runtime,
            ):
                runtime.budget.set_limits(Limits(usd=settings.budget.usd))
                self._try_steps(runtime)
                if choice and not runtime.control.stop.is_set():
                    for check in tunable.tuner_checks(runtime, choice, method):
                        self._say(check)
                    self._try_agent(runtime, choice, method)

    def _try_steps(self, runtime: Runtime) -> None:
        baseline.build_pool(runtime)
        for check in (*checks.launched_slots(runtime), *checks.editable(runtime)):
            self._say(check)
        self._warn(pitfalls.before_baseline(runtime))
        with runtime.activities.start(0, runtime.control.stop, background=True) as activity:
            self._say(checks.baseline_runs(runtime, activity))
            self._warn(pitfalls.after_baseline(runtime))
            with self._checking("same"):
                for check in planted.checks(runtime, activity):
                    self._say(check)
            self._say(checks.pairing(runtime) or checks.noise(runtime))
            for check in start_up.check(runtime, activity):
                self._say(check)
            if examples := runtime.journal.run.examples:
                self._say(Check("examples", "ok", str(ExampleSet(**examples))))
            for check in _weaknesses(runtime):
                self._say(check)
            with self._checking("edits"):
                for check in edits.check(runtime, activity):
                    self._say(check)

    def _try_agent(self, runtime: Runtime, choice: Choice, method: str) -> None:
        runtime.journal.begin(ExperimentRow(run=runtime.journal.run.name, id=1))
        with (
            self._checking("agent"),
            runtime.activities.start(1, runtime.control.stop, background=True) as activity,
        ):
            self._say(checks.agent_edits(runtime, activity, choice, method))
            with self._checking("night"):
                self._say(checks.night(runtime, runtime.journal.row(1)))

    @contextmanager
    def _checking(self, name: str) -> Iterator[None]:
        try:
            yield
        except RatchetError as error:
            self._say(Check(name, "failed", str(error), error.exit_code))
        except Exhausted as error:
            self._say(Check(name, "failed", str(error), SetupError.exit_code))
        except Cancelled:
            self._say(Check(name, "failed", "Stopped before the checks were complete.", 1))

    def _warn(self, found: Iterator[tuple[str, str]]) -> None:
        for name, warning in found:
            self._say(Check(name, "warning", warning))

    def _say(self, check: Check) -> None:
        if check.verdict == "failed":
            self._failed.append(check)
        self._screen.show(check)


def _current_run(project: Project) -> RunRow | None:
    if not project.database.exists():
        return None
    with Store(project.database) as store:
        return next((run for run in reversed(store.runs()) if run.base), None)


def _weaknesses(runtime: Runtime) -> Iterator[Check]:
    weaknesses.note(runtime)
    found = dict(runtime.journal.run.weaknesses)
    seeds, luck = runtime.journal.run.seeds, found.pop("seed", None)
    said = " ".join(seed_lines(seeds["varied"], seeds["fixed"], 40))
    if luck:
        yield Check("seed", "warning", f"{luck} {said}".strip())
    elif not runtime.ledger.noise.exact:
        named = said or f"The steps name {weaknesses.SEED}, and the result differs from seed to seed."
        yield Check("seed", "ok", named)
    elif said:
        yield Check("seed", "ok", said)
    if unconfined := found.pop("unconfined", None):
        steps = runtime.settings.value.evaluate
        remedy = (
            "Install bubblewrap where the slots are"
            if steps.launch or steps.ray
            else sandbox.how_to_confine()
        )
        yield Check("sandbox", "warning", f'{unconfined} {remedy}, and leave `sandbox.level` at "auto".')
    yield from (Check("trust", "warning", text) for text in found.values())
