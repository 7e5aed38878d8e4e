"""Steps still measure right when the daemon is suspended, the repository moves, or its path is long."""

import json
import os
import signal
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from ratchet.sandbox import short_path
from tests.lab import Lab, wait

SOCKETS = """
import multiprocessing, os

if __name__ == "__main__":
    assert os.stat(os.environ["TMPDIR"]).st_mode & 0o777 == 0o700
    with multiprocessing.get_context("forkserver").Manager() as manager:
        assert manager.list([1])[0] == 1
    with open(os.environ["SHARED"] + "/seen", "a") as seen:
        print(os.environ["TMPDIR"], file=seen)
"""
VENV = f"""echo >> "$SHARED/setups"; "{sys.executable}" -m venv --without-pip env
printf '#!%s\\n' "$PWD/env/bin/python" > env/bin/tool; chmod +x env/bin/tool"""


@pytest.mark.long
@pytest.mark.parametrize("timeout", [2, 600], ids=["past the timeout", "within it"])
def test_a_step_that_a_suspended_daemon_held_up_is_measured_again(lab, timeout):
    lab.share()
    lab.script(
        """put A 90; add 'mkdir "$SHARED/began" && until [ -e "$SHARED/go" ]; do sleep 0.01; done'
        add 'yes | head -c 600000'"""
    )
    lab.configure(evaluate={"timeout": timeout})
    daemon = lab.start("run", "--experiments", 1)
    wait((lab.shared / "began").exists)
    daemon.send_signal(signal.SIGSTOP)
    (lab.shared / "go").touch()
    time.sleep(2.5)
    daemon.send_signal(signal.SIGCONT)
    assert daemon.wait(120) == 0
    assert lab.outcomes() == ["kept"]
    assert "suspended" in daemon.output.read_text()
    assert lab.log()[1]["numbers"]["wall_seconds"] < 2.5


@pytest.mark.long
@pytest.mark.parametrize("first_release", [False, True])
def test_setup_runs_again_only_when_the_repository_has_moved(lab, first_release):
    def go_on():
        (record,) = lab.root.glob("runs/*/setup/made.json")
        if first_release:  # which recorded only the names
            record.write_text(json.dumps(json.loads(record.read_text())["made"]))
        lab.run(1, "--for", "60s")
        return len((lab.shared / "setups").read_text())

    lab.share()
    lab.configure(evaluate={"setup": VENV, "run": "env/bin/tool && sh prepare/run.sh"})
    lab.run(0)
    assert go_on() == 1
    lab.root = lab.root.rename(lab.root.with_name("renamed"))
    assert go_on() == 2
    assert lab.outcomes() == ["discarded"] * 2


def test_setup_runs_again_when_what_it_made_is_gone(lab):
    lab.configure(evaluate={"setup": "echo > made", "run": "cat made && sh prepare/run.sh"})
    lab.run(0)
    next(lab.root.glob("runs/*/setup/tree/made")).unlink()
    lab.run(1, "--for", "60s")
    assert lab.outcomes() == ["discarded"]


@pytest.mark.each_level
def test_sockets_fit_under_tmpdir_however_long_the_checkouts_path_is(tmp_path, level):
    with closing(Lab(tmp_path / ("deep" * 40))) as lab:
        lab.share()
        lab.commit({"prepare/sockets.py": SOCKETS})
        sockets = '"$RATCHET_PYTHON" -S prepare/sockets.py'
        lab.script(f"export SHARED; {sockets} && put A 90")
        lab.configure(sandbox={"level": str(level)}, evaluate={"setup": sockets, "build": sockets})
        lab.run(1)
        assert lab.outcomes() == ["kept"]
        seen = {Path(line) for line in (lab.shared / "seen").read_text().splitlines()}
        assert len(seen) >= 3  # of `setup`, the slot and the agent
        assert not any(os.path.lexists(folder.parent) for folder in seen)


def test_the_link_to_tmpdir_goes_when_the_daemon_is_killed(lab):
    lab.share()
    lab.configure(evaluate={"run": 'echo "$TMPDIR" > "$SHARED/t"; mv "$SHARED/t" "$SHARED/seen"; sleep 600'})
    daemon = lab.start("run", "--experiments", 1)
    wait((lab.shared / "seen").exists)
    link = Path((lab.shared / "seen").read_text().strip()).parent
    assert link.is_symlink()
    daemon.kill()
    wait(lambda: not link.is_symlink())


def test_steps_run_where_no_link_to_tmpdir_can_be_made(lab, monkeypatch):
    monkeypatch.setattr(short_path, "_PARENTS", ("/no/such/folder",))
    monkeypatch.delenv("TMPDIR", raising=False)
    lab.script("put A 90")
    lab.run(1)
    assert lab.outcomes() == ["kept"]
