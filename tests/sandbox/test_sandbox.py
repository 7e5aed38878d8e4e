"""What a confined command can and cannot reach, on each level that works on this machine."""

import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
import venv
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from ratchet.cancel import Cancel
from ratchet.errors import SetupError
from ratchet.sandbox import Level, Policy, Runner, advice, cache_environment, choose, environment, works

PYTHON = f"{sys.executable} -S"


def put(path, text="secret"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def landlock_abi():
    from ratchet.sandbox import landlock

    return landlock._call("syscall", landlock._CREATE_RULESET, 0, 0, 1)


class Workspace:
    """A checkout with a copy under its runs/, laid out as in a run."""

    def __init__(self, root, runner):
        self.root, self.runner, self.level = root, runner, runner.level
        self.home, self.checkout = root / "home", root / "the repo"
        self.copy, self.out = self.checkout / "runs/work/0/copy", self.checkout / "runs/work/0/out"
        for folder in (self.home, self.copy, self.out):
            folder.mkdir(parents=True)
        denied = tuple(self.checkout / name for name in ("runs", ".git", "answers", "missing"))
        self.policy = Policy(self.copy, self.checkout, writable=(self.out, root / "absent"), denied=denied)

    def add(self, **more):
        merged = {k: getattr(self.policy, k) + v if isinstance(v, tuple) else v for k, v in more.items()}
        self.policy = replace(self.policy, **merged)

    def run(self, command, origins=(), **variables):
        env = environment(self.policy, self.runner.workdir(self.policy), (), origins) | variables
        said = []
        finished = self.runner.run(
            command, self.policy, env, timeout=120, cancel=Cancel(), output=said.append
        )
        return finished.code, b"".join(said).decode()

    def say(self, command, **options):
        code, said = self.run(command, **options)
        assert code == 0, said
        return said.strip()

    def reads(self, path):
        return self.run(f"cat '{path}'")[1] == "secret"


@pytest.fixture(scope="module", params=list(Level))
def runner(request):
    if not works(request.param):
        pytest.skip(f"{request.param} does not work here")
    with closing(Runner(request.param)) as runner:
        yield runner


@pytest.fixture
def workspace(runner, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "HF_HOME", "PYTHONPATH", "VIRTUAL_ENV"):
        monkeypatch.delenv(name, raising=False)
    return Workspace(tmp_path, runner)


confined = pytest.mark.parametrize("runner", [x for x in Level if x is not Level.NONE], indirect=True)


@confined
def test_only_the_copy_and_the_writable_paths_change(workspace):
    mine, beside = put(workspace.checkout / "mine"), put(workspace.root / "beside")
    file, folder = put(workspace.home / "state.json"), put(workspace.checkout / "cache/old").parent
    workspace.add(writable=(file, folder))
    workspace.say(
        f"mkdir a && echo 1 > a/b && mv a/b c && echo 2 > '{workspace.out}/d' && echo 3 > '{folder}/e'"
    )
    workspace.say(f"echo 4 > {file}")
    workspace.run(
        f"echo x > '{mine}'; echo x > {beside}; rm {beside}; touch {workspace.root}/new '{workspace.out}/../new'"
    )
    written = (workspace.copy / "c", workspace.out / "d", folder / "e", file)
    assert "".join(path.read_text() for path in written).split() == ["1", "2", "3", "4"]
    assert mine.read_text() == beside.read_text() == "secret"
    assert not list(workspace.root.rglob("new"))


@confined
def test_a_read_only_copy_cannot_be_changed(workspace):
    put(workspace.copy / "file")
    workspace.add(read_only=True)
    workspace.run(f"echo x > file; echo x > new; echo x > '{workspace.out}/allowed'")
    assert (workspace.copy / "file").read_text() == "secret" and not (workspace.copy / "new").exists()
    assert (workspace.out / "allowed").exists()


@confined
def test_answers_history_and_other_slots_cannot_be_read_or_listed(workspace):
    folders = ("answers", ".git/objects", "runs", "runs/work/1/copy", ".")
    for path in [put(workspace.checkout / folder / "label.txt") for folder in folders]:
        assert not workspace.reads(path)
    assert "label.txt" not in workspace.run(f"ls -Ra '{workspace.checkout}' ../..")[1]
    assert workspace.reads(put(workspace.root / "elsewhere/data"))


@confined
def test_runs_may_lie_outside_the_checkout(workspace):
    checkout = put(workspace.root / "projects/repo/answers/label").parents[1]
    workspace.add(checkout=checkout)
    assert "label" not in workspace.run(f"ls -R {checkout}")[1]
    workspace.say(f"touch made '{workspace.out}/made'")
    assert (workspace.copy / "made").exists() and (workspace.out / "made").exists()


@confined
def test_keys_are_denied_unless_granted(workspace):
    names = (
        ".ssh/id",
        ".netrc",
        ".config/gh/hosts.yml",
        ".config/ratchet.env",
        ".cache/huggingface/token",
        ".claude/a",
        ".claude.json",
    )
    (workspace.home / ".aws").symlink_to(put(workspace.root / "dotfiles/credentials").parent)
    for path in [*(put(workspace.home / name) for name in names), workspace.home / ".aws/credentials"]:
        assert not workspace.reads(path)
    assert workspace.reads(put(workspace.home / ".cache/huggingface/hub/model"))
    workspace.add(
        writable=(workspace.home / ".claude", workspace.home / ".claude.json", workspace.home / ".cache")
    )
    assert workspace.reads(workspace.home / ".claude/a") and workspace.reads(workspace.home / ".claude.json")
    assert not workspace.reads(workspace.home / ".cache/huggingface/token")
    workspace.say("touch ~/.claude/new ~/.cache/huggingface/hub/new")


@confined
def test_a_link_is_read_only_and_keeps_its_hidden_part_by_every_name(workspace):
    disk = put(workspace.root / "disk/train").parent
    put(disk / "test/labels")
    source = workspace.checkout / "data"
    source.symlink_to(disk)
    workspace.add(links={"data": source}, denied=(source / "test",))
    for folder in ("data", source, disk):
        assert workspace.reads(f"{folder}/train") and not workspace.reads(f"{folder}/test/labels")
    assert "train" in workspace.say("ls data/")
    workspace.run("echo x > data/train; touch data/new; ln data/train hard; echo x > hard")
    assert (disk / "train").read_text() == "secret" and not (disk / "new").exists()


@confined
def test_the_most_specific_path_wins(workspace):
    answers = put(workspace.checkout / "answers/a").parent
    workspace.add(readable=(put(answers / "open/b").parent, answers), denied=(put(answers / "open/c"),))
    assert [workspace.reads(answers / name) for name in ("a", "open/b", "open/c")] == [False, True, False]


@confined
def test_a_folder_of_the_standard_library_can_be_hidden(workspace):
    hidden = Path(sysconfig.get_path("stdlib"), "pydoc_data")
    workspace.add(denied=(hidden,))
    workspace.say(f"{PYTHON} -c 'import colorsys'")
    assert workspace.run(f"cat {hidden}/topics.py")[0] != 0


def test_links_are_made_again_without_following_what_a_candidate_left(workspace):
    victim = put(workspace.root / "victim/file", "mine").parent
    links = {"a/b/file": put(workspace.checkout / "x"), "data": put(workspace.checkout / "y/z").parent}
    workspace.add(links=links | {"data/z": workspace.checkout / "y/z", "gone": workspace.root / "absent"})
    (workspace.copy / "data").symlink_to(victim)
    put(workspace.copy / "a/b/file/planted")
    assert workspace.reads("a/b/file") and workspace.reads("data/z")
    workspace.run(f"mv a moved; mkdir a; ln -s {victim} a/b; chmod 0 a .")
    assert workspace.reads("a/b/file") and workspace.reads("data/z")
    assert [(path.name, path.read_text()) for path in victim.iterdir()] == [("file", "mine")]


@confined
def test_a_symlink_in_a_writable_folder_does_not_widen_a_grant(workspace):
    key = put(workspace.home / ".ssh/id")
    workspace.add(writable=(workspace.out / "cache",))
    workspace.say(f"ln -s {key.parent} '{workspace.out}/cache'")
    assert not workspace.reads(key)


def test_what_setup_made_is_there_by_both_names(workspace):
    made = put(workspace.checkout / "runs/setup/made/file").parent
    (made.parent / "far").symlink_to(put(workspace.root / "disk/file").parent)
    workspace.add(links={"made": made, "far": made.parent / "far"})
    assert all(workspace.reads(f"{folder}/file") for folder in ("made", made, "far", made.parent / "far"))


def test_the_copy_keeps_its_own_files_and_repository(workspace):
    subprocess.run(["git", "init", "-q", workspace.checkout], check=True)
    put(workspace.copy / "sub/x")
    put(workspace.copy / "settings", "the copy's")
    workspace.add(readable=(put(workspace.checkout / "settings"), put(workspace.checkout / "extra")))
    assert workspace.run("git rev-parse --git-dir")[0] != 0
    assert workspace.say("git init -q && cd sub && git rev-parse --show-toplevel") == workspace.say(
        "echo $PWD"
    )
    assert workspace.say("cat settings") == "the copy's"
    assert workspace.reads(workspace.checkout / "extra")


def test_a_worker_without_the_checkout_runs_in_the_copy(workspace):
    workspace.add(checkout=workspace.root / "absent")
    assert workspace.say("touch made && pwd -P") == str(workspace.copy)


def test_an_editable_install_runs_the_candidates_code(workspace):
    venv.create(workspace.checkout / ".venv", symlinks=True)
    (site,) = workspace.checkout.glob(".venv/lib/python*/site-packages")
    put(site / "project.pth", f"{workspace.checkout}/src\n")
    put(workspace.checkout / "src/project.py", "print('user')")
    put(workspace.copy / "src/project.py", "print('candidate')")
    workspace.add(links={".venv": workspace.checkout / ".venv"})
    for python in (".venv/bin/python", workspace.checkout / ".venv/bin/python"):
        assert workspace.say(f"'{python}' -c 'import project'") == "candidate"


def test_uv_runs_in_the_copy_and_leaves_the_venv_alone(workspace):
    uv = pytest.importorskip("uv").find_uv_bin()
    venv.create(workspace.checkout / ".venv", symlinks=True)
    for tree in (workspace.copy, workspace.checkout):
        project = put(tree / "pyproject.toml", '[project]\nname="p"\nversion="1"\nrequires-python=">=3.11"\n')
    put(workspace.copy / "train.py", "import sys; print('in a venv', sys.prefix != sys.base_prefix)")
    workspace.add(links={".venv": workspace.checkout / ".venv"}, readable=(project,))
    before = sorted(workspace.checkout.glob(".venv/**/*"))
    caches = cache_environment(workspace.out, workspace.out)
    assert "in a venv True" in workspace.say(
        f"{uv} run --offline train.py", TMPDIR=str(workspace.out), **caches
    )
    assert sorted(workspace.checkout.glob(".venv/**/*")) == before


def test_multiprocessing_and_terminals_work(workspace):
    script = "import multiprocessing as m, os; os.openpty(); print(m.Pool(1).map(abs, [-1]))"
    assert workspace.say(f"{PYTHON} -c '{script}' 2> /dev/null > /dev/stdout") == "[1]"


@confined
@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["tcp", "udp"])
def test_the_network_is_closed_unless_asked_for(workspace, kind):
    with socket.socket(type=kind) as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(60)
        if kind == socket.SOCK_STREAM:
            server.listen()
        script = f"import _socket, sys; s = _socket.socket(2, {kind:d}); s.connect({server.getsockname()})"
        send = f'{PYTHON} -c "{script}; s.send(sys.argv[1].encode())"'
        workspace.run(f"{send} closed")
        workspace.add(network=True)
        workspace.say(f"{send} open")
        with server.accept()[0] if kind == socket.SOCK_STREAM else server as connection:
            assert connection.recv(10) == b"open"


@confined
def test_the_ssh_agent_is_out_of_reach_unless_granted(workspace, monkeypatch):
    if workspace.level is Level.LANDLOCK and landlock_abi() < 9:
        pytest.skip("this Landlock has no hold on Unix sockets")
    with tempfile.TemporaryDirectory(dir="/tmp") as short, socket.socket(socket.AF_UNIX) as agent:
        agent.bind(path := f"{short}/agent")
        agent.listen()
        monkeypatch.setenv("SSH_AUTH_SOCK", path)
        connect = f"{PYTHON} -c \"import _socket; _socket.socket(1).connect('{path}')\""
        assert workspace.run(connect)[0] != 0
        workspace.add(writable=(Path(path),))
        workspace.say(connect)


@confined
def test_other_processes_can_be_neither_read_nor_signalled(workspace):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"DUMMY": "secret"}) as other:
        assert "secret" not in workspace.run(f"cat /proc/{other.pid}/environ")[1]
        if workspace.level is not Level.LANDLOCK or landlock_abi() >= 6:
            assert workspace.run(f"kill -0 {other.pid}")[0] != 0


@pytest.mark.parametrize("runner", [Level.BUBBLEWRAP], indirect=True)
def test_shared_memory_does_not_outlive_a_launch(workspace):
    workspace.say(f"touch /dev/shm/ratchet-{os.getpid()}")
    assert workspace.say("ls /dev/shm") == ""


@confined
def test_a_real_refusal_gets_advice(workspace):
    said = advice(workspace.run("echo x > ~/state")[1], workspace.level)
    assert "sandbox.writable" in said and f"{workspace.home}/state" in said


def test_choosing_a_level(monkeypatch):
    assert works(choose("auto", False))
    assert choose("none", False) is Level.NONE
    with pytest.raises(SetupError, match=r"sandbox\.require"):
        choose("none", True)
    with pytest.raises(SetupError, match="does not work here"):
        choose("landlock" if sys.platform == "darwin" else "seatbelt", False)
    monkeypatch.setattr("ratchet.sandbox.runner.works", lambda level: level is not Level.BUBBLEWRAP)
    assert choose("auto", True) is Level.LANDLOCK
