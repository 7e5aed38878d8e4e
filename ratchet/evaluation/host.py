"""Prepares one machine for a run: runs `setup` once, and works out what each step may see."""

import os
import sys
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from ratchet.cancel import Cancel
from ratchet.config import Settings
from ratchet.errors import RatchetError, SetupError, TryLater
from ratchet.evaluation.sandboxed_copy import Mounts, Process, SandboxedCopy
from ratchet.evaluation.setup_record import SetupRecord
from ratchet.repo.files import Blobs, Listing, below
from ratchet.repo.history import GIT
from ratchet.repo.scope import Scope, inside
from ratchet.sandbox import CappedLog, Level
from ratchet.sandbox.disk import outage_if_disk_full
from ratchet.text import tail

RETRY_LATER = 75  # the exit code with which a step asks to be run again later
_SETUP_SECONDS = 24 * 3600.0  # it may download a data set, so the steps' timeout does not apply


@dataclass(frozen=True)
class PreparedHost:
    """Holds what every slot on one machine needs to confine its steps."""

    candidate: Mounts  # for agents, `build`, `checks` and `run`
    scorer: Mounts
    fixed: Listing  # the files that a candidate may not edit, which are all that `score` gets
    history: Listing = field(default_factory=dict)  # the stand-in for `.git` that `build` gets


def checkout_links(root: Path, settings: Settings) -> dict[str, Path]:
    """Maps each name in the `link` setting to its path in the checkout."""
    if missing := [name for name in settings.link if not (root / name).exists()]:
        raise SetupError(
            f"`link` names {missing[0]}, which is not in {root}. Create it, or remove the entry."
        )
    # RATCHET_PYTHON has to work even when ratchet is installed inside the checkout.
    own = inside(root, Path(sys.prefix))
    names = [*settings.link, *([own] if own and not below(own, tuple(settings.link)) else [])]
    return {name: root / name for name in names}


def prepare(
    settings: Settings,
    scope: Scope,
    whole: Listing,
    fixed: Listing,
    mounts: Mounts,
    folder: Path,
    blobs: Blobs,
    cancel: Cancel,
) -> PreparedHost:
    """Runs `setup` if needed, and extends `mounts` with what it made, hiding `hidden` paths from candidates.

    `whole` lists every file, for `setup`; `fixed` lists those that a candidate may not edit. `folder` is
    where `setup` runs, and lasts as long as the run.
    """
    tree = folder / "tree"
    made = _set_up_once(settings, whole, mounts, folder, blobs, cancel) if settings.evaluate.setup else []
    links = {
        **mounts.links,
        **{name: tree / name for name in made if not (name in whole and name not in fixed)},
    }
    hidden = {name: found for name, source in links.items() if (found := _hidden_in(scope, name, source))}
    public = {name: source for name, source in links.items() if hidden.get(name) != [source]}
    denied = (*mounts.denied, *scope.outside, *(path for paths in hidden.values() for path in paths))
    # The scorer shares no cache with the candidate, which could leave code there.
    scorer = replace(mounts, links=links, origins=(tree,), cache=None)
    history = {path: entry for path, entry in whole.items() if below(path, (GIT,))}
    return PreparedHost(replace(mounts, links=public, origins=(tree,), denied=denied), scorer, fixed, history)


def _hidden_in(scope: Scope, name: str, source: Path) -> list[Path]:
    root = source.parents[name.count("/")]
    return [root / found for found in scope.find_hidden(root, name)]


@outage_if_disk_full()
def _set_up_once(
    settings: Settings, files: Listing, mounts: Mounts, folder: Path, blobs: Blobs, cancel: Cancel
) -> list[str]:
    """Runs `setup` unless what it made before is still usable. Returns the topmost paths that it made."""
    record = SetupRecord(folder / "tree", mounts.checkout)
    if (made := record.read()) is None:
        record.delete()
        made = _run_setup(settings, files, mounts, folder, blobs, cancel)
        os.sync()  # a power cut must not leave the record without the files
        record.write(made)
    return made


def _run_setup(
    settings: Settings, files: Listing, mounts: Mounts, folder: Path, blobs: Blobs, cancel: Cancel
) -> list[str]:
    """Runs `setup` in a fresh copy. It is the user's own command, so it is not confined."""
    sandboxed = SandboxedCopy(folder, Mounts(Level.NONE, mounts.checkout, mounts.links), blobs)
    with closing(sandboxed), closing(CappedLog(folder / "setup.log")) as log:
        sandboxed.reset_to(files)
        command = settings.evaluate.setup or ""
        process = Process(
            command, settings.evaluate.env, _SETUP_SECONDS, log.write, secrets=set(os.environ), network=True
        )
        code = sandboxed.run(process, cancel).code
        if code == RETRY_LATER:
            raise TryLater(f"`setup` exited with {RETRY_LATER}")
        if code:
            raise RatchetError(
                f"`setup` exited with {code}. Mend it and run again. Its log ends:\n{tail(log.text())}"
            )
    survey = sandboxed.survey()
    return [
        name
        for name in (*survey.extra, *survey.altered, *survey.touched)
        if (sandboxed.copy.path / name).exists()
        and not name.endswith("__pycache__")
        and not below(name, (GIT,))
        and not _contains_link(name, mounts.links)
    ]


def _contains_link(name: str, links: Mapping[str, Path]) -> bool:
    return any(below(link, (name,)) for link in links)
