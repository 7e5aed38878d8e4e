"""Finds the files that do the measuring, among those that a project's notes call editable."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from ratchet.setup.folder import Folder

_BY_NAME = re.compile(
    r"(?i)(^|[/_.-])(bench(es|marks?)?|perf|tests?|specs?|testdata|fixtures?|workloads?)($|[/_.-])|(^|/)bench\w*\."
)
_DATA = re.compile(
    r"(?i)\.(txt|[ct]sv|jsonl?|xml|html|log|dat|in|bin|np[yz]|parquet|gz|png|jpg|liquid|sql|md)$"
)
_INPUT = re.compile(r"(?i)(^|[/_.-])(inputs?|data|samples?|corpus|expected)($|[/_.-])")
_ALWAYS_INPUT = re.compile(r"(?i)(^|/)(inputs?|cases|queries|corpus)\.\w+$")  # in any language
_SETTINGS = re.compile(r"(?i)prompt|conf|param|setting|CMakeLists|package|requirements")
_CLOCK = re.compile(
    r"perf_counter|timeit|\btime\.(time|Now|monotonic)|(Date|performance|Instant|Time)(\.|::)now|hrtime|clock"
)


def find(folder: Folder, run: str, editable: Sequence[str]) -> list[str]:
    """List the benchmarks, tests and inputs among `editable`. All paths are from the root."""
    root = folder.upwards()[-1]
    started = set(folder.named_by(run))
    started |= {path for name in started if name.endswith(".sh") for path in folder.named_by(root.text(name))}
    found = {path for path in editable if _BY_NAME.search(path.removeprefix(folder.prefix))}
    code = {path for path in editable if path not in found and not _DATA.search(path)}
    # A script that times other editable code is a benchmark. One that trains, or is all there is, is the work.
    found |= {
        path
        for path in code & started
        if code - started and "train" not in path and (path.endswith(".sh") or _CLOCK.search(root.text(path)))
    }
    words = "\n".join([run, *map(root.text, sorted({*started, *found})[:200])])
    for path in editable:
        name = path.removeprefix(folder.prefix)
        file = PurePosixPath(name)
        is_read = (
            _INPUT.search(name)
            or file.name in words
            or (file.parent.name and f"{file.parent.name}/*" in words)
        )
        is_input = _DATA.search(name) and is_read and not _SETTINGS.search(name)
        if code - {path} and (is_input or (_ALWAYS_INPUT.search(name) and file.stem in words)):
            found.add(path)
    return sorted(found)
