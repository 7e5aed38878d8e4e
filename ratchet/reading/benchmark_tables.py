"""Finds the values in the tables of JMH and Catch2, whose rows do not have one cell for each heading."""

import re
from collections.abc import Iterator

from ratchet.reading.fields import FAILED, Field, entry_steps
from ratchet.text import one_line

_MODE = "thrpt|avgt|sample|ss"
_JMH_TABLE = re.compile(
    r"^(?P<prefix>.{0,20}?)Benchmark +(?:\(\S+\) +)*Mode +(?:Cnt +)?Score +(?:Error +)?Units *\n"
    rf"(?P<rows>(?:.* (?:{_MODE}) .*\n)*)",
    re.MULTILINE,
)
_JMH_ROW = re.compile(
    rf"(?P<name>[^\s:]+)(?::(?P<secondary>\S+))?(?P<parameters>.*?) (?P<mode>{_MODE}) +(?:\d+ +)?"
    r"(?P<score>≈ \S+|[^\s±]+)(?: +\S +\S+)? +(?P<unit>\S+) *"
)
_JMH_EVENT = re.compile(r"# Benchmark: (\S+)|<failure>|<forked VM failed")

_CATCH_TABLE = re.compile(
    r"^benchmark name +samples +iterations +(?P<third>.*)\n(?: .*\n){0,2}-{20,}\n(?P<rows>(?:(?![-=]{20}).*\n)*)",
    re.MULTILINE,
)
_TIME = r"[\d.]+(?:e[-+]?\d+)? \w+"
_CATCH_ROW = re.compile(
    rf"^(?P<name>(?:\S.*\n){{0,5}}?\S.*?) ++(?:Benchmark failed.*|\d+ +\d+ +(?P<third>{_TIME}) *"
    rf"(?:\n +(?P<mean>{_TIME}) .*\n +(?P<spread>{_TIME}) .*)?)$",
    re.MULTILINE,
)


def benchmark_tables(text: str) -> tuple[list[Field], list[tuple[int, int]]]:
    """Returns the values, and where their tables stand, so that those are not read as plain tables too."""
    jmh = list(_JMH_TABLE.finditer(text)) if " Units" in text else []
    catch = list(_CATCH_TABLE.finditer(text)) if "benchmark name" in text else []
    fields = [*(field for table in jmh for field in _jmh(table)), *_jmh_failures(text), *_catch(catch)]
    return fields, [table.span() for table in (*jmh, *catch)]


def _jmh(table: re.Match[str]) -> Iterator[Field]:
    """Names a row by its benchmark and parameters. A profiler's row is a further value of its benchmark."""
    lines = [line.removeprefix(table["prefix"]) for line in table["rows"].splitlines()]
    modes = set(re.findall(rf" ({_MODE}) ", table["rows"]))
    for line in lines:
        if not (row := _JMH_ROW.fullmatch(line.strip())):
            yield Field(((line.split()[0],), ("Score", "score")), line, "jmh", table.span(), by_row=True)
            continue
        parameters = [word for word in row["parameters"].split() if word != "N/A"]
        name = "/".join((row["name"], *parameters, *([row["mode"]] if len(modes) > 1 else [])))
        column = (row["secondary"].rpartition("·")[2],) if row["secondary"] else ("Score", "score")
        path, quoted = ((name,), column), one_line(line, 120)
        yield Field(path, row["score"], "jmh", table.span(), row["unit"], quoted, not row["secondary"])


def _jmh_failures(text: str) -> Iterator[Field]:
    """Lists the benchmarks that threw. JMH leaves them out of its table, and exits with 0."""
    name = ""
    for event in _JMH_EVENT.finditer(text):
        if event[1]:
            name = ".".join(event[1].split(".")[-2:])
        elif name:
            yield Field(((name,), ("Score", "score")), FAILED, "jmh", (event.start(), len(text)), by_row=True)


def _catch(tables: list[re.Match[str]]) -> Iterator[Field]:
    """Reads each benchmark's mean. It stands in the second line, or in the only one if there is no analysis."""
    rows = []
    for table in tables:
        has_one_line = table["third"].strip() == "mean"
        for row in _CATCH_ROW.finditer(table["rows"]):
            mean = row["third" if has_one_line else "mean"] or FAILED
            rows.append((" ".join(row["name"].split()), mean, row["spread"], table.span()))
        # What is left is a name whose figures were parted from it, as by what the benchmark printed.
        if left := _CATCH_ROW.sub("", table["rows"]).strip():
            rows.append((one_line(left.partition("  ")[0], 80), FAILED, None, table.span()))
    for (_, mean, spread, span), (step, _) in zip(rows, entry_steps([row[0] for row in rows]), strict=True):
        yield Field((step, ("mean",)), mean, "catch2", span, by_row=True)
        if spread:
            yield Field((step, ("std dev",)), spread, "catch2", span)
