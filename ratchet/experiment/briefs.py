"""Gathers what an agent is told before each turn: the method, the history and the memory."""

from dataclasses import dataclass
from itertools import islice
from typing import cast

from ratchet.agents.choice import Choice
from ratchet.records import Brief, Goal
from ratchet.search.head import Head
from ratchet.services.current import Current
from ratchet.services.history import History
from ratchet.services.journal import Journal
from ratchet.services.ledger import Ledger
from ratchet.services.memory import Memory
from ratchet.services.profiler import Profiler
from ratchet.services.record import RecordFolder
from ratchet.store import Store
from ratchet.team import Team
from ratchet.text import tail

_LOG_LINES, _CURVES_COMPARED = 40, 3


@dataclass(frozen=True)
class Instructions:
    """Who makes the proposals, and the method that they follow. A person can change both during a run."""

    choice: Choice
    team: Team
    method: str
    method_digest: str


@dataclass(frozen=True)
class Briefs:
    instructions: Current[Instructions]
    store: Store
    journal: Journal
    history: History
    memory: Memory
    head: Head
    ledger: Ledger
    record: RecordFolder
    profiler: Profiler

    def brief(self, experiment: int) -> Brief:
        """Return all that is known now, for the agents that work on this experiment."""
        run, folder, history = self.journal.run, self.journal.folder, self.history
        parent, others = self.head.version, history.others(experiment)
        applied = history.in_the_code()  # read last, since another slot may add to it meanwhile
        in_the_code = {one.id for one in applied}
        parent_value = (applied[-1].value or 0.0) if applied else history.baseline
        noise = parent_value * (run.timing.noise or 0.0) if run.timing else self.ledger.noise.sd
        since_parent_changed, panel_has_met = history.since_parent_changed()
        finished = (one.id for one in reversed(others) if not self.journal.is_unfinished(one.id))
        evaluated = list(islice((id for id in finished if folder.log(id).exists()), _CURVES_COMPARED))
        last_evaluated = evaluated[0] if evaluated else None
        # The record is updated after the history is read, so that it has all that the brief names.
        if self.instructions.value.choice.kind != "tuner":
            self.record.update()
        suggestion = self.store.suggestion_for(run.name, experiment)
        return Brief(
            experiment=experiment,
            method=self.instructions.value.method,
            metric=run.metric,
            goal=cast(Goal, run.goal),
            baseline=history.baseline,
            parent_value=parent_value,
            noise=noise,
            applied=applied,
            recent=tuple(one for one in others if one.id not in in_the_code),
            earlier=history.earlier,
            since_parent_changed=since_parent_changed,
            panel_has_met=panel_has_met,
            parent_log=tail(folder.read_log(parent.experiment), _LOG_LINES),
            last_log=tail(folder.read_log(last_evaluated), _LOG_LINES) if last_evaluated else "",
            memory=self.memory.read(),
            suggestion=suggestion.text if suggestion else None,
            corrections=history.corrections(),
            parent_id=parent.experiment,
            undone=history.taken_out(),
            last_id=last_evaluated,
            curves={id: history.curves(id) for id in (parent.experiment, *reversed(evaluated))},
            examples={
                id: report
                for id in (parent.experiment, *reversed(evaluated))
                if (report := folder.read_examples(id))
            },
            profile=self.profiler.stored(self.head.best),
            builds_on=suggestion.builds_on if suggestion else None,
        )
