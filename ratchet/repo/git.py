"""Reads and writes the user's repository. It writes only objects and refs: no index, work tree or setting.

It calls git's plumbing, since GitPython's higher layers do not fit. Their objects are not safe between threads,
they commit through an index, and their command wrapper drops the output's last newline.
"""

import io
import math
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, BinaryIO, Self

from ratchet.cancel import Cancel
from ratchet.errors import SetupError
from ratchet.records import Change, Edit, File
from ratchet.repo import locks
from ratchet.repo.files import Entry, Listing
from ratchet.repo.process import GitBusy as GitBusy
from ratchet.repo.process import GitError as GitError
from ratchet.repo.process import GitProcess, GitProcesses, send

# With these, git streams a large blob and maps little of its pack at a time.
_STREAMING = ("core.bigFileThreshold=8m", "core.packedGitWindowSize=8m", "core.packedGitLimit=64m")
_RETRY_PAUSES = (0.05, 0.3, 1.0)
_GC_WAIT_SECONDS = 2.0
_WRITE_SECONDS = 60.0  # a write holds one change, so one that takes this long hangs
_DISK_FULL = ("No space left on device", "quota exceeded", "Out of diskspace", "File too large")
_CHANGES_REMEMBERED = 64

_ChangedEntry = tuple[str, Entry | None, Entry | None]  # a path, before and after a commit


class CommandFailed(GitError):
    """A git command ended with an exit code that its caller did not expect."""

    def __init__(self, arguments: Sequence[str], process: GitProcess, errors: bytes) -> None:
        self.code: int = process.returncode
        self.pid: int = process.pid
        self.errors = errors.decode(errors="replace").strip()
        why = self.errors or f"it ended with code {self.code}"
        super().__init__(f"`git {' '.join(arguments[:3])}` failed: {why}")


@dataclass(frozen=True)
class Commit:
    """A commit's id, the id of its tree, and every file in that tree."""

    sha: str
    tree: str
    files: Listing


def experiment_ref(run: str, experiment: int) -> str:
    """Names the ref that keeps an experiment's commit from being collected as garbage."""
    return f"refs/ratchet/{run}/{experiment}"


def versions_ref(run: str) -> str:
    """Names the folder of refs for the commits that a repair, a carry or a keep has replaced."""
    return f"refs/ratchet-versions/{run}"


class Repository:
    """The git repository of one checkout. Any thread may use it.

    Once `cancel` is set, a call that has to wait for git raises Cancelled within about two seconds.
    """

    def __init__(self, root: Path, cancel: Cancel | None = None) -> None:
        self.root = root
        self.cancel = cancel or Cancel()
        self._processes = GitProcesses(root, self.cancel)
        if not (root / ".git").exists():
            raise SetupError(f"{root} is not in a git repository. Run `git init` and commit your files.")
        self._reading = threading.Lock()
        self._reader: GitProcess = None
        self._disk_was_full = False
        self._lately_changed: dict[str, list[_ChangedEntry]] = {}  # by commit, to save starting git for it
        self.git_dir = (root / self.text("rev-parse", "--git-common-dir")).resolve()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_reader()

    def run(
        self,
        *arguments: str,
        stdin: bytes | IO[bytes] = b"",
        ok: tuple[int, ...] = (0,),
        limit: float = math.inf,
    ) -> bytes:
        """Runs a git command for at most `limit` seconds and returns its output. `ok` has the good exit codes."""
        process = self._processes.start(arguments, subprocess.PIPE if isinstance(stdin, bytes) else stdin)
        with self._processes.watch(process, limit=limit):
            output, errors = process.communicate(stdin if isinstance(stdin, bytes) else None)
        if process.returncode not in ok:
            self._processes.check_folder()
            raise CommandFailed(arguments, process, errors)
        return bytes(output)

    def stream(self, *arguments: str, into: BinaryIO) -> None:
        """Runs a git command and writes its output to a file, without holding it in memory."""
        process = self._processes.start(arguments, subprocess.DEVNULL)
        with self._processes.watch(process), ThreadPoolExecutor(1) as thread:
            errors = thread.submit(process.stderr.read)
            with process.stdout:
                shutil.copyfileobj(process.stdout, into)
            process.proc.wait()
        if process.returncode:
            raise CommandFailed(arguments, process, errors.result())

    def text(self, *arguments: str, ok: tuple[int, ...] = (0,)) -> str:
        """Runs a git command and returns its output as text, without the last newline."""
        return os.fsdecode(self.run(*arguments, ok=ok)).rstrip("\n")

    def names(self, *arguments: str) -> list[str]:
        """Runs a git command that was given -z, and returns the fields of its output."""
        return os.fsdecode(self.run(*arguments)).split("\0")[:-1]

    def resolve(self, revision: str) -> str | None:
        """Returns the id of the commit that `revision` names, or None if there is no such commit."""
        return self.text("rev-parse", "-q", "--verify", f"{revision}^{{commit}}", ok=(0, 1)) or None

    def head(self) -> str:
        if sha := self.resolve("HEAD"):
            return sha
        raise SetupError("The repository has no commit yet. Run `git add -A && git commit`, then try again.")

    def user(self) -> str | None:
        """Returns the user as `Name <address>`, if git has been told who that is and need not guess."""
        ident = self.text("-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT", ok=(0, 128))
        return ident.rsplit(" ", 2)[0] or None

    def load(self, sha: str) -> Commit:
        """Lists the files of a commit, without reading their content."""
        try:
            lines = self.names("ls-tree", "-rz", sha)
        except CommandFailed:
            self.fetch_missing(sha)  # names the cause if this is a partial clone that is offline
            raise
        files = {}
        for line in lines:
            about, _, path = line.partition("\t")
            mode, _, blob = about.split()
            files[path] = Entry(int(mode, 8), blob)
        return Commit(sha, self.text("rev-parse", f"{sha}^{{tree}}"), files)

    def sizes(self, blobs: Iterable[str]) -> dict[str, int]:
        """Returns the size in bytes of each of these blobs that the repository has."""
        asked = "".join(f"{blob}\n" for blob in blobs).encode()
        answers = self.run("cat-file", "--buffer", "--batch-check=%(objectname) %(objectsize)", stdin=asked)
        lines = map(str.split, answers.decode().splitlines())
        return {blob: int(size) for blob, size in lines if size.isdigit()}

    def fetch_missing(self, sha: str) -> None:
        """Fetches at once all the files of a commit that a partial clone lacks. Git would fetch them one by one."""
        failure = "the remote did not send them"
        for remote in self._promisor_remotes():
            if not (missing := self._missing_objects(sha)):
                return
            options = ("--no-tags", "--no-write-fetch-head", "--recurse-submodules=no", "--filter=blob:none")
            fetch = ("-c", "fetch.negotiationAlgorithm=noop", "fetch", "--quiet", *options, "--stdin", remote)
            try:
                self.run(*fetch, stdin="".join(f"{name}\n" for name in missing).encode())
            except CommandFailed as error:
                failure = error.errors.partition("\n")[0]
        if self._promisor_remotes() and (missing := self._missing_objects(sha)):
            raise SetupError(
                f"This is a partial clone that lacks {len(missing)} of the files of commit {sha[:7]}, and they "
                f"could not be fetched ({failure}). Run again when the remote can be reached, or use a full clone."
            )

    def _promisor_remotes(self) -> list[str]:
        """Names the remotes from which a partial clone gets what it lacks. A full clone has none."""
        found = self.text("config", "--type=bool", "--get-regexp", r"^remote\..*\.promisor$", ok=(0, 1))
        older = self.text("config", "extensions.partialClone", ok=(0, 1)).split()
        return list(dict.fromkeys([*re.findall(r"(?m)^remote\.(.+)\.promisor true$", found), *older]))

    def _missing_objects(self, sha: str) -> list[str]:
        listed = self.text("rev-list", "--objects", "--no-object-names", "--missing=print", "--no-walk", sha)
        return [line[1:] for line in listed.splitlines() if line.startswith("?")]

    def copy(self, blob: str, into: BinaryIO) -> None:
        """Writes the content of a blob to a file, a megabyte at a time."""
        began = time.monotonic()
        with self._reading:
            if not self._reader:
                settings = (part for setting in _STREAMING for part in ("-c", setting))
                self._reader = self._processes.start((*settings, "cat-file", "--batch"), subprocess.PIPE)
            try:
                with self._processes.watch(self._reader, began=began):
                    whole = _copy_blob(self._reader, blob, into)
                if not whole:
                    raise self._unreadable(blob)
            except BaseException:
                self._close_reader()  # the rest of this blob would be taken for the next one
                raise

    def _unreadable(self, blob: str) -> GitError:
        self._processes.check_folder()
        if remotes := self._promisor_remotes():
            return GitError(
                f"This is a partial clone that lacks the object {blob}, and git could not fetch it. "
                f"Try again when the remote `{remotes[0]}` can be reached."
            )
        return GitError(f"git cannot read the object {blob}. Run `git fsck`.")

    def _close_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            send(reader, signal.SIGKILL)
            reader.proc.wait()
            for pipe in (reader.stdin, reader.stdout, reader.stderr):
                with suppress(BrokenPipeError):
                    pipe.close()

    def read(self, entry: Entry | None) -> File | None:
        """Reads a whole file into memory. Use `copy` for one that may be large."""
        if entry is None:
            return None
        if not isinstance(entry.content, str):
            content = entry.content
            return File(content if isinstance(content, bytes) else content.read_bytes(), entry.mode)
        self.copy(entry.content, data := io.BytesIO())
        return File(data.getvalue(), entry.mode)

    def change(self, sha: str) -> Change:
        """Returns the change that a commit made to its parent."""
        sides = self._lately_changed.get(sha) or self._changed_entries(sha)
        return tuple(Edit(path, self.read(before), self.read(after)) for path, before, after in sides)

    def _changed_entries(self, sha: str) -> list[_ChangedEntry]:
        fields = self.names("diff-tree", "-r", "-z", "--no-renames", "--no-commit-id", sha)
        found = []
        for about, path in zip(fields[::2], fields[1::2], strict=True):
            modes, blobs = about[1:].split()[:2], about.split()[2:4]
            before, after = (
                Entry(int(m, 8), b) if int(m) else None for m, b in zip(modes, blobs, strict=True)
            )
            found.append((path, before, after))
        return found

    def commit(
        self,
        parent: Commit,
        change: Change,
        message: str,
        ref: str,
        *also: tuple[str, str],
        author: str | None = None,
    ) -> Commit:
        """Commits a change on top of `parent` and points `ref` at it. `also` has more (ref, commit) pairs to set.

        It needs no index or identity, and runs no hook or signer. Without an `author`, ratchet is that.
        """
        written = [(edit.path, edit.after) for edit in change if edit.after]
        stream = [
            b"blob\nmark :%d\n%b" % (n, data_block(file.data)) for n, (_, file) in enumerate(written, 2)
        ]
        stream += [commit_header(ref, message, author), f"from {parent.sha}\n".encode()]
        stream += [b"D %b\n" % quoted(edit.path) for edit in change if not edit.after]
        stream += [
            b"M %o :%d %b\n" % (file.mode, n, quoted(path)) for n, (path, file) in enumerate(written, 2)
        ]
        stream += [b"\n", *(f"reset {name}\nfrom {sha}\n\n".encode() for name, sha in also), b'ls :1 ""\n']
        stream += [b"get-mark :%d\n" % n for n in range(1, len(written) + 2)]
        answer = self.write(
            "fast-import", "--quiet", "--force", "--done", stdin=b"".join([*stream, b"done\n"])
        )
        _, _, tree, sha, *blobs = answer.replace(b'""', b"").decode().split()
        files = dict(parent.files)
        for edit in change:
            files.pop(edit.path, None)
        files |= {path: Entry(file.mode, blob) for (path, file), blob in zip(written, blobs, strict=True)}
        sides = ((path, parent.files.get(path), files.get(path)) for path in sorted(e.path for e in change))
        latest = list(self._lately_changed.items())[-_CHANGES_REMEMBERED:]
        self._lately_changed = {**dict(latest), sha: [side for side in sides if side[1] != side[2]]}
        return Commit(sha, tree, files)

    def write(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """Runs a command that writes objects or refs, giving way to the user's own git commands.

        It tries for a few seconds. It then raises GitBusy if a later try may work, and GitError if not.
        """
        # Each try on a full disk leaves a temporary pack behind, so the next one waits until there is room.
        if self._disk_was_full and not self._has_room(len(stdin)):
            raise self._disk_full()
        self._disk_was_full = False
        pauses = list(_RETRY_PAUSES)
        while True:
            self._wait_for_gc()
            try:
                return self.run(*arguments, stdin=stdin, limit=_WRITE_SECONDS)
            except CommandFailed as error:
                with suppress(OSError):
                    (self.git_dir / f"fast_import_crash_{error.pid}").unlink()
                # Git gives no cause when it cannot write a ref, so the disk is asked as well.
                if any(words in error.errors for words in _DISK_FULL) or not self._has_room(0):
                    self._disk_was_full = True
                    raise self._disk_full() from error
                if pauses:
                    self.cancel.sleep(pauses.pop(0))
                    continue
                # Only a lock that has outlasted every pause can be stale, whatever its time says.
                held = locks.locks_named(error.errors)
                if [lock for lock in held if locks.remove_if_stale(lock, self.git_dir)]:
                    continue
                if reason := self._temporary_cause(error, held):
                    raise GitBusy(reason) from error
                raise

    def _temporary_cause(self, error: CommandFailed, held: list[Path]) -> str | None:
        """Explains a failed write if its cause may go away, and returns None otherwise."""
        if held:
            return f"git's lock {held[0]} is held. If no git command is running, delete it."
        if error.code < 0 or "cannot lock references" in error.errors:  # killed, or a reftable is locked
            return str(error)
        return None

    def _has_room(self, size: int) -> bool:
        self._processes.check_folder()
        return shutil.disk_usage(self.git_dir).free > size + 2**16

    def _disk_full(self) -> GitBusy:
        return GitBusy(f"The disk that holds {self.git_dir} is full. Free some space.")

    def _wait_for_gc(self) -> None:
        """Waits briefly for a `git gc` to end, since with `--prune=now` it deletes objects as they are written."""
        deadline = time.monotonic() + _GC_WAIT_SECONDS
        while reason := locks.running_gc(self.git_dir):
            if time.monotonic() > deadline:
                raise GitBusy(reason)
            self.cancel.sleep(0.005)


def _copy_blob(reader: GitProcess, blob: str, into: BinaryIO) -> bool:
    """Asks a `git cat-file --batch` for one blob, and says whether all of it came."""
    try:
        reader.stdin.write(f"{blob}\n".encode())
        reader.stdin.flush()
    except BrokenPipeError:
        return False
    header = reader.stdout.readline().split()
    if len(header) != 3:
        return False
    left = int(header[2])
    while left and (chunk := reader.stdout.read(min(left, 2**20))):
        into.write(chunk)
        left -= len(chunk)
    return bool(reader.stdout.read(1) == b"\n")


def commit_header(ref: str, message: str, author: str | None = None) -> bytes:
    """Begins a commit in a `git fast-import` stream. The commit is mark 1."""
    signature = (
        f"committer {author or 'ratchet <ratchet@localhost>'} {int(time.time())} {time.strftime('%z')}"
    )
    return os.fsencode(f"commit {ref}\nmark :1\n{signature}\n") + data_block(message.encode())


def data_block(data: bytes) -> bytes:
    """Frames content for a `git fast-import` stream."""
    return b"data %d\n%b\n" % (len(data), data)


def quoted(path: str) -> bytes:
    """Quotes a path for a `git fast-import` stream."""
    return b'"%b"' % os.fsencode(path).replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
