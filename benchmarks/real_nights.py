"""Whole nights on the real tasks of `training_tasks.py`: the default rule, `keep = "greedy"` and Optuna's TPE.

    python -m benchmarks.real_nights [--daemon] [--nights N] [--first SEED] [--tasks ...] [--searches ...] [--jobs N]

Each night has 100 evaluations. For ratchet these include the baseline, every proof, and the verification.
The score is the true result of the branch's best on fresh seeds. With --daemon ratchet's nights are real runs
with default settings, in which an evaluation costs a cent and the budget is a dollar. Otherwise the tuner and the
judge are driven in this process, which is several times quicker.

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
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from benchmarks import training_tasks, tuner
from benchmarks.training_tasks import TASKS, TrainingTask, Values, read_values
from ratchet.agents.base import Task
from ratchet.agents.tuner import Tuner
from ratchet.judge import Action, Evidence, ProofSchedule, Rule, Verdict
from ratchet.judge.fresh import least_pairs
from ratchet.judge.rule import MAX_PAIRS
from ratchet.records import Brief, ExperimentSummary, Outcome
from ratchet.store.tables import Measurement
from tests.lab import Lab

EVALUATIONS = 100
SEARCHES = ("proven", "greedy", "TPE")


@dataclass(frozen=True)
class Tree:
    name: str
    values: Values


class Night:
    """Drives the tuner and the judge as the daemon does where evaluations are scarce, without its look-ahead."""

    def __init__(self, task: TrainingTask, night: int, greedy: bool) -> None:
        self.task, self.greedy, self.seeds = task, greedy, random.Random(night)
        self.ids = itertools.count(1000 * night + 1)  # the tuner draws its own random numbers from the id
        self.evidence, self.spent, self.tuner = Evidence("minimize"), 0, Tuner()
        self.best = self.guess = Tree("base", task.start)
        self.kept: list[ExperimentSummary] = []
        self.waiting: list[ExperimentSummary] = []
        self.others: list[ExperimentSummary] = []
        self.tries, self.proved = 0, False

    def run(self, playground: Any) -> Values:
        while self.evidence.baseline_needs_more("base", ""):
            self.measure(self.best)
        baseline = self.evidence.current_value("base") or 0.0
        while self.left > 0:
            if self.schedule().bundle_due:
                self.prove()
            else:
                self.try_one(playground, baseline)
        return self.best.values

    @property
    def left(self) -> int:
        gain = sum(it.gain or 0.0 for it in (*self.kept, *self.waiting))
        return EVALUATIONS - self.spent - 2 * least_pairs(gain, self.evidence.noise)

    def schedule(self) -> ProofSchedule:
        gains = [it.gain or 0.0 for it in self.waiting]
        return ProofSchedule(False, MAX_PAIRS, gains, self.evidence.noise, self.tries, self.proved, self.left)

    def measure(self, tree: Tree, seed: int | None = None) -> bool:
        seed, self.spent = self.seeds.randrange(2**31) if seed is None else seed, self.spent + 1
        if (value := self.task.evaluate(tree.values, seed)) is not None:
            self.evidence.add(tree.name, "", value, seed)
        return value is not None

    def compare(self, tree: Tree, incumbent: Tree, rule: Rule) -> Verdict:
        """Return the last verdict, which has no gain if the tree failed."""
        while rule.starts_with_first_look and self.schedule().may_check_drift:
            if not self.evidence.drift_check_due(incumbent.name, ""):
                break
            self.measure(incumbent)
        since = self.evidence.last_serial
        while True:
            verdict = self.evidence.judge(tree.name, incumbent.name, "", rule, since)
            if verdict.action in (Action.KEEP, Action.DISCARD) or self.left <= 0:
                return verdict
            if not self.measure(
                tree if verdict.action is Action.MEASURE_CANDIDATE else incumbent, verdict.seed
            ):
                return Verdict(Action.DISCARD)

    def try_one(self, playground: Any, baseline: float) -> None:
        id, keeps, noise = next(self.ids), (*self.kept, *self.waiting), self.evidence.noise.sd
        level = (keeps[-1].value or 0.0) if keeps else baseline
        brief = Brief(id, "", "loss", "minimize", baseline, level, noise, keeps, (*self.others,))
        playground.file.write_text(self.task.source(self.guess.values))
        tuner_data = self.tuner.work(Task("tuner", brief), playground, playground).tuner_data
        tree = Tree(str(id), read_values(playground.file.read_text()))
        rule = replace(self.schedule().rule(on_guess=bool(self.waiting)), greedy=self.greedy)
        verdict, self.tries = self.compare(tree, self.guess, rule), self.tries + 1
        gain = verdict.gain.amount if verdict.gain else None
        attempt = ExperimentSummary(
            id, Outcome.KEPT, "", value=verdict.value, gain=gain, tuner_data=tuner_data
        )
        if verdict.action is Action.KEEP:
            self.best = self.guess = tree
            self.kept.append(attempt)
            self.tries, self.proved = 0, True
        elif verdict.promising and gain and gain > 0:
            self.guess = tree
            self.waiting.append(attempt)
        else:
            self.others.append(
                replace(attempt, outcome=Outcome.DISCARDED if verdict.gain else Outcome.CRASHED)
            )

    def prove(self) -> None:
        verdict = self.compare(self.guess, self.best, self.schedule().rule(bundle=True))
        self.tries, self.proved = 0, True
        if verdict.action is Action.KEEP:
            self.best, self.kept, self.waiting = self.guess, self.kept + self.waiting, []
        elif not verdict.promising:
            self.others += (replace(it, outcome=Outcome.DISCARDED) for it in self.waiting)
            self.guess, self.waiting = self.best, []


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
        return task.truth(Night(task, night, search == "greedy").run(tuner.Playground(Path(folder))))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--daemon", action="store_true")
    parser.add_argument("--nights", type=int, default=20)
    parser.add_argument("--first", type=int, default=0, help="the rule was developed on 1000 and up")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--searches", nargs="+", choices=SEARCHES, default=list(SEARCHES))
    parser.add_argument("--jobs", type=int, default=1, help="how many nights run side by side")
    options = parser.parse_args(arguments)
    if options.nights < 2 or options.first < 0 or options.jobs < 1:
        parser.error("--nights must be 2 or more, --first 0 or more, and --jobs 1 or more")
    nights, results = range(options.first, options.first + options.nights), {}
    for name, search in itertools.product(options.tasks, options.searches):
        with ProcessPoolExecutor(options.jobs) as pool:
            found = list(pool.map(partial(play, name, search, daemon=options.daemon), nights))
        results[name, search] = found
        print(
            f"{name:8} {search:7} {fmean(found):.3f} ± {stdev(found) / math.sqrt(len(found)):.3f}", flush=True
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
