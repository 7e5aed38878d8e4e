"""Scripts the team's roles, for a lab whose agent is claude: the real SDK against the loopback server.

    cast.play(1, proposer=put("A", 90), sceptic=[PROSE, CLEAN])

A role gets a list of turns, of which the last is repeated. A turn is a tuple with one answer for each
step, a single answer, or a function from the request to either. A dict is answered as JSON.
"""

import json
import os
import re
import traceback
from collections import Counter
from unittest import mock

from ratchet.store.tables import Event
from tests.lab import MODEL
from tests.model_server import ModelServer, bad_request, call

CLEAN = {"findings": []}
PROSE = "It all looks fine to me: pass."
STANDS = {"refuted": False, "evidence": "I could not break it"}
FINDING = {"description": "it skips work", "where": f"{MODEL}:1", "evidence": "line 1 does nothing"}


def role_of(request):
    return request.system.partition("\n")[0].removeprefix("Role: ")


def put(name, value, then=None, path=MODEL):
    """A turn that sets a constant, whatever it is in the code that the role was shown."""

    def turn(request):
        old = re.search(rf"^{name}=.*", request.system, re.MULTILINE)[0]
        edit = call("edit", path=path, old=old, new=f"{name}={value}")
        return edit, then or f"Hypothesis: set {name} to {value}"

    return turn


def browsing(request):
    """A role that finds something new at each step, and so ends only at a limit."""
    paths = (MODEL, "program.md", "prepare/run.sh", "prepare/score.sh", ".", "prepare", "playground")
    return call("view", path=paths[request.step % len(paths)], first_line=1 + request.step // len(paths))


def by_prompt(**turns):
    """The turn whose name is in the prompt, for roles that work at the same time."""
    return lambda request: next(turn for word, turn in turns.items() if word in request.prompt)


class Cast(ModelServer):
    """Takes a request to be of the experiment that was last named in a prompt, unless it names one."""

    def __init__(self, lab, **team):
        super().__init__(self._answer)
        self.lab, self.now, self.heard = lab, 0, []
        self.always = {"sceptic": CLEAN, "retriever": {"passages": []}, "archivist": {"goal": "lower loss"}}
        self.always["proposer"] = lambda request: put("A", 1000 + self.experiment(request))
        self._plays, self._turns = {}, Counter()
        self._environment = mock.patch.dict(os.environ, self.environment(lab.shared), clear=True)
        lab.configure(agent={"kind": "claude", "command": None}, team=team)

    def __enter__(self):
        self._environment.start()
        return super().__enter__()

    def __exit__(self, *_):
        super().__exit__()
        self._environment.stop()
        assert not self.refused

    def play(self, experiment, **roles):
        self._plays.setdefault(experiment, {}).update(roles)

    def experiment(self, request):
        named = re.search(r"^## Experiment (\d+)$", request.prompt, re.MULTILINE)
        return int(named[1]) if named else self.now

    def asked(self, experiment, role):
        return [request for *key, request in self.heard if key == [experiment, role]]

    def prompts(self, experiment, role):
        """Of each turn, whole."""
        return [f"{r.system}\n{r.prompt}" for r in self.asked(experiment, role) if r.step == 0]

    def turns(self, experiment):
        return {role: count for (of, role), count in self._turns.items() if of == experiment}

    def events(self, experiment, kind):
        return [
            row.message for row in self.lab.rows(Event, Event.experiment == experiment, Event.kind == kind)
        ]

    def _answer(self, request):
        try:
            return self._played(request, role_of(request))
        except Exception:  # noqa: BLE001 - else the daemon would take it for an outage, and wait for ever
            return bad_request(f"The {role_of(request)}'s script failed: {traceback.format_exc()[-200:]}")

    def _played(self, request, role):
        with self._lock:
            experiment = self.experiment(request)
            self.now = self.now if role == "archivist" else experiment
            self.heard.append((experiment, role, request))
            self._turns[experiment, role] += request.step == 0
            nth = self._turns[experiment, role]
        turn = (self.always | self._plays.get(experiment, {}))[role]
        turn = turn[:nth][-1] if isinstance(turn, list) else turn
        while callable(turn) or isinstance(turn, tuple):
            turn = turn(request) if callable(turn) else turn[: request.step + 1][-1]
        return json.dumps(turn) if isinstance(turn, dict) else turn
