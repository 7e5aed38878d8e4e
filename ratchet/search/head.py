"""The head: the branch, plus the changes that look better and are not proven yet. The search builds on it."""

import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from ratchet.services.branch import Version

_UNFIT = "its edits no longer fit the branch"


@dataclass(frozen=True)
class Promising:
    """A change in the head, and what its own trial showed."""

    id: int  # of its experiment
    value: float
    gain: float
    error: float  # the standard error of `gain`
    evidence: str = ""  # the same in words
    seeds: tuple[int, ...] = ()  # of the measurements behind it


class Storage(Protocol):
    """Where the changes are: git and the database, or a simulation."""

    @property
    def best(self) -> Version:
        """Return the tip of the branch. It stays the same object until the branch moves."""

    def load(self) -> Sequence[Promising]:
        """Return the promising changes, oldest first."""

    def fitting(self, ids: Sequence[int], onto: Version) -> list[int]:
        """Return those of these changes that can be applied in turn, and still change something."""

    def combine(self, ids: Sequence[int], onto: Version) -> Version:
        """Return a version with these changes applied, which must all fit."""

    def add(self, change: Promising) -> None:
        """Record that an experiment is promising."""

    def drop(self, id: int, why: str, *, by_person: bool) -> None:
        """Record that a promising change is given up."""


class Head:
    """Holds the promising changes in the order in which they were found. Each ends as kept or dropped."""

    def __init__(self, storage: Storage) -> None:
        self.changes = tuple(storage.load())
        self._storage, self._lock = storage, threading.RLock()
        self._version: Version | None = None  # None until it is next needed

    @property
    def best(self) -> Version:
        return self._storage.best

    @property
    def ids(self) -> list[int]:
        return [change.id for change in self.changes]

    @property
    def version(self) -> Version:
        """Return the best with all promising changes applied. With none, it is the best itself."""
        with self._lock:
            if not self._version:
                self._drop_unfitting(_UNFIT)
                self._version = self.with_only(self.ids)
            return self._version

    def fits(self, ids: Sequence[int]) -> bool:
        """Check whether just these changes can be applied to the best."""
        return self._storage.fitting(ids, self.best) == list(ids)

    def with_only(self, ids: Sequence[int]) -> Version:
        """Return the best with those of these changes that fit it."""
        with self._lock:
            if self._version and list(ids) == self.ids:
                return self._version
            fitting = self._storage.fitting(ids, self.best)
            return self._storage.combine(fitting, self.best) if fitting else self.best

    def add(self, change: Promising, parent: Version, version: Version) -> bool:
        """Add a change, which made `version` out of `parent`. Returns False if it does not fit the head."""
        with self._lock:
            if parent is not (head := self.version):
                if not self._storage.fitting([change.id], head):
                    return False
                version = self._storage.combine([change.id], head)
            self._storage.add(change)
            self.changes, self._version = (*self.changes, change), version
            return True

    def drop(self, ids: Collection[int], why: str, *, by_person: bool = False) -> None:
        """Take changes out, and with them any that cannot be applied without them."""
        with self._lock:
            if dropped := [id for id in self.ids if id in ids]:
                self._remove(dropped, why, by_person)
                self._drop_unfitting(f"it was built on experiment {dropped[0]}, which is dropped")

    def keep(self, parent: Version, ids: Collection[int], move_branch: Callable[[], None]) -> bool:
        """Have the branch moved on from `parent`, taking these promising changes with it.

        Returns False, and does nothing, if the branch has moved meanwhile or one of them was dropped.
        """
        with self._lock:
            if parent is not self.best or not set(ids) <= set(self.ids):
                return False
            move_branch()
            self.changes, self._version = tuple(one for one in self.changes if one.id not in ids), None
            self._drop_unfitting(_UNFIT)
            return True

    def _drop_unfitting(self, why: str) -> None:
        fitting = self._storage.fitting(self.ids, self.best)
        self._remove([id for id in self.ids if id not in fitting], why, by_person=False)

    def _remove(self, ids: Sequence[int], why: str, by_person: bool) -> None:
        for id in ids:
            self._storage.drop(id, why, by_person=by_person)
            self.changes, self._version = tuple(one for one in self.changes if one.id != id), None
