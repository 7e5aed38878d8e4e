"""The model requests of a scripted night with the default team, against those of the single agent.

Both nights run in the real daemon, through the real SDK, against a loopback server. Each has 100 experiments,
the same 17 keeps and one plateau, with the tuner off. An edit takes three requests, and every other role uses
all the steps that it is allowed. The panel is split and debates. No sceptic finds anything, and nothing crashes.
Only requests are counted: the script says nothing of tokens, or of what the team adds to the research.

    python -m benchmarks.team_requests
"""

import sys
import tempfile
from collections import Counter
from dataclasses import fields
from pathlib import Path

from ratchet.team.roles import ROLES
from ratchet.team.switches import Switches
from tests.cast import CLEAN, STANDS, Cast, browsing, put, role_of
from tests.lab import Lab

EXPERIMENTS = 100
KEEPS = (*range(4, 41, 4), *range(62, 99, 6))  # 41 to 61 are the plateau
TARGET = 1.5
SINGLE = {field.name: False for field in fields(Switches)}
DEFAULTS = {"tuner": False}

IDEA = {"hypothesis": "change A", "detail": "Change A.", "lines": 1}
ANSWERS = {
    "sceptic": CLEAN,
    "archivist": {"goal": "lower the loss"},
    "critic": STANDS | {"promise": 3},
    "verifier": STANDS,
    "advocate": {"argument": "Mine is better."},
    "judge": {"winner": "A", "reason": "It is better."},
    "synthesiser": IDEA,
    "planner": {"hypothesis": "change A", "steps": "Change A.", "test": "the loss falls"},
    "retriever": {"passages": ["A is in model.sh."]},
}


def night(team: dict[str, bool]) -> Counter[str]:
    """Requests by role."""
    with tempfile.TemporaryDirectory() as folder, Cast(lab := Lab(Path(folder)), **team) as cast:

        def editing(then):
            def turn(request):
                id = cast.experiment(request)
                return browsing, *put("A", 100 - id if id in KEEPS else 100 + id, then)(request)

            return turn

        def thorough(request):
            if request.step < ROLES[role_of(request)].steps - 1:
                return browsing
            return ANSWERS.get(role_of(request)) or IDEA | {"hypothesis": f"idea {hash(request.prompt)}"}

        cast.always = dict.fromkeys((*ANSWERS, "panellist"), thorough)
        cast.always |= {"proposer": editing(None), "executor": editing({"holds": True})}
        log = lab.run(EXPERIMENTS)
        assert tuple(row["id"] for row in log if row["outcome"] == "kept") == KEEPS, "the script went astray"
        return Counter(map(role_of, cast.requests))


def main() -> int:
    single, team = night(SINGLE), night(DEFAULTS)
    ratio = team.total() / single.total()
    for name, requests in (("single agent", single), ("defaults", team)):
        print(
            f"{name}: {requests.total()} requests ({', '.join(f'{r} {n}' for r, n in requests.most_common())})"
        )
    print(f"{ratio:.2f}× (at most {TARGET:g}×){'' if ratio <= TARGET else ' MISSED'}")
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main())
