"""Finds the values in the lines that benchmark tools print, each under the path `benchmark.quantity`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ratchet.reading.fields import FAILED, Field, Step
from ratchet.reading.printed import is_value
from ratchet.reading.units import KNOWN_UNIT
from ratchet.text import one_line

_NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_AMOUNT = rf"{_NUMBER} +[^\s\d\]]+"
_GO_VALUES = rf"(?:[ \t]+[-+]?(?:{_NUMBER}|NaN|Inf) \S+)+"
# Go prints the name, runs the benchmark and prints the result. So what that prints stands before or between the two.
_GO = re.compile(
    r"^pkg: (?P<package>\S+)$"
    r"|--- (?:FAIL|SKIP): (?P<failed>Benchmark\S*)"
    rf"|^(?P<name>Benchmark\S*)[ \t]+\d+(?P<values>{_GO_VALUES})[ \t]*$"
    r"|(?P<begun>Benchmark(?![a-z])\S{0,300}+) *+\t"
    rf"|(?<!\d)\d++(?=\t)(?P<late>{_GO_VALUES})[ \t]*$",
    re.MULTILINE,
)
_CRITERION = re.compile(
    rf"^(\S.{{0,200}}?)\s+time: +\[{_AMOUNT} ({_AMOUNT}) {_AMOUNT}\](?:\n +\S.*)*", re.MULTILINE
)
_THROUGHPUT = re.compile(rf"thrpt: +\[{_AMOUNT} +({_AMOUNT}) +{_AMOUNT}\]")
_HYPERFINE = re.compile(
    r"^Benchmark #?\d+: (.+)\n( +Time \(.*(?:\n +Range \(.*)?)((?:\s+Warning: .*)*)",
    re.MULTILINE,
)
_HYPERFINE_VALUES = {
    ("mean", "Time (mean ± σ)", "Time (abs ≡)", "time"): r"Time \(.*?\): +",
    ("user", "User"): "User: ",
    ("system", "System"): "System: ",
    ("min", "Range (min … max)"): r"Range \(.*?\): +",
    ("max",): r"\w … +",
}
_CARGO = re.compile(r"^test (.{1,200}?) +\.\.\. bench: +([\d,.]+ \S+).*", re.MULTILINE)
_BARE = re.compile(r"^[ \t]*+([^\W\d][^\s:=]{0,79})[ \t]++(\S.{0,40}?)[ \t]*$", re.MULTILINE)
_MINUTES = re.compile(r"(\d{1,6})m(\d{1,2}\.\d+)s")


def line_fields(text: str) -> list[Field]:
    """Lists the values of `go test -bench`, criterion, hyperfine, `cargo bench`, and lines such as `real 0.3`."""
    fields = list(_bare(text))
    for sign, find in (
        ("Benchmark", _go),
        ("time: ", _criterion),
        ("Time (", _hyperfine),
        ("bench:", _cargo),
    ):
        if sign in text:
            fields += find(text)
    return fields


def _field(found: re.Match[str], path: tuple[Step, ...], text: str, tool: str, *, main: bool) -> Field:
    """Makes a field. The benchmark's name alone picks its `main` value."""
    return Field(path, " ".join(text.split()), tool, found.span(), line=one_line(found[0], 120), by_row=main)


def _go(text: str) -> Iterator[Field]:
    """Reads Go's lines. The repeats that `-count` makes are averaged, and if one fails, all do."""
    results = list(_go_results(text))
    # The number of cores follows each name, and differs between machines and slots.
    suffixes = {re.sub(r".*?(-\d+)?$", r"\1", name, count=1) for _, name, values, _ in results if values}
    suffix = min(suffixes) if len(suffixes) == 1 else ""
    several = len({package for package, *_ in results}) > 1
    failed = {(package, name.removesuffix(suffix)) for package, name, values, _ in results if not values}
    units = dict.fromkeys(["ns/op", *(unit for _, _, values, _ in results for _, unit in values)])
    repeats: dict[tuple[Step, ...], list[float]] = defaultdict(list)
    for package, name, values, found in results:
        step = (name.removesuffix(suffix), name)
        for index, (number, unit) in enumerate(values or [("nan", unit) for unit in units]):
            path = (((package,),) if several else ()) + (step, (unit,))
            repeats[path].append(float(number))
            mean = f"{sum(repeats[path]) / len(repeats[path]):.12g} {unit}"
            shown = FAILED if (package, step[0]) in failed else mean
            yield replace(_field(found, path, shown, "go", main=not index), package=package)


def _go_results(text: str) -> Iterator[tuple[str, str, list[tuple[str, str]], re.Match[str]]]:
    """Yields each benchmark's package, name, and numbers with their units. One that failed has no numbers."""
    package, begun, is_go = "", None, "goos: " in text
    for found in _GO.finditer(text):
        name = found["name"] or (begun["begun"] if begun and found["late"] else None)
        if begun and not found["late"] and is_go:
            yield package, begun["begun"], [], begun
        if name or found["failed"]:
            values = re.findall(r"(\S+) (\S+)", found["values"] or found["late"] or "")
            yield package, name or found["failed"], values, found
        package, begun = found["package"] or package, found if found["begun"] else None
    if begun and is_go:
        yield package, begun["begun"], [], begun


def _criterion(text: str) -> Iterator[Field]:
    """Reads criterion's best estimate, which stands between its two bounds."""
    for found in _CRITERION.finditer(text):
        yield _field(found, ((found[1],), ("time",)), found[2], "criterion", main=True)
        if throughput := _THROUGHPUT.search(found[0]):
            yield _field(found, ((found[1],), ("thrpt",)), throughput[1], "criterion", main=False)
    for found in re.finditer(rf"(?m)^ *time: +\[{_AMOUNT} ({_AMOUNT}) {_AMOUNT}\]", text):
        if not re.search(r"\S\s*\Z", text[max(0, found.start() - 2) : found.start()]):
            yield _field(found, (("time",),), found[1], "criterion", main=False)


def _hyperfine(text: str) -> Iterator[Field]:
    for found in _HYPERFINE.finditer(text):
        for names, before in _HYPERFINE_VALUES.items():
            if value := re.search(rf"{before}({_NUMBER} \w+)", found[2]):
                shown = FAILED if "Ignoring non-zero exit" in found[3] else value[1]
                yield _field(found, ((found[1],), names), shown, "hyperfine", main=names[0] == "mean")


def _cargo(text: str) -> Iterator[Field]:
    for found in _CARGO.finditer(text):
        yield _field(found, ((found[1],), ("bench", "time")), found[2].replace(",", ""), "cargo", main=True)


def _bare(text: str) -> Iterator[Field]:
    """Reads lines that hold one name and one value. The shell's `time` writes 62.5 s as `1m2.500s`."""
    for found in _BARE.finditer(text):
        value = found[2]
        if parts := _MINUTES.fullmatch(value):
            value = f"{60 * int(parts[1]) + float(parts[2]):.12g} s"
        if is_value(value) and not re.search(rf" (?!(?:{KNOWN_UNIT}|\w*/\w+)$)[^\W\d]", value):
            yield Field(((found[1],),), value, "bare", found.span(), line=one_line(found[0], 120), weak=True)
