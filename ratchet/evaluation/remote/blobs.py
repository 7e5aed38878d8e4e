"""Sends the content of files to a worker, each blob only once."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ratchet.repo.files import Blobs, Entry, Listing

BATCH_BYTES = 8 * 2**20


class Piece(NamedTuple):
    """Holds a part of a blob on its way to a worker."""

    blob: str
    data: bytes
    last: bool


class Sender:
    """Reads blobs on the daemon's side, to be sent to workers.

    A file that git does not store as it is (LFS, untracked) gets an id that is computed as git's are.
    """

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._ids: dict[Path, str] = {}
        self._files: dict[str, Path] = {}

    def portable(self, files: Listing) -> dict[str, Entry]:
        """Return the listing with a blob id in place of each path on this machine."""
        return {
            path: entry._replace(content=self._id(entry.content))
            if isinstance(entry.content, Path)
            else entry
            for path, entry in files.items()
        }

    def batches(self, blobs: Iterable[str]) -> Iterator[list[Piece]]:
        """Yield the blobs' content in batches.

        Small blobs share a batch and large ones span several, which bounds the memory used at both ends.
        """
        batch, size = [], 0
        for blob in blobs:
            for piece in self._pieces(blob):
                batch.append(piece)
                if (size := size + len(piece.data)) >= BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
        if batch:
            yield batch

    def _id(self, path: Path) -> str:
        if path not in self._ids:
            blob = _digest(path, "sha256")
            self._files[blob], self._ids[path] = path, blob
        return self._ids[path]

    def _pieces(self, blob: str) -> Iterator[Piece]:
        path = self._files.get(blob)
        with path.open("rb") if path else tempfile.SpooledTemporaryFile(BATCH_BYTES) as file:
            if not path:
                self._blobs.copy(blob, file)  # type: ignore[arg-type]
                file.seek(0)
            while len(data := file.read(BATCH_BYTES)) == BATCH_BYTES:
                yield Piece(blob, data, last=False)
            yield Piece(blob, data, last=True)


class BlobCache:
    """Stores blobs on a worker. The slots of a machine share `folder`, and each has its own `partial` file."""

    def __init__(self, folder: Path, partial: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._partial = folder, partial

    def lacking(self, blobs: Iterable[str]) -> list[str]:
        """Return the blobs that are missing, or are damaged, as they may be after a power cut."""
        self._partial.unlink(missing_ok=True)  # left by a transfer that was cancelled
        return [blob for blob in blobs if not self._holds(blob)]

    def receive(self, batch: list[Piece]) -> None:
        """Store a batch. A blob appears in the cache only when its last piece has arrived."""
        for piece in batch:
            with self._partial.open("ab") as file:
                file.write(piece.data)
            if piece.last:
                self._partial.replace(self._folder / piece.blob)

    def copy(self, blob: str, into: BinaryIO) -> None:
        with (self._folder / blob).open("rb") as file:
            shutil.copyfileobj(file, into)

    def _holds(self, blob: str) -> bool:
        path = self._folder / blob
        return path.exists() and _digest(path, "sha1" if len(blob) == 40 else "sha256") == blob


def blobs_of(files: Listing) -> set[str]:
    return {entry.content for entry in files.values() if isinstance(entry.content, str)}


def _digest(path: Path, kind: str) -> str:
    """Hash a file as git hashes a blob."""
    with path.open("rb") as file:
        header = b"blob %d\0" % os.fstat(file.fileno()).st_size
        return hashlib.file_digest(file, lambda: hashlib.new(kind, header)).hexdigest()
