"""Makes a new repository from an example, and shows how to write the file of `metric.examples`."""

import os
import subprocess
import tomllib
from pathlib import Path

import tomli_w

from ratchet.config import Settings
from ratchet.errors import SetupError
from ratchet.repo.git import Repository

_SHIPPED = Path(__file__).parent.parent / "examples"
# These stand at the top of ratchet's own repository. pyproject.toml has the wheel carry them in examples/lm.
_LM = ("program.md", "playground/train.py", "prepare/.gitignore", "prepare/data.py", "prepare/score.py")
_AUTHOR = ("user.name=ratchet", "user.email=ratchet@localhost", "commit.gpgsign=false")


def how_to_write(settings: Settings) -> list[str]:
    """Return the lines that `init` shows if the metric may be a score on examples, with no data beyond those."""
    metric = settings.metric
    if (
        metric.examples
        or settings.evaluate.holdout
        or metric.combine
        or settings.is_timed
        or metric.looks_like_size
    ):
        return []
    return [
        f"If {metric.name} is a mean over examples, a better number may be their luck. To test each gain on",
        'examples that the search never sees, set `examples = "examples.jsonl"` under [metric], and write that file:',
        '    with open("examples.jsonl", "w") as file:',
        "        for id, (got, wanted) in enumerate(zip(predictions, labels)):",
        '            line = {"id": id, "value": float(got == wanted), "note": f"expected {wanted}, got {got}"}',
        "            print(json.dumps(line), file=file)",
    ]


def create(example: str, folder: Path) -> None:
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise SetupError(
            f"{folder} is not an empty folder. Name a new one, as in `ratchet init --example {example} demo`."
        )
    files = _language_model() if example == "lm" else _folder(_SHIPPED / example)
    _git_init(folder)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    with Repository(folder) as repository:
        repository.run("add", "--force", "--", *files)
        settings = (part for setting in _AUTHOR for part in ("-c", setting))
        repository.run(*settings, "commit", "--quiet", "--message", f"Start from the {example} example")


def _language_model() -> dict[str, bytes]:
    source = _SHIPPED / "lm" if (_SHIPPED / "lm").is_dir() else _SHIPPED.parent.parent
    table = tomllib.loads((source / "pyproject.toml").read_text("utf-8"))["tool"]["ratchet"]
    files = {name: (source / name).read_bytes() for name in _LM}
    return files | {"ratchet.toml": tomli_w.dumps(table).encode(), ".gitignore": b"__pycache__/\n"}


def _folder(source: Path) -> dict[str, bytes]:
    paths = (path for path in source.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    files = {path.relative_to(source).as_posix(): path.read_bytes() for path in paths}
    files[".gitignore"] = files.pop("gitignore")
    return files


def _git_init(folder: Path) -> None:
    # GIT_DIR and its like would aim the command at another repository.
    env = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k.startswith("GIT_CONFIG")}
    try:
        done = subprocess.run(["git", "init", "--quiet", folder], env=env, capture_output=True, check=False)
    except FileNotFoundError as error:
        raise SetupError("git is not installed, or is not on PATH. Install it.") from error
    if done.returncode:
        raise SetupError(
            f"Cannot make a repository in {folder}: {done.stderr.decode(errors='replace').strip()}"
        )
