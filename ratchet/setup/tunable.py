"""Tells `doctor`'s reader what the tuner would change, and what it leaves alone and how to opt in."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ratchet.agents.choice import Choice
from ratchet.agents.tuner import Constant, LeftAlone, Survey
from ratchet.run import baseline
from ratchet.run.wiring import Runtime, make_agents
from ratchet.setup.checks import Check
from ratchet.team.switches import switches
from ratchet.text import counted

_MOST_TUNED, _MOST_LEFT = 40, 8  # how many names a line shows


def tuner_checks(runtime: Runtime, choice: Choice, method: str) -> Iterator[Check]:
    """Yield the checks of the baseline's constants, if the tuner will have a turn."""
    if choice.kind != "tuner" and not switches(runtime.settings.value.team, choice).tuner:
        return
    found = baseline.survey_constants(runtime, make_agents(runtime, choice, method))
    yield from (Check("tuner", "warning", problem) for problem in found.problems[:10])
    yield from (Check("tuner", "ok", text) for text in describe(found))


def describe(found: Survey) -> Iterator[str]:
    """Put a survey into sentences."""
    if found.constants:
        likeliest = sorted(found.constants, key=lambda it: -it.weight)
        count, names = counted(len(likeliest), "constant"), _listed(likeliest, _MOST_TUNED)
        yield f"The tuner would change {count}: {names}. `# tune: off` beside one stops that."
    else:
        yield "The tuner would change nothing."
    by_reason = defaultdict(list)
    for it in found.left_alone:
        by_reason[it.reason].append(it)
    for reason, group in by_reason.items():
        yield f"It leaves alone what {reason}: {_listed(group, _MOST_LEFT)}."
    if by_reason:
        yield "To have one of those tuned, give it a range in a comment, such as `# tune: 1..8`."


def _listed(items: Sequence[Constant | LeftAlone], most: int) -> str:
    by_path = defaultdict(list)
    for it in items[:most]:
        by_path[it.path].append(it.name)
    parts = [f"{', '.join(names)} in {path}" for path, names in by_path.items()]
    return "; ".join([*parts, f"and {len(items) - most} more"] if items[most:] else parts)
