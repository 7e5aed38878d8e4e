"""Makes a patch with which Python files honour RATCHET_SEED, for those who want that in their own code."""

import ast
import codecs
import difflib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_SEEDER = re.compile(r"(manual_|set_)?seed(_all|_everything)?|default_rng|RandomState|Random|PRNGKey")
_SEED = re.compile(r"(random_)?seed", re.IGNORECASE)
# A sum keeps different seeds apart, and leaves the script as it was when the variable is not set.
_OFFSET = b' + int(os.environ.get("RATCHET_SEED", 0))'


def patch(root: Path, names: Iterable[str]) -> bytes:
    """For `git apply`. It is empty when there is nothing to change."""
    return b"".join(_diff(root / name, os.fsencode(name)) for name in names if name.endswith(".py"))


def _diff(path: Path, name: bytes) -> bytes:
    old = path.read_bytes() if path.is_file() else b""
    mark = codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b""
    sides = (data.splitlines(keepends=True) for data in (old, mark + _seeded(old.removeprefix(mark))))
    names = (side + name + b"\t" * (b" " in name) for side in (b"a/", b"b/"))
    lines = difflib.diff_bytes(difflib.unified_diff, next(sides), next(sides), next(names), next(names), n=1)
    body = b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )
    # With this line, `git apply` takes the paths from the root in a subfolder too.
    return b"diff --git a/%s b/%s\n%s" % (name, name, body) if body else b""


def _seeded(source: bytes) -> bytes:
    try:
        module, lines = ast.parse(source), source.splitlines(keepends=True)
    except (SyntaxError, ValueError):
        return source
    places = sorted({(seed.lineno, seed.end_col_offset) for seed in _seeds(module)}, reverse=True)
    if b"RATCHET_SEED" in source or not places:
        return source
    for number, end in places:
        lines[number - 1] = lines[number - 1][:end] + _OFFSET + lines[number - 1][end:]
    if not any(_imports_os(node) and node.lineno < places[-1][0] for node in module.body):
        first = next(node for node in module.body if not _must_lead(node))
        line = min(node.lineno for node in (first, *getattr(first, "decorator_list", ())))
        lines.insert(line - 1, b"import os\r\n" if b"\r\n" in source else b"import os\n")
    return b"".join(lines)


def _seeds(module: ast.Module) -> Iterator[ast.expr]:
    for node in ast.walk(module):
        match node:
            case ast.Call(ast.Attribute(_, name) | ast.Name(name), [value]) if _SEEDER.fullmatch(name):
                pass
            case ast.Assign([ast.Name(name)], value) if _SEED.fullmatch(name):
                pass
            case ast.AnnAssign(ast.Name(name), _, ast.expr() as value) if _SEED.fullmatch(name):
                pass
            case ast.Call(ast.Attribute(_, "add_argument"), [ast.Constant("--seed"), *_], keywords):
                value = next((each.value for each in keywords if each.arg == "default"), node)
            case _:
                continue
        if isinstance(value, ast.Constant) and type(value.value) is int:
            yield value


def _imports_os(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import) and any(it.name == "os" and not it.asname for it in node.names)


def _must_lead(node: ast.stmt) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or (isinstance(node, ast.ImportFrom) and node.module == "__future__")
