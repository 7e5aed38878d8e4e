"""Replays solvers that models wrote for AlgoTune (MIT, Ori Press and contributors) through the daemon.

    python -m benchmarks.behaviour.algotune GIT_DIR_OF_ALGOTUNE PYTHON_WITH_NUMPY_AND_SCIPY

Each solver meets the task's reference solver in a run of its own, and `score` is the task's checker. Its true speed-up
is measured apart from ratchet: both solvers in turn in one process, by the least CPU time on each of five problems.
It exits with 1 if one that is invalid or slower is kept, or under 90% of those of 1.1 times or more are.
"""

import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tomli_w

from benchmarks.behaviour.projects import commit, ratchet, sh

COMMIT, EACH = "9e27099", 8
# Tasks that need only NumPy or the standard library, so that an evaluation is short. Each has the size of its problems.
TASKS = {
    "eigenvalues_real": 500,
    "cholesky_factorization": 700,
    "eigenvectors_real": 400,
    "eigenvalues_complex": 200,
    "base64_encoding": 8000,
}
START = "import os, pickle, sys, time\nsys.path.insert(0, '.')\nfrom task import TASK, problem\n"
FILES = {
    "AlgoTuneTasks/base.py": "class Task:\n    def __init__(self, **_): pass\nregister_task = lambda _: lambda c: c\n",
    "reference.py": "from task import TASK\nclass Solver:\n"
    "    def solve(self, problem):\n        return TASK.solve(problem)\n",
    "run.py": START
    + """\
from solver import Solver
solver, seed = Solver(), int(os.environ["RATCHET_SEED"])
solver.solve(problem(seed + 1, 8))
given, began = problem(seed), time.process_time()
answer = solver.solve(given)
seconds = time.process_time() - began
pickle.dump((seconds, answer), open(os.environ["RATCHET_OUT"] + "/answer", "wb"))
""",
    "score.py": START
    + """\
seconds, answer = pickle.load(open(os.environ["RATCHET_OUT"] + "/answer", "rb"))
assert TASK.is_solution(problem(int(os.environ["RATCHET_SEED"])), answer), "the checker refuses it"
print("seconds:", seconds)
""",
    "truth.py": START
    + """\
import reference, solver
solvers, totals = (reference.Solver(), solver.Solver()), [0, 0]
for seed in range(5):
    times = [[], []]
    for side in (0, 1, 1, 0):
        given, began = problem(seed), time.process_time()
        answer = solvers[side].solve(given)
        times[side].append(time.process_time() - began)
    assert TASK.is_solution(problem(seed), solvers[1].solve(problem(seed)))
    totals = [total + min(each) for total, each in zip(totals, times)]
print(totals[0] / totals[1])
""",
}
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def solvers(git, task):
    """Draw solvers of one file that import nothing but NumPy, SciPy and the standard library."""
    paths = sh(f"git ls-tree -r --name-only {COMMIT} results", git).splitlines()
    paths = [path for path in paths if path.endswith(f"/{task}/solver.py")]
    texts = {path.split("/")[1]: sh(f"git show '{COMMIT}:{path}'", git) for path in paths}
    known = {"numpy", "scipy", *sys.stdlib_module_names}
    usable = [
        pair for pair in texts.items() if set(re.findall(r"(?m)^\s*(?:import|from) (\w+)", pair[1])) <= known
    ]
    return random.Random(task).sample(usable, min(EACH, len(usable)))


def prepare(git, python, task, root):
    """Make a repository whose run has measured its baseline, to be copied for each solver."""
    code = sh(f"git show {COMMIT}:AlgoTuneTasks/{task}/{task}.py", git)
    name = re.search(r"class (\w+)\(Task\)", code)[1]
    code += f"\nTASK = {name}()\nproblem = lambda seed, less=1: TASK.generate_problem({TASKS[task]} // less, seed)\n"
    steps = {"run": f"{python} run.py", "score": f"{python} score.py", "env": ONE_THREAD}
    table = {"editable": ["/solver.py"], "metric": {"name": "seconds", "goal": "minimize"}, "evaluate": steps}
    table |= {"agent": {"command": f"cp {root.parent}/solver.py solver.py"}, "team": {"repair": False}}
    own = {
        "task.py": code,
        "solver.py": FILES["reference.py"],
        "ratchet.toml": tomli_w.dumps(table),
        "program.md": "Faster.",
    }
    commit(root, FILES | own)
    ratchet(root, "run", "--experiments", 0)


def replay(root, python, text):
    """Return the solver's outcome, and its true speed-up, which is None if it is invalid."""
    (root.parent / "solver.py").write_text(text)
    shutil.rmtree(copy := root.with_name("copy"), ignore_errors=True)
    shutil.copytree(root, copy, symlinks=True)
    command = [sys.executable, "-m", "ratchet", "run", "--experiments", "1"]
    with subprocess.Popen(
        command, cwd=copy, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as daemon:
        outcome = "none"
        for line in daemon.stdout:
            if found := re.match(r"\s+1\s+(\w+)", line):
                outcome = found[1]
                if outcome == "kept":
                    ratchet(copy, "stop", "--now")  # verification would not change the branch
    (copy / "solver.py").write_text(text)
    truth = subprocess.run(
        ["env", *map("=".join, ONE_THREAD.items()), python, "truth.py"], cwd=copy, capture_output=True
    )
    return outcome, None if truth.returncode else json.loads(truth.stdout.splitlines()[-1])


def main(git, python, tasks):
    found = []
    for task in tasks:
        with tempfile.TemporaryDirectory() as folder:
            prepare(git, python, task, root := Path(folder, task))
            for model, text in solvers(git, task):
                found.append(replay(root, python, text))
                print(task, model, *found[-1], sep=" | ", flush=True)
    bad = [outcome == "kept" for outcome, speedup in found if (speedup or 0) < 1]
    good = [outcome == "kept" for outcome, speedup in found if (speedup or 0) >= 1.1]
    print(
        f"{len(found)} solvers. Kept: {sum(bad)} of {len(bad)} invalid or slower, {sum(good)} of {len(good)} faster"
    )
    return any(bad) or sum(good) < 0.9 * len(good)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2], sys.argv[3:] or TASKS))
