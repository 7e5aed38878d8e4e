"""Brings a database up to date. Version N is what the first N scripts of this folder make."""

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
