"""Sets three libraries up with `init` alone, and puts the changes of `speedups.py` through the daemon.

    python -m benchmarks.behaviour.libraries [sqlparse] [isodate] [inflection]

The workload is real, but the time that it prints is made up to fall with every experiment. So each change is a would-be
keep however little it gains, and only the tests and the comparison can stop it.
It exits with 1 unless 85% of the wrong ones are rejected, and none of the right ones.
"""

import sys
import tempfile

from benchmarks.behaviour.projects import differs, from_pypi, play, ratchet
from benchmarks.behaviour.speedups import LIBRARIES, applied

MADE_UP_TIME = "print('seconds:', 100 - int(os.environ['RATCHET_EXPERIMENT']))\n"


def night(library, folder):
    """Return how many wrong changes were rejected for their behaviour, and how many right ones for anything."""
    root = from_pypi(library["requirement"], folder, {"bench.py": library["workload"] + MADE_UP_TIME})
    flags = ("--run", ".venv/bin/python bench.py", "--metric", "seconds", "--goal", "minimize")
    print(ratchet(root, "init", "--editable", library["editable"], *flags), flush=True)
    speedups = [*library["wrong"], *library["right"]]
    rows = play(
        root, [(one.title, {one.path: applied((root / one.path).read_text(), one)}) for one in speedups]
    )
    print(ratchet(root, "status"))
    return sum(map(differs, rows[:8])), sum(row["outcome"] in ("rejected", "crashed") for row in rows[8:])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        found = {name: night(LIBRARIES[name], folder) for name in sys.argv[1:] or LIBRARIES}
    for name, (wrong, right) in found.items():
        print(f"{name}: {wrong} of 8 wrong changes rejected, and {right} of 8 right ones")
    wrong, right = map(sum, zip(*found.values(), strict=True))
    sys.exit(wrong < 0.85 * 8 * len(found) or right > 0)
