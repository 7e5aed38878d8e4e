"""Confined, supervised processes."""

from ratchet.sandbox.awake import stay_awake
from ratchet.sandbox.logs import CappedLog, advice
from ratchet.sandbox.policy import Level, Policy
from ratchet.sandbox.runner import Finished, Runner, choose, works
from ratchet.sandbox.variables import cache_environment, environment

__all__ = [
    "CappedLog",
    "Finished",
    "Level",
    "Policy",
    "Runner",
    "advice",
    "cache_environment",
    "choose",
    "environment",
    "stay_awake",
    "works",
]
