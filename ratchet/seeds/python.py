"""Finds the seeds in Python source."""

import ast
import codecs
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any

from ratchet.seeds.flow import Flow, last_name
from ratchet.seeds.seed import MAKES_DATA, SPLITS, Seed, names_seed, snake_case, task_in
from ratchet.text import one_line

_GLOBAL = re.compile(r"(?:manual_|set_(?:\w+_)?|fix_(?:\w+_)?|re)?seeds?(?:_all|_everything)?")
_GENERATOR = re.compile(
    r"default_rng|(?:check_)?random_state|random|prngkey|p?rngs?|seed_sequence|pcg64|philox|mt19937|sfc64"
)
_SPLITTER = re.compile(r"\w*(?:split|kfold)|cv")
_SAMPLER = re.compile(r"(?:re)?sample|shuffle|permutation")
_MAKER = re.compile(
    r"make_(?:classification|regression|blobs|moons|circles|friedman\d|swiss_roll|s_curve|gaussian_quantiles|hastie\w*)"
    r"|(?:make|gen|generate|load|get|create|build|prepare|synthetic)_(?:\w+_)?(?:data|datasets?|splits)|split_data\w*"
)
_MAKING_FILE = re.compile(
    r"(^|/)(prepare|preprocess|split|(make|gen|generate|prepare|split)_data(set)?)\.py$"
)
_DATA_NAME = re.compile(r"(?i)[xy]s?(?:_\w+)?|data|labels|targets|inputs")
_OWN_DEFAULT = re.compile(
    r"\w*TrainingArguments|SFTConfig|(?:XGB|LGBM|CatBoost)(?:Classifier|Regressor|Ranker)"
)
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.GeneratorExp, ast.DictComp, ast.SetComp)
# A value that is no whole number, such as None or a generator, passes unchanged. Numba compiles the first form.
_NAME_FORM = "({code} + {offset} if isinstance({code}, int){unless_name} else {code})"
_ANY_FORM = "(lambda seed: seed + {offset} if isinstance(seed, int){unless_seed} else seed)({code})"


def find(path: str, source: bytes) -> list[Seed]:
    """Return the file's seeds, and none if it is not valid Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return sorted(_File(path, source).seeds(), key=lambda seed: seed.span)
    except (SyntaxError, ValueError, RecursionError):
        return []


class _File:
    def __init__(self, path: str, source: bytes) -> None:
        self._path, self._nodes = path, list(ast.walk(ast.parse(source)))
        mark = len(codecs.BOM_UTF8) * source.startswith(codecs.BOM_UTF8)
        self._lines = source[mark:].splitlines(keepends=True)
        self._starts = list(accumulate(map(len, self._lines), initial=mark))
        self._parent = {child: node for node in self._nodes for child in ast.iter_child_nodes(node)}
        self._flow = Flow(self._parent)
        self._functions = {node.name for node in self._nodes if isinstance(node, ast.FunctionDef)}
        self._assigned: dict[str, list[ast.expr]] = defaultdict(list)
        self._counters: set[str] = set()  # the variables of loops
        for node in self._nodes:
            match node:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                    ast.Name(name), _, ast.expr() as value
                ):
                    self._assigned[name].append(value)
                case ast.For(ast.Name(name)) | ast.comprehension(ast.Name(name)):
                    self._counters.add(name)

    def seeds(self) -> Iterator[Seed]:
        for node in self._nodes:
            if isinstance(node, ast.Call):
                yield from self._in_call(node)
            for name, value in _named_values(node):
                if names_seed(name) and (_whole(value) is not None or _lookup(value)):
                    yield from self._setting(name, value)

    def _in_call(self, call: ast.Call) -> Iterator[Seed]:
        name = last_name(call.func)
        word = "prngkey" if name == "key" and "random" in ast.unparse(call.func) else snake_case(name)
        seeder = bool(
            _GLOBAL.fullmatch(word) or (_GENERATOR.fullmatch(word) and name not in ("random", "rng"))
        )
        values = [(each.arg, each.value) for each in call.keywords if names_seed(each.arg or "")]
        for label, value in values or [(None, value) for value in call.args[:1] if seeder]:
            if name in self._functions:  # it is varied where that function uses it
                yield from self._setting(label or name, value) if _whole(value) is not None else ()
            elif self._may_be_number(value):
                shown = f"{label}={ast.unparse(value)}" if label else ast.unparse(value)
                owner = last_name(getattr(call.func, "value", call))
                yield replace(
                    self._seed(value, name, f"{ast.unparse(call.func) if seeder else name}({shown})"),
                    is_global=bool(_GLOBAL.fullmatch(word)) and owner != "Generator",
                    task=self._task(call, value, label or "", seeder),
                )
        if not values and _OWN_DEFAULT.fullmatch(name) and all(each.arg for each in call.keywords):
            yield replace(
                self._seed(call, name, f"{name}()"), hard=True, obstacle="it has a default seed of its own"
            )

    def _setting(self, name: str, value: ast.expr) -> Iterator[Seed]:
        if not self._from_ratchet(value):
            seed = self._seed(value, name, f"{name} = {ast.unparse(value)}")
            default = last_name(found) or ast.unparse(found) if (found := _lookup(value)) else ""
            target = getattr(self._parent[value], "targets", [None])[0]
            yield replace(
                seed,
                value=int(default) if default.isdecimal() else seed.value,
                setting=True,
                task=task_in(name),
                overrides=isinstance(target, ast.Attribute | ast.Subscript),
                picks_item=self._flow.picks_item(name),
            )

    def _seed(self, node: ast.expr, receiver: str, text: str) -> Seed:
        span = self._at(node.lineno, node.col_offset), self._at(node.end_lineno, node.end_col_offset)
        value, simple = (
            _whole(node),
            isinstance(node, ast.Name | ast.Attribute) and node.lineno == node.end_lineno,
        )
        form = "{sum}" if value is not None else _NAME_FORM if simple else _ANY_FORM
        formula = self._flow.formula(node)
        if isinstance(node, ast.Name) and formula.isdecimal():
            value = self._constant(node.id)
        hard = all(name in self._counters or self._constant(name) is not None for name in _names(node))
        statement = next(one for one in self._around(node) if isinstance(one, ast.stmt))
        known_by = f"{self._function(node)}: {ast.unparse(statement).partition(chr(10))[0]}"
        return Seed(
            self._path,
            node.lineno,
            one_line(text, 70),
            span,
            receiver,
            value,
            form,
            known_by,
            hard=hard,
            formula=formula,
        )

    def _at(self, line: Any, column: Any) -> int:
        return int(self._starts[line - 1] + column)

    def _constant(self, name: str) -> int | None:
        values = self._assigned.get(name, ())
        return _whole(values[0]) if len(values) == 1 else None

    def _may_be_number(self, value: ast.expr) -> bool:
        fixed = isinstance(value, ast.Constant | ast.UnaryOp | ast.Starred | ast.JoinedStr)
        return _whole(value) is not None or not (fixed or self._from_ratchet(value))

    def _from_ratchet(self, value: ast.expr) -> bool:
        sources = [value, *(source for name in _names(value) for source in self._assigned.get(name, ()))]
        return any("RATCHET_SEED" in ast.unparse(source) for source in sources)

    def _task(self, call: ast.Call, value: ast.expr, label: str, seeder: bool) -> str:
        """Say why this seed seems to define the task, by the names around it and by what its generator draws."""
        around = list(self._around(call))
        calls = [call, *(one for one in around if seeder and isinstance(one, ast.Call))]
        names, function = [snake_case(last_name(one.func)) for one in calls], snake_case(self._function(call))
        # The function's name says nothing of a model that is built in it.
        is_class = last_name(call.func)[:1].isupper()
        if seeder or _SAMPLER.fullmatch(names[0]) or (_MAKER.fullmatch(function) and not is_class):
            names.append(function)
        samples = names[0] == "sample" and any(each.arg == "frac" for each in call.keywords)
        if samples or any(map(_SPLITTER.fullmatch, names)):
            return SPLITS
        if any(map(_MAKER.fullmatch, names)) or _MAKING_FILE.search(self._path):
            return MAKES_DATA
        match around[0]:
            case ast.Assign([ast.Name(generator)]) if seeder:
                return task_in(generator, last_name(value)) or self._task_by_draws(generator, call)
            case ast.Attribute(_, "permutation" | "shuffle") if not self._in_loop(call):
                return SPLITS
        return task_in(label, last_name(value) if names_seed(last_name(value)) else "")

    def _task_by_draws(self, generator: str, call: ast.Call) -> str:
        """A generator defines the task if all it does is to shuffle once, or to fill the likes of `X` and `y`."""
        found, function = set(), self._function(call)
        for node in self._nodes:
            is_use = isinstance(node, ast.Name) and node.id == generator and isinstance(node.ctx, ast.Load)
            if is_use and function in ("", self._function(node)):
                statement = next(one for one in self._around(node) if isinstance(one, ast.stmt))
                targets = [name for target in getattr(statement, "targets", ()) for name in _names(target)]
                if self._in_loop(node) or self._function(node) != function:
                    return ""
                if last_name(self._parent[node]) in ("permutation", "shuffle"):
                    found.add(SPLITS)
                elif targets and all(map(_DATA_NAME.fullmatch, targets)):
                    found.add(MAKES_DATA)
                else:
                    return ""
        return min(found, default="")

    def _around(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parent:
            yield (node := self._parent[node])

    def _in_loop(self, node: ast.AST) -> bool:
        return any(isinstance(one, _LOOPS) for one in self._around(node))

    def _function(self, node: ast.AST) -> str:
        return next((one.name for one in self._around(node) if isinstance(one, ast.FunctionDef)), "")


def _named_values(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Yield what a node gives a name to: by assignment, in a dictionary, or as a parameter's or a flag's default."""
    match node:
        case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
            yield last_name(target), value
        case ast.Dict(keys, values):
            yield from ((last_name(key), value) for key, value in zip(keys, values, strict=True) if key)
        case ast.arguments(only, positional, _, keywords, of_keywords, _, defaults):
            pairs = zip(
                reversed([*only, *positional, *keywords]), reversed([*defaults, *of_keywords]), strict=False
            )
            yield from ((parameter.arg, value) for parameter, value in pairs if value)
        case ast.Call(function, flags, options) if re.match(
            "add_argument|option|DEFINE_int", last_name(function)
        ):
            default = next((each.value for each in options if each.arg == "default"), None)
            if given := default or next((flag for flag in flags if _whole(flag) is not None), None):
                yield max(map(last_name, flags), key=names_seed, default=""), given


def _names(node: ast.AST) -> list[str]:
    return [one.id for one in ast.walk(node) if isinstance(one, ast.Name)]


def _whole(node: ast.AST) -> int | None:
    return node.value if isinstance(node, ast.Constant) and type(node.value) is int else None


def _lookup(node: ast.AST) -> ast.expr | None:
    """Return the default in the likes of `int(os.environ.get("SEED", 42))`."""
    for one in ast.walk(node):
        match one:
            case ast.Call(function, [key, default]) if last_name(function) in ("get", "getenv"):
                if names_seed(last_name(key)):
                    return default
    return None
