"""Takes the files that `evaluate.outputs` names out of a candidate's copy, once its steps have ended."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from ratchet.evaluation.sandboxed_copy import SandboxedCopy
from ratchet.repo.files import FOLDER, Entry, Listing, walk

SMALL_BYTES, SMALL_FILES = 4 * 2**20, 200  # of one experiment's small files, together
_CHECKPOINT = re.compile(r"\.(ckpt|pth?|safetensors|bin|pkl|joblib|npz|h5|keras|onnx|gguf|msgpack)$")
PRODUCT = re.compile(r"\.(o|a|so(\.\d+)*|dylib|pyd|node|rlib|rmeta|class|jar|wasm)$")  # of a compiler
_LITTER = re.compile(
    r"(^|/)(\.[^/]*|__pycache__|node_modules|target|build|CMakeFiles|[^/]*\.egg-info)(/|$)"
    r"|\.(py[co]|lock|nb[ci]|tmp)$|(^|/)(package-lock\.json|go\.sum)$"
)


def is_litter(path: str) -> bool:
    """Check whether a build or a tool made the file for its own use."""
    return bool(_LITTER.search(path) or PRODUCT.search(path))


def with_folders(files: Listing, patterns: Sequence[str]) -> Listing:
    """Adds an empty folder for each entry such as `outputs/`, since a script may expect it to exist."""
    folders = [name.rstrip("/") for name in patterns if name.endswith("/") and not re.search(r"[*?[]", name)]
    return {**dict.fromkeys(folders, Entry(FOLDER, b"")), **files} if folders else files


def written(sandboxed: SandboxedCopy, patterns: Sequence[str]) -> dict[str, Path]:
    """Finds the plain files that the last step made or changed, and that a pattern names. It follows no link."""
    if not patterns:
        return {}
    paths = {name: sandboxed.copy.path / name for name in filter(spec(patterns).match_file, modes(sandboxed))}
    return {name: path for name, path in paths.items() if os.access(path, os.R_OK)}


def modes(sandboxed: SandboxedCopy) -> dict[str, int]:
    """Lists every plain file that steps have made or changed in the copy, with its mode."""
    survey = sandboxed.survey()
    return {
        path: entry.mode
        for name in (*survey.extra, *survey.written)
        for path, entry in walk(sandboxed.copy.path, name, sandboxed.is_linked)
        if isinstance(entry.content, Path)
    }


def spec(patterns: Sequence[str]) -> GitIgnoreSpec:
    """Makes a matcher for the patterns, which all start at the repository's root."""
    return GitIgnoreSpec.from_lines(f"/{pattern.rstrip('/')}" for pattern in patterns)


def small_files(files: dict[str, Path]) -> dict[str, bytes]:
    """Reads the files that are no checkpoints, the smallest first, for as long as they fit within the cap."""
    sizes = sorted(
        (path.stat().st_size, name) for name, path in files.items() if not _CHECKPOINT.search(name)
    )
    found, left = {}, SMALL_BYTES
    for size, name in sizes[:SMALL_FILES]:
        if (left := left - size) >= 0:
            found[name] = files[name].read_bytes()
    return found


def move(files: dict[str, Path], out: Path) -> None:
    """Moves the files into $RATCHET_OUT. What a step put there stays, and no link of its making is followed."""
    for name, source in files.items():
        folders = [out / parent for parent in reversed(Path(name).parents)]
        if not os.path.lexists(out / name) and all(map(_made_usable, folders)):
            source.parent.chmod(0o700)
            source.rename(out / name)


def _made_usable(folder: Path) -> bool:
    """Makes the folder if it is missing, and says whether it is a real folder that can be written to."""
    if not os.path.lexists(folder):
        folder.mkdir()
    return not folder.is_symlink() and folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)
