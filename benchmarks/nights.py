"""Scripted nights for the benchmarks: an exact metric, and edits that do not overlap."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from ratchet.store.tables import Experiment, Measurement
from tests.lab import Lab

LINES = 120
MODEL = "playground/model.txt"
SHELL_SUM = f"awk '{{ sum += $1 }} END {{ print \"loss:\", sum }}' {MODEL}"
PYTHON_SUM = (
    f"\"$RATCHET_PYTHON\" -c \"print('loss:', sum(int(line.split()[0]) for line in open('{MODEL}')))\""
)


def edit(keep_every=0):
    """Experiment n sets line n to n, which is worse, or to -n, which is better."""
    sign = f"(n % {keep_every} ? 1 : -1)" if keep_every else "1"
    return (
        f"n=$RATCHET_EXPERIMENT; at=$((n % {LINES} + 1)); "
        f'sed -i "${{at}}s/^[^ ]*/$((n * {sign}))/" {MODEL}; echo "Hypothesis: set line $at in experiment $n"'
    )


@contextmanager
def laboratory(run, agent, other_files=0, **evaluate):
    files = {MODEL: "".join(f"0 line {n}\n" for n in range(1, LINES + 1)), "program.md": "Lower the loss.\n"}
    files |= {f"library/{n // 100}/{n}.py": f"VALUE = {n}\n" * 20 for n in range(other_files)}
    settings = {
        "editable": ["playground/"],
        "metric": {"name": "loss", "goal": "minimize"},
        "evaluate": {"run": run, **evaluate},
        "agent": {"command": agent},
    }
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder), files, settings)
        try:
            yield lab
        finally:
            lab.close()


def spend(lab, experiments, *flags):
    daemon = lab.start("run", "--experiments", experiments, *flags)
    if daemon.wait():
        raise RuntimeError(daemon.output.read_text())


def span(lab, skip=0):
    """From the end of the baseline, or of the first `skip` experiments, to the end of the last; and their count."""
    rows = lab.rows(Experiment)
    if failed := [row for row in rows if row.value is None]:
        raise RuntimeError(f"Experiment {failed[0].id} was not measured: {failed[0].reason}")
    ends = sorted(row.finished_at for row in rows)[skip:]
    return ends[0], ends[-1], len(ends) - 1


def seconds_each(lab, skip=0):
    start, end, count = span(lab, skip)
    return (end - start) / count


def busy(lab):
    """The share of the time from the first candidate's evaluation to the last in which a step was running."""
    rows = lab.rows(Measurement, Measurement.purpose != "baseline", Measurement.purpose != "verify")
    return sum(row.seconds for row in rows) / (rows[-1].at - (rows[0].at - rows[0].seconds))
