"""Lists what source files import."""

import ast
from functools import cache


def imported(*paths):
    """The dotted names, those inside functions included."""
    return [name for path in paths for name in _imported_by(path)]


@cache
def _imported_by(path):
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names += (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            # The files in `inside` are shipped to the sandbox as a package of another name.
            assert node.level <= (path.parent.name == "inside"), f"{path} has a relative import"
            names += (f"{node.module}.{alias.name}" for alias in node.names)
    return names
