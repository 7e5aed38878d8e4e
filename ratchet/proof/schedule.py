"""Decides which promising changes are proven together, what that will cost, and when it is due."""

import math
from collections.abc import Sequence

from ratchet.config import Metric
from ratchet.judge import Noise
from ratchet.proof.prover import CLEAR, TRIAL
from ratchet.search.head import Promising

PROOF_SHARE = 0.05  # of the evaluations, where pairs are not free
ONE_PAIR_SDS = 7.0  # a gain of this many standard deviations shows in one pair, and any other takes about two
CHANGES_PER_ASKING = 20
PAIRS_FOR_MEMBERS = 10  # to show that each member of a suite stays within `worst_loss`


def clear_ones(changes: Sequence[Promising]) -> list[Promising]:
    """Return the changes that stand out from the noise by themselves. The others are faint."""
    return [change for change in changes if change.gain > CLEAR * change.error]


def is_cheap(free_pairs: int) -> bool:
    """Check whether there are enough free pairs to prove a change alone."""
    return free_pairs >= TRIAL.least


def pairs_to_show(gain: float, noise: Noise) -> int:
    """Return how many pairs to allow for proving or verifying this gain."""
    return 1 if noise.sd and gain >= ONE_PAIR_SDS * noise.sd else 2


def proof_pairs(changes: Sequence[Promising], noise: Noise) -> int:
    """Return about how many pairs it takes to prove the clear changes, and then the faint ones."""
    clear = clear_ones(changes)
    of_clear = pairs_to_show(sum(change.gain for change in clear), noise) if clear else 0
    # The next experiment may always add a faint one.
    return of_clear + (pairs_to_show(0, noise) if noise.sd else 0)


def proof_is_earned(changes: Sequence[Promising], noise: Noise, evaluations_since_proof: float) -> bool:
    """Check whether the evaluations since the last proof have earned another."""
    return bool(changes) and PROOF_SHARE * evaluations_since_proof >= 2 * proof_pairs(changes, noise)


def is_worth_asking(changes: Sequence[Promising], evaluations_since_proof: float) -> bool:
    """Check whether to ask the examples set aside before the run ends. A head that has reached its target may."""
    return len(changes) % CHANGES_PER_ASKING == 0 or math.isinf(evaluations_since_proof)


def pairs_to_hold_back(changes: Sequence[Promising], noise: Noise, free_pairs: int, metric: Metric) -> int:
    """Return how many pairs the budget must keep for the run's last proof."""
    if not changes:
        return 0 if metric.keep == "greedy" or is_cheap(free_pairs) else proof_pairs(changes, noise)
    return max(proof_pairs(changes, noise), free_pairs, PAIRS_FOR_MEMBERS if metric.worst_loss else 1)
