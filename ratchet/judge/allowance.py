"""Decides how many pairs every candidate may have. Cheap and dear measuring differ in nothing else."""

import math

SPARE_SECONDS = 40.0  # of measuring that a candidate may take
FEWEST_EXPERIMENTS = 100  # that a limit on time must leave room for
MOST_PAIRS = 40


def free_pairs(seconds: float, usd: float, proposal_seconds: float, run_seconds: float) -> int:
    """Return how many pairs every candidate may have. It is 0 if evaluations cost money.

    `seconds` and `usd` are one evaluation's, and `run_seconds` is the run's limit on time.
    Time that the evaluator would spend waiting for the agent is free.
    """
    spare = max(proposal_seconds, min(SPARE_SECONDS, run_seconds / FEWEST_EXPERIMENTS))
    return 0 if usd else math.floor(min(spare / max(2 * seconds, 1e-9), MOST_PAIRS))
