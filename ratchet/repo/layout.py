"""Works out which files a copy holds for each kind of step."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ratchet.config import Settings
from ratchet.errors import SetupError
from ratchet.project import Project
from ratchet.repo import history
from ratchet.repo.files import FOLDER, SUBMODULE, Entry, Listing, below, empty, walk
from ratchet.repo.git import Commit, Repository
from ratchet.repo.scope import Scope

_LFS_POINTER = re.compile(rb"version \S*git-lfs\S*\noid sha256:([0-9a-f]{64})\n")
_LFS_POINTER_BYTES = 1024
LARGE_BYTES = 32 * 2**20  # more than a change may hold, so only the base commit brings such files


class Layout:
    """Lists the files for the copies of one run: `whole` for `setup`, `fixed` for `score`, `visible` for the rest.

    Only editable files differ between the commits of a run, so the rest is worked out once.
    A large file is taken out of git once, and every copy is made from that one file.
    """

    def __init__(self, project: Project, settings: Settings, repository: Repository, base: Commit) -> None:
        self._folder = empty(project.work / "content")
        self._cancel = repository.cancel
        links = tuple(settings.link)
        tracked = {path: entry for path, entry in base.files.items() if not below(path, links)}
        repository.fetch_missing(base.sha)
        sizes = _blob_sizes(repository, tracked)
        expanded = self._expand(repository, tracked, sizes)
        replaced = [path for path, entry in tracked.items() if expanded.get(path) is not entry]
        large = {
            blob for entry in expanded.values() if sizes.get(blob := str(entry.content), 0) > LARGE_BYTES
        }
        self._large: dict[object, Path] = {blob: self._extract(repository, blob) for blob in large}
        expanded = self._with_large_files(expanded)
        submodules = [path for path, entry in tracked.items() if entry.mode == SUBMODULE]
        self.scope = scope = Scope(project, settings, replaced, submodules)
        untracked = dict(_untracked_hidden(project.root, scope, (*links, *scope.runs)))
        hidden = {path for path in expanded if scope.is_hidden(path)}

        self.whole: Listing = untracked | expanded
        self.fixed: Listing = {p: entry for p, entry in self.whole.items() if not scope.may_edit(p)}
        if settings.evaluate.setup or settings.evaluate.build:
            self.whole = {**self.whole, **history.stand_in(repository, base.sha, self._folder / "history")}
        self._shared = {p: entry for p, entry in self.fixed.items() if p in expanded and p not in hidden}
        self._unchanging = (base.files.keys() - tracked.keys()) | self.fixed.keys() | set(replaced)

    def editable(self, commit: Commit) -> dict[str, Entry]:
        """Lists the files of a commit that an agent may change."""
        files = {path: entry for path, entry in commit.files.items() if path not in self._unchanging}
        return self._with_large_files(files)

    def visible(self, commit: Commit) -> dict[str, Entry]:
        """Lists the files that agents, `build`, `checks` and `run` see: all but the hidden ones."""
        return self._shared | self.editable(commit)

    def _with_large_files(self, files: dict[str, Entry]) -> dict[str, Entry]:
        """Points the entries of large blobs at their extracted files."""
        if not self._large:
            return files
        return {
            path: Entry(entry.mode, self._large[entry.content]) if entry.content in self._large else entry
            for path, entry in files.items()
        }

    def _expand(
        self, repository: Repository, files: Listing, sizes: dict[str, int], *, nested: bool = False
    ) -> dict[str, Entry]:
        """Lists the files as a checkout shows them: with submodules, and through filters such as LFS."""
        expanded = dict(files)
        filtered = _filtered(repository, files)
        for path, entry in files.items():
            blob = str(entry.content)
            if entry.mode == SUBMODULE:
                inner = self._submodule(repository.root / path, blob)
                expanded |= {f"{path}/{name}": found for name, found in inner.items()}
                expanded[path] = Entry(FOLDER, b"")
            elif path in filtered:
                lfs = _lfs_content(repository, entry) if sizes.get(blob, 0) < _LFS_POINTER_BYTES else None
                expanded[path] = Entry(entry.mode, lfs or self._extract(repository, blob, filtered_as=path))
            elif nested:
                expanded[path] = Entry(entry.mode, self._extract(repository, blob))
        return expanded

    def _submodule(self, root: Path, sha: str) -> Listing:
        if not (root / ".git").exists():
            return {}
        with Repository(root, self._cancel) as repository:
            if not repository.resolve(sha):
                raise SetupError(f"The submodule {root} lacks commit {sha[:7]}. Run `git submodule update`.")
            files = repository.load(sha).files
            repository.fetch_missing(sha)
            return self._expand(repository, files, _blob_sizes(repository, files), nested=True)

    def _extract(self, repository: Repository, blob: str, filtered_as: str | None = None) -> Path:
        """Streams a blob into a new file, through the filters of the path `filtered_as` if that is given."""
        path = self._folder / os.urandom(12).hex()
        with path.open("wb") as file:
            if filtered_as:
                repository.stream("cat-file", "--filters", f"--path={filtered_as}", blob, into=file)
            else:
                repository.copy(blob, file)
        return path


def _blob_sizes(repository: Repository, files: Listing) -> dict[str, int]:
    return repository.sizes(str(entry.content) for entry in files.values() if entry.mode != SUBMODULE)


def _lfs_content(repository: Repository, entry: Entry) -> Path | None:
    """Finds the file that an LFS pointer stands for. LFS's filter is not asked, as it may be set to skip it."""
    stored = repository.read(entry)
    if pointer := _LFS_POINTER.match(stored.data if stored else b""):
        oid = pointer[1].decode()
        if (content := repository.git_dir / "lfs" / "objects" / oid[:2] / oid[2:4] / oid).is_file():
            return content
    return None


def _filtered(repository: Repository, files: Listing) -> set[str]:
    """Finds the files that a checkout would pass through a filter."""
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
    """Lists the hidden files in the checkout, which `setup` and `score` get even if git does not track them."""
    for name in scope.find_hidden(root, skip=skip):
        real = (root / name).resolve()
        for path, entry in walk(real.parent, real.name):
            if entry.mode != FOLDER and "__pycache__" not in path:
                yield name + path.removeprefix(real.name), entry
