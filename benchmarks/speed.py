"""How much of a night goes into measuring. Each figure stands beside a baseline from the same run.

python -m benchmarks.speed [busy] [slots] [ray] [launch] [overhead] [startup]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

from benchmarks import startup
from benchmarks.nights import PYTHON_SUM, SHELL_SUM, busy, edit, laboratory, seconds_each, spend
from ratchet.store import Store
from tests import cluster
from tests.evaluation.rig import here

SLEEPING = f"sleep 1; {SHELL_SUM}"
ROUNDS = 3


@dataclass(frozen=True)
class Row:
    text: str
    met: bool

    def __str__(self):
        return self.text + " MISSED" * (not self.met)


def evaluator_busy():
    def share(thinking, lookahead, experiments):
        with laboratory(SLEEPING, f"sleep {thinking}; {edit(6)}", lookahead=lookahead) as lab:
            spend(lab, experiments)
            return busy(lab)

    for thinking, lookahead, target in ((1, 1, 0.92), (3, 4, 0.90)):
        ahead, turns = share(thinking, lookahead, 36), share(thinking, 0, 12)
        yield Row(
            f"evaluator busy, {thinking} s thinking + 1 s evaluation, lookahead {lookahead}, one keep in six: "
            f"{ahead:.1%} against {turns:.1%} taking turns (at least {target:.0%})",
            ahead >= target,
        )


def many_slots(where="local", **evaluate):
    def hourly(slots, keep_every):
        with laboratory(SLEEPING, edit(keep_every), slots=slots, **evaluate) as lab:
            spend(lab, 18 if slots == 1 else 240)
            return 3600 / seconds_each(lab)

    for keep_every, keeps, target in ((0, "no keeps", 7), (6, "one keep in six", 4)):
        many, one = hourly(8, keep_every), hourly(1, keep_every)
        yield Row(
            f"experiments an hour, {where}, {keeps}: {many:,.0f} on 8 slots against {one:,.0f} on 1: "
            f"{many / one:.2f}× (at least {target}×)",
            many / one >= target,
        )


def ray_slots():
    """Ray may only start inside the namespaces of tests/cluster.py, so this part runs itself again there."""
    if cluster.inside():
        yield from many_slots("2 Ray workers × 4", ray="auto")
    elif reason := cluster.unavailable():
        yield Row(f"experiments an hour on Ray: not measured, since {reason}", True)
    else:
        again = [sys.executable, "-m", "benchmarks.speed", "ray"]
        done = cluster.run(again, workers=2, cpus=4, stdout=subprocess.PIPE, text=True)
        yield Row(done.stdout.strip(), done.returncode == 0)


def launched_slots():
    """The entries are commands of this machine, so the figures hold ratchet's own cost and no network's."""

    def seconds(experiments, **evaluate):
        with laboratory(SLEEPING, edit(), **evaluate) as lab:
            spend(lab, experiments)
            return seconds_each(lab)

    with tempfile.TemporaryDirectory() as home:
        local, one = seconds(16), seconds(16, launch=[here(home)])
        local_four, four = seconds(64, slots=4), seconds(64, launch=[here(home)] * 4)
    yield Row(
        f"experiments an hour, launched: {3600 / four:,.0f} on 4 slots against {3600 / one:,.0f} on 1: "
        f"{one / four:.2f}× (at least 3.5×); local slots give {local / local_four:.2f}×",
        one / four >= 3.5,
    )
    yield Row(
        f"time per experiment, launched: {one:.3f} s against {local:.3f} s on a local slot: "
        f"{one / local:.2f}×, {one - local:+.3f} s (under +0.2 s)",
        one - local < 0.2,
    )


def overhead():
    for files, experiments, target in ((0, 150, 2.5), (20_000, 40, 4)):
        with laboratory(PYTHON_SUM, edit(), files) as lab:
            pairs = [(_daemon_loop(lab, experiments), _shell_loop(lab, experiments)) for _ in range(ROUNDS)]
            with Store(lab.root / "runs/ratchet.db") as store:
                level = store.run().sandbox
        own, shell = map(statistics.median, zip(*pairs, strict=True))
        yield Row(
            f"time per experiment, {f'{files:,} files' if files else 'small repository'}, confined by {level}: "
            f"{1000 * own:.0f} ms against {1000 * shell:.0f} ms for a shell loop: "
            f"{own / shell:.2f}× (at most {target}×)",
            own / shell <= target,
        )


def _daemon_loop(lab, experiments):
    """The first few experiments make the copies, which is paid once a night."""
    spend(lab, experiments + 5, "--new")
    return seconds_each(lab, skip=5)


def _shell_loop(lab, experiments):
    commit = "git -c user.name=b -c user.email=b@localhost -c gc.auto=0 commit -qam edit"
    body = f"{edit()}; {commit}; {PYTHON_SUM}; git reset -q --hard HEAD~1"
    loop = f"set -e; for RATCHET_EXPERIMENT in $(seq {experiments}); do {body}; done"
    env = os.environ | {"RATCHET_PYTHON": sys.executable, "GIT_CONFIG_GLOBAL": os.devnull}
    began = time.perf_counter()
    subprocess.run(loop, shell=True, cwd=lab.root, env=env, stdout=subprocess.DEVNULL, check=True)
    return (time.perf_counter() - began) / experiments


PARTS = {
    "busy": evaluator_busy,
    "slots": many_slots,
    "ray": ray_slots,
    "launch": launched_slots,
    "overhead": overhead,
    "startup": startup.rows,
}

if __name__ == "__main__":
    missed = False
    for name in sys.argv[1:] or PARTS:
        for row in PARTS[name]():
            print(row, flush=True)
            missed |= not row.met
    sys.exit(missed)
