"""Picks one of several drafts of the same experiment, which `team.best_of` asks for."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from ratchet.config import Settings
from ratchet.errors import Outage
from ratchet.experiment.commit import Committer
from ratchet.experiment.results import Candidate, Draft
from ratchet.records import Failure, Purpose
from ratchet.services.activity import Activity
from ratchet.services.current import Current
from ratchet.services.evaluator import Evaluator
from ratchet.services.scheduler import Scheduler


@dataclass(frozen=True)
class DraftChooser:
    scheduler: Scheduler
    committer: Committer
    evaluator: Evaluator
    settings: Current[Settings]

    def choose(self, activity: Activity, drafts: Sequence[Draft]) -> Draft:
        """Measure each draft once, and return the best. A lone draft is returned unmeasured.

        The judge never sees these values, since the one that wins was picked partly for its luck.
        """
        if len(drafts) == 1:
            return drafts[0]
        values: dict[int, float] = {}
        trees = set()
        activity.show("waiting for a slot", waiting=True)
        with self.scheduler.lease(activity) as slot, activity.timed():
            for index, draft in enumerate(drafts):
                candidate = self.committer.commit_and_gate(activity, draft)
                if not isinstance(candidate, Candidate) or candidate.version.commit.tree in trees:
                    continue
                trees.add(candidate.version.commit.tree)
                activity.show(f"measuring attempt {index + 1} of {len(drafts)}")
                with suppress(Outage):
                    found = self.evaluator.measure(
                        activity, slot, candidate.version, Purpose.BEST_OF, checks=True
                    )
                    if not isinstance(found, Failure):
                        values[index] = found.value
        pick = min if self.settings.value.metric.goal == "minimize" else max
        return drafts[pick(values, key=values.__getitem__, default=0)]
