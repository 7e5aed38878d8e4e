"""Finds the untracked things of a checkout that its steps are likely to need."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from ratchet.repo.files import below
from ratchet.repo.git import Repository
from ratchet.run.pitfalls import is_environment

_INPUTS = re.compile(r"node_modules|vendor|third_party|corpus|corpora|fixtures|assets|(test_?)?data(sets?)?")
_DATA_FILE = re.compile(
    r".*\.(csv|tsv|jsonl?|parquet|arrow|np[yz]|h5|hdf5|txt|bin|pkl|pth?|safetensors|gguf|onnx|gz|zip|sqlite|db)"
)
# Installing a Python package writes this into its source, which cannot be imported without it.
_VERSION_FILE = re.compile(r"_*version_*\.py")
# A link is read-only, so one to a step's output would make the step fail.
_NO_INPUT = re.compile(
    r"result|out(?!l)|log|metric|checkpoint|ckpt|predict|submission|report|secret|credential|key|token\b"
)
_LITTER = re.compile(r"\..*|__pycache__|.*\.(py[co]|log|egg-info)|results\.tsv|ratchet\.toml|program\.md")


def find(repository: Repository, editable: Collection[str], run: str) -> tuple[list[str], list[str]]:
    """What to link, and the untracked things that are left out."""
    untracked = repository.names("ls-files", "-z", "--others", "--directory", "--no-empty-directory")
    links, others = set(), []
    for name in (name.rstrip("/") for name in untracked):
        link = _link_for(repository, name, run)
        if link and not any(below(path, (link,)) for path in editable):
            links.add(link)
        elif not _LITTER.fullmatch(PurePosixPath(name).name) and not any(
            below(path, (name,)) for path in editable
        ):
            others.append(name)
    return sorted(links), others


def _link_for(repository: Repository, name: str, run: str) -> str | None:
    path, parts = repository.root / name, name.split("/")
    if is_environment(path) or _VERSION_FILE.fullmatch(path.name):
        return name
    # The whole folder, also where git tracks a README or a .gitkeep in it.
    for depth, part in enumerate(parts, 1):
        if (
            _INPUTS.fullmatch(part.lower())
            and (repository.root / (folder := "/".join(parts[:depth]))).is_dir()
        ):
            return None if _holds_code(repository, folder) else folder
    is_data = path.is_file() and _DATA_FILE.fullmatch(path.name) and not _NO_INPUT.search(name.lower())
    return name if is_data and (path.name in run or _is_mentioned(repository, path.name)) else None


def _holds_code(repository: Repository, folder: str) -> bool:
    """A package may be called `data`, and code has to come from the commit."""
    tracked = repository.names("ls-files", "-z", "--", f":(literal){folder}")
    return any(name.endswith((".py", ".js", ".ts", ".rs", ".go", ".c", ".cpp")) for name in tracked)


def _is_mentioned(repository: Repository, name: str) -> bool:
    return bool(repository.run("grep", "-lIF", "-e", name, "--", ".", ":!*.gitignore", ":!*.md", ok=(0, 1)))
