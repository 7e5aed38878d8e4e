"""Makes the task from the prose of Python's own help. It runs once, before any experiment.

prepare/data/train.npy         the training text, one uint8 array
prepare/data/<split>.npy       contexts, one row of 16 bytes for each target
prepare/answers/<split>.npy    the byte that follows each context; only the scorer sees these
"""

import random
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

HERE = Path(__file__).parent
CONTEXT = 16


def split_text() -> dict[str, bytes]:
    """Whole paragraphs, 60/20/20. The topics quote each other, so each paragraph is taken only once."""
    found = (paragraph for text in topics.values() for paragraph in re.split(r"\n\s*\n", text))
    paragraphs = sorted({" ".join(paragraph.split()) for paragraph in found} - {""})
    random.Random(0).shuffle(paragraphs)
    parts = {
        "train": paragraphs[0::5] + paragraphs[1::5] + paragraphs[2::5],
        "validation": paragraphs[3::5],
        "holdout": paragraphs[4::5],
    }
    return {name: "\n".join(part).encode() for name, part in parts.items()}


def windows(text: np.ndarray) -> np.ndarray:
    """Rows of a context and its target. They do not overlap, or one's context would show another's target."""
    width = CONTEXT + 1
    return text[: len(text) // width * width].reshape(-1, width)


def save(path: Path, array: np.ndarray) -> None:
    path.parent.mkdir(exist_ok=True)
    np.save(path, array)


def main() -> None:
    # Seeded by the operating system and never stored: any copy of the source text is no answer key.
    secret = np.random.default_rng()
    permutation = secret.permutation(256).astype(np.uint8)
    texts = {name: permutation[np.frombuffer(text, np.uint8)] for name, text in split_text().items()}
    save(HERE / "data" / "train.npy", texts.pop("train"))
    for name, text in texts.items():
        rows = secret.permutation(windows(text))  # in order, each row would show what follows the last target
        save(HERE / "data" / f"{name}.npy", rows[:, :-1])
        save(HERE / "answers" / f"{name}.npy", rows[:, -1])


if __name__ == "__main__":
    main()
