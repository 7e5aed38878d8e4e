"""Calls the model, and writes its answers for `score`."""

import json
import os
from pathlib import Path

from playground.model import classify

task = json.loads(Path("prepare/data/task.json").read_text())
answers = classify(task["training"], task["sentences"])
Path(os.environ["RATCHET_OUT"], "answers.json").write_text(json.dumps(answers))
