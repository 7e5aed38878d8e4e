"""Makes the folder that a coding CLI takes for its own during one turn, so that the user's stays as it is."""

import fnmatch
import json
import os
import re
import shutil
import tomllib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from ratchet.agents.clis.logins import Login, Logins
from ratchet.errors import Blocked
from ratchet.repo.files import remove

# For each cloud: the variables that hold its credentials, its folder, and the variables that name more files.
_CLOUDS = {
    "aws": ("AWS_*", "~/.aws", ("AWS_SHARED_CREDENTIALS_FILE",)),
    "google": (
        "GOOGLE_APPLICATION_CREDENTIALS CLOUDSDK_AUTH_*",
        "~/.config/gcloud",
        ("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG"),
    ),
    "azure": ("AZURE_*", "~/.azure", ()),
}
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


class PrivateHome:
    """Collects a turn's files, and what its launches must be given. It exists only inside a `with` block."""

    def __init__(self, path: Path, logins: Logins) -> None:
        self.path = path
        self.env: dict[str, str] = {}
        self.secrets: set[str] = set()
        self.readable: list[Path] = []
        self._logins = logins
        self._lent: list[Login] = []

    def __enter__(self) -> Self:
        remove(self.path)
        self.path.mkdir(0o700, parents=True)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._logins.take_back(self._lent)
        finally:
            remove(self.path)

    def begin_launch(self) -> None:
        """Bring the logins up to date, and forget that they were replaced before this launch."""
        self._logins.share()
        for login in self._lent:
            login.replaced = False

    def share_logins(self) -> None:
        """Save a login that the CLI has refreshed, and pass on one that was refreshed elsewhere."""
        self._logins.share()

    @property
    def login_was_replaced(self) -> bool:
        """Check whether the login was refreshed elsewhere during the launch, which spoils the one it began with."""
        return any(login.replaced for login in self._lent)

    def write(self, name: str, text: str) -> Path:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text, encoding="utf-8")
        return self.path / name

    def copy(self, source: Path, name: str) -> None:
        """Copy a file of the user's, if it exists."""
        if source.is_file():
            shutil.copyfile(source, self.write(name, ""))

    def lend_login(self, source: Path, name: str, refreshed: Collection[str]) -> None:
        """Copy a login, if it exists. Its keys in `refreshed` are saved back when the CLI changes them."""
        self.copy(source, name)
        if source.is_file():
            self._lent.append(self._logins.lend(source, self.path / name, refreshed))

    def pass_on(self, *patterns: str) -> None:
        """Let the CLI see these variables although they look like keys."""
        self.secrets |= {name for pattern in patterns for name in fnmatch.filter(os.environ, pattern)}

    def use_cloud(self, cloud: str) -> None:
        """Let the CLI see the user's credentials for "aws", "google" or "azure"."""
        patterns, folder, variables = _CLOUDS[cloud]
        self.pass_on(*patterns.split())
        self.readable += [
            Path(name).expanduser() for name in (folder, *map(os.environ.get, variables)) if name
        ]

    def allow_needed_files(self, folder: Path, program: str, settings: object) -> None:
        """Let the CLI read its own installation in the user's `folder`, and the files there that it is set to use."""
        found = shutil.which(program) or program
        for path in (Path(found), Path(found).resolve()):
            if folder in path.parents:
                self.readable.append(folder / path.relative_to(folder).parts[0])
        for word in re.findall(
            r"""(?:~|\$HOME|\$\{HOME\})?/[^\s"'\\;|&)]+""", json.dumps(settings, default=str)
        ):
            path = Path(os.path.expandvars(word)).expanduser()
            if folder in path.parents and os.path.isfile(path):
                self.readable.append(path)


def user_folder(variable: str, default: str) -> Path:
    """Return the folder that a variable names, or else the default one."""
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def read_settings(path: Path, without: Collection[str]) -> dict[str, Any]:
    """Read a CLI's settings from TOML, or from JSON that may have comments. A missing file is empty."""
    with suppress(FileNotFoundError):
        try:
            text = path.read_text("utf-8-sig")
            if path.suffix == ".toml":
                settings = tomllib.loads(text)
            else:
                settings = json.loads(_STRING_OR_COMMENT.sub(r"\1", text).strip() or "{}")
            return {key: value for key, value in settings.items() if key not in without}
        except (ValueError, AttributeError, PermissionError, IsADirectoryError) as error:
            raise Blocked(f"The CLI's settings in {path} cannot be read: {error}. Mend that file.") from error
    return {}


def is_on(value: object) -> bool:
    """Read a variable that is a switch."""
    return str(value).lower() in ("1", "true", "yes", "on")
