"""The keep rule: arithmetic on measurements, with no I/O. docs/keep-rule.md explains it."""

from ratchet.judge.evidence import Evidence
from ratchet.judge.noise import Gain, Noise
from ratchet.judge.rule import Action, Rule, Verdict, Verification, bundle_due, verify

__all__ = ["Action", "Evidence", "Gain", "Noise", "Rule", "Verdict", "Verification", "bundle_due", "verify"]
