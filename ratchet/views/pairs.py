"""The pairs in which an experiment was measured against its parent."""

from collections.abc import Sequence
from dataclasses import dataclass

from ratchet.records import Purpose, Way
from ratchet.store import Store
from ratchet.text import number
from ratchet.views.log import Measured
from ratchet.views.terminal import Sheet
from ratchet.views.wording import movement

PAIR_TITLES = ("way", "its parent", "this", "change", "seed")


@dataclass(frozen=True)
class Pair:
    way: str
    seed: int
    best: float  # the parent's value
    candidate: float


def read_pairs(store: Store, run: str, id: int, own: Sequence[Measured]) -> tuple[Pair, ...]:
    """Match the measurements behind an experiment's gain with its parent's on the same seeds."""
    values = {one.seed: one.value for one in own if one.used and one.value is not None}
    return tuple(
        Pair(row.pairing or Way.IN_TURN.value, row.seed, row.value, values[row.seed])
        for row in store.measurements(run, Purpose.INCUMBENT)
        if row.experiment != id and row.value is not None and row.seed in values
    )


def pair_cells(pair: Pair) -> list[str]:
    values = (pair.best, pair.candidate)
    return [pair.way, *map(number, values), movement(*values), str(pair.seed)]


def write_pairs(sheet: Sheet, pairs: Sequence[Pair]) -> None:
    if pairs:
        sheet.heading("Pairs")
        sheet.table([sheet.titles("", *PAIR_TITLES), *(["", *pair_cells(pair)] for pair in pairs)], "<<>>>>")
