"""What users have stored opens in every later release."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlmodel import SQLModel, create_engine

from ratchet.errors import SetupError
from ratchet.lock import Lock, request
from ratchet.project import FORMAT, Project
from ratchet.run.options import stored_settings
from ratchet.run.repo_lock import lock_repository
from ratchet.store import Store
from ratchet.store.migrations import SCRIPTS, migrate
from ratchet.store.tables import PARTS
from tests.store.upgrading import as_upgraded

FROZEN = Path(__file__).parents[1] / "frozen"


def schema(path):
    """Without the defaults, which SQLite demands of a column that is added later."""
    with closing(sqlite3.connect(path)) as connection:
        query = "SELECT type, name FROM sqlite_master WHERE sql IS NOT NULL AND type != 'trigger'"
        names = connection.execute(query).fetchall()
        return {
            name: sorted(
                row[1:4] + row[5:] if kind == "table" else row[::2]
                for row in connection.execute(f"PRAGMA {kind}_info('{name}')")
            )
            for kind, name in names
        }


def test_the_migrations_make_the_tables_that_the_code_expects(tmp_path):
    with Store(tmp_path / "migrated.db", create=True):
        pass
    engine = create_engine(f"sqlite:///{tmp_path}/declared.db")
    SQLModel.metadata.create_all(engine)
    engine.dispose()
    assert schema(tmp_path / "migrated.db") == schema(tmp_path / "declared.db")
    assert len(SCRIPTS) == FORMAT


@pytest.mark.parametrize("version", range(1, len(SCRIPTS) + 1))
def test_a_frozen_database_of_each_version_opens_whole(lab, version):
    """Each was left by a scripted night, and has rows in every table. Its JSON is what `log --json` said."""
    (lab.root / "runs").mkdir()
    path = Path(shutil.copy(FROZEN / f"v{version}.db", lab.root / "runs/ratchet.db"))
    for then, now in zip(json.loads((FROZEN / f"v{version}.json").read_text()), lab.log(), strict=True):
        assert now.items() >= as_upgraded(then).items()
    with Store(path) as store:
        run = store.run()
        assert {type(row) for row in store.parts(run.name)} == set(PARTS)
        assert stored_settings(run).metric.name == "loss"
    for command in (["status"], ["show", 1, "--trace"], ["stats"], ["inbox"], ["export"]):
        assert lab.ratchet(*command).stdout


def test_a_newer_or_broken_database_is_refused_and_left_alone(lab):
    (lab.root / "runs").mkdir()
    path = lab.root / "runs/ratchet.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"PRAGMA user_version = {len(SCRIPTS) + 1}")
    for content, words in ((path.read_bytes(), "newer ratchet"), (b"not a database" * 100, "Cannot open")):
        path.write_bytes(content)
        for command in ("status", "run"):
            assert words in lab.ratchet(command, code=2).stderr
        assert path.read_bytes() == content


def test_a_migration_is_applied_whole_or_not_at_all(tmp_path):
    path, script = Path(shutil.copy(FROZEN / "v1.db", tmp_path)), tmp_path / "next.sql"
    before = schema(path)
    script.write_text("ALTER TABLE run ADD COLUMN note TEXT;\nnonsense;\n")
    with closing(sqlite3.connect(path)) as connection:
        with pytest.raises(sqlite3.OperationalError):
            migrate(connection, path, [*SCRIPTS, script])
        assert schema(path) == before
        script.write_text("ALTER TABLE run ADD COLUMN note TEXT;\n")
        migrate(connection, path, [*SCRIPTS, script])
        assert connection.execute("SELECT name, note FROM run").fetchall() == [("frozen", None)]
    with pytest.raises(SetupError, match="newer"):
        Store(path)


def test_records_outlive_git_clean_and_damage(lab):
    project = Project(lab.root)
    with lock_repository(project, "run"):
        shutil.copy(FROZEN / f"v{len(SCRIPTS)}.db", project.database)
    for harm in (lambda: None, lambda: project.database.write_bytes(b"damaged" * 100)):
        with lock_repository(project, "gc"):
            assert project.database == lab.root / "runs/ratchet.db"
            harm()
        lab.git("clean", "-fdxq")
        assert not project.runs.exists()
        with Store(project.database) as store:
            assert store.experiments(store.run().name)


def test_nothing_is_migrated_under_a_live_daemon(lab):
    project = Project(lab.root)
    project.make_runs()
    path = Path(shutil.copy(FROZEN / "v2.db", project.database))
    before = schema(path)
    with Lock(project.git_dir, "run", project.root, project.runs) as lock:
        lock.announce(run="frozen", pid=2**23)  # no process has it, so it is not this one
        assert "older format" in lab.ratchet("status", code=2).stderr
        lab.ratchet("stop")
        assert request(project.git_dir) == "stop" and schema(path) == before
    with Store(project.database):
        assert schema(path) != before
