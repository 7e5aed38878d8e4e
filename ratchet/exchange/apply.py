"""Puts a run's keeps on a new branch from today's HEAD. No checkout, index or existing branch is touched."""

import os
import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import count

from ratchet import changes
from ratchet.errors import RatchetError, SetupError
from ratchet.exchange import messages
from ratchet.exchange.pieces import Piece, together, without_undone
from ratchet.project import Project
from ratchet.records import Change, File, Outcome
from ratchet.repo.files import Listing, below, changed
from ratchet.repo.git import Commit, Repository
from ratchet.store import Store
from ratchet.store.rows import RunRow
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

    def __str__(self) -> str:
        lines = [f"Skipped experiment {id}: HEAD has it already." for id in self.skipped]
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
        keeps = [Piece(rows[id], repository.change(str(rows[id].commit))) for id in ids + unproven]
        chosen = [keep.row.id for keep in keeps if not only or keep.row.id in only]
        # An undo that is not chosen must not cancel a keep that is, or HEAD would seem to have both.
        keeps = [keep for keep in keeps if keep.row.id in chosen or keep.row.undoes not in chosen]
        left = [keep for keep in keeps[_merged(repository, head, keeps) :] if keep.row.id in chosen]
        carried = _carry(repository, head.files, without_undone(left))
        taken = tuple(keep.row.id for keep in carried) if together(carried) else ()
        not_taken = [id for id in chosen if id not in taken]
        undone = {keep: id for id in not_taken if (keep := rows[id].undoes) and keep in not_taken}
        skipped = tuple(id for id in not_taken if id not in (*undone, *undone.values()))
        if not taken:
            return Applied(run, head.sha, head.sha, None, (), skipped, undone)
        commits = (
            [(together(carried), messages.for_squash(run, [keep.row for keep in carried]))]
            if squash
            else [(keep.change, messages.for_experiment(run, keep.row)) for keep in carried]
        )
        branch, tip = _publish(repository, head, commits, branch, run)
    return Applied(
        run, head.sha, tip, branch, taken, skipped, undone, tuple(id for id in unproven if id in taken)
    )


def _check_choice(run: RunRow, ids: list[int], only: Collection[int]) -> None:
    if not run.base:
        raise SetupError(f"{run.name} is an imported log, which has no commits. Pick another run with --run.")
    if unknown := sorted(set(only) - set(ids)):
        raise SetupError(
            f"Experiment {unknown[0]} is not a keep of {run.name}, nor promising. "
            "`ratchet log --outcome kept --outcome promising` lists those."
        )


def _merged(repository: Repository, head: Commit, keeps: list[Piece]) -> int:
    """How many of the first keeps HEAD has. One by one, those that a later keep overwrote would conflict."""
    outside = repository.text("rev-list", str(keeps[-1].row.commit), f"^{head.sha}").split() if keeps else []

    def in_head(path: str) -> File | None:
        return repository.read(head.files.get(path))

    for n in range(len(keeps), 0, -1):
        if keeps[n - 1].row.commit not in outside:
            return n
        if _effect(together(keeps[:n]), in_head) == () and not _lacks_an_undo(keeps[:n], in_head):
            return n
    return 0


def _lacks_an_undo(keeps: list[Piece], in_head: Callable[[str], File | None]) -> bool:
    """Check whether HEAD has a keep that these take out again. Their sum would not show it."""
    in_the_end = {edit.path: edit.after for keep in keeps for edit in keep.change}
    undos = (keep.change for keep in keeps if keep.row.undoes)
    return any(_effect(undo, in_head) and not _effect(undo, in_the_end.get) for undo in undos)


def _effect(change: Change, read: Callable[[str], File | None]) -> Change | None:
    """Return what a change would do to other files, or None if it conflicts with them."""
    try:
        return changes.rebase(change, read)
    except changes.Conflict:
        return None


def _carry(repository: Repository, files: Listing, keeps: list[Piece]) -> list[Piece]:
    """In memory, so that a conflict leaves nothing behind. Keeps that change nothing here are left out."""
    carried: list[Piece] = []
    for keep in keeps:
        try:
            change = changes.rebase(keep.change, lambda path: repository.read(files.get(path)))  # noqa: B023
            files = changed(files, change)
            for new in (edit.path for edit in change if not edit.before):
                if any(path != new and (below(path, (new,)) or below(new, (path,))) for path in files):
                    raise changes.Conflict(new)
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
