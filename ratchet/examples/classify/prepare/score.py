"""Writes one line for each sentence. Those of one docstring stand or fall together, so they share a group."""

import json
import os
from pathlib import Path

asked = json.loads(Path("prepare/answers/answers.json").read_text())
answers = json.loads(Path(os.environ["RATCHET_OUT"], "answers.json").read_text())
with open("examples.jsonl", "w") as file:
    for (id, (sentence, package, group)), answer in zip(asked.items(), answers, strict=True):
        note = f"{package}, taken for {str(answer)[:20]}: {sentence}"
        print(
            json.dumps({"id": id, "value": int(answer == package), "group": group, "note": note}), file=file
        )
