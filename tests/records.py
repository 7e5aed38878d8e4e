"""Builds stored runs without a daemon, for tests and benchmarks, and reads them through the command line."""

import json
import random
import subprocess
import time
from contextlib import chdir

from click.testing import CliRunner
from rich.cells import cell_len

from ratchet.cli import main
from ratchet.project import Project
from ratchet.records import Edit, File
from ratchet.repo.git import Repository, experiment_ref
from ratchet.store import Store
from ratchet.store.rows import AllowanceRow, ExperimentRow, MeasurementRow, RunRow, TurnRow, VerificationRow

NOISE = 0.004
CONSTANTS = ("LR", "WIDTH", "BATCH", "CONTEXT", "DECAY", "WARMUP", "MOMENTUM")
HOSTILE = (
    '=1+1\t<script>document.title="ran"</script> <img src=x> [bold]x[/nothing] :smile: '
    "\x1b[31mred\x1b]0;title\x07\x08\u202e $\\bad$ 试验"
)


def ratchet(root, *arguments, code=0, env=None, charset="utf-8"):
    """What the command prints into a pipe of 80 columns; for a failure, with its diagnostics."""
    usual = {"COLUMNS": "80", "TERM": "xterm"} | dict.fromkeys(("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"))
    with chdir(root):
        runner = CliRunner(charset, usual | (env or {}), catch_exceptions=False)
        result = runner.invoke(main, list(map(str, arguments)))
    assert result.exit_code == code, result.output
    return result.output if code else result.stdout


def data(root, *arguments):
    return json.loads(ratchet(root, *arguments, "--json"))


def fits(text, columns=80):
    return len(text.splitlines()) <= 23 and max(map(cell_len, text.splitlines())) <= columns


class Records:
    """One run in a repository at `root`, which is made if need be. Rows are stored by `save`."""

    def __init__(self, root, name="night", **fields):
        if not (root / ".git").exists():
            root.mkdir(parents=True, exist_ok=True)
            (root / "train.py").write_text("LR = 0.1\n")
            settings = ("user.name=test", "user.email=test@localhost", "commit.gpgsign=false")
            identity = [part for setting in settings for part in ("-c", setting)]
            for arguments in (("init", "-q"), ("add", "-A"), (*identity, "commit", "-qm", "Start")):
                subprocess.run(["git", *arguments], cwd=root, check=True)
        self.project = Project(root.resolve())
        self.project.make_runs()
        self.folder = self.project.folder(name)
        self.base = self._tip = Repository(root).head()
        usual = {"metric": "val_bpb", "goal": "minimize", "base": self.base, "state": "finished"}
        usual |= {"protection": "sealed", "sandbox": "bubblewrap", "agent": "tuner", "noise": NOISE}
        self.run = RunRow(name=name, **usual | fields)
        self._rows = []
        self._next = 0
        self._now = time.time() - 3600

    def add(self, kind, /, **fields):
        self._rows.append(row := kind(run=self.run.name, **fields))
        return row

    def experiment(self, outcome, *values, text=None, **fields):
        """`values` are its measurements. With `text`, it has a real commit that writes that to train.py."""
        id = fields.pop("id", self._next)
        self._next, self._now = max(self._next, id + 1), self._now + 0.1
        usual = {"value": sum(values) / len(values) if values else None, "tree": f"tree{id}", "seconds": 4.0}
        usual |= {"commit": self.base} if id == 0 else {"parent": self._tip, "hypothesis": f"idea {id}"}
        if text is not None:
            usual["commit"] = self._commit(id, text.encode())
            self._tip = usual["commit"] if outcome == "kept" else self._tip
        if outcome not in ("running", "waiting"):
            usual["finished_at"] = self._now
        for value in values:
            self.measurement(id, value, "candidate" if id else "baseline")
        return self.add(ExperimentRow, id=id, outcome=outcome, started_at=self._now - 4, **usual | fields)

    def measurement(self, id, value, purpose, **fields):
        usual = {"tree": f"tree{id}", "slot": "0", "seed": 100 + len(self._rows), "seconds": 2.0}
        return self.add(MeasurementRow, experiment=id, value=value, purpose=purpose, **usual | fields)

    def verification(self, id, before, after, **fields):
        gain = before - after if self.run.goal == "minimize" else after - before
        split = fields.get("split", "validation")
        usual = {"against": 0, "split": split, "gain": gain, "gain_error": NOISE, "holds": gain > 0}
        usual |= {
            "clear": gain > 2 * NOISE,
            "summary": f"{split}: {before:.4g} → {after:.4g}, measured afresh",
        }
        return self.add(VerificationRow, experiment=id, before=before, after=after, **usual | fields)

    def turn(self, id, role, *tools, **fields):
        """Each tool is its name and its flaw: failed, repeated or none."""
        uses = [
            {
                "name": name,
                "arguments": "{}",
                "result": "",
                "failed": flaw == "failed",
                "repeated": flaw == "repeated",
            }
            for name, flaw in tools
        ]
        usual = {"model": "scripted", "ended": "done", "steps": 1, "seconds": 1.0, "usd": 0.0, "tools": uses}
        return self.add(TurnRow, experiment=id, role=role, **usual | {"prompt": "", "answer": ""} | fields)

    def log(self, id, text):
        self.folder.log(id).parent.mkdir(parents=True, exist_ok=True)
        self.folder.log(id).write_text(text, encoding="utf-8")

    def save(self):
        with Store(self.project.database, create=True) as store, store.importing(self.run, self._rows):
            pass
        return self.project

    def _commit(self, id, data):
        with Repository(self.project.root) as repository:
            change = (Edit("train.py", None, File(data)),)
            ref = experiment_ref(self.run.name, id)
            return repository.commit(repository.load(self._tip), change, f"idea {id}", ref).sha


def started(root, **fields):
    records = Records(root, **fields)
    records.experiment("baseline", 3.0, 3.0)
    return records


def night(root, experiments, *, commits=0, **fields):
    """A made-up, verified run with one keep in six, not yet saved. The first `commits` keeps have real ones."""
    records, chance = Records(root, **fields), random.Random(experiments)
    better = -1 if records.run.goal == "minimize" else 1
    best, best_id = 3.4, 0
    records.experiment("baseline", best - NOISE, best + NOISE, reason="the starting point")
    for id in range(1, experiments + 1):
        name = chance.choice(CONSTANTS)
        about = {"hypothesis": f"raise {name} from {id} to {2 * id}", "route": "tuner", "method": "5e1f" * 4}
        if id % 6 == 2:
            gain = chance.uniform(0.2, 1.8) / (id + 6) * (1 if experiments < 500 else 0.5)
            best, best_id = best + better * gain, id
            text = f"import math\n\n{name} = {2 * id}\nSTEPS = 400\n" if id < 6 * commits else None
            reason = f"better by {gain:.3g} ± {NOISE}, from 2 measurements"
            about |= {"gain": gain, "gain_error": NOISE, "reason": reason}
            records.experiment("kept", best - NOISE / 2, best + NOISE / 2, text=text, **about)
        elif id % 29 == 4:
            records.experiment("crashed", reason="`run` exited with 1: ValueError: bad shape", **about)
        else:
            gain = NOISE - chance.expovariate(1 / 0.05) * (20 if id % 53 == 7 else 1)
            about |= {"gain": gain, "gain_error": NOISE}
            reason = f"{'better' if gain > 0 else 'worse'} by {abs(gain):.3g} ± {NOISE}, from 1 measurement"
            records.experiment("discarded", best + better * gain, reason=reason, **about)
    spent = {"spent_experiments": experiments, "spent_seconds": 4.0 * experiments}
    records.add(AllowanceRow, experiments=experiments, finished=True, **spent)
    if best_id:
        records.verification(best_id, 3.4, best - better * NOISE)
    return records
