"""The tuner against Optuna's samplers and against the first tuner, on real tasks.

    python -m benchmarks.tuner [--nights N] [--first SEED] [--tasks ...] [--searches ...]

All get the same start, ranges, choices and number of noisy evaluations, and hand back the best value that
they saw. So this compares proposals alone, without the keep rule. The score is the true result of what is
handed back, on fresh seeds. The default tasks are those of `library_tasks.py`, on which the tuner was not
developed. Exits 1 if another search is clearly ahead of the tuner over all the tasks.
"""

import argparse
import functools
import importlib.util
import itertools
import json
import math
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from benchmarks import library_tasks, training_tasks
from benchmarks.training_tasks import Constant, TrainingTask, Values, read_values
from ratchet.agents.base import Task
from ratchet.agents.tuner import Tuner
from ratchet.records import Brief, ExperimentSummary, Outcome

BUDGETS = (30, 100)
TASKS = library_tasks.TASKS | training_tasks.TASKS
FIRST_TUNER = "188d964"
SAMPLERS = {"TPE": "TPESampler", "GP": "GPSampler", "CMA-ES": "CmaEsSampler", "random": "RandomSampler"}
NEEDS = {"GP": ("scipy", "torch"), "CMA-ES": ("cmaes",)}

Evaluate = Callable[[Values], float | None]
Search = Iterator[Values]  # what it would hand back, after each evaluation


class Playground:
    """The workspace and the context: one real file, which the tuner reads and edits."""

    def __init__(self, path: Path) -> None:
        self.path, self.file = path, path / "train.py"

    def files(self) -> list[str]:
        return [self.file.name]

    editable_files = files


def tuner(task: TrainingTask, evaluate: Evaluate, night: int) -> Search:
    """Keep whatever measures better. The start is measured twice, which tells the tuner of the noise."""
    agent, best, seen = Tuner(), task.start, []
    for _ in range(2):
        seen.append(evaluate(best) or 0.0)
        yield best
    level, noise = fmean(seen), stdev(seen) / fmean(seen)
    keeps: list[ExperimentSummary] = []
    others: list[ExperimentSummary] = []
    with tempfile.TemporaryDirectory() as folder:
        playground: Any = Playground(Path(folder))
        for id in itertools.count(1000 * night + 1):  # the tuner draws its own random numbers from the id
            brief = Brief(id, "", "loss", "minimize", seen[0], level, noise * level, (*keeps,), (*others,))
            playground.file.write_text(task.source(best))
            tuner_data = agent.work(Task("tuner", brief), playground, playground).tuner_data
            values = read_values(playground.file.read_text())
            if (value := evaluate(values)) is None:
                others.append(ExperimentSummary(id, Outcome.CRASHED, "", tuner_data=tuner_data))
            elif value < level:
                keeps.append(
                    ExperimentSummary(
                        id, Outcome.KEPT, "", value=value, gain=level - value, tuner_data=tuner_data
                    )
                )
                best, level = values, value
            else:
                others.append(
                    ExperimentSummary(
                        id, Outcome.DISCARDED, "", value=value, gain=level - value, tuner_data=tuner_data
                    )
                )
            yield best


def first_tuner(task: TrainingTask, evaluate: Evaluate, night: int) -> Search:
    """Take an earlier tuner from git's history, and keep whatever measures better. It knows no choices."""
    here, best = Path(__file__).parent, task.start
    with tempfile.TemporaryDirectory() as folder:
        package = subprocess.check_output(["git", "archive", FIRST_TUNER, "ratchet"], cwd=here.parent)
        subprocess.run(["tar", "x"], input=package, cwd=folder, check=True)
        words, env = [sys.executable, "-P", here / "first_tuner.py"], os.environ | {"PYTHONPATH": folder}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(words, cwd=folder, env=env, text=True, **pipes) as child, ExitStack() as stack:
            stack.callback(child.kill)
            print(json.dumps([task.source(best), night]), file=child.stdin, flush=True)
            seen, level = [], math.inf
            for line in child.stdout:
                seen.append(value := evaluate(values := read_values(json.loads(line))))
                print(json.dumps(value), file=child.stdin, flush=True)
                if len(seen) <= 2:
                    level = fmean(seen)
                elif value is not None and value < level:
                    best, level = values, value
                yield best


def sampler(name: str, task: TrainingTask, evaluate: Evaluate, night: int) -> Search:
    """Use one of Optuna's samplers with its defaults. It would ignore a failure, so it is told the worst result."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=getattr(optuna.samplers, SAMPLERS[name])(seed=night))
    study.enqueue_trial({it.name: _index(it, it.start) for it in task.constants})
    best, level, worst = task.start, math.inf, 0.0
    while True:
        trial = study.ask()
        values = {it.name: _suggest(trial, it) for it in task.constants}
        value = evaluate(values) or worst
        study.tell(trial, value)
        worst = max(worst, value)
        if value < level:
            best, level = values, value
        yield best


def _index(constant: Constant, value: Any) -> Any:
    return constant.choices.index(value) if constant.choices else value


def _suggest(trial: Any, it: Constant) -> Any:
    """Ask for a value on the constant's own scale. Numeric choices are ordered, and the sampler is told so."""
    if it.choices and isinstance(it.start, bool):
        return it.choices[trial.suggest_categorical(it.name, range(len(it.choices)))]
    if it.choices:
        return it.choices[trial.suggest_int(it.name, 0, len(it.choices) - 1)]
    suggest = trial.suggest_int if isinstance(it.start, int) else trial.suggest_float
    return suggest(it.name, it.low, it.high, log=it.log)


def play(task: TrainingTask, name: str, night: int) -> list[float]:
    """Return the true result of what a search hands back at each budget. All searches meet the same seeds."""
    seeds = random.Random(night)
    search = {"tuner": tuner, "first": first_tuner}.get(name) or functools.partial(sampler, name)
    found = search(task, lambda values: task.evaluate(values, seeds.randrange(2**31)), night)
    points = list(itertools.islice(found, max(BUDGETS)))
    return [task.truth(points[budget - 1]) for budget in BUDGETS]


def lead(ours: Sequence[Sequence[float]], theirs: Sequence[Sequence[float]]) -> tuple[float, float]:
    """Return by what share their results are above ours, averaged over the tasks, and its standard error."""
    ratios = [
        [math.log(b / a) for a, b in zip(*pair, strict=True)] for pair in zip(ours, theirs, strict=True)
    ]
    error = math.sqrt(sum(stdev(task) ** 2 / len(task) for task in ratios)) / len(ratios)
    return fmean(map(fmean, ratios)), error


def _cell(results: Sequence[float]) -> str:
    return f"{fmean(results):7.4f} ± {stdev(results) / math.sqrt(len(results)):.4f}"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nights", type=int, default=20)
    parser.add_argument("--first", type=int, default=0, help="the search was developed on 1000 and up")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(library_tasks.TASKS))
    parser.add_argument("--searches", nargs="*", choices=[*SAMPLERS, "first"], default=["TPE", "first"])
    options = parser.parse_args(arguments)
    if options.nights < 2 or options.first < 0:
        parser.error("--nights must be 2 or more, and --first 0 or more")
    for package in ("optuna", "sklearn", *(it for name in options.searches for it in NEEDS.get(name, ()))):
        if not importlib.util.find_spec(package):
            parser.error(f"{package} is missing. Install it with pip.")
    print(f"The true result after {BUDGETS[0]} | {BUDGETS[1]} evaluations. Lower is better.")
    nights, results = range(options.first, options.first + options.nights), {}
    for task, name in itertools.product(options.tasks, ["tuner", *options.searches]):
        results[task, name] = list(zip(*(play(TASKS[task], name, night) for night in nights), strict=True))
        print(f"{task:8} {name:7}", "  |".join(map(_cell, results[task, name])), flush=True)
    behind = False
    for name, (index, budget) in itertools.product(options.searches, enumerate(BUDGETS)):
        share, error = lead(*([results[task, it][index] for task in options.tasks] for it in ("tuner", name)))
        print(f"After {budget}, the tuner leads {name} by {share:.1%} ± {error:.1%}")
        behind |= share < -2 * error
    return int(behind)


if __name__ == "__main__":
    sys.exit(main())
