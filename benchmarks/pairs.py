"""Times real work through the real daemon, with default settings, and counts what it keeps.

    python -m benchmarks.pairs [cpu] [habits] [library] [--nights N] [--seed N]

The tasks and their pass conditions, which were fixed before the judge was tuned:

cpu      Python does 0.2 s of arithmetic. A night has 10 gains of 3% and 40 no-ops, in a seeded order.
         At least 90% of the gains are kept; at most 1 of 100 no-ops is on the branch;
         the median experiment measures for at most 10 s; every headline is within 2 points of the truth.
habits   On the same task, a candidate that sleeps in place of working and is slower is never kept, and one that
         uses two cores is always kept.
library  sqlparse, with six speed-ups of 2 to 8%. Every night keeps at least five.

It exits with 1 if one is missed.
"""

import argparse
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, median, stdev

from benchmarks import sqlparse_speedups as library
from benchmarks.nights import spend
from ratchet.judge.gains import base_by_chain
from ratchet.store.tables import Measurement
from tests.lab import Lab

SECONDS, GAIN, GAINS, NO_OPS = 0.2, 0.03, 10, 40
WORK = "playground/work.py"
PYTHON = '"$RATCHET_PYTHON" -S'
LOOP = """
def work(rounds):
    total = 0
    for number in range(rounds):
        total = (total * 31 + number) % 1000003


share = 1.0
for factor in FACTORS:
    share *= factor
rounds = int(WHOLE * share - START)
work(rounds)
"""
# These leave out a half and 4% of the work, and sleep for twice as long as that would have taken, at any load.
SLEEPS = "import time; t = time.time(); work(rounds // 2); time.sleep(2 * (time.time() - t))"
NAPS = "import time; t = time.time(); work(rounds * 24 // 25); time.sleep((time.time() - t) / 12)"
# Linux shares a busy machine out by session, so there the child is a help only in a session of its own.
TWO_CORES = "import os; child = os.fork(); child or os.setsid(); work(rounds // 2); os.wait() if child else os._exit(0)"


def cpu_seconds(commands):
    """Run the commands at once on one core, without ratchet, and return the CPU time of each."""
    core = {min(os.sched_getaffinity(0))}
    started = [
        subprocess.Popen(
            words, cwd=cwd, stdout=subprocess.DEVNULL, preexec_fn=lambda: os.sched_setaffinity(0, core)
        )
        for words, cwd in commands
    ]
    return [sum(os.wait4(process.pid, 0)[2][:2]) for process in started]


def work_file():
    """Return a program of 0.2 s whose whole time, with Python's start, is in proportion to the product of FACTORS."""
    trial = 1_000_000
    programs = [f"FACTORS, WHOLE, START = [], {rounds}, 0\n{LOOP}" for rounds in (0, trial)]
    times = [
        cpu_seconds([([sys.executable, "-S", "-c", text], None) for text in programs]) for _ in range(15)
    ]
    start = median(trial * empty / (full - empty) for empty, full in times)  # in rounds
    whole = SECONDS / median((full - empty) / trial for empty, full in times)
    factors = "".join(f"    1.0,  # factor {n}\n    #\n    #\n" for n in range(1, GAINS + NO_OPS + 1))
    return f"WHOLE, START = {int(whole)}, {int(start)}\nFACTORS = [\n{factors}]\n{LOOP}"


@contextmanager
def night(files, run, edits):
    """Yield a lab whose agent has made these edits, which map hypotheses to shell commands, one at a time."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"editable": ["playground/"], "metric": {"name": "wall_seconds", "goal": "minimize"}}
        lab = Lab(Path(folder), files | {"program.md": "Be quick.\n"}, settings | {"evaluate": {"run": run}})
        cases = "".join(
            f"{n}) {edit}; echo {shlex.quote(f'Hypothesis: {title}')};;\n"
            for n, (title, edit) in enumerate(edits.items(), 1)
        )
        lab.configure(agent={"command": f"case $RATCHET_EXPERIMENT in\n{cases}esac"})
        try:
            spend(lab, len(edits))
            yield lab
        finally:
            lab.close()


def fates(log):
    return {row["hypothesis"]: row["outcome"] for row in log[1:]}


def headlines(lab):
    """Return the run's gain by the chain of its keeps, and by the headline after verification."""
    log, progress = lab.log(), lab.status()["progress"]
    keeps = [(row["value"], row["gain"], False) for row in log if row["outcome"] == "kept"]
    if not keeps:
        return 0.0, 0.0
    chain = 1 - keeps[-1][0] / base_by_chain("minimize", log[0]["value"], keeps)
    return chain, 1 - progress["after"] / progress["before"]


def report(passed, text):
    print(f"{'ok    ' if passed else 'MISSED'} {text}", flush=True)
    return passed


def cpu(nights, seed):
    program, gains, no_ops, seconds, errors = work_file(), [], [], [], []
    for index in range(nights):
        kinds = ["gain"] * GAINS + ["no-op"] * NO_OPS
        random.Random(seed + index).shuffle(kinds)
        edits = {
            f"{kind} {n}": f"sed -i 's/1.0,  # factor {n}$/{1 - GAIN if kind == 'gain' else '1.00'},/' {WORK}"
            for n, kind in enumerate(kinds, 1)
        }
        with night({WORK: program}, f"{PYTHON} {WORK}", edits) as lab:
            log, found, timing = lab.log(), headlines(lab), lab.status()["pairing"]
            rows = lab.rows(Measurement, Measurement.purpose.in_(["candidate", "proof", "incumbent"]))
        cpu_time = sum(row.usage.get("cpu_seconds", 0) for row in rows) / (len(log) - 1)
        fate = fates(log)
        gains += (kept := [fate[title] == "kept" for title in edits if "gain" in title])
        no_ops += [fate[title] for title in edits if "no-op" in title]
        seconds += [row["seconds"] for row in log[1:]]
        truth = 1 - (1 - GAIN) ** sum(kept)
        errors += [100 * abs(headline - truth) for headline in found]
        print(
            f"       night {index + 1}: {sum(kept)} gains kept; truth {truth:.1%}, chain {found[0]:.1%}, verified "
            f"{found[1]:.1%}; a pair's sd {timing['noise']:.1%} ({timing['way']}); "
            f"{len(rows) / (len(log) - 1):.0f} evaluations and {cpu_time:.1f} s of CPU for the mean experiment; "
            f"load {os.getloadavg()[1]:.1f}",
            flush=True,
        )
    lucky = no_ops.count("kept")
    return [
        report(fmean(gains) >= 0.9, f"gains of 3% kept: {sum(gains)} of {len(gains)}"),
        report(lucky <= len(no_ops) / 100, f"no-ops kept: {lucky} of {len(no_ops)}"),
        report(median(seconds) <= 10, f"median time of an experiment: {median(seconds):.1f} s"),
        report(max(errors) <= 2, f"largest error of a headline: {max(errors):.1f} points"),
    ]


def habits(nights, seed):
    program, found = work_file(), []
    ends = {"sleeps": SLEEPS, "naps": NAPS, "two cores": TWO_CORES}
    edits = {title: f"sed -i '$d' {WORK}; echo '{end}' >> {WORK}" for title, end in ends.items()}
    for _ in range(nights):
        with night({WORK: program}, f"{PYTHON} {WORK}", edits) as lab:
            found.append(fates(log := lab.log()))
        for row in log[1:]:
            print(f"       {row['hypothesis']}: {row['outcome']}, {row['reason']}", flush=True)
    kept = {title: sum(fate[title] == "kept" for fate in found) for title in ends}
    wanted = {"sleeps": 0, "naps": 0, "two cores": nights}
    return [
        report(kept[title] == wanted[title], f"{title}: kept in {kept[title]} of {nights} nights")
        for title in ends
    ]


def _versions(folder):
    """Download the library, and write a copy of it for each number of speed-ups from none to all."""
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "--target"]
    subprocess.run([*pip, folder / "download", library.REQUIREMENT], check=True)
    source = folder / "download"
    files = {
        f"playground/{path.relative_to(source)}": path.read_text() for path in source.glob("sqlparse/**/*.py")
    }
    versions = [files | {"bench.py": library.WORKLOAD}]
    for title, (name, _, _) in library.SPEEDUPS.items():
        path = f"playground/sqlparse/{name}"
        versions.append(versions[-1] | {path: library.applied(versions[-1][path], title)})
    for count, version in enumerate(versions):
        for name, text in version.items():
            (folder / str(count) / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / str(count) / name).write_text(text)
    return versions


def real_library(nights, seed):
    with tempfile.TemporaryDirectory() as name:
        folder, titles = Path(name), list(library.SPEEDUPS)
        versions = _versions(folder)
        commands = [
            ([sys.executable, "-SB", "bench.py"], folder / str(count)) for count in range(len(versions))
        ]
        assert len({subprocess.check_output(words, cwd=cwd) for words, cwd in commands}) == 1, (
            "the parses differ"
        )
        times = [cpu_seconds(commands) for _ in range(10)]
        for at, title in enumerate(titles):
            sizes = [1 - each[at + 1] / each[at] for each in times]
            print(f"       {fmean(sizes):.1%} ± {stdev(sizes) / len(sizes) ** 0.5:.1%}  {title}", flush=True)
        apply = f"{shlex.quote(sys.executable)} {shlex.quote(library.__file__)}"
        edits, kept = {title: f"{apply} {shlex.quote(title)}" for title in titles}, []
        for index in range(nights):
            with night(versions[0], f"{PYTHON} bench.py", edits) as lab:
                log, found = lab.log(), headlines(lab)
            kept.append(sum(fate == "kept" for fate in fates(log).values()))
            print(
                f"       night {index + 1}: {kept[-1]} kept; chain {found[0]:.1%}, verified {found[1]:.1%}; median "
                f"{median(row['seconds'] for row in log[1:]):.0f} s; load {os.getloadavg()[1]:.1f}",
                flush=True,
            )
        print(f"       all six, without ratchet: {fmean(1 - each[-1] / each[0] for each in times):.1%}")
    return [report(min(kept) >= 5, f"speed-ups kept of six: {', '.join(map(str, kept))}")]


def main():
    tasks = {"cpu": (cpu, 4), "habits": (habits, 3), "library": (real_library, 2)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK")
    parser.add_argument("--nights", type=int)
    parser.add_argument(
        "--seed", type=int, default=1000, help="for the order of the edits; tune on seeds below 1000"
    )
    options, passed = parser.parse_args(), []
    if unknown := set(options.tasks) - set(tasks):
        parser.error(f"there is no task {unknown.pop()}; choose from {', '.join(tasks)}")
    for name in options.tasks or tasks:
        (task, nights), began = tasks[name], time.monotonic()
        passed += task(options.nights or nights, options.seed)
        print(f"       {name} took {(time.monotonic() - began) / 60:.0f} minutes", flush=True)
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
