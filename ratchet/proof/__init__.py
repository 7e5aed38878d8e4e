"""Finds out what is really better, and moves the branch to it. Start with `prover.py`, and then `proofs.py`."""
