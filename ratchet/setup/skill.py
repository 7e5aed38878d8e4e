"""Writes the skill that teaches coding CLIs to use ratchet."""

import os
from collections.abc import Iterator
from pathlib import Path

from ratchet.errors import SetupError
from ratchet.project import SKILLS, Project


def write_skill(project: Project) -> Iterator[str]:
    """Write the skill where each CLI looks for it, and say what was done. No file is overwritten."""
    if not (project.root / ".git").exists():
        raise SetupError(f"{project.root} is not in a git repository. Run `git init` and commit your files.")
    text = Path(__file__).with_suffix(".md").read_bytes()
    for cli, name in SKILLS.items():
        path = project.root / name
        if not os.path.lexists(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text)
            yield f"Wrote {path}, for {cli}."
        elif path.is_file() and path.read_bytes() == text:
            yield f"{path} is up to date."
        else:
            yield f"{path} differs from this version's skill, and stays as it is. Delete it to get the new one."
