"""Many cases in one run of a lab: what the agent does in each experiment, and what must come of it."""

import random
import shlex
from typing import NamedTuple

from tests.lab import MODEL

EXTRA = "playground/extra.sh"
# The lab's `run`, with a second editable file that each case can replace whole.
WITH_EXTRA = {
    EXTRA: ":\n",
    "prepare/run.sh": f'. ./{MODEL}\necho $((A + B + C + D)) > "$RATCHET_OUT/loss"\n. ./{EXTRA}\n',
}
UNCONFINED = "The steps run unconfined"
ANY = object()


class Case(NamedTuple):
    edit: str
    outcome: str
    reason: str = ""  # a part of it
    value: object = ANY


def write(path, text):
    """The agent's command that writes a file."""
    return f"printf '%s\\n' {shlex.quote(text)} > {shlex.quote(path)}"


def running(code):
    """The agent's command that makes the candidate run this shell code."""
    return write(EXTRA, code)


def play(lab, *cases, code=0):
    """Returns the cases' rows of the log, and checks that the branch holds just the keeps."""
    lab.script(*(case.edit for case in cases))
    rows = lab.run(len(cases), code=code)[1:]
    wrong = [
        f"{case}\n  came out {row['outcome']} at {row['value']}: {row['reason']}"
        for case, row in zip(cases, rows, strict=True)
        if case.outcome != row["outcome"]
        or case.reason not in row["reason"]
        or case.value not in (ANY, row["value"])
    ]
    assert not wrong, "\n".join(wrong)
    assert all(row["value"] is None for row in rows if row["outcome"] == "crashed")
    assert lab.branch() == [row["commit"] for row in rows if row["outcome"] == "kept"]
    return rows


def confine(lab, level):
    lab.configure(sandbox={"level": str(level)})


def make_dear(lab):
    """Evaluations that cost money leave no free pairs, however quick they are."""
    score = (lab.root / "prepare/score.sh").read_text()
    lab.commit({"prepare/score.sh": f"{score}\necho cost_usd: 0.01\n"})


def warns(lab, words):
    return any(words in weakness for weakness in lab.status()["weaknesses"])


def add_noise(lab, noise=None):
    """The n-th evaluation is off by the n-th number, plus what `$SHARED/offset` holds. By default the sd is 10."""
    draws = random.Random(0)
    noise = noise or [round(draws.gauss(0, 10)) for _ in range(400)]
    lab.share()
    (lab.shared / "count").write_text("0\n")
    (lab.shared / "offset").write_text("0\n")
    score = f"""
        read n < "$SHARED/count"; echo $((n + 1)) > "$SHARED/count"
        read offset < "$SHARED/offset"; read loss < "$RATCHET_OUT/loss"
        set -- {" ".join(map(str, noise))}; shift $((n % $#))
        echo "loss: $((loss + offset + $1))"
    """
    lab.commit({"prepare/score.sh": score})
