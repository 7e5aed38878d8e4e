"""Keeps the run's row current while the daemon lives: that it is alive, whether it is paused, and why."""

import time
from dataclasses import dataclass

from ratchet.services.activity import Activities
from ratchet.services.branch import Branch
from ratchet.services.control import Control
from ratchet.services.journal import Journal
from ratchet.services.listener import Listener
from ratchet.services.notify import Notifier
from ratchet.services.scheduler import Scheduler

_SECONDS = 1.0


@dataclass(frozen=True)
class Heartbeat:
    journal: Journal
    control: Control
    activities: Activities
    scheduler: Scheduler
    branch: Branch
    notifier: Notifier
    listener: Listener

    def beat(self) -> None:
        """Write the run's state if it has changed or is a second old, and retry a branch that could not move."""
        obstacle = self._obstacle()
        why = "paused on request; `ratchet resume` goes on" if self._paused_on_request() else obstacle or ""
        changed = why != self.journal.run.why
        if changed or abs(time.time() - self.journal.run.updated_at) >= _SECONDS:
            state = "paused" if why else "running"
            self.journal.update_run(state=state, why=why, updated_at=time.time(), durable=False)
            if "branch" in self.journal.run.warnings:
                self.branch.move_git_branch()
        if changed and why == obstacle:
            self.journal.event("guard", f"Paused, because {why}. It goes on when that clears.")
        elif changed:
            self.listener.say("Paused." if why else "Going on.")
        for failure in self.notifier.failures():
            self.journal.event("notify", failure)

    def _obstacle(self) -> str | None:
        """Return what stands in the way, if every slot that is in use has an obstacle."""
        obstacles = [activity.obstacle for activity in list(self.activities.in_progress) if activity.obstacle]
        return obstacles[0] if obstacles and len(obstacles) >= self.scheduler.in_use else None

    def _paused_on_request(self) -> bool:
        """Check whether a person has asked for a pause, and the work that was in hand has come to rest."""
        in_progress = list(self.activities.in_progress)
        return self.control.paused and all(
            one.held_up or self.scheduler.is_waiting(one) for one in in_progress
        )
