"""Checks what `run` hands to `score`, and whether `score` has failed for lack of an editable file."""

import os
import re
from pathlib import Path

from ratchet.records import SYMLINK
from ratchet.repo.files import Listing, entry_of


def unsafe_output(out: Path) -> str | None:
    """Finds a link, pipe or device that could lead `score` out of $RATCHET_OUT, or an unreadable folder."""
    if out.is_symlink() or not os.access(out, os.R_OK | os.X_OK):
        return "."
    for folder, folders, files in os.walk(out):
        for path in (Path(folder, name) for name in (*folders, *files)):
            entry = entry_of(path)
            escapes = entry and entry.mode == SYMLINK and _may_lead_outside(path, out)
            if entry is None or escapes or (path.is_dir() and not os.access(path, os.R_OK | os.X_OK)):
                return str(path.relative_to(out))
    return None


def _may_lead_outside(link: Path, out: Path) -> bool:
    """Checks the link's text, not its target: a path through /proc or another link may differ for `score`."""
    start, steps = link.parent, link.readlink().parts
    while steps[:1] == ("..",) and start != out:
        start, steps = start.parent, steps[1:]
    return ".." in steps or not start.joinpath(*steps).is_relative_to(out)


def needs_editable_file(log: str, files: Listing, fixed: Listing) -> bool:
    """Says whether `score` seems to have failed because it tried to import or open an editable file."""
    names = {part.partition(".")[0] for path in files if path not in fixed for part in path.split("/")}
    lines = re.findall(
        r".*(?:No module named|cannot import|No such file|Cannot find module|Can't get attribute).*", log
    )
    return any("Can't get attribute" in line or names & set(re.findall(r"[\w-]+", line)) for line in lines)
