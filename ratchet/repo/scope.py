"""Decides which paths an agent may change, and which it may not even see."""

import glob
import os
import re
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from ratchet.config import Settings
from ratchet.errors import SetupError
from ratchet.project import Project
from ratchet.records import SYMLINK, Change
from ratchet.repo.files import below

# With the spellings that Windows takes for these names, which git refuses everywhere.
_GIT_FILES = re.compile(
    r"(^|[/\\])(\.git|\.gitattributes|\.gitmodules|\.lfsconfig|git(mod|att)?~\d)[. ]*($|[/\\:])",
    re.IGNORECASE,
)
_DEEPEST = 100  # in folders; Python recurses once for each when it makes or removes them
_NEVER_SEARCHED = {".git", "node_modules"}


class Scope:
    """Applies the `editable` and `hidden` settings to paths in the checkout."""

    def __init__(
        self, project: Project, settings: Settings, fixed: Iterable[str] = (), submodules: Iterable[str] = ()
    ) -> None:
        """`fixed` names further files and folders that no pattern makes editable. Nor does any make a submodule so."""
        self._submodules = tuple(submodules)
        root = project.root
        prompts = (root / role.prompt for role in settings.team.roles.values() if role.prompt)
        own = (project.settings_file, project.runs, root / "ratchet.toml", root / settings.program, *prompts)
        self._fixed = (
            *fixed,
            *self._submodules,
            *settings.link,
            *filter(None, (inside(root, path) for path in own)),
        )
        self.runs = tuple(filter(None, [inside(root, project.runs)]))  # its name, if it is in the checkout
        self.outside = _absolute(settings.hidden)
        within = [f"/{glob.escape(name)}" for path in self.outside if (name := inside(root, path))]
        self._editable = editable_spec(settings.editable)
        self._hidden = _patterns("hidden", [*settings.hidden, *within])

    def is_hidden(self, path: str) -> bool:
        """Checks whether `hidden` covers the path. A folder's path must end with a slash."""
        return self._hidden.match_file(path)

    def may_edit(self, path: str) -> bool:
        return (
            self._editable.match_file(path)
            and not is_git_internal(path)
            and not {"", ".", ".."}.intersection(path.split("/"))
            and not below(path, self._fixed)
            and not self.is_hidden(path)
        )

    def violation(self, change: Change) -> str | None:
        """Says why an agent may not make this change, or returns None if it may."""
        links = [edit.path for edit in change if edit.after and edit.after.mode == SYMLINK]
        return self.path_violation([edit.path for edit in change], links)

    def path_violation(self, paths: Sequence[str], links: Sequence[str]) -> str | None:
        """Says why these paths may not be changed, or returns None. `links` are those that become links."""
        for path in paths:
            if path.count("/") > _DEEPEST:
                return f"it has a file more than {_DEEPEST} folders deep, in {path[:60]}…"
            if submodule := next((name for name in self._submodules if below(path, (name,))), None):
                return f"it changes {path}, in the submodule {submodule}, which an agent cannot edit"
        if outside := [path for path in paths if not self.may_edit(path)]:
            more = f" and {len(outside) - 5} more" if len(outside) > 5 else ""
            return f"it changes {', '.join(outside[:5])}{more}, outside `editable`"
        if links:
            return f"it makes {links[0]} a symbolic link, which could lead outside `editable`"
        return None

    def find_hidden(self, root: Path, name: str = "", skip: tuple[str, ...] = ()) -> Iterator[str]:
        """Finds the topmost hidden files and folders on disk, at or below `name`."""
        if not self._hidden.patterns or name in skip:
            return
        path = root / name
        if name and self.is_hidden(name + "/" * path.is_dir()):
            yield name
        elif os.access(path, os.R_OK) and path.is_dir() and not (path / "pyvenv.cfg").exists():
            for item in list(os.scandir(path)):
                child = f"{name}/{item.name}".lstrip("/")
                if item.is_dir(follow_symlinks=False) and item.name not in _NEVER_SEARCHED:
                    yield from self.find_hidden(root, child, skip)
                elif child not in skip and self.is_hidden(child + "/" * item.is_dir()):
                    yield child


def editable_spec(patterns: list[str]) -> GitIgnoreSpec:
    """Makes a matcher for patterns of `editable`. Raises SetupError if one is invalid."""
    return _patterns("editable", patterns)


def is_git_internal(path: str) -> bool:
    """Checks whether the path is one that git itself acts on, such as `.git` or `.gitattributes`."""
    return bool(_GIT_FILES.search(path))


def inside(root: Path, path: Path) -> str | None:
    """Returns the path relative to the checkout, or None if it lies outside."""
    for spelling in (Path(os.path.normpath(path)), path.resolve()):
        if spelling != root and spelling.is_relative_to(root):
            return spelling.relative_to(root).as_posix()
    return None


def ignored(path: str, rules: dict[str, bytes]) -> bool:
    """Checks whether git would ignore the path. The deepest `.gitignore` with a matching pattern decides.

    `rules` maps the prefix of each folder to the content of its `.gitignore`.
    """
    for prefix in sorted((prefix for prefix in rules if path.startswith(prefix)), reverse=True):
        verdict = _ignore_file(rules[prefix]).check_file(path.removeprefix(prefix)).include
        if verdict is not None:
            return verdict
    return False


@lru_cache(maxsize=256)
def _ignore_file(content: bytes) -> GitIgnoreSpec:
    lines = content.decode("utf-8-sig", "replace").splitlines()
    return GitIgnoreSpec.from_lines(line for line in lines if not line.endswith("\\") and line.strip() != "!")


def _patterns(key: str, patterns: list[str]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(p.removeprefix(".") if p.startswith("./") else p for p in patterns)
    except ValueError as error:
        raise SetupError(f"`{key}`: {error}. Write patterns as in .gitignore.") from error


def _absolute(patterns: list[str]) -> tuple[Path, ...]:
    """Finds the files and folders on this machine that the absolute patterns match."""
    stdlib = glob.escape(sysconfig.get_path("stdlib"))
    expanded = (os.path.expanduser(pattern.replace("$RATCHET_STDLIB", stdlib)) for pattern in patterns)
    # `/data` alone is the repository's own data folder, as in .gitignore, unless it exists on the machine too.
    return tuple(Path(path) for pattern in expanded if os.path.isabs(pattern) for path in glob.glob(pattern))
