"""Drives the tuner of commit 188d964, which weighs each constant by itself, as `tuner.py` drives today's.

It runs as a script with that commit's package on its path. It reads the first file of constants and a night's number
as one line of JSON, and then prints each file that it wants measured and reads the result.
"""

import itertools
import json
import sys
from pathlib import Path
from statistics import fmean, stdev
from types import SimpleNamespace

from ratchet.agents.base import Task
from ratchet.agents.tuner import Tuner
from ratchet.records import Attempt, Brief, Outcome


def measure(source):
    print(json.dumps(source), flush=True)
    return json.loads(sys.stdin.readline())


best, night = json.loads(sys.stdin.readline())
seen = [measure(best), measure(best)]
agent, level, noise, keeps, others = Tuner(), fmean(seen), stdev(seen) / fmean(seen), [], []
file = Path("train.py")
desk = SimpleNamespace(path=Path.cwd(), editable_files=lambda: [file.name])
for id in itertools.count(1000 * night + 1):
    brief = Brief(id, "", "loss", "minimize", seen[0], level, noise * level, (*keeps,), (*others,))
    file.write_text(best)
    tuning = agent.work(Task("tuner", brief), desk, desk).tuning
    if (value := measure(file.read_text())) is None:
        others.append(Attempt(id, Outcome.CRASHED, "", tuning=tuning))
    elif value < level:
        keeps.append(Attempt(id, Outcome.KEPT, "", value=value, gain=level - value, tuning=tuning))
        best, level = file.read_text(), value
    else:
        others.append(Attempt(id, Outcome.DISCARDED, "", value=value, gain=level - value, tuning=tuning))
