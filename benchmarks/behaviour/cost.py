"""Runs ratchet as it is, and then says how much of the time went into comparing behaviour.

    python -m benchmarks.behaviour.cost run --experiments 4    # in the walk-through's repository

Both times come from one night, since two nights differ by more than the comparison takes.
"""

import time

from ratchet.cli import main
from ratchet.services.behaviour import Behaviour

spent, depth = 0.0, 0


def timed(method):
    def call(*arguments):
        global spent, depth
        began, depth = time.monotonic(), depth + 1
        try:
            return method(*arguments)
        finally:
            depth -= 1
            spent += 0 if depth else time.monotonic() - began

    return call


if __name__ == "__main__":
    for name in ("learn", "on_known_inputs", "of_would_be_keep", "of_best"):
        setattr(Behaviour, name, timed(getattr(Behaviour, name)))
    began = time.monotonic()
    try:
        main()
    finally:
        rest = time.monotonic() - began - spent
        print(f"Comparing took {spent:.0f} s, and all else {rest:.0f} s: {spent / rest:.0%} more.")
