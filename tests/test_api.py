"""The Python API gives what the commands print, as frozen values, and costs little to import."""

import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ratchet
from ratchet.views.terminal import to_json

MANUAL = (Path(__file__).parent.parent / "docs/scripting.md").read_text("utf-8")


@pytest.mark.long
def test_reads_are_the_json_of_the_commands_for_any_run(lab, monkeypatch, capsys):
    lab.script("put A 90", "put A 95")
    lab.run(2, "--name", "first")
    lab.run(1, "--name", "second")
    repo = ratchet.connect(lab.root / "playground")
    for name in ("status", "log", "stats", "inbox"):
        assert json.loads(to_json(getattr(repo, name)())) == lab.json(name)
        assert json.loads(to_json(getattr(repo, name)(run="first"))) == lab.json(name, "--run", "first")
    assert [standing.run for standing in repo.runs()] == ["first", "second"]
    assert repo.status().best == 90
    assert repo.log(run="first")[2].outcome == "discarded"
    assert [entry.id for entry in repo.log("kept", "discarded", run="first")] == [1, 2]
    assert "+A=95" in repo.show(2, run="first").diff
    assert [keep.id for keep in repo.report().keeps] == [1]
    assert isinstance(repo.status(), ratchet.Status)
    with pytest.raises(dataclasses.FrozenInstanceError):
        repo.status().best = 0

    monkeypatch.chdir(lab.root)
    exec(re.search(r"(?s)```python\n(.*?)```", MANUAL)[1], {})
    assert "+A=90" in capsys.readouterr().out
    assert [one.text for one in repo.inbox().suggestions] == ["try a wider layer"]

    for call, words in (
        (lambda: repo.show(7), "no experiment 7"),
        (lambda: repo.log("won"), "not an outcome"),
        (lambda: repo.status(run="third"), "no run named"),
        (lambda: repo.approve(1), "does not wait"),
        (repo.pause, "No daemon"),
        (lambda: ratchet.connect(lab.root / "nowhere"), "not a folder"),
    ):
        with pytest.raises(ratchet.SetupError, match=words):
            call()


def test_connecting_imports_no_other_package(tmp_path):
    code = (
        "import sys; before = set(sys.modules); import ratchet; ratchet.connect();"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["ratchet"], done.stderr


def test_every_public_name_exists_and_is_in_the_manual():
    for name in ratchet.__all__:
        assert getattr(ratchet, name).__name__ == name
        assert re.search(rf"`(ratchet\.)?{name}\b", MANUAL), name
    for method in vars(ratchet.Repo):
        assert method.startswith("_") or f"`{method}(" in MANUAL, method


def test_a_script_runs_verifies_and_applies_onto_an_upstream_without_the_benchmark(lab):
    lab.git("branch", "upstream")
    lab.write({"mine.sh": lab.table["evaluate"]["run"]})
    lab.git("add", "mine.sh")
    lab.git("-c", "user.name=t", "-c", "user.email=t@localhost", "commit", "-qm", "Add a benchmark")
    lab.configure(evaluate={"run": "sh mine.sh"})
    lab.script("put A 90")
    repo = ratchet.connect(lab.root)
    with pytest.raises(ratchet.SetupError, match="0 or more"):
        repo.run(experiments=-1)
    assert repo.run(experiments=1).best == 90
    assert repo.verify().holds
    lab.git("checkout", "-q", "upstream")
    applied = repo.apply(branch="faster")
    assert (applied.branch, applied.taken) == ("faster", (1,))
    assert repo.verify_applied(applied).holds
    assert "mine.sh" not in lab.git("ls-tree", "faster") and not lab.git("for-each-ref", "refs/ratchet-apply")
