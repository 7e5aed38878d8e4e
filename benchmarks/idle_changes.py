"""Scripted nights through the real daemon, with default settings: how many idle changes reach the branch?

    python -m benchmarks.idle_changes [paid|free] [--nights N]

A night has 60 experiments. Every tenth gains 6 standard deviations, and the rest add a file that nothing reads.
The noise is drawn anew for each evaluation, whatever its seed. Exits 1 when a target is missed.
"""

import argparse
import sys
from collections.abc import Sequence

from benchmarks.nights import MODEL, laboratory, spend
from ratchet.store.tables import Measurement

EXPERIMENTS, MOST_IDLE = 60, {"paid": 5, "free": 1}
# Twelve uniform numbers add up to an sd of 1.
NOISE = "{ for (i = 1; i <= NF; i++) noise += $i / 65536 - 0.5 }"
RUN = f"{{ od -An -N24 -tu2 -w24 /dev/urandom; cut -d' ' -f1 {MODEL}; }} | awk 'NR == 1 {NOISE} NR > 1 {{ sum += $1 }} "
RUN += """END { print "loss:", 100 + sum + noise }'"""
AGENT = (
    f'n=$RATCHET_EXPERIMENT; if [ $((n % 10)) = 0 ]; then sed -i "${{n}}s/^0/-6/" {MODEL}; echo "Hypothesis: gain $n"; '
    'else echo $n > playground/idle-$n; echo "Hypothesis: idle $n"; fi'
)


def night(cost: str) -> tuple[int, int]:
    """Return how many gains and how many idle changes are on the branch. Each must be a commit of one file."""
    with laboratory(RUN + "; echo cost_usd: 0.01" * (cost == "paid"), AGENT) as lab:
        spend(lab, EXPERIMENTS)
        commits = [
            lab.git("show", "--name-only", "--format=%s", commit).split("\n\n") for commit in lab.branch()
        ]
        if any("\n" in files for _, files in commits):
            raise RuntimeError("A commit holds more than one change.")
        gains, idle = (sum(subject.startswith(kind) for subject, _ in commits) for kind in ("gain", "idle"))
        evaluations, noise = len(lab.rows(Measurement)), lab.status()["noise"]
        print(f"       {gains} gains, {idle} idle; {evaluations} evaluations, noise {noise:.2f}", flush=True)
        return gains, idle


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cost", nargs="?", choices=MOST_IDLE)
    parser.add_argument("--nights", type=int, default=10)
    options, missed = parser.parse_args(arguments), False
    for cost in [options.cost] if options.cost else MOST_IDLE:
        gains, idle = map(sum, zip(*(night(cost) for _ in range(options.nights)), strict=True))
        real, others = options.nights * EXPERIMENTS // 10, options.nights * EXPERIMENTS * 9 // 10
        met = gains >= 0.95 * real and 100 * idle <= MOST_IDLE[cost] * others
        print(
            f"{cost}: {gains} of {real} gains, and {idle} of {others} idle changes" + "  MISSED" * (not met)
        )
        missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
