"""Tells `doctor`'s reader when a timed Python command spends more on imports than on its work."""

from collections.abc import Iterator

from ratchet.evaluation.probes import Probe
from ratchet.run.pitfalls import OF_WHOLE_COMMAND
from ratchet.run.wiring import Runtime
from ratchet.services.activity import Activity
from ratchet.setup.checks import Check

_LONGEST_SECONDS = 20.0  # a longer command is not worth another run
# Python lists each import on standard error, and indents those that are part of another.
_SUM = """awk -F'|' '/^import time:.*[0-9] [|] [^ ]/ { sum += $2 } END { print sum + 0 }'"""


def check(runtime: Runtime, activity: Activity) -> Iterator[Check]:
    """Run the baseline once more, and yield a warning if imports take over half of its time."""
    settings, base = runtime.settings.value, runtime.branch.base
    if (
        settings.metric.name not in OF_WHOLE_COMMAND
        or not settings.metric.looks_like_time
        or not any(path.endswith(".py") for path in base.commit.files)
        or runtime.budget.evaluation_seconds > _LONGEST_SECONDS
        or runtime.budget.evaluation_usd
    ):
        return
    command = f"export PYTHONPROFILEIMPORTTIME=1; (\n{settings.evaluate.run}\n) 2>&1 >/dev/null | {_SUM}"
    probe = Probe(command, 1, settings.evaluate.timeout)
    output = runtime.evaluator.probe(activity, runtime.scheduler.slots[0], base, probe).output
    if output and not output.failure and (share := float(output.printed) / 1e6 / output.seconds) > 0.5:
        yield Check(
            "start-up",
            "warning",
            f"Imports take about {min(share, 1):.0%} of the command's time, which dilutes every gain. "
            "Give it more work, or have it time the work itself and print that.",
        )
