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


class Desk:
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
def desk(runner, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "HF_HOME", "PYTHONPATH", "VIRTUAL_ENV"):
        monkeypatch.delenv(name, raising=False)
    return Desk(tmp_path, runner)


confined = pytest.mark.parametrize("runner", [x for x in Level if x is not Level.NONE], indirect=True)


@confined
def test_only_the_copy_and_the_writable_paths_change(desk):
    mine, beside = put(desk.checkout / "mine"), put(desk.root / "beside")
    file, folder = put(desk.home / "state.json"), put(desk.checkout / "cache/old").parent
    desk.add(writable=(file, folder))
    desk.say(f"mkdir a && echo 1 > a/b && mv a/b c && echo 2 > '{desk.out}/d' && echo 3 > '{folder}/e'")
    desk.say(f"echo 4 > {file}")
    desk.run(f"echo x > '{mine}'; echo x > {beside}; rm {beside}; touch {desk.root}/new '{desk.out}/../new'")
    written = (desk.copy / "c", desk.out / "d", folder / "e", file)
    assert "".join(path.read_text() for path in written).split() == ["1", "2", "3", "4"]
    assert mine.read_text() == beside.read_text() == "secret"
    assert not list(desk.root.rglob("new"))


@confined
def test_answers_history_and_other_slots_cannot_be_read_or_listed(desk):
    folders = ("answers", ".git/objects", "runs", "runs/work/1/copy", ".")
    for path in [put(desk.checkout / folder / "label.txt") for folder in folders]:
        assert not desk.reads(path)
    assert "label.txt" not in desk.run(f"ls -Ra '{desk.checkout}' ../..")[1]
    assert desk.reads(put(desk.root / "elsewhere/data"))


@confined
def test_runs_may_lie_outside_the_checkout(desk):
    checkout = put(desk.root / "projects/repo/answers/label").parents[1]
    desk.add(checkout=checkout)
    assert "label" not in desk.run(f"ls -R {checkout}")[1]
    desk.say(f"touch made '{desk.out}/made'")
    assert (desk.copy / "made").exists() and (desk.out / "made").exists()


@confined
def test_keys_are_denied_unless_granted(desk):
    names = (
        ".ssh/id",
        ".netrc",
        ".config/gh/hosts.yml",
        ".cache/huggingface/token",
        ".claude/a",
        ".claude.json",
    )
    (desk.home / ".aws").symlink_to(put(desk.root / "dotfiles/credentials").parent)
    for path in [*(put(desk.home / name) for name in names), desk.home / ".aws/credentials"]:
        assert not desk.reads(path)
    assert desk.reads(put(desk.home / ".cache/huggingface/hub/model"))
    desk.add(writable=(desk.home / ".claude", desk.home / ".claude.json", desk.home / ".cache"))
    assert desk.reads(desk.home / ".claude/a") and desk.reads(desk.home / ".claude.json")
    assert not desk.reads(desk.home / ".cache/huggingface/token")
    desk.say("touch ~/.claude/new ~/.cache/huggingface/hub/new")


@confined
def test_a_link_is_read_only_and_keeps_its_hidden_part_by_every_name(desk):
    disk = put(desk.root / "disk/train").parent
    put(disk / "test/labels")
    source = desk.checkout / "data"
    source.symlink_to(disk)
    desk.add(links={"data": source}, denied=(source / "test",))
    for folder in ("data", source, disk):
        assert desk.reads(f"{folder}/train") and not desk.reads(f"{folder}/test/labels")
    assert "train" in desk.say("ls data/")
    desk.run("echo x > data/train; touch data/new; ln data/train hard; echo x > hard")
    assert (disk / "train").read_text() == "secret" and not (disk / "new").exists()


@confined
def test_the_most_specific_path_wins(desk):
    answers = put(desk.checkout / "answers/a").parent
    desk.add(readable=(put(answers / "open/b").parent, answers), denied=(put(answers / "open/c"),))
    assert [desk.reads(answers / name) for name in ("a", "open/b", "open/c")] == [False, True, False]


@confined
def test_a_folder_of_the_standard_library_can_be_hidden(desk):
    hidden = Path(sysconfig.get_path("stdlib"), "pydoc_data")
    desk.add(denied=(hidden,))
    desk.say(f"{PYTHON} -c 'import colorsys'")
    assert desk.run(f"cat {hidden}/topics.py")[0] != 0


def test_links_are_made_again_without_following_what_a_candidate_left(desk):
    victim = put(desk.root / "victim/file", "mine").parent
    links = {"a/b/file": put(desk.checkout / "x"), "data": put(desk.checkout / "y/z").parent}
    desk.add(links=links | {"data/z": desk.checkout / "y/z", "gone": desk.root / "absent"})
    (desk.copy / "data").symlink_to(victim)
    put(desk.copy / "a/b/file/planted")
    assert desk.reads("a/b/file") and desk.reads("data/z")
    desk.run(f"mv a moved; mkdir a; ln -s {victim} a/b; chmod 0 a .")
    assert desk.reads("a/b/file") and desk.reads("data/z")
    assert [(path.name, path.read_text()) for path in victim.iterdir()] == [("file", "mine")]


@confined
def test_a_symlink_in_a_writable_folder_does_not_widen_a_grant(desk):
    key = put(desk.home / ".ssh/id")
    desk.add(writable=(desk.out / "cache",))
    desk.say(f"ln -s {key.parent} '{desk.out}/cache'")
    assert not desk.reads(key)


def test_what_setup_made_is_there_by_both_names(desk):
    made = put(desk.checkout / "runs/setup/made/file").parent
    (made.parent / "far").symlink_to(put(desk.root / "disk/file").parent)
    desk.add(links={"made": made, "far": made.parent / "far"})
    assert all(desk.reads(f"{folder}/file") for folder in ("made", made, "far", made.parent / "far"))


def test_the_copy_keeps_its_own_files_and_repository(desk):
    subprocess.run(["git", "init", "-q", desk.checkout], check=True)
    put(desk.copy / "sub/x")
    put(desk.copy / "settings", "the copy's")
    desk.add(readable=(put(desk.checkout / "settings"), put(desk.checkout / "extra")))
    assert desk.run("git rev-parse --git-dir")[0] != 0
    assert desk.say("git init -q && cd sub && git rev-parse --show-toplevel") == desk.say("echo $PWD")
    assert desk.say("cat settings") == "the copy's"
    assert desk.reads(desk.checkout / "extra")


def test_a_worker_without_the_checkout_runs_in_the_copy(desk):
    desk.add(checkout=desk.root / "absent")
    assert desk.say("touch made && pwd -P") == str(desk.copy)


def test_an_editable_install_runs_the_candidates_code(desk):
    venv.create(desk.checkout / ".venv", symlinks=True)
    (site,) = desk.checkout.glob(".venv/lib/python*/site-packages")
    put(site / "project.pth", f"{desk.checkout}/src\n")
    put(desk.checkout / "src/project.py", "print('user')")
    put(desk.copy / "src/project.py", "print('candidate')")
    desk.add(links={".venv": desk.checkout / ".venv"})
    for python in (".venv/bin/python", desk.checkout / ".venv/bin/python"):
        assert desk.say(f"'{python}' -c 'import project'") == "candidate"


def test_uv_runs_in_the_copy_and_leaves_the_venv_alone(desk):
    uv = pytest.importorskip("uv").find_uv_bin()
    venv.create(desk.checkout / ".venv", symlinks=True)
    for tree in (desk.copy, desk.checkout):
        project = put(tree / "pyproject.toml", '[project]\nname="p"\nversion="1"\nrequires-python=">=3.11"\n')
    put(desk.copy / "train.py", "import sys; print('in a venv', sys.prefix != sys.base_prefix)")
    desk.add(links={".venv": desk.checkout / ".venv"}, readable=(project,))
    before = sorted(desk.checkout.glob(".venv/**/*"))
    caches = cache_environment(desk.out, desk.out)
    assert "in a venv True" in desk.say(f"{uv} run --offline train.py", TMPDIR=str(desk.out), **caches)
    assert sorted(desk.checkout.glob(".venv/**/*")) == before


def test_multiprocessing_and_terminals_work(desk):
    script = "import multiprocessing as m, os; os.openpty(); print(m.Pool(1).map(abs, [-1]))"
    assert desk.say(f"{PYTHON} -c '{script}' 2> /dev/null > /dev/stdout") == "[1]"


@confined
@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["tcp", "udp"])
def test_the_network_is_closed_unless_asked_for(desk, kind):
    with socket.socket(type=kind) as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(60)
        if kind == socket.SOCK_STREAM:
            server.listen()
        script = f"import _socket, sys; s = _socket.socket(2, {kind:d}); s.connect({server.getsockname()})"
        send = f'{PYTHON} -c "{script}; s.send(sys.argv[1].encode())"'
        desk.run(f"{send} closed")
        desk.add(network=True)
        desk.say(f"{send} open")
        with server.accept()[0] if kind == socket.SOCK_STREAM else server as connection:
            assert connection.recv(10) == b"open"


@confined
def test_the_ssh_agent_is_out_of_reach_unless_granted(desk, monkeypatch):
    if desk.level is Level.LANDLOCK and landlock_abi() < 9:
        pytest.skip("this Landlock has no hold on Unix sockets")
    with tempfile.TemporaryDirectory(dir="/tmp") as short, socket.socket(socket.AF_UNIX) as agent:
        agent.bind(path := f"{short}/agent")
        agent.listen()
        monkeypatch.setenv("SSH_AUTH_SOCK", path)
        connect = f"{PYTHON} -c \"import _socket; _socket.socket(1).connect('{path}')\""
        assert desk.run(connect)[0] != 0
        desk.add(writable=(Path(path),))
        desk.say(connect)


@confined
def test_other_processes_can_be_neither_read_nor_signalled(desk):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"DUMMY": "secret"}) as other:
        assert "secret" not in desk.run(f"cat /proc/{other.pid}/environ")[1]
        if desk.level is not Level.LANDLOCK or landlock_abi() >= 6:
            assert desk.run(f"kill -0 {other.pid}")[0] != 0


@pytest.mark.parametrize("runner", [Level.BUBBLEWRAP], indirect=True)
def test_shared_memory_does_not_outlive_a_launch(desk):
    desk.say(f"touch /dev/shm/ratchet-{os.getpid()}")
    assert desk.say("ls /dev/shm") == ""


@confined
def test_a_real_refusal_gets_advice(desk):
    said = advice(desk.run("echo x > ~/state")[1], desk.level)
    assert "sandbox.writable" in said and f"{desk.home}/state" in said


def test_choosing_a_level(monkeypatch):
    assert works(choose("auto", False))
    assert choose("none", False) is Level.NONE
    with pytest.raises(SetupError, match=r"sandbox\.require"):
        choose("none", True)
    with pytest.raises(SetupError, match="does not work here"):
        choose("landlock" if sys.platform == "darwin" else "seatbelt", False)
    monkeypatch.setattr("ratchet.sandbox.runner.works", lambda level: level is not Level.BUBBLEWRAP)
    assert choose("auto", True) is Level.LANDLOCK
