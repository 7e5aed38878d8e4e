"""A private copy of the repository's files, in which confined commands run."""

import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ratchet.cancel import Cancel
from ratchet.repo.copy import Copy, Survey
from ratchet.repo.files import Blobs, Listing, below, remove
from ratchet.sandbox import (
    Finished,
    Level,
    Policy,
    Runner,
    SharedCore,
    cache_environment,
    datasets,
    environment,
)
from ratchet.sandbox.disk import outage_if_disk_full
from ratchet.sandbox.short_path import ShortPath
from ratchet.sandbox.variables import temporary_environment


@dataclass(frozen=True)
class Mounts:
    """Says which paths outside its copy a command may use, and how it is confined to them."""

    level: Level
    checkout: Path | None = None  # the user's working tree, which commands may not read
    links: Mapping[str, Path] = field(default_factory=dict)  # a name in the copy, and the path it shows
    readable: tuple[Path, ...] = ()
    denied: tuple[Path, ...] = ()
    origins: tuple[Path, ...] = ()  # trees beside the checkout that an editable install may point to
    cache: Path | None = None  # a lasting folder for compiler caches; without it each command gets its own


@dataclass(frozen=True)
class Process:
    """Describes one shell command to run in a copy."""

    command: str
    env: Mapping[str, str]
    timeout: float
    output: Callable[[bytes], None]
    errors: Callable[[bytes], None] | None = None  # without it, standard error goes to `output` too
    prompt: str | None = None  # given as standard input, and as the file $RATCHET_PROMPT
    writable: tuple[Path, ...] = ()
    readable: tuple[Path, ...] = ()
    secrets: Collection[str] = ()  # variables that are passed on although they look like keys
    network: bool = False
    nice: bool = False
    read_only: bool = False  # it may not write in the copy
    watch: bool = False  # whether to sample what its threads do
    shared: SharedCore | None = None


class SandboxedCopy:
    """Keeps the copy in `folder`/tree and its TMPDIR in `folder`/tmp. A full disk raises DiskFull."""

    @outage_if_disk_full()
    def __init__(self, folder: Path, mounts: Mounts, blobs: Blobs) -> None:
        self.copy = Copy(folder / "tree", blobs)
        self._tmp = folder / "tmp"
        self._short_path = ShortPath(folder, mounts.checkout)
        self._mounts = mounts
        self._links = tuple(mounts.links)
        self._runner: Runner | None = None
        self._survey: Survey | None = None

    @outage_if_disk_full()
    def reset_to(self, files: Listing, survey: Survey | None = None) -> None:
        """Makes the copy hold exactly these files, apart from those that a link provides."""
        if self._links:
            folders = tuple(f"{name}/" for name in self._links)
            files = {
                p: entry for p, entry in files.items() if not (p.startswith(folders) or p in self._links)
            }
        survey, self._survey = survey or self._survey, None
        self.copy.sync(files, survey)

    def is_linked(self, path: str) -> bool:
        return below(path, self._links)

    @outage_if_disk_full()
    def run(self, process: Process, cancel: Cancel, *, keep_tmp: bool = False) -> Finished:
        """Runs the command with an empty TMPDIR. With `keep_tmp`, that stays until `remove_leftovers`."""
        self._survey = None
        remove(self._tmp)
        self._tmp.mkdir(0o700, parents=True)
        try:
            with self._short_path.linked() as link:
                return self._run(process, cancel, link)
        finally:
            if not keep_tmp:
                remove(self._tmp)

    @outage_if_disk_full()
    def survey(self) -> Survey:
        """Finds what commands have changed in the copy.

        The answer is reused until the next `run` or `reset_to`, so it misses writes made in any other way.
        """
        self._survey = self._survey or self.copy.survey()
        return self._survey

    def leftovers(self) -> list[Path]:
        """Lists TMPDIR, and what commands have added to the copy or changed in it."""
        survey, root = self.survey(), self.copy.path
        # A command may have replaced a folder with a link, which must not be followed.
        changed = (name for name in survey.altered if not below(name, survey.extra))
        return [self._tmp, *(root / name for name in (*survey.extra, *changed))]

    def remove_leftovers(self) -> None:
        """Frees their space now. The next `reset_to` puts back the files that were changed."""
        for path in self.leftovers():
            remove(path)

    def close(self) -> None:
        if self._runner:
            self._runner.close()
            self._runner = None

    def _run(self, process: Process, cancel: Cancel, link: Path | None) -> Finished:
        mounts, tmp = self._mounts, self._tmp
        self._runner = runner = self._runner or Runner(mounts.level)
        policy = Policy(
            copy=self.copy.path,
            checkout=mounts.checkout,
            links=mounts.links,
            writable=(tmp, *process.writable, *filter(None, [mounts.cache])),
            readable=(*mounts.readable, *process.readable),
            denied=mounts.denied,
            network=process.network,
            read_only=process.read_only,
            keychain=process.prompt is not None,  # only agents get a prompt
        )
        env = environment(policy, runner.workdir(policy), process.secrets, mounts.origins)
        (private_cache := tmp / ".cache").mkdir()
        env |= cache_environment(mounts.cache or private_cache, private_cache)
        env |= process.env
        env |= temporary_environment(link / tmp.name if link else tmp, env) | {
            "RATCHET_PYTHON": sys.executable
        }
        if mounts.level is not Level.NONE:
            env |= datasets.private_cache(policy, env, private_cache / "datasets")
        prompt = None
        if process.prompt is not None:
            prompt = tmp / "prompt.md"
            prompt.write_text(process.prompt, encoding="utf-8", errors="replace")
            env["RATCHET_PROMPT"] = str(prompt)
        return runner.run(
            process.command,
            policy,
            env,
            timeout=process.timeout,
            cancel=cancel,
            output=process.output,
            errors=process.errors,
            stdin=prompt,
            nice=process.nice,
            unlink_after=link,
            watch=process.watch,
            shared=process.shared,
        )


def user_paths(names: Collection[str], checkout: Path | None) -> tuple[Path, ...]:
    """Resolves paths from the settings, which are absolute, start with `~`, or are relative to the checkout."""
    return tuple((checkout or Path.home()) / Path(name).expanduser() for name in names)
