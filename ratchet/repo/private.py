"""Makes the `.git` of a command agent's workspace: one commit, and no object that the agent may not see."""

import os
import re
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from ratchet.records import REGULAR
from ratchet.repo.files import Entry, Listing, empty, remove
from ratchet.repo.git import CommandFailed, GitBusy, Repository, commit_header, quoted

_CONFIG = b"""[core]
repositoryformatversion = 0
[user]
name = agent
email = agent@localhost
[commit]
gpgsign = false
"""
_FIXED_FILES = {"HEAD": b"ref: refs/heads/main\n", "config": _CONFIG}


class PrivateGit:
    """Lists the files of that `.git`. They join the workspace's listing, so a reset restores them too."""

    def __init__(self, repository: Repository, folder: Path) -> None:
        self._repository = repository
        self._folder = folder
        self._lock = threading.Lock()
        self._first: tuple[Listing, str, Listing] | None = None
        self._latest: tuple[str, Listing] = ("", {})

    def entries(self, tree: str, files: Listing, beside: Iterable[str]) -> Listing:
        """Lists a `.git` whose one commit holds `files`. `beside` names what else is in the workspace.

        That git ignores what `beside` names, and also submodules, filtered files and large files.
        """
        with self._lock:
            if self._latest[0] != tree:
                blobs = {path: entry for path, entry in files.items() if isinstance(entry.content, str)}
                ignored = _exclusions({*beside, *(files.keys() - blobs.keys())})
                try:
                    self._latest = (tree, {**self._entries(blobs), ".git/info/exclude": ignored})
                except CommandFailed as error:  # mostly a full disk, which git reports in many ways
                    raise GitBusy(f"The agent's git could not be made. Is the disk full? {error}") from error
            return self._latest[1]

    def _entries(self, files: Listing) -> Listing:
        """Packs the first tree whole, and each later one as a small pack beside it."""
        folder = empty(self._folder / ("later" if self._first else "first"))
        (folder / "refs").mkdir()
        (folder / "objects" / "info").mkdir(parents=True)
        for name, content in _FIXED_FILES.items():
            (folder / name).write_bytes(content)
        if self._first:
            (folder / "objects/info/alternates").write_bytes(os.fsencode(self._folder / "first/objects"))
        tree = self._commit(folder, files)
        self._repository.run(f"--git-dir={folder}", "-c", "core.splitIndex=false", "read-tree", "main")
        small = (*_FIXED_FILES, "index", "refs/heads/main")
        entries = {f".git/{name}": Entry(REGULAR, (folder / name).read_bytes()) for name in small}
        packs = {
            f".git/objects/pack/{pack.name}": Entry(REGULAR, pack.read_bytes() if self._first else pack)
            for pack in folder.glob("objects/pack/*")
        }
        if self._first:
            remove(folder)
        self._first = self._first or (files, tree, packs)
        return {**entries, **self._first[2], **packs}

    def _commit(self, folder: Path, files: Listing) -> str:
        """Commits the files in the git folder `folder`, and returns the id of their tree."""
        before, tree, _ = self._first or ({}, "", {})
        with tempfile.TemporaryFile(dir=folder) as stream:
            stream.write(commit_header("refs/heads/main", "The best so far\n"))
            stream.write(f'M 040000 {tree} ""\n'.encode() if tree else b"")
            stream.writelines(b"D %b\n" % quoted(path) for path in before.keys() - files.keys())
            for path, entry in files.items():
                if before.get(path) != entry:
                    stream.write(b"M %o inline %b\n" % (entry.mode, quoted(path)))
                    self._write_blob(str(entry.content), stream)
            stream.write(b'\nls :1 ""\n')
            stream.seek(0)
            quickly = ("-c", "fastimport.unpackLimit=0", "-c", "pack.compression=1", "-c", "core.fsync=none")
            answer = self._repository.run(
                f"--git-dir={folder}", *quickly, "fast-import", "--quiet", stdin=stream
            )
        return answer.split()[2].decode()

    def _write_blob(self, blob: str, stream: BinaryIO) -> None:
        """Streams a blob as a data block. Its length comes first, so that is filled in afterwards."""
        header = stream.tell()
        stream.write(b"data %020d\n" % 0)
        start = stream.tell()
        self._repository.copy(blob, stream)
        end = stream.tell()
        stream.seek(header)
        stream.write(b"data %020d\n" % (end - start))
        stream.seek(end)
        stream.write(b"\n")


def _exclusions(paths: set[str]) -> Entry:
    """Makes a `.git/info/exclude` that ignores these paths."""
    topmost = (path for path in sorted(paths) if paths.isdisjoint(map(str, Path(path).parents)))
    lines = ("/" + re.sub(r"[][*?\\\s]", "?", path) + "\n" for path in topmost)
    return Entry(REGULAR, os.fsencode("".join(lines)))
