"""Where the metric combines several benchmarks, vetoes a change that makes one of them too much worse."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import mode

from ratchet.config import Settings
from ratchet.experiment.results import Discarded, TrialResult, Vetoed, Won
from ratchet.judge.members import MemberChange, Values, compare_members, compare_paired_members, shown_worse
from ratchet.services.branch import Version
from ratchet.services.current import Current
from ratchet.services.journal import Journal
from ratchet.services.ledger import FOR_THE_JUDGE
from ratchet.store import Store
from ratchet.store.rows import MeasurementRow
from ratchet.text import member_changes

_NOISE_FROM = 30  # the repeats of so many recent experiments show each member's noise
_FEWEST_PAIRS = 3  # fewer say too little about their own scatter
_LATEST = 4  # of the parent's measurements are compared, if none is as recent as the candidate's


@dataclass(frozen=True)
class WorstLossCheck:
    """Applies `metric.worst_loss`: the most by which any one member of a suite may get worse."""

    store: Store
    journal: Journal
    settings: Current[Settings]

    def check(self, experiment: int, result: TrialResult) -> TrialResult | Vetoed:
        """Store how each member changed. Return the trial's result, or a veto if one member got too much worse."""
        metric = self.settings.value.metric
        if not metric.combine:
            return result
        changes = self._changes(experiment, result.candidate.parent) if result.candidate else []
        self.journal.update(experiment, members={each.name: [each.before, each.after] for each in changes})
        # A near miss that broke the limit would sink the whole bundle.
        if not (isinstance(result, Won) or (isinstance(result, Discarded) and result.near_miss)):
            return result
        if metric.worst_loss is None or result.comparison.undo:
            return result
        worse = shown_worse(changes, float(metric.worst_loss.rstrip("% ")) / 100, metric.goal)
        if not worse:
            return result
        losses = member_changes({each.name: [each.before, each.after] for each in worse}, 3)
        return Vetoed(
            f"it is better overall, but breaks worst_loss = {metric.worst_loss}: {losses}", result.comparison
        )

    def _changes(self, experiment: int, parent: Version) -> list[MemberChange]:
        """Compare the stored measurements of the experiment's tree with those of its parent's."""
        run, row = self.journal.run.name, self.journal.row(experiment)
        spans = ((0, 0), (parent.experiment, parent.experiment), (experiment - _NOISE_FROM, experiment))
        stored = {
            each.id or 0: each
            for span in spans
            for each in self.store.measurements(run, *FOR_THE_JUDGE, experiments=span)
        }
        rows = [stored[id] for id in sorted(stored) if stored[id].members]
        new = [each for each in rows if (each.experiment, each.tree) == (experiment, row.tree)]
        old = [each for each in rows if each.tree == parent.commit.tree]
        if not (new and old):
            return []
        partners = {each.seed: each for each in old}
        way = mode(each.pairing for each in reversed(new))  # a win on a shared core ends with a pair in turn
        paired = [each for each in new if each.seed in partners and each.pairing == way]
        if len(paired) >= _FEWEST_PAIRS:
            before = [partners[each.seed].members for each in paired]
            return compare_paired_members(before, [each.members for each in paired])
        new = [each for each in new if _conditions(each) == _conditions(new[-1])]
        old = [each for each in old if _conditions(each) == _conditions(new[-1])] or old
        # The machine may have drifted since the parent's earlier measurements.
        old = [each for each in old if each.at >= new[0].at] or old[-_LATEST:]
        repeats: dict[object, list[Values]] = defaultdict(list)
        for each in rows:
            repeats[each.tree, _conditions(each)].append(each.members)
        return compare_members(
            [each.members for each in old], [each.members for each in new], [*repeats.values()]
        )


def _conditions(row: MeasurementRow) -> tuple[object, ...]:
    """Return what must be equal for two measurements to compare. Two that ran together shared a core."""
    return row.slot, row.epoch, row.pairing == "together"
