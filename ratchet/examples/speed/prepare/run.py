"""The timed step: calls the playground's function once and writes down its answers."""

import json
import os
from pathlib import Path

from playground.nearest import nearest
from prepare.inputs import make

if __name__ == "__main__":
    answers = nearest(*make(int(os.environ["RATCHET_SEED"])))
    Path(os.environ["RATCHET_OUT"], "answers.json").write_text(json.dumps([int(each) for each in answers]))
