"""Tells the person how the launched slots are doing: in `status`, and as events when that changes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict

from ratchet.errors import Cancelled, RatchetError
from ratchet.records import SlotState
from ratchet.sandbox import Level
from ratchet.services.journal import Journal


def show_slots(journal: Journal, states: Sequence[SlotState]) -> None:
    """Store the states. A store that is down does not keep a slot from being launched."""
    before = {state["number"]: state["state"] for state in journal.run.slots}
    if not (before or states):
        return
    fields: dict[str, object] = {"slots": [asdict(state) for state in states]}
    if levels := [Level(state.sandbox) for state in states if state.sandbox]:
        fields["sandbox"] = max(levels, key=list(Level).index)
    with suppress(RatchetError, Cancelled):
        journal.update_run(durable=False, **fields)
        for number in before.keys() - {state.number for state in states}:
            journal.warn(f"slot {number}", None)
        for state in states:
            if before.get(state.number, "starting") != state.state:
                words = f"S{str(state)[1:]}."
                journal.warn(f"slot {state.number}", words if state.state == "failed" else None)
                if state.state != "failed":
                    journal.event("slot", words)
