"""Gets the four answers that `init` needs: from a flag, from the person, or as a guess."""

import os
import re
import shlex
import shutil
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from ratchet.errors import SetupError
from ratchet.reading.listing import Offered
from ratchet.repo.scope import editable_spec
from ratchet.run.pitfalls import OF_WHOLE_COMMAND, is_environment
from ratchet.setup import karpathy, measuring
from ratchet.setup.folder import Folder
from ratchet.setup.guess import first
from ratchet.setup.kinds import recognise
from ratchet.text import number, one_line, some

QUESTIONS = {
    "editable": "Which files or folders may the agent edit? Separate them with commas",
    "run": "Which command measures the code?",
    "metric": "Which number counts? Give the name that the command prints, or wall_seconds or peak_memory_mb",
    "goal": "Should it go down or up?",
}
_MOST_OFFERED = 20
_GOALS = {"minimize": ("minim", "low"), "maximize": ("maxim", "high")}


class Ask(Protocol):
    """Asks the person the question with this key. An empty reply takes the guess, if there is one."""

    def __call__(self, key: str, guess: str | None) -> str: ...


class Answers:
    """Holds the answers so far, and knows which were guessed. Without `ask`, a missing one is an error."""

    def __init__(self, here: Folder, given: Mapping[str, Any], ask: Ask | None) -> None:
        """`here` is the folder that `init` was started in."""
        self.here, self._ask = here, ask
        self.values: dict[str, Any] = dict(given)
        self.guessed: list[str] = []
        self.measuring: list[str] = []  # files that a guess of `editable` has left out
        self.folder = working_folder(here, given)
        if karpathy.matches(self.folder.path):
            self.values = {**karpathy.ANSWERS, **given}
        self._editable_from = here if "editable" in given else self.folder

    def settle_command(self) -> None:
        """Settle `editable` and `run`, and with them the folder in which the command runs."""
        guesses = {key: self._guess(key) for key in QUESTIONS if key not in self.values}
        missing = [key for key, guess in guesses.items() if not guess]
        if missing and not self._ask and missing[0] not in ("metric", "goal"):
            raise _no_terminal(missing)
        if missing == ["goal"] and not self._ask and not self._stated_goal():
            raise _no_terminal(missing)
        for key in ("editable", "run"):
            self._settle(key, self._guess(key))
        if "editable" in self.guessed:
            self._leave_out_measuring()
        if "run" not in self.guessed:
            self.folder = working_folder(self.here, self.values)

    def settle_metric(self, offer: str) -> None:
        """Settle `metric` and `goal`. `offer` says what came of trying the command."""
        guess = self._guess("metric")
        if not (self._ask or guess or "metric" in self.values):
            missing = [key for key in ("metric", "goal") if key not in self.values]
            raise _no_terminal(missing, offer)
        self._settle("metric", guess)
        goal = self._stated_goal()
        if not (self._ask or goal or "goal" in self.values):
            raise _no_terminal(["goal"])
        self._settle("goal", goal)

    @property
    def editable(self) -> list[str]:
        """Return the anchored patterns."""
        return self._editable_from.patterns(self.values["editable"])

    @property
    def known(self) -> dict[str, str]:
        """Return what a guess may refer to."""
        run = self.values.get("run", "")
        return {
            "run": run,
            "python": _python(self.folder, run),
            "build_requires": _build_requires(self.folder),
        }

    def _leave_out_measuring(self) -> None:
        """Take the benchmark and its input out of a guess, or shrinking them would pass for a gain."""
        files = list(filter(editable_spec(self.editable).match_file, self.folder.repository_files))
        self.measuring = measuring.find(self.folder, self.values["run"], files)
        if files and self.measuring == sorted(files):
            raise SetupError(f"{some(files)} would be editable, and does the measuring. Give --editable.")
        self.values["editable"] = [
            *self.values["editable"],
            *(f"!{self.folder.root / path}" for path in self.measuring),
        ]

    def _stated_goal(self) -> str | None:
        """Return the goal that the method states for the metric, if it states one and no other."""
        name = re.escape(self.values.get("metric") or self._guess("metric") or "")
        text = "\n".join(map(self.folder.text, ("program.md", "autoresearch.md")))
        sentences = re.split(r"\n|(?<=\.) (?!(?i:lower|higher) is better)", text)
        about = " ".join(one for one in sentences if re.search(rf"(?<!\w){name}(?!\w)", one))
        goals = [
            goal
            for goal, (verb, word) in _GOALS.items()
            if re.search(rf"(?i){word}er is better|({word}est|{verb}i[sz]e)( the)? +[`*]*{name}(?!\w)", about)
        ]
        return goals[0] if len(goals) == 1 else None

    def _guess(self, key: str) -> str | None:
        if key == "goal" or key in self.values:
            return None
        for kind in recognise(self.folder):
            values = first(getattr(kind, key), self.folder, self.known)
            if key == "editable":
                values = [
                    text for text in values if any(map(self.folder.matches, self.folder.patterns([text])))
                ]
            if values:
                return ", ".join(values) if key == "editable" else values[0]
        return None

    def _settle(self, key: str, guess: str | None) -> None:
        if key not in self.values:
            text = self._ask(key, guess).strip() if self._ask else guess
            self.values[key] = [text] if key == "editable" else text
            if text == guess:
                self.guessed.append(key)


def working_folder(here: Folder, answers: Mapping[str, Any]) -> Folder:
    """Find the folder that the command is meant for, from `here` up to the root, by the files that the answers name."""
    folders = here.upwards()
    run = answers.get("run", "")
    most = max(len(folder.named_by(run)) for folder in folders)
    folders = [folder for folder in folders if len(folder.named_by(run)) == most]
    editable = [text for text in answers.get("editable", ()) if not os.path.isabs(text)]
    if editable and not any(pattern.startswith(f"/{here.prefix}") for pattern in here.patterns(editable)):
        return folders[0] if most else folders[-1]
    if (
        any(text.startswith(here.prefix) and not (here.path / text).exists() for text in editable)
        and not most
    ):
        return folders[-1]
    return folders[0] if most else next(filter(recognise, folders), folders[0])


def describe(offered: Sequence[Offered]) -> str:
    """List the numbers that can be the metric."""
    values = [f"{one_line(each.name, 80)}: {number(each.value)} {each.unit}" for each in offered]
    lines = [
        f"    {value:36} {one_line(each.source, 70) if each.source != each.name else ''}".rstrip()
        for value, each in zip(values, offered, strict=True)
    ]
    more = [f"    and {len(lines) - _MOST_OFFERED} earlier ones"] if len(lines) > _MOST_OFFERED else []
    own = f"ratchet itself measures {', '.join(OF_WHOLE_COMMAND)}."
    if not lines:
        return f"The command printed no number under a name, as in `loss: 0.5`. {own}"
    return "\n".join(["The command printed these numbers:", *lines[-_MOST_OFFERED:], *more, own])


def _python(folder: Folder, run: str) -> str:
    """Choose the interpreter: the command's own, the active one, that of an environment nearby, or PATH's."""
    if own := re.search(r"(?:^|[\s;&|(])(\S*python[\d.]*)\s", run):
        return f"uv run {own[1]}" if "uv run " in run else own[1]
    active = Path(os.environ.get("VIRTUAL_ENV") or os.devnull)
    near = (path for each in folder.upwards() for path in sorted(each.path.iterdir()))
    for path in (active, *near):
        if path.is_relative_to(folder.root) and os.access(path, os.X_OK) and is_environment(path):
            return shlex.quote(os.path.relpath(path / "bin" / "python", folder.path))
    return "python" if shutil.which("python") else "python3"


def _build_requires(folder: Folder) -> str:
    """Return the packages that build a Python project, as words for a shell."""
    try:
        return shlex.join(tomllib.loads(folder.text("pyproject.toml"))["build-system"]["requires"])
    except (tomllib.TOMLDecodeError, LookupError, TypeError):
        return "setuptools"


def _no_terminal(missing: Sequence[str], more: str = "") -> SetupError:
    example = "For example: ratchet init --editable train.py --run 'python train.py' --metric val_loss --goal minimize"
    flags = ", ".join(f"--{key}" for key in missing)
    return SetupError(f"There is no terminal to ask on, so give {flags}. {more or example}")
