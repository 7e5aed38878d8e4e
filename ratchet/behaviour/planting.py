"""Plants small bugs and a slowdown in source code, to test a benchmark and a comparison with."""

import ast
import random
import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

_SWAPS = {" == ": " != ", " != ": " == ", " === ": " !== ", " !== ": " === ", " < ": " >= ", " > ": " <= "}
_SWAPS |= {
    " <= ": " > ",
    " >= ": " < ",
    " + ": " - ",
    " - ": " + ",
    " * ": " + ",
    " += ": " -= ",
    " % ": " * ",
}
_SWAPS |= {
    " and ": " or ",
    " or ": " and ",
    " && ": " || ",
    " || ": " && ",
    " is not ": " is ",
    " not in ": " in ",
}
_SWAPS |= {"if not ": "if ", "True": "False", "False": "True", "true": "false", "false": "true"}
_SITE = re.compile(
    "|".join(rf"\b{old}\b" if old.isalpha() else re.escape(old) for old in _SWAPS)
    + r"|(?<![\w.])\d{1,9}(?![\w.])"
)
_NO_CODE = re.compile(r"""(?s)""\".*?""\"|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|(?:#|//)[^\n]*""")

# A few microseconds of work that no compiler removes, for the start of every function and loop.
_C = "for (volatile int planted = 0; planted < 3000; planted = planted + 1) {}"
_JS = "for (let planted = 0; planted < 1000; planted++) globalThis.planted = Math.random();"
_SPINS = dict.fromkeys((".c", ".h", ".cc", ".cpp", ".cxx", ".hpp"), _C) | dict.fromkeys(
    (".js", ".mjs", ".cjs"), _JS
)
_SPINS[".rs"] = "for planted in 0..5000u32 { std::hint::black_box(planted); }"
_SPINS[".go"] = "for planted := 0; planted < 10000; planted++ {}"
_SPINS[".java"] = "for (int planted = 0; planted < 200; planted++) System.nanoTime();"
_SPINS[".rb"] = "500.times { }"
_OPENS = re.compile(
    r"(?m)^(?!.*\b(switch|match|select|impl|const fn|constexpr|class|struct|enum)\b)"
    r"(.*\)|\s*(for|while|loop)\b.*|.*\b(fn|func) .*)\s*\{[ \t]*$"
)
_OPENS_RUBY = re.compile(r"(?m)^\s*(def [^=;\n]*(\(.*\))?|while [^;\n]*)$")
# Python's makes the outermost call take four times as long, so it shows however few calls there are.
# It tells a generator by its flag, since importing `inspect` would itself slow a short benchmark down.
_PYTHON = """
def _planted(function):
    import functools, sys, time
    def slowly(call, *args, **kwargs):
        if getattr(sys, "planted", False):
            return call(*args, **kwargs)
        sys.planted, began = True, time.process_time()
        try:
            return call(*args, **kwargs)
        finally:
            sys.planted, until = False, 4 * time.process_time() - 3 * began
            while time.process_time() < until:
                pass
    def steps(*args, **kwargs):
        inner, end = function(*args, **kwargs), object()
        while (item := slowly(next, inner, end)) is not end:
            yield item
    def call(*args, **kwargs):
        return slowly(function, *args, **kwargs)
    return functools.wraps(function)(steps if function.__code__.co_flags & 0x20 else call)
"""


@dataclass(frozen=True)
class Bug:
    path: str
    text: str  # of the whole file
    words: str  # where it is, and what it does


def is_source(path: str) -> bool:
    return PurePosixPath(path).suffix in (".py", ".pyx", ".ts", *_SPINS)


def bugs(
    texts: Mapping[str, str], hot: Container[tuple[str, int]] | None, draw: random.Random
) -> Iterator[Bug]:
    """Yield versions with one operator or number changed, each on another line. `hot` has the lines that may be."""
    sites = {}
    for path, text in texts.items():
        code = _NO_CODE.sub(lambda found: re.sub(r"[^\n]", "_", found[0]), text)
        line = at = 0
        for found in _SITE.finditer(code):
            line, at = line + code.count("\n", at, found.start()), found.start()
            if (hot is None or (path, line + 1) in hot) and (
                (path, line + 1) not in sites or draw.random() < 0.5
            ):
                sites[path, line + 1] = found
    for (path, number), found in draw.sample(list(sites.items()), len(sites)):
        text, new = texts[path], _SWAPS.get(found[0]) or str(int(found[0]) + 1)
        words = f"{path}:{number}, `{new.strip()}` for `{found[0].strip()}`"
        yield Bug(path, text[: found.start()] + new + text[found.end() :], words)


def slowed(path: str, text: str) -> str:
    """Return the file with a slowdown in every function, or as it is if its language is not known."""
    suffix = PurePosixPath(path).suffix
    if suffix == ".py":
        return _slowed_python(text)
    opens = _OPENS_RUBY if suffix == ".rb" else _OPENS
    return opens.sub(lambda found: f"{found[0]}\n{_SPINS[suffix]}", text) if suffix in _SPINS else text


def _slowed_python(text: str) -> str:
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return text
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    for function in functions:
        if not any(re.search("jit|contextmanager", ast.unparse(each)) for each in function.decorator_list):
            function.decorator_list.append(ast.Name("_planted"))
    futures = (at + 1 for at, node in enumerate(tree.body) if getattr(node, "module", None) == "__future__")
    tree.body.insert(
        max(futures, default=int(ast.get_docstring(tree) is not None)), ast.parse(_PYTHON).body[0]
    )
    return ast.unparse(tree) if functions else text
