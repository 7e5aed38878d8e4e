"""What a copy holds, for each kind of process."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ratchet.config import Settings
from ratchet.errors import SetupError
from ratchet.project import Project
from ratchet.repo.files import FOLDER, SUBMODULE, Entry, Listing, below, empty, walk
from ratchet.repo.git import Commit, Repository
from ratchet.repo.scope import Scope

_LFS_POINTER = re.compile(rb"version \S*git-lfs\S*\noid sha256:([0-9a-f]{64})\n")


class Layout:
    """Only editable files differ between the commits of a run, so the rest is worked out once."""

    def __init__(self, project: Project, settings: Settings, repository: Repository, base: Commit) -> None:
        self._folder = empty(project.work / "content")
        links = tuple(settings.link)
        tracked = {path: entry for path, entry in base.files.items() if not below(path, links)}
        expanded = self._expand(repository, tracked)
        replaced = [path for path, entry in tracked.items() if expanded.get(path) is not entry]
        self.scope = scope = Scope(project, settings, replaced)
        untracked = dict(_untracked_hidden(project.root, scope, (*links, *scope.runs)))
        hidden = {path for path in expanded if scope.is_hidden(path)}

        self.whole: Listing = untracked | expanded  # for `setup`
        self.fixed: Listing = {
            p: entry for p, entry in self.whole.items() if not scope.may_edit(p)
        }  # `score`
        self._shared = {p: entry for p, entry in self.fixed.items() if p in expanded and p not in hidden}
        self._unchanging = (base.files.keys() - tracked.keys()) | self.fixed.keys() | set(replaced)

    def editable(self, commit: Commit) -> dict[str, Entry]:
        return {path: entry for path, entry in commit.files.items() if path not in self._unchanging}

    def visible(self, commit: Commit) -> dict[str, Entry]:
        """For agents, `build`, `checks` and `run`."""
        return self._shared | self.editable(commit)

    def _expand(self, repository: Repository, files: Listing, *, nested: bool = False) -> dict[str, Entry]:
        """The files as a checkout shows them: with submodules, and through filters such as LFS."""
        expanded = dict(files)
        filtered = _filtered(repository, files)
        for path, entry in files.items():
            if entry.mode == SUBMODULE:
                inner = self._submodule(repository.root / path, str(entry.content))
                expanded |= {f"{path}/{name}": found for name, found in inner.items()}
                expanded[path] = Entry(FOLDER, b"")
            elif path in filtered:
                expanded[path] = Entry(entry.mode, self._smudged(repository, path, entry))
            elif nested and (file := repository.read(entry)):
                expanded[path] = Entry(entry.mode, self._keep(file.data))
        return expanded

    def _submodule(self, root: Path, sha: str) -> Listing:
        if not (root / ".git").exists():
            return {}
        with Repository(root) as repository:
            if not repository.resolve(sha):
                raise SetupError(f"The submodule {root} lacks commit {sha[:7]}. Run `git submodule update`.")
            return self._expand(repository, repository.load(sha).files, nested=True)

    def _smudged(self, repository: Repository, path: str, entry: Entry) -> Path:
        """LFS content is taken where it lies: it may not fit in memory, and its filter may be set to skip it."""
        stored = repository.read(entry)
        if pointer := _LFS_POINTER.match(stored.data if stored else b""):
            oid = pointer[1].decode()
            if (content := repository.git_dir / "lfs" / "objects" / oid[:2] / oid[2:4] / oid).is_file():
                return content
        return self._keep(repository.run("cat-file", "--filters", f"--path={path}", str(entry.content)))

    def _keep(self, content: bytes) -> Path:
        path = self._folder / os.urandom(12).hex()
        path.write_bytes(content)
        return path


def _filtered(repository: Repository, files: Listing) -> set[str]:
    if not any(path.endswith(".gitattributes") for path in files):
        return set()
    paths = b"".join(os.fsencode(path) + b"\0" for path in files)
    fields = os.fsdecode(repository.run("check-attr", "-z", "--stdin", "filter", stdin=paths)).split("\0")
    drivers = dict(zip(fields[::3], fields[2::3], strict=False))
    smudging = {
        driver
        for driver in set(drivers.values()) - {"unspecified", "unset"}
        for key in ("smudge", "process")
        if repository.text("config", f"filter.{driver}.{key}", ok=(0, 1)) not in ("", "cat")
    }
    return {path for path, driver in drivers.items() if driver in smudging}


def _untracked_hidden(root: Path, scope: Scope, skip: tuple[str, ...]) -> Iterator[tuple[str, Entry]]:
    for name in scope.find_hidden(root, skip=skip):
        real = (root / name).resolve()
        for path, entry in walk(real.parent, real.name):
            if entry.mode != FOLDER and "__pycache__" not in path:
                yield name + path.removeprefix(real.name), entry
