"""Runs inside the sandbox, in the project's own Python. So it imports nothing but the standard library and itself."""
