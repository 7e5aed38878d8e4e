"""The folder of a checkout that `init` sets up, which in a monorepo is not the root."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from ratchet.repo.files import below
from ratchet.repo.git import Repository
from ratchet.repo.scope import editable_spec
from ratchet.text import decode

_TEXT_BYTES = 2**20
_GLOB = re.compile(r"[*?[]")


@dataclass(frozen=True)
class Folder:
    """Reads the files below `path`, and translates its paths and commands to the root, where the steps start."""

    root: Path
    path: Path
    repository_files: tuple[str, ...]  # from the root: those that git tracks or would add

    @classmethod
    def read(cls, repository: Repository, path: Path) -> "Folder":
        new = repository.names("ls-files", "-z", "--others", "--exclude-standard")
        marks = (re.match(r"(.*)/(pyvenv\.cfg$|conda-meta/)", name) for name in new)
        environments = tuple({mark[1] for mark in marks if mark})
        own = [
            name for name in new if not below(name, environments) and "node_modules" not in name.split("/")
        ]
        return cls(repository.root, path, (*repository.names("ls-files", "-z"), *own))

    @cached_property
    def prefix(self) -> str:
        """Return the path from the root with a slash at its end, or "" for the root itself."""
        return "" if self.path == self.root else f"{self.path.relative_to(self.root).as_posix()}/"

    @cached_property
    def files(self) -> list[str]:
        """List the files from this folder, the topmost first. Those right in it count even if git ignores them."""
        inner = {
            name.removeprefix(self.prefix) for name in self.repository_files if name.startswith(self.prefix)
        }
        top = {path.name for path in self.path.iterdir() if path.is_file()}
        return sorted(inner | top, key=lambda name: (name.count("/"), name))

    def upwards(self) -> list["Folder"]:
        """List this folder and those above it, as far as the root."""
        return [
            replace(self, path=path)
            for path in (self.path, *self.path.parents)
            if path.is_relative_to(self.root)
        ]

    def text(self, name: str) -> str:
        """Return the start of a file, or "" if it cannot be read."""
        try:
            with (self.path / name).open("rb") as file:
                return decode(file.read(_TEXT_BYTES)).text.replace("\r\n", "\n")
        except OSError:
            return ""

    def command(self, text: str) -> str:
        """Make a command that runs in this folder when it is started at the root."""
        return f"cd {shlex.quote(self.prefix.rstrip('/'))} && {text}" if self.prefix else text

    def named_by(self, command: str) -> list[str]:
        """List the files and folders that the command names, as paths from the root."""
        if moves := re.match(r"""cd +(?:'([^']*)'|"([^"]*)"|([^\s;&]+)) *(?:&&|;)""", command):
            target = Path(os.path.normpath(self.path / "".join(moves.groups(""))))
            if not (target.is_dir() and self.root in target.parents):
                return []
            inner = replace(self, path=target)
            return [inner.prefix.rstrip("/"), *inner.named_by(command[moves.end() :])]
        words = (word for word in re.findall(r"[\w./@+-]+", command) if word.strip("./") and word[0] != "/")
        paths = (
            Path(os.path.normpath(self.path / word)) for word in words if os.path.lexists(self.path / word)
        )
        return sorted({path.relative_to(self.root).as_posix() for path in paths if self.root in path.parents})

    def patterns(self, answers: Sequence[str]) -> list[str]:
        """Turn what a person says is editable into patterns that are anchored, and so match in one place only.

        A path is taken from this folder if it matches there, and else from the root.
        """
        texts = (
            part.strip() for text in answers for part in ([text] if self._exists(text) else text.split(","))
        )
        return list(dict.fromkeys(pattern for text in texts if text for pattern in self._anchored(text)))

    def matches(self, pattern: str) -> list[str]:
        """List the files that a pattern of `editable` matches."""
        return list(filter(editable_spec([pattern]).match_file, self.repository_files))

    def _exists(self, text: str) -> bool:
        return os.path.lexists(self.path / text) or os.path.lexists(self.root / text)

    def _anchored(self, text: str) -> Iterator[str]:
        if text.startswith("!"):
            yield from (f"!{pattern}" for pattern in self._anchored(text[1:]))
            return
        bare = "/" not in text.rstrip("/")
        for base in (self.path, self.root):
            path = Path(os.path.normpath(base / text))
            path = path if path.is_relative_to(self.root) else path.resolve()
            if path == self.root:
                yield "*"
                return
            if path.is_relative_to(self.root):
                name, slash = path.relative_to(self.root).as_posix(), "/" if text.endswith("/") else ""
                if os.path.lexists(path):
                    yield f"/{_escaped(name)}{slash}"
                    return
                if _GLOB.search(text) and base != self.root:
                    pattern = f"/{self.prefix}**/{text}" if bare else f"/{name}{slash}"
                    if self.matches(pattern):
                        yield pattern
                        return
        yield from (self._places(text) if bare and not _GLOB.search(text) else []) or [text]

    def _places(self, text: str) -> list[str]:
        """List where a name that is in neither this folder nor the root lies further down."""
        name = text.rstrip("/")
        paths = [PurePosixPath(path).parts for path in self.matches(text) if name in path.split("/")]
        places = {"/".join(parts[: parts.index(name) + 1]) for parts in paths}
        near = {place for place in places if place.startswith(self.prefix)}
        return [f"/{_escaped(place)}{text.removeprefix(name)}" for place in sorted(near or places)]


def _escaped(name: str) -> str:
    return re.sub(r"([*?[\\])", r"\\\1", name)
