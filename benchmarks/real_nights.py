"""Whole nights on real tasks: the default rule, `keep = "greedy"` and Optuna's TPE.

    python -m benchmarks.real_nights [--daemon] [--nights N] [--first SEED] [--tasks ...] [--searches ...] [--jobs N]

Each night has 100 evaluations. For ratchet these include the baseline, every proof, and the verification.
The score is the true result of the branch's best on fresh seeds. With --daemon ratchet's nights are real runs
with default settings, in which an evaluation costs a cent and the budget is a dollar. Otherwise the tuner and the
prover are driven in this process, which is several times quicker.

Exits 1 if the default is worse than greedy on a task by two standard errors, or is not ahead of TPE over all.
"""

import argparse
import itertools
import math
import random
import shutil
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from benchmarks import training_tasks, tuner
from benchmarks.simulation import Ids, Machine, Night, ids_of
from benchmarks.training_tasks import TrainingTask, Values, read_values
from benchmarks.tuner import TASKS
from ratchet.agents.base import Task
from ratchet.agents.tuner import Tuner
from ratchet.records import Brief, ExperimentSummary, Outcome
from ratchet.store.tables import Measurement
from tests.lab import Lab

EVALUATIONS = 100
SEARCHES = ("proven", "greedy", "TPE")


def in_process(task: TrainingTask, seed: int, keep: str, playground: Any) -> Values:
    """Drive the tuner, the head and the prover as the daemon does, without its look-ahead."""
    moves: dict[int, tuple[Values, Values]] = {}  # the constants that each change moves: from, and to
    attempts: dict[int, ExperimentSummary] = {}

    def values(ids: Ids) -> Values:
        return task.start | {name: value for id in ids for name, value in moves[id][1].items()}

    def fits(id: int, onto: Ids) -> bool:
        return moves[id][0].items() <= values(onto).items()

    machine = Machine(lambda ids, seed, slot: task.evaluate(values(ids), seed), fits=fits)
    night, searcher = Night(machine, seed, EVALUATIONS, goal="minimize", keep=keep), Tuner()
    baseline = night.recall(night.base, plain=True).sample.value
    for id in itertools.count(1000 * seed + 1):  # the tuner draws its own random numbers from the id
        if not night.goes_on:
            break
        head = ids_of(night.head.version)
        applied = tuple(replace(attempts[one], outcome=Outcome.KEPT) for one in head)
        others = tuple(attempt for one, attempt in attempts.items() if one not in head)
        level = applied[-1].value if applied else baseline
        brief = Brief(id, "", "loss", "minimize", baseline, level, night.noise.sd, applied, others)
        playground.file.write_text(task.source(old := values(head)))
        tuner_data = searcher.work(Task("tuner", brief), playground, playground).tuner_data
        new = {
            name: value
            for name, value in read_values(playground.file.read_text()).items()
            if value != old[name]
        }
        moves[id] = {name: old[name] for name in new}, new
        attempts[id] = ExperimentSummary(id, Outcome.CRASHED, "", tuner_data=tuner_data)
        if found := night.attempt(id):
            figures = {"value": found.gain.value, "gain": found.gain.amount}
            attempts[id] = replace(attempts[id], outcome=Outcome.DISCARDED, **figures)
    return values(ids_of(night.finish().best))


def through_daemon(name: str, keep: str, folder: Path) -> Values:
    """Run ratchet itself, which draws its own seeds, and return the constants on its branch."""
    run = f'"$RATCHET_PYTHON" prepare/training_tasks.py {name} train.py; code=$?; echo cost_usd: 0.01; exit $code'
    settings = {
        "editable": ["train.py"],
        "metric": {"name": "loss", "goal": "minimize", "keep": keep},
        "evaluate": {"run": run, "env": {"OPENBLAS_NUM_THREADS": "1"}},
        "agent": {"kind": "tuner"},
    }
    files = {"train.py": TASKS[name].source(TASKS[name].start), "program.md": "Lower the loss.\n"}
    lab = Lab(folder, files, settings)
    shutil.copytree(training_tasks.DATA, lab.root / "prepare" / "data")
    lab.commit({"prepare/training_tasks.py": Path(training_tasks.__file__).read_text(encoding="utf-8")})
    try:
        if (daemon := lab.start("run", "--usd", EVALUATIONS / 100)).wait():
            raise RuntimeError(daemon.output.read_text())
    finally:
        lab.close()
    if (spent := len(lab.rows(Measurement))) > EVALUATIONS:
        raise RuntimeError(f"The night took {spent} evaluations.")
    return read_values(lab.git("show", f"{lab.status()['branch']}:train.py"))


def play(name: str, search: str, night: int, daemon: bool) -> float:
    task, seeds = TASKS[name], random.Random(night)
    if search == "TPE":
        found = tuner.sampler(
            "TPE", task, lambda values: task.evaluate(values, seeds.randrange(2**31)), night
        )
        return task.truth(next(itertools.islice(found, EVALUATIONS - 1, None)))
    with tempfile.TemporaryDirectory() as folder:
        if daemon:
            return task.truth(through_daemon(name, search, Path(folder)))
        return task.truth(in_process(task, night, search, tuner.Playground(Path(folder))))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--daemon", action="store_true")
    parser.add_argument("--nights", type=int, default=20)
    parser.add_argument("--first", type=int, default=0, help="the rule was developed on 1000 and up")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(training_tasks.TASKS))
    parser.add_argument("--searches", nargs="+", choices=SEARCHES, default=list(SEARCHES))
    parser.add_argument("--jobs", type=int, default=1, help="how many nights run side by side")
    options = parser.parse_args(arguments)
    if options.nights < 2 or options.first < 0 or options.jobs < 1:
        parser.error("--nights must be 2 or more, --first 0 or more, and --jobs 1 or more")
    if options.daemon and not set(options.tasks) <= set(training_tasks.TASKS):
        parser.error(f"--daemon takes only {', '.join(training_tasks.TASKS)}")
    nights, results = range(options.first, options.first + options.nights), {}
    for name, search in itertools.product(options.tasks, options.searches):
        with ProcessPoolExecutor(options.jobs) as pool:
            found = list(pool.map(partial(play, name, search, daemon=options.daemon), nights))
        results[name, search] = found
        print(
            f"{name:8} {search:7} {fmean(found):.4f} ± {stdev(found) / math.sqrt(len(found)):.4f}", flush=True
        )
    missed = False
    for other, tasks in (*(("greedy", [name]) for name in options.tasks), ("TPE", options.tasks)):
        if {"proven", other} <= set(options.searches):
            share, error = tuner.lead(*([results[name, it] for name in tasks] for it in ("proven", other)))
            met = share > (0 if other == "TPE" else -2 * error)
            print(f"On {', '.join(tasks)} the default leads {other} by {share:.1%} ± {error:.1%}", end="")
            print("" if met else "  MISSED")
            missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
