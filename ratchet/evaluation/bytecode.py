"""Compiles a tree's Python files before `run` is timed, so that the time does not include that."""

import json
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from ratchet.evaluation.sandboxed_copy import SandboxedCopy
from ratchet.records import REGULAR
from ratchet.repo.files import Entry, Listing, empty

_PYTHON = re.compile(r"(?:^|[\s;&|(])((?:uv run )?[\w./-]*python[\d.]*)\s|\b(uv run)\s")
_MOVE = re.compile(r"cd +('[^']*'|[\w./-]+) *&& *")
_VERSIONS_KEPT = 3  # of one file: the candidate's, the best's and the base's
# Python checks such bytecode against the source's hash, so a stale one is never used.
_PROGRAM = """import json, os, py_compile, sys
out, root = sys.argv[1:]
for n, path in enumerate(json.load(open(out + "/sources"))):
    made = "%s/%d.%s.pyc" % (out, n, sys.implementation.cache_tag)
    mode = py_compile.PycInvalidationMode.CHECKED_HASH
    py_compile.compile(os.path.join(root, path), made, quiet=2, invalidation_mode=mode)
"""


class Bytecode:
    """Remembers the bytecode of each version of a file.

    It is made by an isolated interpreter that runs none of the tree's code, so a candidate cannot forge it.
    """

    def __init__(self) -> None:
        self._made: dict[str, dict[object, Listing]] = {}

    def added_to(
        self, files: Listing, run: str, sandboxed: SandboxedCopy, out: Path, shell: Callable[[str], bool]
    ) -> Listing:
        """Return the files with their bytecode. `shell` runs a command in the copy, and says whether it worked."""
        sources = {p: e.content for p, e in files.items() if p.endswith(".py") and not sandboxed.is_linked(p)}
        if new := [path for path, content in sources.items() if content not in self._made.get(path, {})]:
            sandboxed.reset_to(files)
            (empty(out) / "sources").write_text(json.dumps(new))
            if not shell(_command(run)):
                return files
            results = {made.name.partition(".")[0]: made for made in out.glob("*.pyc")}
            for n, path in enumerate(new):
                listing = {}
                if made := results.get(str(n)):  # a file with a syntax error has none
                    name = Path(path).parent / "__pycache__" / (Path(path).stem + made.name[len(str(n)) :])
                    listing[str(name)] = Entry(REGULAR, made.read_bytes())
                self._made.setdefault(path, {})[sources[path]] = listing
        compiled = dict(files)
        for path, content in sources.items():
            versions = self._made[path]
            versions[content] = versions.pop(content)
            if len(versions) > _VERSIONS_KEPT:
                del versions[next(iter(versions))]
            compiled |= versions[content]
        return compiled


def _command(run: str) -> str:
    """Make the command that compiles, for the interpreter that `run` names, or else PATH's."""
    named, move = _PYTHON.search(run), _MOVE.match(run)
    python = (named[1] or "uv run python") if named else "python3"
    return f'root=$PWD; {move[0] if move else ""}{python} -I -S -c {shlex.quote(_PROGRAM)} "$RATCHET_OUT" "$root"'
