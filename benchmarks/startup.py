"""How long `ratchet status` and `ratchet --help` take, each against the import that it cannot avoid.

Command and baseline take turns, and each figure is the median wall time of a whole process. Both have
their bytecode cached, as after an installation. The run of 10,000 experiments is made up, with one keep in six.
`status` spares the garbage collector its imports, which the baseline does not.

    python -m benchmarks.startup
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.records import night

EXPERIMENTS = 10_000
ROUNDS = 15


@dataclass(frozen=True)
class Row:
    measure: str
    seconds: float
    baseline: str
    baseline_seconds: float
    target: float

    @property
    def ratio(self) -> float:
        return self.seconds / self.baseline_seconds

    @property
    def met(self) -> bool:
        return self.ratio <= self.target

    def __str__(self) -> str:
        times = f"{1000 * self.seconds:.0f} ms against {1000 * self.baseline_seconds:.0f} ms for `{self.baseline}`"
        return f"{self.measure}: {times}: {self.ratio:.2f}× (at most {self.target:g}×){'' if self.met else ' MISSED'}"


def rows(rounds: int = ROUNDS) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        root = night(Path(folder, "repository"), EXPERIMENTS).save().root
        env = os.environ | {
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(Path(folder, "bytecode")),
        }

        def seconds(*arguments: str) -> float:
            began = time.perf_counter()
            subprocess.run(
                [sys.executable, *arguments], cwd=root, env=env, stdout=subprocess.DEVNULL, check=True
            )
            return time.perf_counter() - began

        def row(measure: str, command: str, baseline: str, target: float) -> Row:
            _warm_up, *pairs = (
                (seconds("-m", "ratchet", command), seconds("-c", baseline)) for _ in range(rounds + 1)
            )
            own, base = map(statistics.median, zip(*pairs, strict=True))
            return Row(measure, own, baseline, base, target)

        return [
            row(f"`status` at {EXPERIMENTS:,} experiments", "status", "import sqlmodel", 1.5),
            row("`--help`", "--help", "import click", 2.0),
        ]


if __name__ == "__main__":
    measured = rows()
    print(*measured, sep="\n")
    sys.exit(not all(row.met for row in measured))
