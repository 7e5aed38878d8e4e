"""Chooses the code for a prompt: all of it if it fits, and else what the evidence points to.

Code is shown in whole files or whole definitions, and a map names the rest. The choice rests only on what
changes with a keep, so that the prompt can be cached until the next one.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ratchet.profiles import Place
from ratchet.team.markdown import fenced, paragraphs
from ratchet.team.notes import excerpt, paths_inside
from ratchet.team.outline import PROSE, Definition, definitions, enclosing, outermost
from ratchet.text import counted, one_line

CODE_LIMIT, BENCHMARK_LIMIT = 90_000, 16_000
_MAP_ROOM = 8_000
_ROOM = CODE_LIMIT - _MAP_ROOM - 2_000  # for code, when there is a map
_FILE_ROOM = CODE_LIMIT * 2 // 3  # so that one file cannot crowd out the rest
FILES_SHOWN = 30
_FILES_SEARCHED, _FILE_BYTES = 200, 2**20
_HOT_PLACES, _HOTTEST = 25, 5
_HEAD_LINES = 60
# What begins the functions that a Python profile has no name for.
_ANONYMOUS = {"lambda": "lambda", "genexpr": "(", "listcomp": "[", "setcomp": "{", "dictcomp": "{"}


Span = tuple[int, int]  # a first and a last line


@dataclass(frozen=True)
class Leads:
    """What points to the code that matters, the strongest first."""

    changing: Sequence[str]  # the files of the change in hand
    profile: Sequence[Place]
    words: str  # the person's: the method, the commands and a suggestion
    kept: Sequence[str]  # the files that keeps changed, the latest first
    benchmark: str  # its source


class _Sources:
    """Reads the editable files, each once and only when it is needed."""

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self.names, self._folder = names, folder
        self._texts: dict[str, str] = {}
        self._by_last_part: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._by_last_part[name.rpartition("/")[2]].append(name)

    def text(self, name: str) -> str:
        if name not in self._texts:
            found = (excerpt(path, _FILE_BYTES) for _, path in paths_inside(self._folder, [name]))
            self._texts[name] = next(found, "").replace("\r\n", "\n").replace("\r", "\n")
        return self._texts[name]

    def definitions(self, name: str) -> Sequence[Definition]:
        return definitions(name, self.text(name))

    def ending_like(self, path: str) -> list[str]:
        """Return the files that a path may stand for, which may have more folders before it, or fewer."""
        path = "/" + path.removeprefix("./").lstrip("/")
        alike = self._by_last_part.get(path.rpartition("/")[2], [])
        return [name for name in alike if path.endswith(f"/{name}") or f"/{name}".endswith(path)]


def editable_code(folder: Path, names: Sequence[str], leads: Leads) -> str:
    """Return the editable code as Markdown, in at most CODE_LIMIT characters."""
    sources = _Sources(folder, names)
    if len(names) <= FILES_SHOWN and sum(len(sources.text(name)) for name in names) <= CODE_LIMIT:
        return _render(sources, {name: None for name in names if sources.text(name)}, names)
    hot = list(dict.fromkeys(_hot(sources, leads.profile)))[:_HOT_PLACES]
    named = (name for word in _paths_in(leads.words) for name in sources.ending_like(word)[:3])
    wanted = [*leads.changing, *(name for name, _ in hot), *named, *leads.kept]
    wanted = list(dict.fromkeys(filter(set(names).__contains__, wanted)))
    ranked = [*wanted, *_by_mentions(sources, wanted, f"{leads.words}\n{leads.benchmark}")]
    # A profile says what matters, so no room goes to guesses.
    candidates = wanted if hot else ranked
    return _render(sources, _choose(sources, candidates[:_FILES_SEARCHED], hot, leads), ranked)


def benchmark_source(folder: Path, commands: str, editable: Sequence[str]) -> dict[str, str]:
    """Return the fixed files that the commands name, and the files beside them that those name in turn."""
    modules = [name.replace(".", "/") for name in re.findall(r"-m\s+([\w.]+)", commands)]
    queue = [*_paths_in(commands), *(f"{name}{end}" for name in modules for end in (".py", "/__main__.py"))]
    found: dict[str, str] = {}
    room = BENCHMARK_LIMIT
    for _ in range(2):
        names = dict.fromkeys(str(PurePosixPath(name)) for name in queue[:200])
        queue = []
        for name, path in paths_inside(folder, (n for n in names if n not in found and n not in editable)):
            if room > 200 and (text := excerpt(path, min(room, BENCHMARK_LIMIT * 2 // 3))):
                found[name], room = text, room - len(text)
                queue += _neighbours(name, text)
    return found


def _neighbours(name: str, text: str) -> Iterator[str]:
    """Yield the paths of the scripts that a script may import or run."""
    folder = PurePosixPath(name).parent
    modules = re.findall(r"(?m)^\s*(?:from|import)\s+\.?([\w.]+)", text)
    scripts = (path for path in _paths_in(text) if path.endswith((".py", ".sh", ".js", ".mjs")))
    for path in (*(module.replace(".", "/") + ".py" for module in modules), *scripts):
        yield from (str(folder / path), path)


def _paths_in(text: str) -> list[str]:
    words = re.findall(r"[\w./-]+", text)
    return list(dict.fromkeys(word.rstrip(".") for word in words if len(word) < 200 and word.strip("./")))


def _hot(sources: _Sources, places: Sequence[Place]) -> Iterator[tuple[str, Definition | None]]:
    """Yield the file and the definition of each place of a profile that is in the editable code."""
    by_name: dict[str, list[tuple[str, Definition]]] = defaultdict(list)
    if not any(place.path and sources.ending_like(place.path) for place in places):
        for name in [name for name in sources.names if not name.endswith(PROSE)][:_FILES_SEARCHED]:
            for definition in sources.definitions(name):
                by_name[definition.name].append((name, definition))
    for place in places:
        if not place.path:
            yield from next((by_name[name][:3] for name in place.names if name in by_name), [])
            continue
        files = sources.ending_like(place.path)[:50]
        found = [(name, one) for name in files if (one := _definition_at(sources, name, place))]
        yield from found
        # A bare `parser.py` may as well be another library's, unless the function is there too.
        if not found and ("/" in place.path or not place.names):
            yield from ((name, None) for name in files)


def _definition_at(sources: _Sources, file: str, place: Place) -> Definition | None:
    """Return the innermost definition that has the place's line, or else the first that has its name."""
    found = sources.definitions(file)
    if place.line is None:
        return next((one for name in place.names for one in found if one.name == name), None)
    around = [one for one in found if one.first <= place.line <= one.last]
    # A closure, a lambda or a comprehension is no definition of its own, so its line has to show it.
    line = "".join(sources.text(file).split("\n")[place.line - 1 : place.line])
    marks = (_ANONYMOUS.get(name, f"def {name}(") for name in place.names)
    named = any(one.name in place.names for one in around) or any(mark in line for mark in marks)
    return around[-1] if around and (named or "/" in place.path or not place.names) else None


def _by_mentions(sources: _Sources, wanted: Sequence[str], text: str) -> list[str]:
    """Return the other files, those first whose module is named by the text or by a file that comes earlier."""
    rest: dict[str, list[str]] = defaultdict(list)
    for name in sources.names:
        path = PurePosixPath(name)
        if name not in wanted:
            rest[path.parent.name if path.stem in ("__init__", "index", "mod", "lib") else path.stem].append(
                name
            )
    ordered: list[str] = []
    texts = [text, *(sources.text(name) for name in wanted[:FILES_SHOWN])]
    while texts and len(ordered) < FILES_SHOWN:
        for word in re.findall(r"\w+", texts.pop(0)):
            ordered += (named := rest.pop(word, []))
            texts += (sources.text(name) for name in named[:3])
    unnamed = {name for names in rest.values() for name in names}
    return [*ordered, *filter(unnamed.__contains__, sources.names)]


def _choose(
    sources: _Sources, ranked: Sequence[str], hot: Sequence[tuple[str, Definition | None]], leads: Leads
) -> dict[str, list[Span] | None]:
    """Return the lines to show of each file, or None for all of it.

    Hot definitions get their room first, and then whole files. What is left goes to parts of the larger files.
    """
    chosen: dict[str, list[Span] | None] = {}
    sizes: Counter[str] = Counter()

    def take(name: str, span: Span | None, limit: int = _ROOM) -> None:
        spans = chosen.get(name, [])
        if spans is None or (name not in chosen and len(chosen) >= FILES_SHOWN) or not sources.text(name):
            return
        spans = _merged([*spans, span]) if span else None
        size = len(_file_section(name, sources.text(name), spans))
        if sizes.total() - sizes[name] + size <= limit:
            chosen[name], sizes[name] = spans, size

    for name in filter(ranked.__contains__, leads.changing):
        take(name, None, _FILE_ROOM)
    for name, definition in hot:
        if definition:
            take(name, (definition.first, definition.last))
    for name, definition in hot[:_HOTTEST]:  # the rest of their classes has their callers and their state
        if definition and (owner := enclosing(sources.definitions(name), definition.first)):
            take(name, (owner.first, owner.last), _FILE_ROOM)
    too_large = [name for name in ranked[:FILES_SHOWN] if len(sources.text(name)) > _FILE_ROOM]
    words = set(re.findall(r"\w+", leads.words))
    for name in too_large:
        for definition in sources.definitions(name):
            if definition.name in words:
                take(name, (definition.first, definition.last), _FILE_ROOM)
    for name in ranked:
        if name in too_large and not hot:
            limit = min(_ROOM, sizes.total() + _FILE_ROOM)
            for span in _pieces(sources, name):
                take(name, span, limit)
        elif name not in too_large:
            take(name, None, _ROOM * 9 // 10 if hot else _ROOM)
    for name in list(chosen):  # the imports and constants above a file's first definition
        if (found := sources.definitions(name)) and found[0].first > 1:
            take(name, (1, min(found[0].first - 1, _HEAD_LINES)))
    return {name: chosen[name] for name in ranked if name in chosen}


def _pieces(sources: _Sources, name: str) -> list[Span]:
    """Cut a file into stretches that begin where a definition does. A file without any is cut by its lines."""
    count = sources.text(name).count("\n") + 1
    starts = sorted({1, *(one.first for one in outermost(sources.definitions(name)))})
    starts = starts if len(starts) > 2 else list(range(1, count + 1, 100))
    return [(first, after - 1) for first, after in zip(starts, [*starts[1:], count + 1], strict=True)][:300]


def _merged(spans: Iterable[Span]) -> list[Span]:
    """Join the spans that overlap, or that have only a few lines between them."""
    merged: list[Span] = []
    for first, last in sorted(spans):
        if merged and first <= merged[-1][1] + 3:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged


def _file_section(name: str, text: str, spans: Sequence[Span] | None) -> str:
    if spans is None:
        return f"### {one_line(name)}\n\n{fenced(text)}"
    lines = text.removesuffix("\n").split("\n")
    parts = []
    for first, last in spans:
        owner = enclosing(definitions(name, text), first)
        place = f"Lines {first}-{last}, in {owner.name}" if owner else f"Lines {first}-{last}"
        parts.append(f"{place}:\n" + fenced("\n".join(lines[first - 1 : last])))
    return paragraphs(f"### {one_line(name)} (in part; it has {len(lines)} lines)", *parts)


def _render(sources: _Sources, chosen: dict[str, list[Span] | None], ranked: Sequence[str]) -> str:
    shown = (_file_section(name, sources.text(name), spans) for name, spans in chosen.items())
    rest = _map(sources, {name: spans for name in ranked if (spans := chosen.get(name, [])) is not None})
    return paragraphs(
        *shown, rest and f"### Not shown: each file, with the lines of its definitions\n\n{rest}"
    )


def _map(sources: _Sources, files: dict[str, list[Span]]) -> str:
    """List the files that are not shown whole, each with the definitions that are left out."""
    lines: list[str] = []
    room = _MAP_ROOM
    for at, (name, spans) in enumerate(files.items()):
        left_out = (
            one
            for one in outermost(sources.definitions(name))
            if not any(first <= one.first and one.last <= last for first, last in spans)
        )
        names = ", ".join(f"{one.name}:{one.first}" for one in left_out)
        size = counted(sources.text(name).count("\n"), "line")
        lines.append(one_line(f"{name} ({size}) {names}", max(120, room // min(len(files) - at, 6))))
        if (room := room - len(lines[-1])) <= 0:
            break
    if unlisted := Counter(str(PurePosixPath(name).parent) for name in list(files)[len(lines) :]):
        folders = ", ".join(f"{count} in {one_line(name, 100)}/" for name, count in unlisted.most_common(10))
        lines.append(f"and {unlisted.total()} more: {folders}")
    return fenced("\n".join(lines)) if lines else ""
