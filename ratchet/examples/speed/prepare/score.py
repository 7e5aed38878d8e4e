"""Checks every answer by brute force, and exits with 1 if any is wrong. It is not timed."""

import json
import os
import sys
from pathlib import Path

import numpy as np
from prepare.inputs import make


def load(path, shops, homes):
    try:
        answers = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read {path.name}: {error}.")
    if not isinstance(answers, list) or len(answers) != len(homes):
        sys.exit(f"Expected a list of {len(homes)} answers, one for each home.")
    if not all(type(answer) is int and 0 <= answer < len(shops) for answer in answers):
        sys.exit(f"Each answer must be a shop's index, from 0 to {len(shops) - 1}.")
    return answers


def main():
    shops, homes = make(int(os.environ["RATCHET_SEED"]))
    answers = load(Path(os.environ["RATCHET_OUT"], "answers.json"), shops, homes)
    xs, ys = np.array(shops, dtype=np.int64).T.copy()
    for number, ((x, y), answer) in enumerate(zip(homes, answers, strict=True)):
        squares = (xs - x) ** 2 + (ys - y) ** 2
        if squares[answer] != squares.min():
            sys.exit(f"Wrong answer for home {number}: shop {squares.argmin()} is nearer than shop {answer}.")
    print(f"All {len(answers)} answers are right.")


if __name__ == "__main__":
    main()
