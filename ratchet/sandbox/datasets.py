"""Lets a confined command load what Hugging Face's `datasets` has cached, which takes a lock file even to read."""

import os
from collections.abc import Mapping
from pathlib import Path

from ratchet.sandbox.policy import Policy, access, hugging_face_home, rules

_VARIABLE = "HF_DATASETS_CACHE"
_LEVELS = 4  # of folders above a data set's files: its name, configuration, version and hash


def private_cache(policy: Policy, env: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Fills `folder` with links to the files of a read-only cache, and returns the variable that points there.

    Locks and the results of `map` then go into `folder`, so the user's cache stays as it is.
    """
    cache = os.path.expanduser(env.get(_VARIABLE) or f"{env.get('HF_HOME') or hugging_face_home()}/datasets")
    source = os.path.realpath(os.path.join(policy.checkout or "/", cache))
    if not os.path.isdir(source) or not os.access(source, os.R_OK) or access(rules(policy), source) != "read":
        return {}
    _mirror(source, folder, _LEVELS)
    return {_VARIABLE: str(folder)}


def _mirror(source: str, folder: Path, levels: int) -> None:
    folder.mkdir()
    for entry in list(os.scandir(source)):
        if levels and entry.is_dir() and os.access(entry, os.R_OK | os.X_OK):
            # What has been downloaded and unpacked may be millions of files.
            _mirror(entry.path, folder / entry.name, 0 if entry.name == "extracted" else levels - 1)
        elif not entry.name.endswith(".lock"):
            (folder / entry.name).symlink_to(entry.path)
