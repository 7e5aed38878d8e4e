"""Proves the head's promising changes against the branch: the clear ones first, so that no faint one rides on them."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ratchet.judge import Answer, Noise
from ratchet.proof.pairs import Bench, CandidateFailed
from ratchet.proof.prover import Comparison, Prover
from ratchet.proof.schedule import clear_ones, is_cheap, is_worth_asking, proof_is_earned
from ratchet.search.head import Head
from ratchet.services.branch import Version

Group = tuple[int, ...]  # the ids of promising changes, in the head's order
# Puts a group on the branch, given the best, the version that was measured, and what that showed.
Keep = Callable[[Group, Version, Version, Comparison], object]


@dataclass
class Proofs:
    """Chooses the groups of changes to prove, and keeps or drops them by the result."""

    head: Head
    seldom: bool = (
        False  # they ask the examples set aside, which each answer wears out, so all changes go together
    )
    _tried: set[Group] = field(default_factory=set)  # a second try at one of these would only help luck
    _cut_short: set[Group] = field(default_factory=set)  # those among them that the next proof takes up again

    def due(self, free_pairs: int, noise: Noise, evaluations_since_proof: float) -> bool:
        """Check whether a clear change can be proven for free, or the evaluations since the last proof earn one."""
        changes, cheap = self.head.changes, is_cheap(free_pairs)
        if self.seldom:
            return (
                bool(changes)
                and is_worth_asking(changes, evaluations_since_proof)
                and any(self._groups(cheap))
            )
        if cheap and any((change.id,) not in self._tried for change in clear_ones(changes)):
            return True
        return proof_is_earned(changes, noise, evaluations_since_proof) and any(self._groups(cheap))

    def prove(self, prover: Prover, keep: Keep) -> None:
        """Prove one group after another, until each has been tried or the budget ends."""
        # Changes that other slots add meanwhile wait for the next proof.
        bench, waiting = prover.bench, set(self.head.ids)
        self._tried, self._cut_short = self._tried - self._cut_short, set()
        while bench.affordable_pairs() >= 1:
            if not (group := next(self._groups(is_cheap(bench.free_pairs), waiting), None)):
                return
            self._tried.add(group)
            self._cut_short.add(group)
            self._prove(prover, keep, self._with_needs(group, self.head.fits), waiting)
            if bench.affordable_pairs() >= 1:
                self._cut_short.remove(group)

    def _groups(self, cheap: bool, among: set[int] | None = None) -> Iterator[Group]:
        """Yield the untried groups: each clear change alone if that is cheap, then all clear ones, then all."""
        changes = [change for change in self.head.changes if among is None or change.id in among]
        clear = tuple(change.id for change in clear_ones(changes))
        whole = tuple(change.id for change in changes)
        groups = (whole,) if self.seldom else (*((id,) for id in clear if cheap), clear, whole)
        return (group for group in groups if group and group not in self._tried)

    def _prove(
        self, prover: Prover, keep: Keep, group: Group, waiting: set[int], *, again: bool = False
    ) -> None:
        head, best = self.head, self.head.best
        version = head.with_only(group)
        try:
            found = prover.proof(best, version)
            over = prover.members_over_limit(best, version, found) if found.proven else {}
            if prover.bench.affordable_pairs() >= 1:
                self._tried.add(group)  # it may have grown by the changes that it needs
        except CandidateFailed as failed:
            seed = failed.seed
            whole = self._with_needs(
                group, lambda ids: head.fits(ids) and not prover.bench.failure_of(head.with_only(ids), seed)
            )
            if whole != group:
                self._prove(prover, keep, whole, waiting)
            elif not drop_first_failing(head, prover.bench, group, seed) and not again:
                self._prove(prover, keep, group, waiting, again=True)  # the failure was a passing one
            return
        if Answer.NOT_BETTER in over.values():
            self._drop_first_over_limit(prover, group, *over)
        elif found.proven and not over:
            keep(group, best, version, found)
        elif found.overfit:
            first = first_with(group, lambda ids: _holdout_refuses(prover, best, head.with_only(ids)))
            head.drop([first], f"with it, {found.remark}")
        elif not found.promising and (
            set(group) >= waiting & set(head.ids) or is_cheap(prover.bench.free_pairs)
        ):
            head.drop(group, f"its proof failed{_with_others(group)}: {found.gain.words}")

    def _with_needs(self, group: Group, works: Callable[[Group], bool]) -> Group:
        """Add the earlier changes without which the group does not work. If none helps, return it as it is."""
        order = self.head.ids
        earlier = [
            id for id in order[: max(map(order.index, set(group) & set(order)), default=0)] if id not in group
        ]

        def joined(*parts: Sequence[int]) -> Group:
            return tuple(id for id in order if any(id in part for part in parts))

        if not earlier or works(group) or not works(joined(group, earlier)):
            return group
        while True:
            needed = first_with(earlier, lambda some: works(joined(group, some)))  # noqa: B023
            group, earlier = joined(group, [needed]), earlier[: earlier.index(needed)]
            if not earlier or works(group):
                return group

    def _drop_first_over_limit(self, prover: Prover, group: Group, member: str) -> None:
        head = self.head

        def over_limit(ids: Sequence[int]) -> bool:
            best, version = head.best, head.with_only(ids)
            try:
                return bool(prover.members_over_limit(best, version, prover.trial(best, version)))
            except CandidateFailed:
                return True

        limit = prover.settings.metric.worst_loss
        head.drop(
            [first_with(group, over_limit)],
            f"with it, {member} is not shown to stay within worst_loss = {limit}",
        )


def _holdout_refuses(prover: Prover, best: Version, version: Version) -> bool:
    """Ask the holdout, even about changes that are too faint to be proven without the rest of their group."""
    try:
        found = prover.proof(best, version)
        if not (found.proven or found.overfit):
            found = prover.guarded(best, version, replace(found, proven=True))
    except CandidateFailed:
        return True
    return found.overfit


def drop_first_failing(head: Head, bench: Bench, group: Sequence[int], seed: int | None) -> bool:
    """If these promising changes fail again on this seed, drop the first that makes them fail, and return True."""
    group = [id for id in group if id in head.ids]
    if not group or not (failure := bench.failure_of(head.with_only(group), seed)):
        return False
    culprit = first_with(group, lambda ids: bool(bench.failure_of(head.with_only(ids), seed)))
    head.drop([culprit], f"it fails{'' if seed is None else f' on seed {seed}'}: {failure.reason}")
    return True


def first_with(ids: Sequence[int], holds: Callable[[Sequence[int]], bool]) -> int:
    """Return the last of the fewest leading ids for which something holds. It is known to hold for all together."""
    return ids[bisect_left(range(len(ids) - 1), True, key=lambda at: holds(ids[: at + 1]))]


def _with_others(group: Group) -> str:
    return f" (experiments {', '.join(map(str, group))} together)" if len(group) > 1 else ""
