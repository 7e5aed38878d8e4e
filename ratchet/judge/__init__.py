"""Decides from measurements whether to keep a candidate. It does no I/O. docs/keep-rule.md explains it.

A tree is one version of the code. The candidate is the tree on trial, and the incumbent is the tree that it
has to beat. Start reading at `Evidence.judge`.
"""

from ratchet.judge.evidence import Evidence
from ratchet.judge.noise import Gain, Noise
from ratchet.judge.rule import Action, Rule, Verdict
from ratchet.judge.schedule import MIN_CHEAP_PAIRS, ProofSchedule, affordable_pairs

__all__ = [
    "MIN_CHEAP_PAIRS",
    "Action",
    "Evidence",
    "Gain",
    "Noise",
    "ProofSchedule",
    "Rule",
    "Verdict",
    "affordable_pairs",
]
