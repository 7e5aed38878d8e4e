"""Compares what a candidate does with what the base does: what commands print and write, and what functions return."""
