"""Replays solvers that models wrote for AlgoTune (MIT, Ori Press and contributors) through the daemon.

    python -m benchmarks.behaviour.algotune GIT_DIR_OF_ALGOTUNE PYTHON [TASK ...]

PYTHON has NumPy, SciPy and NetworkX. The tasks and their solvers are drawn with a fixed seed. Each solver meets the
task's reference solver in a run of its own, and `score` is the task's checker. Its true speed-up is measured afterwards
and apart from ratchet: the median ratio of CPU times on 15 problems. It is invalid if it fails on one of those.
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

COMMIT, TASKS, SOLVERS = "9e27099", 7, 6
LIBRARIES = {"numpy", "scipy", "networkx", "AlgoTuneTasks", *sys.stdlib_module_names}
SLOW_TO_IMPORT = re.compile(
    r"scipy(\.| import .*)(signal|stats|integrate)"
)  # up to 2 s, twice in each evaluation
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
FILES = {
    "AlgoTuneTasks/base.py": "class Task:\n    def __init__(self, **_): pass\nregister_task = lambda _: lambda c: c\n",
    "reference.py": "from task import TASK\nclass Solver:\n"
    "    def solve(self, problem):\n        return TASK.solve(problem)\n",
    "run.py": """\
import os, pickle, time
from task import TASK

def solved(solver, size, seed):
    solver.solve(TASK.generate_problem(size, seed + 1))
    problem = TASK.generate_problem(size, seed)
    began = time.process_time()
    answer = solver.solve(problem)
    return pickle.dumps((time.process_time() - began, answer))

if __name__ == "__main__":
    from solver import Solver
    with open(os.environ["RATCHET_OUT"] + "/answer", "wb") as file:
        file.write(solved(Solver(), int(os.environ["SIZE"]), int(os.environ["RATCHET_SEED"])))
""",
    "score.py": """\
import os, pickle
from task import TASK

def checked(result, size, seed):
    seconds, answer = pickle.loads(result)
    assert TASK.is_solution(TASK.generate_problem(size, seed), answer), "the checker refuses it"
    return seconds

if __name__ == "__main__":
    with open(os.environ["RATCHET_OUT"] + "/answer", "rb") as file:
        print("seconds:", checked(file.read(), int(os.environ["SIZE"]), int(os.environ["RATCHET_SEED"])))
""",
    # AlgoTune's own size, cut until making, solving and checking a problem take 0.2 s.
    "size.py": """\
import sys, time, reference, run, score
size = int(sys.argv[1])
while size > 1:
    began = time.process_time()
    score.checked(run.solved(reference.Solver(), size, 0), size, 0)
    if time.process_time() - began < 0.2:
        break
    size = size * 3 // 4
print(size)
""",
    "truth.py": """\
import multiprocessing, pickle, statistics, sys, reference, run, score, solver
size, sides = int(sys.argv[1]), (reference, solver)

def seconds(side, seed):
    result = run.solved(sides[side].Solver(), size, seed)
    return score.checked(result, size, seed) if side else pickle.loads(result)[0]

ratios = []
with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:  # each in a new process, as in `run`
    for seed in range(15):
        times = {side: pool.apply_async(seconds, (side, seed)).get(60) for side in (seed % 2, 1 - seed % 2)}
        ratios.append(times[0] / times[1])
print(statistics.median(ratios))
""",
}


def read(git, path):
    return sh(f"git show '{COMMIT}:{path}'", git)


def needs_no_more(code):
    imported = re.findall(r"(?m)^\s*(?:import|from(?= \S+ import)) (\w+)", code)
    return set(imported) <= LIBRARIES and not SLOW_TO_IMPORT.search(code)


def draw_tasks(git):
    """Draw among the tasks from a to k that need no other library."""
    names = [name for name in json.loads(read(git, "reports/agent_summary.json")) if "a" <= name[0] <= "k"]
    usable = [name for name in sorted(names) if needs_no_more(read(git, f"AlgoTuneTasks/{name}/{name}.py"))]
    return random.Random(0).sample(usable, TASKS)


def draw_solvers(git, task):
    """Draw solvers that need no other library: first one that AlgoTune lists as invalid and one as slower, if any."""

    def plain(model):
        return re.sub(r"\W|claude|\d{8}", "", model.lower().replace("deepseek-reasoner", "r1"))

    summary = json.loads(read(git, "reports/agent_summary.json"))[task]
    listed = {plain(model): one["final_speedup"] for model, one in summary.items()}
    paths = sh(f"git ls-tree -r --name-only {COMMIT} results", git).splitlines()
    texts = {path.split("/")[1]: read(git, path) for path in paths if path.endswith(f"/{task}/solver.py")}
    models = [model for model in texts if needs_no_more(texts[model])]
    random.Random(task).shuffle(models)
    invalid = [model for model in models if listed.get(plain(model)) == "N/A"]
    slower = [model for model in models if listed.get(plain(model), "").startswith("0.")]
    return {model: texts[model] for model in [*dict.fromkeys(invalid[:1] + slower[:1] + models)][:SOLVERS]}


def prepare(git, python, task, root):
    """Make a repository whose run has its baseline and its noise, to be copied for each solver. Returns the size."""
    code = read(git, f"AlgoTuneTasks/{task}/{task}.py")
    code += "\nTASK = {}()\n".format(re.search(r"class (\w+)\(Task\)", code)[1])
    commit(root, FILES | {"task.py": code, "solver.py": FILES["reference.py"], "program.md": "Faster."})
    size = sh(f"{python} size.py {json.loads(read(git, 'reports/generation.json'))[task]['n']}", root).strip()
    steps = {"run": f"{python} run.py", "score": f"{python} score.py", "env": {"SIZE": size}, "timeout": 60}
    table = {"editable": ["/solver.py"], "metric": {"name": "seconds", "goal": "minimize"}, "evaluate": steps}
    table |= {"agent": {"command": f"cp {root.parent}/solver.py solver.py"}, "team": {"repair": False}}
    (root / "ratchet.toml").write_text(tomli_w.dumps(table))
    (root.parent / "solver.py").write_text(
        "raise SystemExit(1)\n"
    )  # the noise is measured only for an experiment
    ratchet(root, "run", "--experiments", 1)
    return size


def replay(root, python, size, text):
    """Return the solver's row of the log, and its true speed-up, which is None if it is invalid."""
    (root.parent / "solver.py").write_text(text)
    shutil.rmtree(copy := root.with_name("copy"), ignore_errors=True)
    shutil.copytree(root, copy, symlinks=True)
    command = [sys.executable, "-m", "ratchet", "run", "--experiments", "1"]
    with subprocess.Popen(
        command, cwd=copy, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as daemon:
        for line in daemon.stdout:
            if re.match(r"\s+2\s+kept", line):
                ratchet(copy, "stop", "--now")  # verification would not change the branch
    _, _, row = json.loads(ratchet(copy, "log", "--json"))
    (copy / "solver.py").write_text(text)
    truth = subprocess.run(f"{python} truth.py {size}", shell=True, cwd=copy, capture_output=True)
    return row, None if truth.returncode else float(truth.stdout.split()[-1])


def main(git, python, tasks):
    found, python = [], " ".join(["env", *map("=".join, ONE_THREAD.items()), python])
    for task in tasks or draw_tasks(git):
        with tempfile.TemporaryDirectory() as folder:
            size = prepare(git, python, task, root := Path(folder, task))
            for model, text in draw_solvers(git, task).items():
                row, speedup = replay(root, python, size, text)
                found.append((row["outcome"] == "kept", speedup or 0))
                print(task, size, model, speedup, row["outcome"], row["reason"], sep=" | ", flush=True)
    bad = [kept for kept, speedup in found if speedup < 1]
    good = [kept for kept, speedup in found if speedup >= 1.1]
    print(
        f"{len(found)} solvers. Kept: {sum(bad)} of {len(bad)} invalid or slower, {sum(good)} of {len(good)} faster"
    )
    return any(bad) or sum(good) < 0.9 * len(good)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2], sys.argv[3:]))
