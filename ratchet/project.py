"""Where things are: the checkout, its settings, and the folder of runs. Cheap to import."""

import json
import os
import re
import shutil
import sqlite3
import tomllib
import zlib
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ratchet import lock
from ratchet.errors import SetupError
from ratchet.records import ExampleReport
from ratchet.text import read_text

if TYPE_CHECKING:
    from ratchet.config import Settings

TEXT_LIMIT = 2**20  # for the settings and the method
DATABASE, DAEMON_LOG = "ratchet.db", "daemon.log"
FORMAT = 3  # of the database: the number of scripts in store/migrations/
ASIDE = ".ratchet"  # the folder of runs where runs/ is the user's
SKILLS = {"Claude Code": ".claude/skills/ratchet/SKILL.md", "Codex": ".agents/skills/ratchet/SKILL.md"}


@dataclass(frozen=True)
class RunFolder:
    """The files of one run."""

    path: Path

    @property
    def memory(self) -> Path:
        return self.path / "memory.md"

    @property
    def setup(self) -> Path:
        return self.path / "setup"

    def log(self, experiment: int) -> Path:
        return self.path / "logs" / f"{experiment}.log"

    def outputs(self, experiment: int) -> Path:
        return self.path / "outputs" / str(experiment)

    def small_outputs(self, experiment: int) -> Path:
        return self.path / "small-outputs" / str(experiment)

    def withheld_log(self, experiment: int) -> Path:
        """Return the file with what `run` and `score` printed, which with `metric.examples` is not for agents."""
        return self.path / "withheld" / f"{experiment}.log"

    def examples(self, experiment: int) -> Path:
        return self.path / "examples" / f"{experiment}.json"

    def read_examples(self, experiment: int) -> ExampleReport | None:
        try:
            return ExampleReport(**json.loads(self.examples(experiment).read_bytes()))
        except (FileNotFoundError, ValueError):  # it has none, or a crash cut the file short
            return None

    def write_log(self, experiment: int, text: str) -> None:
        self.log(experiment).parent.mkdir(parents=True, exist_ok=True)
        self.log(experiment).write_text(text, encoding="utf-8")

    def read_log(self, experiment: int) -> str:
        try:
            return self.log(experiment).read_bytes().decode(errors="replace")
        except FileNotFoundError:
            return ""


@dataclass(frozen=True)
class Project:
    root: Path
    config: Path | None = None  # from --config
    aside: bool = False  # settings that are yet to come will name ASIDE

    @classmethod
    def find(cls, config: Path | None = None, start: Path | None = None) -> "Project":
        """Find the repository around the working folder. Outside one, the root is that folder itself."""
        here = (start or Path.cwd()).resolve()
        root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
        return cls(root, config.absolute() if config else None)

    @cached_property
    def git_dir(self) -> Path | None:
        """Return the git directory that all work trees of the repository share."""
        folder = self.root / ".git"
        if folder.is_file():
            folder = self.root / folder.read_text().removeprefix("gitdir:").strip()
        if (folder / "commondir").is_file():
            folder /= (folder / "commondir").read_text().strip()
        return folder.resolve() if folder.is_dir() else None

    @property
    def settings_file(self) -> Path:
        own = self.root / "ratchet.toml"
        return self.config or (own if own.exists() else self.root / "pyproject.toml")

    def table(self) -> dict[str, Any]:
        path = self.settings_file
        try:
            table = tomllib.loads(read_text(path, TEXT_LIMIT)) if self.config or path.exists() else {}
        except tomllib.TOMLDecodeError as error:
            raise SetupError(f"{path} is not valid TOML: {error}.{_toml_hint(path, error)}") from error
        tool = table.get("tool")
        if isinstance(tool, dict) and isinstance(tool.get("ratchet"), dict):
            return dict(tool["ratchet"])
        if path.name == "pyproject.toml":
            raise SetupError(
                f"No settings: {self.root} has no ratchet.toml, and there is no [tool.ratchet] in {path.name}. "
                "Run `ratchet init` to write them."
            )
        return table

    def settings(self) -> "Settings":
        from ratchet.config import validate

        return validate(self.table(), self.settings_file)

    def method(self, settings: "Settings") -> str:
        path = self.root / settings.program
        if not path.exists():
            raise SetupError(
                f"{path} is missing. Write the method there, or run `ratchet init` for a starter."
            )
        if not (text := read_text(path, TEXT_LIMIT)).strip():
            raise SetupError(f"{path} is empty. Write there what to try and what to leave alone.")
        return text

    @cached_property
    def runs(self) -> Path:
        """Return the folder of runs. It is found even when the settings are broken or on another branch."""
        holder = lock.last_holder(self.git_dir)
        known = Path(holder.runs) if holder and holder.root == str(self.root) else None
        if known and not self.config and lock.holder(self.git_dir):
            return known
        try:
            return (self.root / Path(str(self.table().get("runs_dir", "runs"))).expanduser()).resolve()
        except SetupError:
            if self.config and not self.config.exists():
                raise
            return known or self._runs_without_settings()

    def _runs_without_settings(self) -> Path:
        """Choose the folder that later settings will name, for `import`, which needs none."""
        usual, aside = self.root / "runs", self.root / ASIDE
        if (usual / DATABASE).exists():
            return usual
        return aside if self.aside or (aside / DATABASE).exists() or is_foreign(usual) else usual

    @property
    def database(self) -> Path:
        """Return the newest records there are. Raises SetupError while an older ratchet works on them."""
        places = (self.rescued_database, self.runs / DATABASE, self.saved_database)
        path = next((place for place in places if place and place.exists()), self.runs / DATABASE)
        holder = lock.holder(self.git_dir)
        if holder and holder.pid != os.getpid() and holder.runs == str(self.runs) and _is_outdated(path):
            raise SetupError(
                f"`ratchet {holder.command}` (process {holder.pid}) is still working on records of an older "
                "format, and upgrading them would break it. Let it finish, or end it with `ratchet stop`."
            )
        return path

    @property
    def saved_database(self) -> Path | None:
        """Return where the last copy of the database lies, which counts only once the database is gone."""
        rescued = self.rescued_database
        return rescued and rescued.with_name(rescued.name.replace("rescued", "saved"))

    @cached_property
    def rescued_database(self) -> Path | None:
        """Return where the daemon saves the database if it is deleted mid-run, out of reach of `git clean`."""
        if self.git_dir is None:
            return None
        folder = zlib.crc32(os.fsencode(os.path.relpath(self.runs, self.git_dir)))
        return self.git_dir / f"ratchet-rescued-{folder:08x}.db"

    @property
    def daemon_log(self) -> Path:
        return self.runs / DAEMON_LOG

    @property
    def work(self) -> Path:
        """Return the folder of private copies. Nothing in it outlives the command that made it."""
        return self.runs / ".work"

    @property
    def cache(self) -> Path:
        return self.runs / ".cache"

    @property
    def record(self) -> Path:
        """Return the folder that agents know as $RATCHET_RECORD."""
        return self.runs / ".record"

    def folder(self, run: str) -> RunFolder:
        return RunFolder(self.runs / run)

    def make_runs(self) -> None:
        """Make the folder of runs, and bring back a database that was deleted from it."""
        if self.database != self.runs / DATABASE:
            self._restore_database()
        if is_foreign(self.runs):
            raise SetupError(f'{self.runs} already holds files of yours. Set `runs_dir = "{ASIDE}"`.')
        self.runs.mkdir(parents=True, exist_ok=True)
        if not (self.runs / ".gitignore").exists():
            (self.runs / ".gitignore").write_text("*\n")

    def _restore_database(self) -> None:
        """Bring the rescued or saved database back. An older one, as `git stash pop` leaves, is set aside."""
        rescued = self.database
        self.runs.mkdir(parents=True, exist_ok=True)
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                (self.runs / f"{DATABASE}{suffix}").replace(self.runs / f"{DATABASE}.before-rescue{suffix}")
        shutil.move(rescued, self.runs / DATABASE)
        if self.saved_database:
            shutil.copyfile(self.runs / DATABASE, self.saved_database)

    def alive(self, run: str) -> bool:
        """Check whether a daemon is working on this run, or a command such as `try` in its place."""
        return self._is_about(lock.holder(self.git_dir), run)

    def judging(self, run: str) -> bool:
        """Check whether `try`, `retry` or `undo` is working on this run with no daemon."""
        holder = lock.holder(self.git_dir)
        return holder is not None and holder.command in lock.JUDGING and self._is_about(holder, run)

    def needs(self, run: str) -> str | None:
        """Return what holds this run's daemon up, if it has waited so long that it needs a person."""
        holder = lock.holder(self.git_dir)
        return holder.needs if holder and self._is_about(holder, run) else None

    def last_words(self, run: str) -> str | None:
        """Return why this run's last daemon ended, if it could not write that to the database."""
        holder = lock.last_holder(self.git_dir)
        return holder.last_words if holder and self._is_about(holder, run) else None

    def _is_about(self, holder: lock.Holder | None, run: str) -> bool:
        return holder is not None and (holder.runs, holder.run) == (str(self.runs), run)


def _is_outdated(database: Path) -> bool:
    """Check whether opening the database would migrate it."""
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", 1, uri=True)) as file,
    ):
        return bool(0 < file.execute("PRAGMA user_version").fetchone()[0] < FORMAT)
    return False


def is_foreign(runs: Path) -> bool:
    """Check whether the folder holds files of the user's."""
    ours = {".gitignore", ".gitkeep", ".DS_Store", ".work", ".cache", ".record"}
    if not runs.is_dir():
        return runs.exists()
    return not (runs / DATABASE).exists() and any(path.name not in ours for path in runs.iterdir())


def check_run_name(name: str) -> str:
    """Return the name if it is usable. A run's name is also a folder in `runs/` and part of a branch's name."""
    reserved = name.startswith((DATABASE, DAEMON_LOG)) or name.endswith((".lock", ".")) or ".." in name
    if reserved or not re.fullmatch(r"[^\W_][\w.+-]{0,79}", name):
        raise SetupError(f"{name!r} cannot name a run. Use letters, digits and dashes, such as `lr-sweep`.")
    return name


def _toml_hint(path: Path, error: tomllib.TOMLDecodeError) -> str:
    at = re.search(r"line (\d+)", str(error))
    line = read_text(path, TEXT_LIMIT).split("\n")[int(at[1]) - 1] if at else ""
    for pattern, hint in (
        ("[“”‘’„]", "That line has curly quotes; use straight ones."),
        ("[\u00a0\u200b\u3000\ufeff]", "That line has a non-breaking or invisible space; type it again."),
        (r"=\s*-?\d+,\d", "Write decimals with a point, not a comma."),
        (r'"[^"]*\\', "Put text with backslashes in single quotes."),
        (r"=\s*[^\s\"'\[{]", 'Text and durations need quotes, as in "10m".'),
    ):
        if re.search(pattern, line):
            return f" {hint}"
    return ""
