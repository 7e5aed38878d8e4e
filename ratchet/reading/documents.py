"""Finds the values in JSON, in printed Python dicts, and in records that begin with a name."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from ratchet.config import names_time
from ratchet.reading.fields import COUNTS, FAILED, FAILURE, LAST, PROGRESS, STATUS, Field, Step, entry_steps
from ratchet.reading.printed import is_value

SKIPPED = "-0e-0"  # stands for a long run of numbers that was taken out of a list
_LONGEST_LIST, _MOST_FIELDS, _MOST_FAILURES = 1000, 200_000, 50
_LABELS = ("name", "benchmark", "command", "test", "case", "fullname", "id", "label")
_RECORD_LABELS = _LABELS[:5]
_START = re.compile(r"""(?:\[\s*+){0,4}\{\s*(["'])""")
_BRACKET = re.compile(r"""'(?:\\.|[^'\\\n])*+'|"(?:\\.|[^"\\\n])*+"|[\[\]{}]""")
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
# A line of `key=value` with a name among them, or an item of a YAML list that begins with one.
_LABEL = "|".join(_RECORD_LABELS)
_RECORD = re.compile(rf"^( *)- (?:{_LABEL}): .*(?:\n\1  .*)*|^(?:\S+ )*?(?:{_LABEL})=.*", re.MULTILINE)
_PAIR = re.compile(r"(?<!\S)([^\W\d][\w./-]*+)(?:: +(.+)|=(\S+(?: [^\s=]+(?!\S))?))")

Document = tuple[Any, tuple[int, int]]
Leaf = tuple[tuple[Step, ...], str, str, bool]  # path, text, unit, and whether it is a summary


def document_fields(text: str) -> list[Field]:
    """Lists the values of all documents. Records that follow each other under different names form one list."""
    documents, records = list(_documents(text)), list(_records(text))
    labels = [_record_label(value) for value, _ in documents + records]
    several = len(set(labels) - {None}) > 1
    fields: list[Field] = []
    for index, ((value, span), label) in enumerate(zip(documents + records, labels, strict=True)):
        start = ((label,),) if several and label else ()
        if start or index < len(documents):
            with suppress(RecursionError):
                fields += [
                    Field(path, printed, "records" if start else span, span, unit, summary=summary)
                    for path, printed, unit, summary in islice(_leaves(value, start, "", False), _MOST_FIELDS)
                ]
    return fields


def _documents(text: str) -> Iterator[Document]:
    done = failures = 0
    while start := _START.search(text, done):
        done = start.end()
        with suppress(ValueError, RecursionError):
            if start[1] == '"':
                value, done = _JSON.raw_decode(text, start.start())
                yield value, (start.start(), done)
            elif failures < _MOST_FAILURES:  # each failure may have scanned the whole text
                failures += 1
                value, done = _python_value(text, start.start())
                failures -= 1
                yield value, (start.start(), done)


def _python_value(text: str, start: int) -> tuple[Any, int]:
    """Reads a printed dict or list without running it, and returns it with its end."""
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += (bracket[0] in "[{") - (bracket[0] in "]}")
        if not depth:
            with suppress(SyntaxError, MemoryError), warnings.catch_warnings(action="ignore"):
                return _plain(ast.parse(text[start : bracket.end()], mode="eval").body), bracket.end()
            break
    raise ValueError("not a Python value")


def _plain(node: ast.expr | None) -> Any:
    if isinstance(node, ast.Dict):
        return {str(_plain(key)): _plain(value) for key, value in zip(node.keys, node.values, strict=True)}
    if isinstance(node, ast.List | ast.Tuple):
        return [_plain(each) for each in node.elts]
    return str(node.value) if isinstance(node, ast.Constant) else node and ast.unparse(node)


def _records(text: str) -> Iterator[Document]:
    if re.search(rf"- (?:{_LABEL}): |(?:{_LABEL})=", text):
        for record in _RECORD.finditer(text):
            yield (
                {pair[1]: (pair[2] or pair[3]).strip("\"', ") for pair in _PAIR.finditer(record[0])},
                record.span(),
            )


def _record_label(value: Any) -> str | None:
    if not isinstance(value, dict) or any(map(PROGRESS.fullmatch, value)):
        return None
    return _label(value, _RECORD_LABELS)


def _label(entry: Mapping[str, Any], keys: Sequence[str]) -> str | None:
    texts = (entry.get(key) for key in keys)
    return next((text for text in texts if isinstance(text, str) and text and not text.isdigit()), None)


def _leaves(value: Any, path: tuple[Step, ...], unit: str, summary: bool) -> Iterator[Leaf]:
    if isinstance(value, dict):
        failed, says_so = _has_failed(value), bool(path) and _tells_of_failure(value)
        for key, inner in value.items():
            inner_unit = _unit_of(key, value, unit)
            void = failed or (says_so and (names_time(key) or names_time(inner_unit)))
            yield from _leaves(FAILED if void else inner, (*path, (key,)), inner_unit, summary)
    elif isinstance(value, list):
        if all(isinstance(each, dict | list) for each in value) or (
            len(value) <= _LONGEST_LIST and SKIPPED not in value
        ):
            # The mean of a benchmark's repetitions leaves out those that failed.
            spoilt = {str(each["run_name"]) for each in value if _has_failed(each) and "run_name" in each}
            for inner, (step, is_summary) in zip(value, _list_steps(value), strict=True):
                if spoilt and isinstance(inner, dict) and str(inner.get("run_name")) in spoilt:
                    inner = inner | {"error_occurred": True}
                yield from _leaves(inner, (*path, step), unit, summary or is_summary)
    elif value is None or (isinstance(value, str) and is_value(value)):
        yield path, value or "null", unit, summary


def _has_failed(entry: Any) -> bool:
    """Says whether an entry is one that Google Benchmark gives a time of 0, or that `hyperfine -i` timed anyway."""
    if not isinstance(entry, dict):
        return False
    codes = entry.get("exit_codes") if "command" in entry else None
    return (
        entry.get("error_occurred") is True
        or entry.get("skipped") is True
        or (isinstance(codes, list) and any(code not in ("0", SKIPPED) for code in codes))
    )


def _tells_of_failure(entry: Mapping[str, Any]) -> bool:
    """Says whether an entry has a status such as `failed`, a `success` that is false, or an error message."""
    error = entry.get("error")
    return (
        any(FAILURE.fullmatch(str(entry.get(key))) for key in STATUS)
        or any(str(entry.get(key)).lower() == "false" for key in ("success", "ok"))
        or (isinstance(error, str) and error[:1].isalpha() and error != "False" and not is_value(error))
    )


def _unit_of(key: str, table: Mapping[str, Any], outer: str) -> str:
    """Returns the unit that an object states for one of its values, in a key such as `time_unit`."""
    if COUNTS.fullmatch(key) or table.get("aggregate_unit") == "percentage":
        return ""
    keys = (f"{key}_unit", f"{key}Unit", f"{key.rpartition('_')[2]}_unit", "unit", "units")
    return next((table[each] for each in keys if isinstance(table.get(each), str)), outer)[:40]


def _list_steps(entries: Sequence[Any]) -> list[tuple[Step, bool]]:
    """Names each entry by its position, and by its own name or as part of a history if it has that."""
    tables = [entry for entry in entries if isinstance(entry, dict)]
    labels = [label for table in tables if (label := _label(table, _LABELS))]
    moments = [str([table[key] for key in table if PROGRESS.fullmatch(key)]) for table in tables]
    names = {_label(table, _RECORD_LABELS) for table in tables}
    if len(set(moments) - {"[]"}) > 1 and len(names) == 1:
        return [((LAST, str(index)), False) for index in range(len(entries))]
    if len(labels) < len(entries):
        return [((str(index),), False) for index in range(len(entries))]
    return [((*step, str(index)), summary) for index, (step, summary) in enumerate(entry_steps(labels))]
