import dataclasses
import json
import os
import re
import tempfile
from pathlib import Path

import pytest

from ratchet.services.workspaces import CopyWorkspace
from tests.clis import namespace


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="Rewrite the recordings that `make test` replays.")


def pytest_runtest_setup(item):
    if item.get_closest_marker("clis") and not (namespace.inside() and namespace.installed()):
        pytest.skip("the real CLIs are started only by `make test-clis`")


class Launches(list):
    """How each launch of the test has ended so far."""

    def __init__(self, folder, recording):
        self._folder, self._recording = folder, recording

    def record(self, preset, **numbers):
        """With --record, saves the launches of these numbers under these names, without this machine's paths."""
        for name, number in numbers.items() if self._recording and os.access(__file__, os.W_OK) else ():
            exit = dataclasses.asdict(self[number])
            exit |= {stream: self._scrubbed(exit[stream]).splitlines() for stream in ("stdout", "stderr")}
            path = Path(__file__).with_name("recorded") / preset / f"{name}.json"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(exit, indent=1, ensure_ascii=False) + "\n")

    def _scrubbed(self, text):
        places = {self._folder: "/scratch", tempfile.gettempdir(): "/tmp", namespace.INSTALL: "/clis"}
        for path, name in places.items():
            text = text.replace(str(path), name).replace(
                re.sub(r"\W|_", "-", str(path)), name.replace("/", "-")
            )
        return re.sub(r"/tmp/ratchet-\w+", "/tmp", text)


@pytest.fixture
def launches(request, tmp_path, monkeypatch):
    seen, launch = Launches(tmp_path, request.config.getoption("--record", False)), CopyWorkspace.launch

    def watched(workspace, asked):
        seen.append(exit := launch(workspace, asked))
        return exit

    monkeypatch.setattr(CopyWorkspace, "launch", watched)
    return seen


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The user's own HOME."""
    (tmp_path / "home").mkdir()
    monkeypatch.setitem(os.environ, "HOME", str(tmp_path / "home"))
    return tmp_path / "home"
