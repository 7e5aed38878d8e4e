"""Follows a value through one Python file: where it comes from, and whether it picks an item."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping

from ratchet.seeds.seed import key_of, names_seed

_PICKING = {"range", "pop", "remove", "discard", "index", "insert", "add", "append", "neighbors"}
_ARITHMETIC = {ast.Add: int.__add__, ast.Sub: int.__sub__, ast.Mult: int.__mul__}
_DEPTH = 6


class Flow:
    def __init__(self, parent: Mapping[ast.AST, ast.AST]) -> None:
        self._parent = parent
        self._given: dict[tuple[ast.AST, str], list[ast.expr]] = defaultdict(list)  # by scope and name
        self._passed: list[tuple[ast.expr, str]] = []  # with the parameter that gets it
        functions = {node.name: node for node in parent if isinstance(node, ast.FunctionDef)}
        for node in parent:
            match node:
                case (
                    ast.Assign([ast.Name(name)], value)
                    | ast.AnnAssign(ast.Name(name), _, ast.expr() as value)
                    | ast.AugAssign(ast.Name(name), _, value)
                    | ast.For(ast.Name(name), value)
                    | ast.comprehension(ast.Name(name), value)
                ):
                    self._given[self._scope(node), name].append(value)
                case ast.FunctionDef(_, arguments):
                    for parameter in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs):
                        self._given.setdefault((node, parameter.arg), [])
                case ast.Call(called) if function := functions.get(last_name(called)):
                    for name, value in _bound(node, function):
                        self._given[function, name].append(value)
                        self._passed.append((value, name))

    def formula(self, node: ast.expr, depth: int = _DEPTH) -> str:
        """Spell out a value, with variables replaced by what they are given, and settings by their keys."""
        match node:
            case ast.Name(name) if depth and (values := self._given.get(self._variable(node, name))):
                return "|".join(sorted({self.formula(value, depth - 1) for value in values}))
            case ast.Name() | ast.Attribute() | ast.Subscript() if names_seed(last_name(node)):
                return key_of(last_name(node))
            case ast.Call(ast.Name("int"), [inner]):
                return self.formula(inner, depth)
            case ast.BinOp(left, sign, right):
                one, other = self.formula(left, depth), self.formula(right, depth)
                if one.isdecimal() and other.isdecimal() and type(sign) in _ARITHMETIC:
                    return str(_ARITHMETIC[type(sign)](int(one), int(other)))
                return f"({one} {type(sign).__name__} {other})"
        return ast.unparse(node)

    def picks_item(self, name: str) -> bool:
        """Check whether the file uses a value of this name as an index, a bound or a member of a collection."""
        reads = [
            node
            for node in self._parent
            if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Load)
        ]
        names, waiting = {key_of(name)}, [key_of(name)]
        while waiting:
            key = waiting.pop()
            for node in (node for node in reads if key_of(last_name(node)) == key):
                value: ast.AST = node
                while isinstance(self._parent[value], ast.BinOp | ast.UnaryOp | ast.Tuple | ast.Slice):
                    value = self._parent[value]
                others = {parameter for passed, parameter in self._passed if passed is value}
                match user := self._parent[value]:
                    case ast.Subscript(_, index) if index is value:
                        return True
                    case ast.List([_]) | ast.Set():
                        return True
                    case ast.Call(called) if last_name(called) in _PICKING:
                        return True
                    case ast.Assign([ast.Name(other)]) if user.value is value:
                        others.add(other)
                waiting += set(map(key_of, others)) - names
                names.update(waiting)
        return False

    def _variable(self, node: ast.AST, name: str) -> tuple[ast.AST, str]:
        scope = self._scope(node)
        while (scope, name) not in self._given and scope in self._parent:
            scope = self._scope(scope)
        return scope, name

    def _scope(self, node: ast.AST) -> ast.AST:
        while not isinstance(node := self._parent[node], ast.FunctionDef | ast.Module):
            pass
        return node


def _bound(call: ast.Call, function: ast.FunctionDef) -> Iterator[tuple[str, ast.expr]]:
    """Yield what a call gives to each of the function's parameters."""
    names = [one.arg for one in (*function.args.posonlyargs, *function.args.args)]
    given = dict(zip(reversed(names), reversed(function.args.defaults), strict=False))
    given |= zip((name for name in names if name not in ("self", "cls")), call.args, strict=False)
    yield from (given | {each.arg: each.value for each in call.keywords if each.arg}).items()


def last_name(node: ast.AST) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(_, name) | ast.Constant(str(name)):
            return name
        case ast.Subscript(_, inner) | ast.Call(inner):
            return last_name(inner)
    return ""
