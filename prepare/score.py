"""Scores $RATCHET_OUT/predictions.npy in bits per byte. It runs none of the candidate's code."""

import os
import sys
from pathlib import Path

import numpy as np

FLOOR = 2.0**-40  # a zero is a bad prediction, not an infinitely bad one


def load(path: Path, rows: int) -> np.ndarray:
    try:
        # Mapping refuses pickles, and lets the shape be checked before any memory is spent on it.
        found = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read {path.name}: {error}. Write one array of floats with np.save.")
    if found.shape != (rows, 256) or found.dtype.kind != "f":
        sys.exit(f"The predictions must be floats of shape ({rows}, 256), not {found.dtype} {found.shape}.")
    return np.array(found, dtype=np.float64)


def probabilities(predictions: np.ndarray) -> np.ndarray:
    if not np.isfinite(predictions).all():
        sys.exit("The predictions are not all finite. Did training diverge?")
    if (predictions < 0).any():
        sys.exit("Some predictions are negative. Write probabilities, not logits.")
    sums = predictions.sum(axis=1, keepdims=True)
    if np.abs(sums - 1).max() > 1e-3:
        sys.exit(f"Each row must sum to 1; the sums go from {sums.min():.4g} to {sums.max():.4g}.")
    return predictions / sums  # so that the tolerance for rounding cannot be spent on the score


def main() -> None:
    split = os.environ.get("RATCHET_SPLIT", "validation")
    targets = np.load(Path(__file__).parent / "answers" / f"{split}.npy")
    predictions = probabilities(load(Path(os.environ["RATCHET_OUT"], "predictions.npy"), len(targets)))
    given = predictions[np.arange(len(targets)), targets]
    print(f"val_bpb: {-np.log2(np.maximum(given, FLOOR)).mean():.6f}")


if __name__ == "__main__":
    main()
