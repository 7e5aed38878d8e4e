"""Runs shell commands confined, measures them, and ends every process that they start.

A `Policy` (policy.py) says what a command may reach. A `Runner` (runner.py) enforces it with bubblewrap,
Landlock or macOS's Seatbelt, and has the program in supervisor.py launch the command.
"""

from ratchet.sandbox.awake import stay_awake
from ratchet.sandbox.logs import CappedLog, advice
from ratchet.sandbox.policy import Level, Policy
from ratchet.sandbox.runner import Finished, Runner, SharedCore, choose, how_to_confine, works
from ratchet.sandbox.variables import cache_environment, environment

__all__ = [
    "CappedLog",
    "Finished",
    "Level",
    "Policy",
    "Runner",
    "SharedCore",
    "advice",
    "cache_environment",
    "choose",
    "environment",
    "how_to_confine",
    "stay_awake",
    "works",
]
