"""The views on terminals and in pipes: plain text, colour, `--watch` and a quick start."""

import os
import pty
import re
import select
import signal
import subprocess
import sys
import time

import pytest

from ratchet.store import Store
from ratchet.store.rows import QuestionRow
from ratchet.views import wording
from tests.lab import let_children_hear_ctrl_c
from tests.records import HOSTILE, data, fits, night, ratchet, started


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return night(tmp_path_factory.mktemp("views"), 12).save().root


def test_what_an_agent_wrote_stays_plain_text(tmp_path):
    records = started(tmp_path, state="blocked", why=HOSTILE)
    records.experiment("kept", 2.0, text=HOSTILE, hypothesis=HOSTILE, reason=HOSTILE, route=HOSTILE)
    records.turn(1, "proposer", prompt=HOSTILE, answer=HOSTILE, disagreement=HOSTILE)
    records.add(QuestionRow, experiment=1, approval=True, text=HOSTILE, assumptions=[HOSTILE])
    records.log(1, HOSTILE)
    records.save()
    for view in (["status"], ["log"], ["show", 1, "--trace"], ["inbox"], ["stats"]):
        text = ratchet(tmp_path, *view, env={"COLUMNS": "400"})
        assert "[bold]x[/nothing] :smile:" in text
        assert "</script>" in text
        assert not re.search("[\x00-\x09\x0b-\x1f\u202e]", text)
    assert data(tmp_path, "log")[1]["hypothesis"] == HOSTILE


def test_colour_is_for_terminals_that_want_it(finished):
    green = re.compile(r"\x1b\[(1;)?32m")
    assert "\x1b" not in ratchet(finished, "status")
    assert green.search(ratchet(finished, "status", env={"FORCE_COLOR": "1"}))
    assert not green.search(ratchet(finished, "status", env={"FORCE_COLOR": "1", "NO_COLOR": "1"}))


def test_an_ascii_terminal_gets_an_ascii_chart(finished):
    text = ratchet(finished, "status", charset="ascii")
    assert ("3.4 +#" in text, "?" in text, fits(text)) == (True, False, True)


def test_watch_follows_the_run_until_ctrl_c(tmp_path):
    project = started(tmp_path, why="the first reason").save()
    ours, theirs = pty.openpty()
    command, env = [sys.executable, "-m", "ratchet", "status", "--watch"], os.environ | {"TERM": "xterm"}
    let_children_hear_ctrl_c()
    watcher = subprocess.Popen(command, cwd=tmp_path, stdout=theirs, stderr=theirs, env=env)

    def await_text(text):
        seen, deadline = b"", time.monotonic() + 60
        while text not in seen:
            assert time.monotonic() < deadline, seen
            seen += os.read(ours, 65536) if select.select([ours], [], [], 1)[0] else b""

    try:
        await_text(b"the first reason")
        with Store(project.database) as store:
            store.save(store.run().changed(why="the second reason"))
        await_text(b"the second reason")
        watcher.send_signal(signal.SIGINT)
        await_text(b"\x1b[?1049l")  # the terminal's own screen is back
        assert watcher.wait(60) == 0
    finally:
        watcher.kill()
        watcher.wait()
        os.close(ours)
        os.close(theirs)


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [("--help", {"sqlalchemy", "pydantic", "rich"}), ("status", {"matplotlib", "numpy", "anthropic", "git"})],
)
def test_heavy_imports_stay_lazy(finished, command, unwanted):
    arguments = [sys.executable, "-X", "importtime", "-m", "ratchet", command]
    trace = subprocess.run(arguments, cwd=finished, capture_output=True, text=True, check=True).stderr
    imported = set(re.findall(r"\| +(\w+)$", trace, re.MULTILINE))
    assert "click" in imported
    assert not imported & unwanted


def test_numbers_in_words():
    gains = [(0.00007, None), (-0.0, None), (-1234.5, 21.0), (100.0, None), (3e-9, 1e-9), (None, None)]
    assert [wording.gain(*pair) for pair in gains] == [
        "+0.00007",
        "+0",
        "-1230 ± 21",
        "+100",
        "+3e-09 ± 1e-09",
        "-",
    ]
    moves = [
        wording.movement(*pair) for pair in ((4, 3), (0, 2), (-1, -3), (2, 2), (1, 50), (2048, 1), (5, 0))
    ]
    assert moves == [
        "25.0% lower",
        "2 higher",
        "2 lower",
        "unchanged",
        "50 times higher",
        "2050 times lower",
        "100.0% lower",
    ]
