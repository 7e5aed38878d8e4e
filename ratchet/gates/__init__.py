"""Inspects the text of a change, so that one that breaks a rule is rejected before it is measured."""

from ratchet.gates.rules import find_edit_outside_blocks, find_metric_report_edit, seed_only, shrinks_code

__all__ = ["find_edit_outside_blocks", "find_metric_report_edit", "seed_only", "shrinks_code"]
