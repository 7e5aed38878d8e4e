"""Drafts the settings that follow from a project's kinds, and corrects them by trying them once."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from ratchet.behaviour.comparer import knowing_unit
from ratchet.config import Settings, validate
from ratchet.errors import Outage, RatchetError
from ratchet.evaluation.outputs import is_litter
from ratchet.project import is_foreign
from ratchet.reading.metrics import MetricReader, Unreadable
from ratchet.repo.files import below
from ratchet.repo.git import Repository
from ratchet.run import written
from ratchet.setup import links, sameness
from ratchet.setup.answers import Answers
from ratchet.setup.guess import filled, first
from ratchet.setup.kinds import TIMED_COMPILERS, recognise
from ratchet.setup.rehearsal import Rehearsal, Step, rehearse, telling_line
from ratchet.text import duration, one_line

_BUILD_SECONDS, _CHECK_SECONDS = 600.0, 120.0
_RUN_SECONDS, _RUN_SECONDS_FOR_NUMBERS = 120.0, 600.0  # the latter when the metric has yet to be chosen
_USUAL_TIMEOUT, _QUICK_SECONDS = 600.0, 15.0
_ANY_METRIC = {"name": "wall_seconds", "goal": "minimize"}
_SURE_OUTPUT = re.compile(r"outputs?|out|logs|lightning_logs|tb_logs|tensorboard|wandb|mlruns|multirun")
_MAYBE_OUTPUT = re.compile(r"results?|checkpoints?|ckpts?|models?|runs|saved\w*")


class Draft:
    """Holds the proposed settings. Commands are relative to the project's folder, and paths to the root."""

    def __init__(self, repository: Repository, answers: Answers, editable: Sequence[str]) -> None:
        """`editable` lists the editable files."""
        self._repository, self._answers, self._editable = repository, answers, editable
        self._folder = folder = answers.folder
        self.tracked = set(repository.names("ls-files", "-z"))
        kinds = recognise(folder, answers.values["run"])
        self.kinds = [kind for kind in kinds if any(re.search(kind.sources, path) for path in editable)]
        self.notes: list[str] = []
        self.prepared: list[str] = []  # files that an agent has written for the steps
        self.ran: Step | None = None
        self.sameness = sameness.Sameness({}, [])

        own_build, self.run = without_compiler(answers.values["run"])
        builder = next((kind for kind in self.kinds if first(kind.build, folder, answers.known)), None)
        given_build = answers.values.get("build") or own_build
        self.build = given_build or self.guess("build")
        self._build_is_guess, self._makes_modules = not given_build, bool(builder and builder.makes_modules)
        if own_build:
            self.notes.append(
                f"`run` is now `{self.run}`: compiling has moved to `build`, which is not timed."
            )
        self.cache = self._paths(first(builder.cache, folder, answers.known)) if builder else []
        self.env = dict(builder.env) if builder else {}
        self._build_tools = builder.build_tools if builder else None
        self._tools_note = ""
        self.setup = self.guess("setup")
        guesses = (guess for kind in self.kinds for guess in kind.checks)
        checks = (values[0] for guess in guesses if (values := guess.values(folder, answers.known)))
        self._other_checks = iter([check for check in checks if check != self.run])
        self.check = next(self._other_checks, None)

        self.link, self._left_out = links.find(repository, editable, self.run)
        self.link += [path for path in self._paths(self._all("link")) if path not in self.tracked]
        self.outputs = [*self._paths(self._all("outputs")), *self._untracked_folders(_SURE_OUTPUT)]

    def guess(self, key: str) -> str | None:
        """Return what the first kind that has a guess for this setting proposes."""
        return next(iter(self._all(key)), None)

    def table(self, metric: dict[str, Any]) -> dict[str, Any]:
        """Return the settings as they would stand in ratchet.toml."""

        def command(text: str | None) -> str | None:
            return text and self._folder.command(text)

        steps = {
            "setup": command(self.setup),
            "build": command(self.build),
            "cache": self.cache if self.build else [],
            "checks": [command(self.check)] if self.check else [],
            "run": command(self.run),
            "outputs": sorted(set(self.outputs)),
            "env": self.env,
        }
        if self.ran and not self.ran.failure and 3 * self.ran.seconds > _USUAL_TIMEOUT:
            steps["timeout"] = f"{round(3 * self.ran.seconds / 60)}m"
        table = {"editable": self._answers.editable, "link": sorted(self.link), "metric": metric}
        return {key: value for key, value in table.items() if value} | {
            "evaluate": {key: value for key, value in steps.items() if value}
        }

    @property
    def needed(self) -> list[str]:
        """List the files that the steps are known to need from the commit: editable ones, and those they name."""
        commands = filter(None, (self.build, self.check, self.run))
        named = {path for command in commands for path in self._folder.named_by(command)}
        needed = named.intersection(self._folder.repository_files) - set(self.link) - self._written
        return sorted({*needed, *self._editable, *self.prepared})

    @property
    def left_out(self) -> list[str]:
        """List the untracked things that the copies lack, and that no step makes."""
        made = (
            *self.link,
            *self.cache,
            *self.needed,
            *(path.partition("/")[0] for path in self.prepared),
            *self._written,
            *(name.rstrip("/") for name in self.outputs),
        )
        if (self._folder.root / "runs").is_dir() and not is_foreign(self._folder.root / "runs"):
            made += ("runs",)
        return [name for name in self._left_out if not below(name, made) and not is_litter(name)]

    def try_out(self, say: Callable[[str], None]) -> None:
        """Run the steps once, leave out the guesses that fail, and see what `run` prints and writes."""
        say("Trying the steps once, in a private copy. Ctrl-C skips that.")
        try:
            while not self._try_with_setup(say):
                pass
        except KeyboardInterrupt:
            self.notes.append("Not every step was tried.")

    def _try_with_setup(self, say: Callable[[str], None]) -> bool:
        """Try all steps. Returns False if `setup` or `env` has changed meanwhile, so that they have to start again."""
        if self.setup:
            say(f"    {one_line(self.setup, 100)}")
        try:
            with rehearse(self._repository, self._settings(), self.needed) as rehearsal:
                return self._try_steps(rehearsal, say)
        except (RatchetError, Outage) as error:
            if not self.setup:
                self.notes.append(f"The steps could not be tried: {one_line(str(error))}")
                return True
            self.notes.append(
                f"There is no `setup`, because `{self.setup}` failed: {telling_line(str(error))}"
            )
            self.setup = None
            return False

    def _try_steps(self, rehearsal: Rehearsal, say: Callable[[str], None]) -> bool:
        def step(command: str, seconds: float) -> Step:
            say(f"    {one_line(command, 100)}")
            return rehearsal.step(self._folder.command(command), seconds)

        built = step(self.build, _BUILD_SECONDS) if self.build else None
        if built and built.failure and self._build_tools:
            self._tools_note = f"`setup` installs the build's tools, since without them it {built.failure}."
            self.notes.append(self._tools_note)
            known = self._answers.known | {"build": self.build or ""}
            self.setup, self.build = (filled(template, known) for template in self._build_tools)
            self._build_tools = None
            return False
        self.ran = ran = step(
            self.run, _RUN_SECONDS if "metric" in self._answers.values else _RUN_SECONDS_FOR_NUMBERS
        )
        if self._adds_src(ran):
            return False
        if built:
            self._correct_build(built, ran)
        found = written.outputs(ran.written, self.tracked)
        self.outputs = [*found, *(self.outputs if ran.failure else ())]
        if ran.timed_out:
            self.notes.append(
                f"The command {ran.failure}, and was stopped. "
                f"If it needs over {duration(_USUAL_TIMEOUT)}, set `evaluate.timeout`."
            )
        elif ran.failure:
            self.notes.append(f"Warning: The command {ran.failure}. {ran.advice}".strip())
        while self.check and (checked := step(self.check, _CHECK_SECONDS)).failure:
            if self._adds_src(checked):
                return False
            if checked.timed_out:
                self.notes.append(
                    f"The check {checked.failure}. It runs for every candidate, so consider a quicker one."
                )
                break
            self.notes.append(
                f"`{self.check}` is not in `checks`, because it {checked.failure}. {checked.advice}".strip()
            )
            self.check = next(self._other_checks, None)
        self._try_comparing(rehearsal, ran, say)
        return True

    def _adds_src(self, step: Step) -> bool:
        """Put src/ on Python's path if the step failed for lack of a package there, and say whether it did."""
        missing = re.findall(r"No module named '(\w+)'", step.output) if step.failure else []
        found = any(f"src/{name}/__init__.py" in self._folder.files for name in missing)
        if adds := found and "PYTHONPATH" not in self.env:
            self.env["PYTHONPATH"] = "src"
        return adds

    def with_unit(self, metric: dict[str, Any]) -> Settings:
        """Return the settings for this metric, which count as timed if `run` has printed it as a time."""
        metric = metric | {"combine": "geomean"} if "*" in metric["name"].split(".") else metric
        settings, unit = validate(self.table(metric) | {"runs_dir": ".ratchet"}, "The answers"), ""
        (reader := MetricReader([metric["name"]], None, settings.metric.combine)).feed(
            self.ran.output.encode() if self.ran else b""
        )
        with suppress(Unreadable):
            unit = reader.read(metric["name"]).unit
        return knowing_unit(settings, unit)

    def _try_comparing(self, rehearsal: Rehearsal, ran: Step, say: Callable[[str], None]) -> None:
        """Find out how behaviour can be compared, if the metric is, or may turn out to be, a time or a memory."""
        name = self._answers.values.get("metric")
        settings = self.with_unit(_ANY_METRIC | ({"name": name} if name else {}))
        if not ran.failure and settings.compares_run and (name or ran.seconds < _QUICK_SECONDS):
            say("    the same again, to see what can be compared")
            self.sameness = sameness.propose(settings, rehearsal.side(ran), self._editable)

    def _correct_build(self, built: Step, ran: Step) -> None:
        if built.failure and self._build_is_guess and not built.timed_out and not ran.failure:
            self.notes.append(
                f"There is no `build`: the command works without `{self.build}`, which {built.failure}."
            )
            self.build = None
            if self._tools_note in self.notes:
                self.notes.remove(self._tools_note)
                self.setup = self.guess("setup")
        elif built.failure:
            self.notes.append(f"Warning: `build` {built.failure}. {built.advice}".strip())
        elif self._makes_modules:
            self.build = " && ".join([self.build or "", *self._tests_for_modules(built)])
        # A member of a workspace builds into the workspace's folder.
        made = {str(folder) for path in built.written for folder in PurePosixPath(path).parents}
        for index, name in enumerate(self.cache):
            places = (each.prefix + PurePosixPath(name).name for each in self._folder.upwards())
            self.cache[index] = next(filter(made.__contains__, places), name)

    def _tests_for_modules(self, built: Step) -> Iterator[str]:
        """Yield a command for each extension module that fails if the build has left it out."""
        for path in sorted(built.written):
            name = os.path.relpath(path, self._folder.prefix or ".")
            if (module := re.fullmatch(r"(?!build/)(.*/)?([^/.]+)\.[^/]*so", name)) is not None:
                yield f"ls {shlex.quote((module[1] or '') + module[2])}.*so"

    def _settings(self) -> Settings:
        """Return settings for the rehearsal, in whose copy the checkout's folders for output exist, empty."""
        table = self.table(_ANY_METRIC)
        table["evaluate"]["outputs"] = [*self.outputs, *self._untracked_folders(_MAYBE_OUTPUT)]
        return validate(table | {"runs_dir": ".ratchet"}, "The answers")

    @property
    def _written(self) -> set[str]:
        return set(self.ran.written) - self.tracked if self.ran else set()

    def _untracked_folders(self, names: re.Pattern[str]) -> list[str]:
        folders = self._paths(
            [
                path.name
                for path in self._folder.path.iterdir()
                if path.is_dir() and names.fullmatch(path.name)
            ]
        )
        used = (*self.tracked, *self.link, *self._editable)
        return [f"{name}/" for name in sorted(folders) if not any(below(path, (name,)) for path in used)]

    def _all(self, key: str) -> list[str]:
        guesses = tuple(guess for kind in self.kinds for guess in getattr(kind, key))
        return first(guesses, self._folder, self._answers.known)

    def _paths(self, names: Sequence[str]) -> list[str]:
        return [self._folder.prefix + name for name in names]


def without_compiler(run: str) -> tuple[str | None, str]:
    """Split a command that compiles and then runs into a `build` and a `run`. Any other gets no `build`."""
    for pattern, build, rest in TIMED_COMPILERS:
        if match := re.fullmatch(pattern, run):
            return match.expand(build).rstrip("& "), match.expand(rest)
    return None, run
