"""The process behind `ratchet run`: its options, its loop, its controls, and what it does at its start and end."""
