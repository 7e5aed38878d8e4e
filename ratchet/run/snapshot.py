"""Reads the change that a person wants tried, from their checkout or a commit. It writes to neither."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from ratchet.config import Settings
from ratchet.errors import SetupError
from ratchet.project import Project
from ratchet.records import REGULAR, SYMLINK, Edit
from ratchet.repo.files import FOLDER, SUBMODULE, Entry, Listing, entry_of
from ratchet.repo.git import Commit, Repository
from ratchet.repo.scope import Scope
from ratchet.run.checkout import uncommitted
from ratchet.services.workspaces import CHANGE_BYTES, CHANGE_FILES
from ratchet.store.rows import SubmissionRow
from ratchet.text import counted, one_line

_REF = "refs/ratchet-submitted"  # keeps the latest snapshot from `git gc` until an experiment has it
_UNDER_WAY = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


@dataclass(frozen=True)
class Snapshot:
    submission: SubmissionRow  # it belongs to no run yet
    base: str  # where a run should start, so that it lacks the change


def take(
    project: Project, settings: Settings, repository: Repository, rev: str | None, text: str
) -> Snapshot:
    """Store the change of the commit `rev`, or else the uncommitted one, as a commit that no branch has."""
    head = repository.head()
    if rev is None:
        _check_not_merging(repository)
        parent, base = repository.load(head), head
        files = _in_checkout(project, repository, parent, uncommitted(project, settings, repository))
        if not files:
            raise SetupError(
                "There are no uncommitted changes to try. Edit a file, or name a commit: `ratchet try HEAD`."
            )
        first = next(iter(files))
        title = f"Edit {first}" + (f" and {counted(len(files) - 1, 'other file')}" if len(files) > 1 else "")
    else:
        parent, commit = _parent_and_commit(repository, rev)
        paths = sorted(parent.files.keys() | commit.files.keys())
        files = {p: commit.files.get(p) for p in paths if parent.files.get(p) != commit.files.get(p)}
        in_head = not repository.text("rev-list", "-1", commit.sha, f"^{head}")
        base = parent.sha if in_head else head
        title = repository.text("log", "-1", "--no-show-signature", "--format=%s", commit.sha)
    submission = SubmissionRow(run="", hypothesis=one_line(text or title) or "(no hypothesis)")
    if objection := _objection(Scope(project, settings), repository, parent.files, files):
        return Snapshot(submission.changed(objection=objection), base)
    change = tuple(
        Edit(path, repository.read(parent.files.get(path)), repository.read(_stored(repository, path, entry)))
        for path, entry in files.items()
    )
    made = repository.commit(parent, change, f"{submission.hypothesis}\n", _REF)
    return Snapshot(submission.changed(commit=made.sha), base)


def _check_not_merging(repository: Repository) -> None:
    """Refuse a checkout in which git has stopped half-way, since its files are nobody's change."""
    own_folder = repository.root / repository.text("rev-parse", "--git-dir")
    if unmerged := repository.names("ls-files", "-z", "--unmerged"):
        path = one_line(unmerged[0].partition("\t")[2])
        raise SetupError(
            f"{path} has a conflict that is not resolved. Finish or abort what `git status` shows."
        )
    for name, command in _UNDER_WAY.items():
        if (own_folder / name).exists():
            raise SetupError(f"A `git {command}` is under way. Finish it or abort it, then try again.")


def _parent_and_commit(repository: Repository, rev: str) -> tuple[Commit, Commit]:
    if rev.startswith(("-", "^")) or not (sha := repository.resolve(rev)):
        raise SetupError(f'{rev!r} names no commit. To describe a change, use `ratchet try -m "TEXT"`.')
    if not (parent := repository.resolve(f"{sha}^")):
        raise SetupError(f"{rev} has no parent here, so it has no change to try. Name a later commit.")
    return repository.load(parent), repository.load(sha)


def _in_checkout(
    project: Project, repository: Repository, head: Commit, paths: Sequence[str]
) -> dict[str, Entry | None]:
    """Describe what these paths hold now, with None for a file that is gone."""
    trusts_modes = repository.text("config", "--type=bool", "core.fileMode", ok=(0, 1)) != "false"
    files: dict[str, Entry | None] = {}
    for path in sorted(paths):
        entry, before = entry_of(project.root / path), head.files.get(path)
        if entry and entry.mode == FOLDER:
            entry = Entry(SUBMODULE, b"") if (project.root / path / ".git").exists() else None
        elif entry and entry.mode != SYMLINK and not trusts_modes:
            entry = entry._replace(mode=before.mode if before else REGULAR)
        if entry or before:
            files[path] = entry
    return files


def _objection(
    scope: Scope, repository: Repository, before: Listing, after: dict[str, Entry | None]
) -> str | None:
    """Apply the gates that need no content, so that a file which may be large or secret is never read."""
    entries = {path: entry for path, entry in after.items() if entry}
    links = [path for path, entry in entries.items() if entry.mode == SYMLINK]
    if violation := scope.path_violation(list(after), links):
        return violation
    for path in after:
        if any(entry and entry.mode == SUBMODULE for entry in (before.get(path), after[path])):
            return f"it changes {path}, which is a repository of its own"
    contents = [entry.content for entry in entries.values()]
    size = sum(repository.sizes(blob for blob in contents if isinstance(blob, str)).values())
    size += sum(os.path.getsize(file) for file in contents if isinstance(file, os.PathLike))
    if len(after) > CHANGE_FILES or size > CHANGE_BYTES:
        return f"the change is over the limit of {CHANGE_FILES} files or {CHANGE_BYTES >> 20} MB"
    return None


def _stored(repository: Repository, path: str, entry: Entry | None) -> Entry | None:
    """Return a file of the checkout as `git add` would store it, such as with other line ends."""
    if entry is None or isinstance(entry.content, str):
        return entry
    return Entry(entry.mode, repository.write("hash-object", "-w", "--", path).decode().strip())
