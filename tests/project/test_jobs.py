"""The pages on training and on prompts, followed from top to bottom with every command as it stands there."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import ratchet

ROOT = Path(__file__).parents[2]
BLOCKS = re.compile(r"(?s)as `([\w.]+)`:\n\n```\w+\n(.*?)```|```sh\n(.*?)```")
pytestmark = pytest.mark.long


def follow(page, folder):
    """Saves the page's files and types its commands in one shell, and returns what they printed."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    text = (
        (ROOT / "docs" / page).read_text("utf-8").replace("8765", port).replace("/path/to/ratchet", str(ROOT))
    )
    script = "".join(
        typed or f"cat > {name} <<'EOF'\n{file}EOF\n" for name, file, typed in BLOCKS.findall(text)
    )
    person = {"NAME": "t", "EMAIL": "t@localhost"}
    env = os.environ | {f"GIT_{who}_{key}": person[key] for who in ("AUTHOR", "COMMITTER") for key in person}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    with (folder / "output").open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        shell = subprocess.Popen(
            ["sh", "-ec", script], cwd=folder, env=env, start_new_session=True, **streams
        )
    try:
        assert shell.wait(600) == 0, (folder / "output").read_text()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return (folder / "output").read_text()


def test_training_ends_with_a_merged_gain_and_its_checkpoint(tmp_path):
    follow("train.md", tmp_path)
    status = ratchet.connect(root := tmp_path / "wave").status()
    assert status.verified[0].holds and status.best < status.baseline
    assert any("42" in seed for seed in status.varied_seeds)
    assert json.loads(Path(status.outputs, "model.json").read_text())
    assert subprocess.run(["git", "diff", "--quiet", status.branch, "main"], cwd=root).returncode == 0


def test_a_prompt_ends_with_the_lines_that_help(tmp_path):
    said = follow("prompt.md", tmp_path)
    status = ratchet.connect(root := tmp_path / "sums").status()
    lines = set((root / "prompt.txt").read_text().splitlines())
    lines.discard("You are a world expert.")  # it only reshuffles, so its fate depends on the order
    assert lines == {"Answer the question.", "Reply with the number alone.", "Check each carry."}
    assert status.protection == "sealed" and status.usd > 0
    assert "On the examples set aside" in said
