"""Has a model rewrite the run's memory after every few experiments, beside the other work."""

from ratchet.cancel import Cancel
from ratchet.experiment.agents import Agents
from ratchet.services.activity import Activities
from ratchet.services.branch import Branch
from ratchet.services.memory import Memory

_EVERY = 10  # experiments


class MemoryRewriter:
    """Counts finished experiments, and has the team's archivist rewrite the memory when enough are new."""

    def __init__(self, agents: Agents, memory: Memory, activities: Activities, branch: Branch) -> None:
        self.cancel = Cancel(activities.control.stop)
        self._agents, self._memory, self._activities, self._branch = agents, memory, activities, branch
        self._unseen = memory.unseen(_EVERY)  # those of earlier, short runs count too

    def note(self, experiment: int) -> None:
        """Take in that this experiment has been judged."""
        self._unseen = [*self._unseen[-_EVERY:], experiment]

    def due(self) -> bool:
        return self._agents.team.has_memory and len(self._unseen) >= _EVERY

    def rewrite_memory(self) -> None:
        """Ask for a new memory, and put it in place unless a person has edited the old one meanwhile."""
        latest, self._unseen = self._unseen[-1], []
        team, memory, brief = self._agents.team, self._memory, self._agents.briefs.brief(latest)
        with self._activities.start(latest, self.cancel, background=True) as activity:
            text = self._agents.call(
                activity,
                self._branch.best,
                lambda brief, context: team.rewrite_memory(brief, memory.versions(), context),
                brief,
            )
            if text:
                activity.retry(lambda: memory.replace(brief.memory, text))
