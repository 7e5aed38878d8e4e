"""Sets libraries up with `init` alone, and puts wrong and right speed-ups through the daemon.

    python -m benchmarks.behaviour.libraries [sqlparse] [isodate] [inflection]    # the changes of speedups.py
    python -m benchmarks.behaviour.libraries semver pygtrie                       # of data/blind_speedups.toml

The workload is real, but the time that it prints is made up to fall with every experiment. So each change is a would-be
keep however little it gains, and only the tests and the comparison can stop it.
It exits with 1 unless 85% of the wrong ones are rejected, and none of the right ones.
"""

import re
import sys
import tempfile
import tomllib
from pathlib import Path

from benchmarks.behaviour.projects import differs, from_pypi, play, ratchet
from benchmarks.behaviour.speedups import LIBRARIES, applied

BLIND = tomllib.loads((Path(__file__).parents[1] / "data/blind_speedups.toml").read_text("utf-8"))
MADE_UP_TIME = "print('seconds:', 100 - int(os.environ['RATCHET_EXPERIMENT']))\n"


def edited(text, edits):
    for edit in edits:
        pattern = rf"\b{edit['word']}\b" if "word" in edit else re.escape(edit["old"])
        text, count = re.subn(pattern, edit["new"].replace("\\", r"\\"), text)
        assert count == 1 or "word" in edit, edit
    return text


def changes(library, root):
    """Return the title and the files of each change, the eight wrong ones first."""
    if "changes" in library:
        path, text = library["path"], (root / library["path"]).read_text()
        return [(one["title"], {path: edited(text, one["edits"])}) for one in library["changes"]]
    speedups = [*library["wrong"], *library["right"]]
    return [(one.title, {one.path: applied((root / one.path).read_text(), one)}) for one in speedups]


def night(library, folder):
    """Return how many wrong changes were rejected for their behaviour, and how many right ones for anything."""
    root = from_pypi(library["requirement"], folder, {"bench.py": library["workload"] + MADE_UP_TIME})
    flags = ("--run", ".venv/bin/python bench.py", "--metric", "seconds", "--goal", "minimize")
    print(ratchet(root, "init", "--editable", library["editable"], *flags), flush=True)
    rows = play(root, changes(library, root))
    print(ratchet(root, "status"))
    return sum(map(differs, rows[:8])), sum(row["outcome"] in ("rejected", "crashed") for row in rows[8:])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        found = {name: night((LIBRARIES | BLIND)[name], folder) for name in sys.argv[1:] or LIBRARIES}
    for name, (wrong, right) in found.items():
        print(f"{name}: {wrong} of 8 wrong changes rejected, and {right} of 8 right ones")
    wrong, right = map(sum, zip(*found.values(), strict=True))
    sys.exit(wrong < 0.85 * 8 * len(found) or right > 0)
