"""Sorts the files that `run` wrote into its copy: compiled code, litter, and outputs that a person would want."""

import re
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from ratchet.evaluation.outputs import PRODUCT, is_litter
from ratchet.records import EXECUTABLE

_PLACEHOLDER = re.compile(r"\.git(keep|ignore)|\.keep|README.*")
# A date, a time or a process id makes the name differ each time, and so may all that follows it. So does a step.
_VARYING = re.compile(r"\d{4,}.*|\d+")


def binaries(modes: Mapping[str, int]) -> list[str]:
    """List the files that a compiler seems to have made, given the mode of each."""
    made = (path for path, mode in modes.items() if PRODUCT.search(path) or mode == EXECUTABLE)
    return sorted(path for path in made if not path.endswith((".sh", ".py", ".sample")))


def outputs(modes: Mapping[str, int], tracked: Collection[str]) -> list[str]:
    """Propose entries of `evaluate.outputs`: for each file, its topmost folder that holds none of the user's."""
    own = (PurePosixPath(path) for path in tracked)
    taken = {folder for path in own if not _PLACEHOLDER.fullmatch(path.name) for folder in path.parents}
    entries = set()
    for path in (path for path in modes.keys() - binaries(modes) if not is_litter(path)):
        folders = (
            f"{folder}/" for folder in reversed(PurePosixPath(path).parents[:-1]) if folder not in taken
        )
        top = next(folders, path)
        parent, slash, name = top.rstrip("/").rpartition("/")
        varies = path not in tracked and _VARYING.search(name)
        entries.add(parent + slash + _VARYING.sub("*", name) if varies else top)
    return sorted(entries)
