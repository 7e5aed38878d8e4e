"""Supervision: exit codes, output, measurements, and that nothing outlives its launch."""

import os
import select
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from ratchet.cancel import Cancel
from ratchet.errors import Cancelled, Outage
from ratchet.sandbox import Level, Policy, Runner, stay_awake, works

PYTHON = f"{sys.executable} -S"
# Leaves the session, is orphaned, ignores polite signals, and holds both the output and the file `alive`.
STRAY = """mkfifo up; (setsid sh -c 'trap "" TERM HUP; echo > up; exec sleep 300' 3> alive &); read _ < up"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")


@pytest.fixture(scope="module", params=list(Level))
def runner(request):
    if not works(request.param):
        pytest.skip(f"{request.param} does not work here")
    with closing(Runner(request.param)) as runner:
        yield runner


@pytest.fixture
def run(runner, tmp_path):
    def run(command, **options):
        said = []
        options = {"timeout": 120, "cancel": Cancel(), "output": said.append} | options
        finished = runner.run(command, Policy(tmp_path, None), {"PATH": os.defpath}, **options)
        return finished, b"".join(said)

    return run


@pytest.fixture
def all_ended(tmp_path):
    """Whether every process that opened `alive` has ended. A process id would differ in a namespace."""
    os.mkfifo(tmp_path / "alive")
    file = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)
    yield lambda wait=0: bool(select.select([file], [], [], wait)[0])
    os.close(file)


@pytest.mark.parametrize(
    ("command", "code"),
    [("true", 0), ("exit 1", 1), ("kill -9 $$", 137), ("kill 0", 143), ("no-such-command", 127), ("(", 2)],
)
def test_exit_codes(run, command, code):
    finished, _ = run(command)
    assert (finished.code, finished.timed_out, finished.slept) == (code, False, False)


def test_streams(run, tmp_path):
    (tmp_path / "in").write_bytes(b"\xff")
    command, errors = "cat; printf 2 >&2; yes | head -c 1", []
    assert run(command, stdin=tmp_path / "in")[1] == b"\xff2y"
    assert (run(command, errors=errors.append)[1], errors) == (b"y", [b"2"])


def test_much_output_arrives_whole_and_in_pieces(run):
    sizes = []
    run("head -c 30000000 /dev/zero", output=lambda data: sizes.append(len(data)))
    assert sum(sizes) == 30_000_000 and max(sizes) <= 1 << 16


def test_nice(run):
    assert int(run(f"{PYTHON} -c 'import os; print(os.nice(0))'", nice=True)[1]) >= min(os.nice(0) + 10, 19)


@linux
def test_no_file_of_the_daemon_is_inherited(run, runner, tmp_path):
    runner.close()
    with (tmp_path / "lock").open("w") as lock:
        os.set_inheritable(lock.fileno(), True)
        assert run("ls /proc/$$/fd; true")[1].split() == [b"0", b"1", b"2"]


@linux
def test_strays_end_with_the_command(run, all_ended):
    assert run(STRAY)[0].code == 0
    assert all_ended()


@linux
def test_strays_end_at_a_timeout(run, all_ended):
    for timeout in (0.2, 2, 20):
        finished, said = run(f"rm -f up; {STRAY}; echo started; sleep 300", timeout=timeout)
        if said:
            break
    assert finished.timed_out and finished.code == 137 and finished.wall_seconds >= timeout
    assert all_ended()


@linux
def test_strays_end_on_cancel_and_the_runner_goes_on(run, all_ended):
    cancel = Cancel()
    with pytest.raises(Cancelled):
        run(f"{STRAY}; echo started; sleep 300", cancel=cancel, output=lambda _: cancel.set())
    assert all_ended()
    assert run("echo again")[1] == b"again\n"


@linux
def test_strays_end_when_the_daemon_is_killed(runner, tmp_path, all_ended):
    script = f"""
import os, pathlib
from ratchet.cancel import Cancel
from ratchet.sandbox import Level, Policy, Runner
Runner(Level("{runner.level}")).run(
    {STRAY + "; echo started; sleep 300"!r}, Policy(pathlib.Path("{tmp_path}"), None), {{"PATH": os.defpath}},
    timeout=300, cancel=Cancel(), output=lambda _: os.kill(os.getpid(), 9))
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2]).returncode == -9
    assert all_ended(60)


@linux
@pytest.mark.parametrize("runner", [Level.NONE], indirect=True)
@pytest.mark.parametrize("signal", ["KILL", "STOP"])
def test_a_lost_supervisor_is_an_outage_and_leaves_nothing(run, all_ended, signal):
    with pytest.raises(Outage, match="killed"):
        run(f"{STRAY}; kill -{signal} $PPID; sleep 300")
    assert all_ended()
    assert run("true")[0].code == 0


@pytest.mark.parametrize("runner", [Level.BUBBLEWRAP], indirect=True)
def test_confinement_that_fails_to_start_is_an_outage_and_cannot_be_imitated(run, tmp_path, monkeypatch):
    failure = "echo bwrap: No permissions >&2; exit 1"
    assert run(failure)[0].code == 1
    (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{failure}")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Outage, match="No permissions"):
        run("true")


def test_memory_is_the_commands_own(run):
    ballast = b"x" * 60_000_000
    assert run(f"{PYTHON} -c 'b\"x\" * 50_000_000'")[0].peak_memory_mb > 47
    assert run("true")[0].peak_memory_mb < len(ballast) / 2**21


def test_memory_adds_up_over_the_tree(run):
    hold = f"{PYTHON} -c 'import time; held = b\"x\" * 30_000_000; time.sleep({{0}})'"
    peaks = (run(f"{hold} & {hold}; wait".format(seconds))[0].peak_memory_mb for seconds in (0.3, 3, 20))
    assert any(peak > 57 for peak in peaks)


@pytest.mark.parametrize("runner", [Level.NONE], indirect=True)
def test_a_suspension_is_noticed(run, monkeypatch):
    clock = time.clock_gettime

    def suspend(_):
        monkeypatch.setattr(time, "clock_gettime", lambda which: clock(which) + 3600)

    finished, _ = run("echo; sleep 0.05", output=suspend)
    assert finished.slept and not finished.timed_out and 0.05 <= finished.wall_seconds < 3600


def test_staying_awake_lasts_as_long_as_the_block(tmp_path, monkeypatch, all_ended):
    monkeypatch.setenv("PATH", str(tmp_path))
    with stay_awake():
        pass
    os.mkfifo(tmp_path / "up")
    for name in ("systemd-inhibit", "caffeinate"):
        (tmp_path / name).write_text(f"#!/bin/sh\ncd {tmp_path}; exec 3> alive; echo > up; read _")
        (tmp_path / name).chmod(0o755)
    with stay_awake():
        (tmp_path / "up").read_text()
        assert not all_ended()
    assert all_ended()
