"""Finds the seeds in what is not Python: files of settings, commands, and other languages."""

import re

from ratchet.seeds.seed import COMMAND, Seed, names_seed, task_in
from ratchet.text import one_line

CONFIG = re.compile(r"\.(ya?ml|toml|json|jsonnet|ini|cfg|conf|gin)$")
SCRIPT = re.compile(r"\.(sh|bash|[rR]|jl|[cm]?js|lua|rb|m|mk)$|(^|/)Makefile$")
COMPILED = re.compile(r"\.(c|cc|cpp|cu|h|hpp|rs|go|java|kt|scala|cs|pyx|ts|ipynb)$")

_NUMBER = rb"(?P<number>0|[1-9]\d{0,18})(?:[uUlL]{1,3}|_?[ui]\d\d)?(?![\w.])"
_SETTING = re.compile(
    rb"""(?<![\w.$-])(?P<name>[\w.-]{1,80})["']?(?P<sign>[ \t]*(?::=|:-|[:=]|<-)[ \t]*|[ \t]+)["']?"""
    + _NUMBER
)
_CALL = re.compile(
    rb"(?i)\b(?P<name>(?:set[._]?|manual_?)?seed(?:!|_from_u64)?|s?rand(?:om)?seed|srand(?:48|om)?|NewSource|new Random"
    rb"|(?:mt19937(?:_64)?|default_random_engine)(?: \w+)?|MersenneTwister|Xoshiro)[({]" + _NUMBER + rb"[)}]"
)
_MOST = 8  # a file with more seeds of one name is a table of data


def find(path: str, source: bytes) -> list[Seed]:
    """Return the seeds that are written as plain numbers."""
    is_config, found = bool(CONFIG.search(path)), []
    obstacle = (
        "ratchet does not rewrite this kind of file" if path != COMMAND and COMPILED.search(path) else ""
    )
    for match in (*_SETTING.finditer(source), *(() if is_config else _CALL.finditer(source))):
        name, setting = match["name"].decode(), match.re is _SETTING
        if setting and not (names_seed(name) and (match["sign"].strip() or name.startswith("-"))):
            continue
        before = source[source.rfind(b"\n", 0, match.start()) + 1 : match.start()]
        if re.search(rb"(?:^|\s)(?:#|//)", before) or name == "RATCHET_SEED":
            continue
        heading = _heading(source[: match.start()], before) if is_config else ""
        found.append(
            Seed(
                path,
                source.count(b"\n", 0, match.start()) + 1,
                one_line(match[0].decode().replace('"', "").replace("'", ""), 70),
                match.span("number"),
                name,
                int(match["number"]),
                statement=f"{heading}: {name}",
                setting=setting and not obstacle,
                is_global=not setting,
                task=task_in(heading, name),
                obstacle=obstacle,
                formula=match["number"].decode(),
                overrides=setting,
            )
        )
    names = [seed.receiver for seed in found]
    return sorted((seed for seed in found if names.count(seed.receiver) <= _MOST), key=lambda seed: seed.span)


def _heading(above: bytes, indent: bytes) -> str:
    """Return the name of the table that a key is in: the last `[name]`, or the last key that is less indented."""
    depth = len(indent) - len(indent.lstrip())
    pattern = rb"""(?m)^[ \t]{0,%d}["']?([\w-]+)["']?:""" % (depth - 1) if depth else rb"(?m)^\[+([\w.-]+)\]"
    return str([b"", *re.findall(pattern, above)][-1].decode())
