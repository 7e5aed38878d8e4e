"""Combines the members of a suite into one number."""

import math
from collections.abc import Mapping
from statistics import fmean

from ratchet.reading.printed import Reading, Unreadable
from ratchet.reading.units import convert
from ratchet.text import counted, number, one_line

MOST_MEMBERS = 1000


def combine(readings: Mapping[str, Reading], how: str, unit: str | None = None) -> Reading:
    """Converts the members to one unit, by default the first one's, and takes their `geomean`, `mean` or `sum`."""
    if len(readings) > MOST_MEMBERS:
        raise Unreadable(f"it matches {len(readings):,} numbers, and a suite may have {MOST_MEMBERS:,}")
    unit = next(iter(readings.values())).unit if unit is None else unit
    members = {}
    for name, reading in readings.items():
        if (value := convert(reading.value, reading.unit, unit)) is None:
            units = f"{reading.unit or 'no unit'}, which does not convert to {unit or 'a plain number'}"
            raise Unreadable(f"{one_line(name, 80)} is in {units}")
        if how == "geomean" and value <= 0:
            raise Unreadable(f"{one_line(name, 80)} is {number(value)}, and `geomean` needs numbers above 0")
        members[name] = value
    values = sorted(members.values())
    total = math.exp(fmean(map(math.log, values))) if how == "geomean" else sum(values)
    if not math.isfinite(total):
        raise Unreadable(f"the {how} of its members is not a finite number")
    if how == "geomean":
        total = float(f"{total:.14g}")  # the logarithms leave an error in the last digits
    listed = ", ".join(f"{name} {number(value)}" for name, value in members.items())
    source = f"the {how} of {counted(len(members), 'member')}: {one_line(listed, 400)}"
    return Reading(total / len(values) if how == "mean" else total, unit, source, members)
