"""Finds the seeds that code fixes, and varies them in the copy that is measured. docs/trust.md explains it."""
