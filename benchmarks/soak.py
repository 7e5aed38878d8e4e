"""Whether the daemon grows: over 5,000 scripted experiments, and while a step prints 2 GB. Needs Linux.

python -m benchmarks.soak
"""

import os
import sqlite3
import statistics
import sys
import time
from contextlib import closing
from pathlib import Path

from benchmarks.nights import SHELL_SUM, edit, laboratory
from ratchet.store.tables import Experiment, Turn

EARLY, LATE, WINDOW = 500, 5000, 240
TARGET = 1.2


def watch(lab, experiments):
    """Runs the daemon, and returns samples of (latest experiment, resident MB, peak MB, open files)."""
    daemon, samples = lab.start("run", "--experiments", experiments), []
    while daemon.poll() is None:
        time.sleep(0.2)
        try:
            with closing(sqlite3.connect(f"file:{lab.root}/runs/ratchet.db?mode=ro", uri=True)) as database:
                (latest,) = database.execute("SELECT max(id) FROM experiment").fetchone()
            fields = dict(
                line.split(":") for line in Path(f"/proc/{daemon.pid}/status").read_text().splitlines()
            )
            resident, peak = (int(fields[name].split()[0]) / 1024 for name in ("VmRSS", "VmHWM"))
            samples.append((latest or 0, resident, peak, len(os.listdir(f"/proc/{daemon.pid}/fd"))))
        except (sqlite3.OperationalError, OSError, KeyError):
            continue  # it is starting or ending
    if daemon.returncode:
        raise RuntimeError(daemon.output.read_text()[-2000:])
    return samples


def long_night():
    with laboratory(SHELL_SUM, edit(6)) as lab:
        samples = watch(lab, LATE)
        ends = sorted(row.finished_at for row in lab.rows(Experiment))

        def at(last):
            window = [sample for sample in samples if last - WINDOW < sample[0] < last]
            turns = lab.rows(Turn, Turn.experiment > last - WINDOW, Turn.experiment <= last)
            return {
                "memory, MB": statistics.median(sample[1] for sample in window),
                "open files": statistics.median(sample[3] for sample in window),
                "prompt, characters": statistics.median(len(turn.prompt) for turn in turns),
                "time per experiment, ms": 1000 * (ends[last] - ends[last - WINDOW]) / WINDOW,
            }

        early, late = at(EARLY), at(LATE)
    for name in early:
        yield (
            f"{name}: {late[name]:.0f} at {LATE:,} against {early[name]:.0f} at {EARLY}",
            late[name] / early[name],
        )


def flood():
    def peak(size):
        noise = f"head -c {size} /dev/zero | tr '\\0' '\\377'; echo"
        with laboratory(
            f'[ "$RATCHET_EXPERIMENT" = 0 ] || {{ {noise}; sleep 1; }}; {SHELL_SUM}', edit()
        ) as lab:
            samples = watch(lab, 1)
            if lab.rows(Experiment)[1].value != 1:
                raise RuntimeError("The metric was not read.")
        return max(sample[2] for sample in samples)

    loud, quiet = peak(2 * 2**30), peak(100)
    yield (
        f"peak memory, MB: {loud:.0f} with 2 GB that is not UTF-8 against {quiet:.0f} with 100 bytes",
        loud / quiet,
    )


if __name__ == "__main__":
    missed = False
    for text, ratio in (*flood(), *long_night()):
        print(f"{text}: {ratio:.2f}× (at most {TARGET}×){' MISSED' * (ratio > TARGET)}")
        missed |= ratio > TARGET
    sys.exit(missed)
