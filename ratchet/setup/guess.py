"""Defines the form in which `kinds.py` describes a kind of project, and works out what a description proposes."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ratchet.setup.folder import Folder

_MOST_FILES = 200  # that one guess reads


@dataclass(frozen=True)
class Guess:
    """Proposes `value` wherever its conditions hold, which are regular expressions.

    In `value` and `holds`, `{file}` is the file that matched, and `{python}` is the project's interpreter.
    Any other `{name}` is a named group of a condition.
    """

    value: str
    file: str = ""  # a path in the project's folder
    holds: str = ""  # some text in that file
    run: str = ""  # a part of the command that measures
    section: str = ""  # the Markdown heading under which `holds` looks
    unless: str = ""  # a path that must not exist

    def values(self, folder: Folder, known: Mapping[str, str]) -> list[str]:
        """List the value for each match. `known` has `run` and `python` as far as they are known."""
        return list(dict.fromkeys(filled(self.value, groups) for groups in self._matches(folder, known)))

    def _matches(self, folder: Folder, known: Mapping[str, str]) -> Iterator[dict[str, str]]:
        command = re.search(self.run, known.get("run", ""))
        if not command or (self.unless and (folder.path / self.unless).exists()):
            return
        groups = {**known, **command.groupdict("")}
        if not self.file:
            yield groups
            return
        paths = [match for name in folder.files if (match := re.fullmatch(self.file, name))]
        holds = filled(self.holds, {name: re.escape(text) for name, text in groups.items()})
        for path in paths[:_MOST_FILES]:
            text = self._under_heading(folder.text(path[0])) if holds else ""
            for found in re.finditer(holds, text, re.MULTILINE):
                yield {**groups, "file": path[0], **path.groupdict(""), **found.groupdict("")}

    def _under_heading(self, text: str) -> str:
        if not self.section:
            return text
        found = re.search(rf"(?ims)^#+ *{self.section}.*?(?=^##? |\Z)", text)
        return found[0] if found else ""


Guesses = tuple[Guess, ...]


@dataclass(frozen=True)
class Kind:
    """Describes one kind of project. For each setting, the first of its guesses that holds is proposed."""

    name: str
    marks: Guesses  # all of these hold in a project of this kind
    sources: str = ""  # its steps are proposed only if the path of an editable file matches this
    editable: Guesses = ()
    run: Guesses = ()
    metric: Guesses = ()
    program: Guesses = ()
    setup: Guesses = ()
    build: Guesses = ()
    cache: Guesses = ()
    checks: Guesses = ()  # here the first that also passes
    link: Guesses = ()
    outputs: Guesses = ()
    profile: Guesses = ()
    env: Mapping[str, str] = field(default_factory=dict)
    makes_modules: bool = False  # its build may leave out a module that does not compile, and still succeed
    build_tools: tuple[str, str] | None = (
        None  # if the build fails: a `setup` that installs its tools, and a new `build`
    )
    task: tuple[str, ...] = ()  # a YAML file, and the keys in it under which the task is described


def mark(file: str, holds: str = "") -> Guess:
    """Make the condition that a project has such a file."""
    return Guess("{file}", file, holds)


def first(guesses: Guesses, folder: Folder, known: Mapping[str, str]) -> list[str]:
    """Return the values of the first guess that holds, or none."""
    return next(filter(None, (guess.values(folder, known) for guess in guesses)), [])


def filled(template: str, groups: Mapping[str, str]) -> str:
    """Put in the value of each `{name}` that is known, and leave all other braces."""
    return re.sub(r"\{(\w+)\}", lambda name: groups.get(name[1], name[0]), template)
