"""Writes the shell command with which a command agent profiles its own edit."""

import shlex

from ratchet.config import Settings

_HARMLESS = ("PYTHONPATH", "NODE_PATH", "LIBRARY_PATH", "CLASSPATH", "_THREADS")


def profile_command(settings: Settings) -> str | None:
    """Return `evaluate.profile` with the variables of a step, or None if a command agent must not run it.

    Only beside a timing metric are measurements held back while the agent's processes run. Of `evaluate.env`, which
    may hold secrets, only search paths and counts of threads are written out.
    """
    command, env = settings.evaluate.profile, settings.evaluate.env
    if not command or not settings.metric.looks_like_time:
        return None
    variables = [f"{name}={value}" for name, value in env.items() if name.endswith(_HARMLESS)]
    words = shlex.join([*variables, "RATCHET_SEED=0", "RATCHET_SPLIT=validation", "sh", "-c", command])
    return None if "holdout" in words.lower() else f'env RATCHET_OUT="$TMPDIR" {words}'
