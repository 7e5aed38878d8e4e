"""Writes an experiment's commits, so that each stays under a ref."""

from collections.abc import Sequence
from dataclasses import dataclass

from ratchet.records import Change
from ratchet.repo.git import Repository, experiment_ref, versions_ref
from ratchet.services.activity import Activity
from ratchet.services.branch import Version
from ratchet.store.rows import ExperimentRow


@dataclass(frozen=True)
class Commits:
    repository: Repository

    def write(
        self,
        activity: Activity,
        row: ExperimentRow,
        parent: Version,
        change: Change,
        paragraphs: Sequence[str],
        trailers: Sequence[str] = (),
    ) -> Version:
        """Write a commit under the experiment's ref. A commit that it replaces there gets a ref of its own."""
        trailers = (f"Ratchet-Run: {row.run}", f"Ratchet-Experiment: {row.id}", *trailers)
        message = "\n\n".join(filter(None, (*paragraphs, "\n".join(trailers)))) + "\n"
        ref = experiment_ref(row.run, row.id)
        replaced = [(f"{versions_ref(row.run)}/{row.id}-{row.commit[:12]}", row.commit)] if row.commit else []
        made = activity.retry(lambda: self.repository.commit(parent.commit, change, message, ref, *replaced))
        return Version(row.id, made)
