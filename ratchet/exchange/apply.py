"""Puts a run's keeps on a new branch from today's HEAD. No checkout, index or existing branch is touched."""

import os
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import count

from ratchet import changes
from ratchet.errors import RatchetError, SetupError
from ratchet.exchange import messages
from ratchet.experiment import pieces
from ratchet.experiment.pieces import Piece, together
from ratchet.project import Project
from ratchet.records import Change, Outcome
from ratchet.repo.files import below
from ratchet.repo.git import Commit, Repository
from ratchet.run.catching_up import catch_up
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow, RunRow
from ratchet.text import counted, one_line
from ratchet.views.runs import staircase


@dataclass(frozen=True)
class Applied:
    run: RunRow
    head: str
    tip: str
    branch: str | None  # None when HEAD has every keep already
    taken: tuple[int, ...]
    skipped: tuple[int, ...]
    undone: Mapping[int, int] = field(default_factory=dict)  # keeps that were left out, with their undos
    unproven: tuple[int, ...] = ()  # the promising changes among those that were taken
    reverted: tuple[int, ...] = ()  # those of the skipped that HEAD had, and has taken back
    dropped: Mapping[int, str] = field(default_factory=dict)  # changes that HEAD has, with its commits

    def __str__(self) -> str:
        lines = [
            f"Skipped experiment {id}: "
            + (
                "HEAD had it, and a later commit took it back."
                if id in self.reverted
                else "HEAD has it already."
            )
            for id in self.skipped
        ]
        lines += [
            f"Experiment {id} was dropped, but HEAD has it from the commit {sha[:12]}. Take it out there."
            for id, sha in self.dropped.items()
        ]
        lines += [
            f"Left out experiment {id}: experiment {undo} undid it." for id, undo in self.undone.items()
        ]
        if self.branch:
            noun = "change" if self.unproven else "keep"
            keeps = f"{counted(len(self.taken), noun)} ({', '.join(map(str, self.taken))})"
            lines.append(f"The branch {self.branch} has {keeps} on top of HEAD ({self.head[:7]}).")
            lines += [f"Experiment {id} is only promising: its gain is unproven." for id in self.unproven]
            lines.append(f"To take it: git merge {shlex.quote(self.branch)}")
        else:
            lines.append("Nothing to apply." if lines else f"{self.run.name} has no keeps to apply.")
        return "\n".join(lines)


def apply(
    project: Project, name: str | None, only: Collection[int], squash: bool, branch: str | None
) -> Applied:
    catch_up(project, name)
    with Store(project.database) as store:
        run = store.run(name)
        ids = [step.id for step in staircase(store, run) if step.outcome == Outcome.KEPT]
        unproven = [row.id for row in store.promising(run.name) if row.id in only]
        rows = {row.id: row for row in store.experiments(run.name)}
    _check_choice(run, ids + unproven, only)
    with Repository(project.root) as repository:
        if branch is not None and repository.text("check-ref-format", "--branch", branch, ok=(0, 128)) != (
            branch or None
        ):
            raise SetupError(f"{branch!r} cannot name a branch. Use letters, digits, dashes and slashes.")
        head = repository.load(repository.head())
        keeps, promising = (
            [Piece(rows[id], repository.change(str(rows[id].commit))) for id in each]
            for each in (ids, unproven)
        )
        chosen = [id for id in ids + unproven if not only or id in only]
        read = changes.Tree(head.files, repository.read).read
        # An undo that is not chosen must not cancel a keep that is, or HEAD would seem to have both.
        keeps = [keep for keep in keeps if keep.row.id in chosen or keep.row.undoes not in chosen]
        held = pieces.held(repository, head, run, keeps)
        lacking = pieces.lacking(keeps, read)
        held |= {keep for id in lacking if (keep := rows[id].undoes)}  # to lack an undo is to have its keep
        held |= set(pieces.in_history(repository, head, run, [one.row for one in promising]))
        cancelled = {
            keep for id in set(chosen) - held if (keep := rows[id].undoes) and keep in set(ids) - held
        }
        left = pieces.without_undone(keeps, cancelled) + promising
        carried = _carry(repository, head, [one for one in left if one.row.id in set(chosen) - held])
        taken = tuple(keep.row.id for keep in carried) if together(carried) else ()
        not_taken = [id for id in chosen if id not in taken]
        undone = {keep: id for id in not_taken if (keep := rows[id].undoes) and keep in not_taken}
        skipped = tuple(id for id in not_taken if id not in (*undone, *undone.values()))
        reverted = tuple(id for id in lacking if id in skipped and id in held)
        dropped = _dropped_but_held(repository, head, run, rows.values())
        if not taken:
            return Applied(run, head.sha, head.sha, None, (), skipped, undone, (), reverted, dropped)
        commits = (
            [(together(carried), messages.for_squash(run, [keep.row for keep in carried]))]
            if squash
            else [(keep.change, messages.for_experiment(run, keep.row)) for keep in carried]
        )
        branch, tip = _publish(repository, head, commits, branch, run)
    still_unproven = tuple(id for id in unproven if id in taken)
    return Applied(run, head.sha, tip, branch, taken, skipped, undone, still_unproven, reverted, dropped)


def _check_choice(run: RunRow, ids: list[int], only: Collection[int]) -> None:
    if not run.base:
        raise SetupError(f"{run.name} is an imported log, which has no commits. Pick another run with --run.")
    if unknown := sorted(set(only) - set(ids)):
        raise SetupError(
            f"Experiment {unknown[0]} is not a keep of {run.name}, nor promising. "
            "`ratchet log --outcome kept --outcome promising` lists those."
        )


def _dropped_but_held(
    repository: Repository, head: Commit, run: RunRow, rows: Collection[ExperimentRow]
) -> dict[int, str]:
    """Find the changes that HEAD took while they were promising, and that the run has dropped since."""
    dropped = {row.id: row for row in rows if row.outcome == Outcome.DROPPED and row.commit}
    read = changes.Tree(head.files, repository.read).read
    return {
        id: sha
        for id, sha in pieces.in_history(repository, head, run, list(dropped.values())).items()
        if pieces.effect(repository.change(str(dropped[id].commit)), read) == ()
    }


def _carry(repository: Repository, head: Commit, keeps: list[Piece]) -> list[Piece]:
    """In memory, so that a conflict leaves nothing behind. Keeps that change nothing here are left out."""
    tree, carried = changes.Tree(head.files, repository.read), []
    for keep in keeps:
        try:
            change = tree.take(keep.change)
        except changes.Conflict as conflict:
            others = ",".join(str(other.row.id) for other in keeps if other is not keep)
            advice = f"Leave it out with `--only {others}`" if others else "Pick others with --only"
            raise RatchetError(
                f"Experiment {keep.row.id} ({one_line(keep.row.hypothesis, 60)}) conflicts in "
                f"{one_line(str(conflict))} with HEAD, or needs a keep that was left out. No branch was made. "
                f"{advice}, or merge it yourself: `git cherry-pick {str(keep.row.commit)[:12]}`."
            ) from conflict
        if change:
            carried.append(Piece(keep.row, change))
    return carried


def _publish(
    repository: Repository, head: Commit, commits: list[tuple[Change, str]], branch: str | None, run: RunRow
) -> tuple[str, str]:
    """The branch and its tip. One that holds this very result already is used again, so that it can be verified."""
    scratch, tip = f"refs/ratchet-apply/{os.getpid()}", head
    defaults = (f"ratchet-applied/{run.name}" + (f"-{n}" if n > 1 else "") for n in count(1))
    author = repository.user()
    try:
        for change, message in commits:
            tip = repository.commit(tip, change, message, scratch, author=author)
        for name in [branch] if branch else defaults:
            if not (there := repository.resolve(f"refs/heads/{name}")):
                _check_room(repository, name)
                repository.run("update-ref", f"refs/heads/{name}", tip.sha, "")
                return name, tip.sha
            same_start = repository.resolve(f"{there}~{len(commits)}") == head.sha
            if same_start and repository.text("rev-parse", f"{there}^{{tree}}") == tip.tree:
                return name, there
    finally:
        repository.write("update-ref", "-d", scratch)
    raise SetupError(f"The branch {branch} exists already. Choose another with --branch.")


def _check_room(repository: Repository, name: str) -> None:
    """git cannot have both `a` and `a/b`."""
    for other in repository.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").splitlines():
        if below(name, (other,)) or below(other, (name,)):
            raise SetupError(f"The branch {other} leaves no room for {name}. Choose another with --branch.")
