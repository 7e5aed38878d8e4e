"""The settings for a repository that is laid out like karpathy/autoresearch."""

import ast
import posixpath
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ratchet.sandbox import cache_environment
from ratchet.text import decode

RUN = "uv run train.py"
ANSWERS = {"editable": ["/train.py"], "run": RUN, "metric": "val_bpb", "goal": "minimize"}
_BUDGET = 300  # seconds of training in the original
_COMPILER = re.compile(
    r"triton|inductor|compil|kernel|jit|jax|xla|numba|cuda|\.nv\b|extensions", re.IGNORECASE
)
_MOVED = cache_environment(Path(), Path()).keys()


def matches(root: Path) -> bool:
    return "val_bpb:" in _source(root / "train.py") and (root / "prepare.py").is_file()


def add_settings(root: Path, table: dict[str, Any]) -> None:
    train, prepare = _source(root / "train.py"), _source(root / "prepare.py")
    linked, caches = ".venv" in table.get("link", ()), sorted(set(_compiler_caches(prepare, train)))
    setup = [f"mkdir -p ~/{shlex.quote(cache.removeprefix('~/'))}" for cache in caches]
    if not linked and (root / "pyproject.toml").is_file():
        # With the user's own cache, and not the private one of a step, PyTorch is downloaded once only.
        setup += ["unset UV_CACHE_DIR", "uv sync --compile-bytecode"]
    setup.append("uv run prepare.py")
    env = {"PYTHONDONTWRITEBYTECODE": "1"} if linked else {}
    if "get_kernel(" in train:
        setup.append(_fetch_kernel(train))
        env["HF_HUB_OFFLINE"] = "1"
    if env:
        table["evaluate"]["env"] = env
    if caches:
        table["sandbox"] = {"writable": caches}
    stated = re.search(r"(?m)^TIME_BUDGET *= *(\d+\.?\d*) *(#|\r?$)", f"{prepare}\n{train}")
    budget = float(stated[1]) if stated else _BUDGET
    if stated and "training_seconds:" in train:
        table["metric"]["limits"] = {"training_seconds": f"<= {budget + max(budget / 10, 10):g}"}
    # Beside the training, the first evaluation compiles the model.
    table["evaluate"] |= {"setup": " && ".join(setup), "timeout": f"{round(budget / 30) + 5}m"}


def _fetch_kernel(train: str) -> str:
    """The steps have no network, so `setup` runs the script as far as its download, or else all of it."""
    if train.count("get_kernel(") == 1 and re.search(r"(?m)^\w+ *= *get_kernel\(.*\)[\w.]*\r?$", train):
        return "sed '/get_kernel(/q' train.py | HF_HUB_OFFLINE=0 uv run python -"
    return f"HF_HUB_OFFLINE=0 {RUN}"


def _compiler_caches(*sources: str) -> Iterator[str]:
    """Those in the home folder that the scripts place themselves; ratchet moves the others by their variables."""
    known: dict[str, str] = {}
    for source in sources:
        try:
            nodes = list(ast.walk(ast.parse(source)))
        except (SyntaxError, ValueError):
            continue
        for node in nodes:
            path = (_path(node.value, known) if isinstance(node, ast.Assign | ast.Expr) else None) or ""
            if path and isinstance(node, ast.Assign):
                known[ast.unparse(node.targets[0])] = path
            folder = posixpath.dirname(path) if posixpath.splitext(path)[1] else path
            if folder.startswith("~/") and _COMPILER.search(folder):
                yield folder


def _path(node: ast.expr, known: dict[str, str]) -> str | None:
    """The value of the usual ways to spell a path, with ~ for the home folder."""
    parts: list[ast.expr] = []
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Name(name):
            return known.get(name)
        case ast.Call(ast.Attribute(_, "home")):
            return "~"
        case ast.Call(ast.Attribute(_, "get" | "getenv" | "setdefault"), [ast.Constant(name), default]):
            parts = [] if name in _MOVED else [default]
        case ast.Call(ast.Attribute(owner, "expanduser"), []):
            parts = [owner]
        case ast.Call(ast.Attribute(_, "join" | "expanduser" | "Path") | ast.Name("Path" | "str"), arguments):
            parts = arguments
        case ast.BinOp(left, ast.Div(), right):
            parts = [left, right]
    values = [_path(part, known) or "" for part in parts]
    return posixpath.join(*values) if values and all(values) else None


def _source(path: Path) -> str:
    return decode(path.read_bytes()).text if path.is_file() else ""
