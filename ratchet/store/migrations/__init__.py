"""Brings a database up to date. Version N is what the first N scripts of this folder make.

To add a version:

1. Change `store/rows.py`, add the next script, and raise `FORMAT` in `project.py`. End each statement with `;`
   and a line end. Never edit a released script.
2. Run `python -m tests.frozen.make_database`, which freezes a small database of the new version.
3. Run `tests/store/test_store.py`. It compares the migrated tables with the declared ones, and opens the frozen
   database of every version.
"""

import sqlite3
from pathlib import Path

from ratchet.errors import SetupError

SCRIPTS = sorted(Path(__file__).parent.glob("[0-9]*.sql"))


def migrate(connection: sqlite3.Connection, path: Path, scripts: list[Path] = SCRIPTS) -> None:
    if _version(connection, path, len(scripts)) == len(scripts):
        return
    # Without an explicit BEGIN, a schema change would survive the rollback of a failed migration.
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for script in scripts[_version(connection, path, len(scripts)) :]:
            for statement in script.read_text().split(";\n"):
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {len(scripts)}")


def _version(connection: sqlite3.Connection, path: Path, newest: int) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > newest:
        raise SetupError(
            f"{path} was written by a newer ratchet (format {version}; this one reads up to {newest}). "
            "Upgrade ratchet. The file has not been changed."
        )
    return version
