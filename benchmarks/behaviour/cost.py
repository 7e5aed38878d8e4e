"""Runs a night on the walk-through's library, and says how much of the time went into comparing behaviour.

    python -m benchmarks.behaviour.cost 4     # the walk-through's own night
    python -m benchmarks.behaviour.cost 24    # that, and twenty more experiments, of which most come to nothing

Both times come from one night, since two nights differ by more than the comparison takes. The agent takes no time.
It exits with 1 if comparing adds more than 20%.
"""

import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from benchmarks.behaviour.projects import from_pypi, ratchet
from benchmarks.behaviour.speedups import LEXER, SPLITTER, SQLPARSE, Speedup, before
from ratchet.cli import main
from ratchet.services.behaviour import Behaviour

FILES = {
    "dump.py": "import os, random\ndraw = random.Random(os.environ['RATCHET_SEED']).randrange\nfor _ in range(4000):\n"
    "    print(f\"INSERT INTO t VALUES ({draw(999)},{draw(999)},'a;b',{draw(99)}.5);\")\n",
    "bench.py": "import sys, sqlparse\nprint('\\n'.join(sqlparse.split(sys.stdin.read().replace('\\n', ' '))))\n",
}
RUN = '.venv/bin/python dump.py | .venv/bin/python bench.py > "$RATCHET_OUT/statements"'
AGENT = """\
import json, os, pathlib, runpy
if (at := int(os.environ["RATCHET_EXPERIMENT"]) - 5) < 0:
    runpy.run_path({walkthrough!r})
else:
    title, name, old, new, _ = json.loads({later!r})[at]
    if new not in (text := pathlib.Path(name).read_text()):
        pathlib.Path(name).write_text(text.replace(old, new, 1))
    print("Hypothesis:", title)
"""
LEVEL, UPPER = (
    "            self.level += self._change_splitlevel(ttype, value)\n",
    "        val = value.upper()\n",
)
# Six right changes that the walk-through lacks, two wrong ones, six that are slower, and six that break a test.
LATER = [
    *SQLPARSE["right"][:2],
    *SQLPARSE["right"][4:],
    *SQLPARSE["wrong"][3:5],
    *(
        before(f"do {n} more steps for a token", SPLITTER, LEVEL, f"            sum(range({n}))\n")
        for n in (50, 100, 150, 200, 300, 400)
    ),
    *(
        Speedup(f"read {n} letters of a keyword", LEXER, UPPER, f"        val = value[:{n}].upper()\n")
        for n in range(3, 9)
    ),
]
random.Random(0).shuffle(LATER)

spent, depth = Counter(), 0


def timed(method):
    def call(*arguments):
        global depth
        began, depth = time.monotonic(), depth + 1
        try:
            return method(*arguments)
        finally:
            depth -= 1
            spent[method.__name__] += 0 if depth else time.monotonic() - began

    return call


def night(experiments, folder):
    """Return the seconds that the night took."""
    root = from_pypi(SQLPARSE["requirement"], folder, FILES)
    ratchet(
        root,
        "init",
        "--editable",
        "/sqlparse/",
        "--metric",
        "wall_seconds",
        "--goal",
        "minimize",
        "--run",
        RUN,
    )
    walkthrough = str(Path(__file__).parents[2] / "docs/walkthrough_agent.py")
    (agent := Path(folder, "agent.py")).write_text(
        AGENT.format(walkthrough=walkthrough, later=json.dumps(LATER))
    )
    with (root / "ratchet.toml").open("a") as file:
        file.write(
            f"\n[agent]\ncommand = '\"$RATCHET_PYTHON\" {agent}'\nprice = {{ input = 0, output = 0 }}\n"
        )
    for name in ("learn", "on_known_inputs", "of_would_be_keep", "of_best"):
        setattr(Behaviour, name, timed(getattr(Behaviour, name)))
    os.chdir(root)
    sys.argv[1:], began = ["run", "--experiments", experiments], time.monotonic()
    with suppress(SystemExit):
        main()
    return time.monotonic() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rest = night(sys.argv[1], folder) - spent.total()
    print(", ".join(f"{name} {seconds:.1f} s" for name, seconds in spent.items()))
    print(
        f"Comparing took {spent.total():.0f} s, and all else {rest:.0f} s: {spent.total() / rest:.0%} more."
    )
    sys.exit(not 0 < spent.total() <= 0.2 * rest)
