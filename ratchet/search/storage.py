"""Stores the head: each promising change is its experiment's row and commit."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ratchet import changes
from ratchet.records import Change, Edit, Outcome
from ratchet.repo.git import Repository, versions_ref
from ratchet.search.head import Promising
from ratchet.services.activity import Activities
from ratchet.services.branch import Branch, Version
from ratchet.services.journal import Journal
from ratchet.store import Store


@dataclass(frozen=True)
class HeadStorage:
    """Implements `head.Storage`, which says what each method does."""

    store: Store
    journal: Journal
    repository: Repository
    branch: Branch
    activities: Activities

    @property
    def best(self) -> Version:
        return self.branch.best

    def load(self) -> list[Promising]:
        return [
            Promising(row.id, row.value or 0.0, row.gain or 0.0, row.gain_error or 0.0)
            for row in self.store.promising(self.journal.run.name)
        ]

    def fitting(self, ids: Sequence[int], onto: Version) -> list[int]:
        return list(self.in_turn(ids, onto))

    def combine(self, ids: Sequence[int], onto: Version) -> Version:
        edits: dict[str, Edit] = {}
        for edit in (edit for change in self.in_turn(ids, onto).values() for edit in change):
            edits[edit.path] = replace(edits.get(edit.path, edit), after=edit.after)
        change = tuple(edit for edit in edits.values() if edit.before != edit.after)
        message = f"The promising changes {', '.join(map(str, ids))}\n"
        ref = f"{versions_ref(self.journal.run.name)}/head-{ids[-1]}"
        with self.activities.start(0, self.activities.control.stop_now, background=True) as activity:
            commit = activity.retry(lambda: self.repository.commit(onto.commit, change, message, ref))
        return Version(ids[-1], commit)

    def add(self, change: Promising) -> None:
        figures = {"value": change.value, "gain": change.gain, "gain_error": change.error}
        self.journal.finish(change.id, Outcome.PROMISING, change.evidence, seeds=[*change.seeds], **figures)

    def drop(self, id: int, why: str, *, by_person: bool) -> None:
        reason = f"{why.rstrip('.')}. It had looked {self.journal.row(id).reason}"
        self.journal.finish(id, Outcome.DROPPED, reason, taken_out=by_person)

    def in_turn(self, ids: Sequence[int], onto: Version) -> dict[int, Change]:
        """Return each experiment's change as it is on top of those before it, without those that do not fit."""
        tree = changes.Tree(onto.commit.files, self.repository.read)
        commits = {
            row.id: row.commit or "" for row in self.store.experiments_with_ids(self.journal.run.name, ids)
        }
        found = {}
        for id in ids:
            with suppress(changes.Conflict):
                if change := tree.take(self.repository.change(commits[id])):
                    found[id] = change
        return found
