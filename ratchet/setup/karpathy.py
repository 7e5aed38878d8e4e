"""The settings for a repository that is laid out like karpathy/autoresearch."""

import ast
import posixpath
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ratchet.sandbox import cache_environment
from ratchet.setup.folder import Folder
from ratchet.text import decode, some

RUN = "uv run train.py"
ANSWERS = {"editable": ["train.py"], "run": RUN, "metric": "val_bpb", "goal": "minimize"}
_BUDGET = 300  # seconds of training in the original
_SIMPLIFY_WITHIN = 0.001  # the gain that the original's method calls too small to be worth more code
_DOWNLOAD = re.compile(r"download|huggingface|snapshots|dataset|/data\b", re.IGNORECASE)
_WRITES = re.compile(
    r"""(?i)environ|putenv|makedirs|mkdir|write|save|dump|config|cache_dir *=|["'][wax]b?["']"""
)
_COMPILER = re.compile(
    r"triton|inductor|compil|kernel|jit|jax|xla|numba|cuda|\.nv\b|extensions", re.IGNORECASE
)
_MOVED = cache_environment(Path(), Path()).keys()


def matches(root: Path) -> bool:
    return "val_bpb:" in _source(root / "train.py") and (root / "prepare.py").is_file()


def adopt(folder: Folder, table: dict[str, Any]) -> Iterator[str]:
    """Add the settings for this layout to the table, and yield what the person should know of them."""
    add_settings(folder.path, table)
    table["evaluate"]["setup"] = folder.command(table["evaluate"]["setup"])
    yield "This is laid out like karpathy/autoresearch: the agent edits train.py, and val_bpb should go down."
    if folder.prefix and (folder.path / "program.md").is_file():
        table["program"] = f"{folder.prefix}program.md"
    if table["metric"]["name"] == "val_bpb" and re.search(
        r"(?i)simpl(er|if|icity)", folder.text("program.md")
    ):
        table["metric"]["simplify_within"] = _SIMPLIFY_WITHIN
        yield (
            "Your method keeps simplifications, so a change that removes code is kept if it loses at most "
            f"{_SIMPLIFY_WITHIN} (`metric.simplify_within`)."
        )
    if writable := table.get("sandbox", {}).get("writable"):
        yield (
            f"The script seems to keep a compiler's cache in {some(writable)}, so the steps may write there. "
            "If they only read it, take it out of `sandbox.writable`."
        )
    if not shutil.which("uv"):
        yield "uv is not on PATH. Install it before you run."
    if (folder.path / "results.tsv").is_file():
        yield "`ratchet import results.tsv` lets the agent learn from your earlier experiments."


def add_settings(root: Path, table: dict[str, Any]) -> None:
    train, prepare = _source(root / "train.py"), _source(root / "prepare.py")
    linked = any(Path(name).name == ".venv" for name in table.get("link", ()))
    caches = sorted(set(_compiler_caches(prepare, train)))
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
            is_cache = folder.startswith("~/") and _COMPILER.search(folder) and not _DOWNLOAD.search(folder)
            if is_cache and not _is_only_read(node, sources):
                yield folder


def _is_only_read(node: ast.AST, sources: tuple[str, ...]) -> bool:
    """Check whether the path gets a name that the scripts use, but on no line that could write."""
    match node:
        case ast.Assign([ast.Name(name)]):
            uses = [line for source in sources for line in re.findall(rf".*\b{name}\b(?! *=[^=]).*", source)]
            return bool(uses) and not any(map(_WRITES.search, uses))
    return False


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
