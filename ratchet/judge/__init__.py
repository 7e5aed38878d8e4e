"""The arithmetic of the keep rule. It does no I/O. docs/keep-rule.md explains it, and `sequential.py` is its heart."""

from ratchet.judge.evidence import Evidence, Level, Sample
from ratchet.judge.noise import Noise
from ratchet.judge.sequential import Answer, Finding, Question, decide

__all__ = ["Answer", "Evidence", "Finding", "Level", "Noise", "Question", "Sample", "decide"]
