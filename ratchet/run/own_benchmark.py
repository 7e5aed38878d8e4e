"""Brings a run's benchmark to commits that lack it, such as those of an upstream branch."""

import os
import re

from ratchet.config import Settings
from ratchet.project import Project
from ratchet.records import Edit
from ratchet.repo.files import SUBMODULE, below
from ratchet.repo.git import Repository
from ratchet.repo.scope import Scope


def added_to(
    project: Project, settings: Settings, base: str, before: str, after: str
) -> tuple[str, str, list[str]]:
    """Return both commits with what the run's `base` measures by, and the paths of that. No ref keeps them.

    That is each fixed file which the base has changed since it parted from `before`, and each file which is
    missing although the base added it or a step names it.
    """
    steps, scope = settings.evaluate, Scope(project, settings)
    commands = " ".join(filter(None, (steps.setup, steps.build, *steps.checks, steps.run, steps.score)))
    named = {os.path.normpath(word) for word in re.findall(r"[\w./@+-]+", commands)}
    with Repository(project.root) as repository:
        fork = repository.text("merge-base", base, before, ok=(0, 1))
        shared = repository.load(fork).files if fork else {}
        sides = repository.load(before), repository.load(after)
        theirs = {**sides[0].files, **sides[1].files}
        change = tuple(
            Edit(path, None, repository.read(entry))
            for path, entry in repository.load(base).files.items()
            if entry.mode != SUBMODULE
            and entry != theirs.get(path)
            and (
                entry != shared.get(path) and not scope.may_edit(path)
                if path in theirs
                else path not in shared or path in named
            )
            and not below(path, tuple(settings.link))
        )
        if not change:
            return before, after, []
        ref = f"refs/ratchet-apply/{os.getpid()}"
        try:
            first, second = (
                repository.commit(side, change, "Add the benchmark\n", ref).sha for side in sides
            )
        finally:
            repository.write("update-ref", "-d", ref)
    return first, second, [edit.path for edit in change]
