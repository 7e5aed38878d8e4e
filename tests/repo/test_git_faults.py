"""Whatever state git is in, a Repository goes on, or says soon what is wrong."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ratchet.cancel import Cancel
from ratchet.errors import Cancelled
from ratchet.records import Edit, File
from ratchet.repo import git
from ratchet.repo.git import GitBusy, GitError, Repository
from tests.cases import Case, play
from tests.lab import MODEL, wait

REF = "refs/ratchet/night/1"
HOUR = 3600


@pytest.fixture
def repository(lab, monkeypatch):
    monkeypatch.setattr(git, "_RETRY_PAUSES", (0.01,))
    monkeypatch.setattr(git, "_GC_WAIT_SECONDS", 0.05)
    with Repository(lab.root, Cancel()) as opened:
        yield opened


def commit(repository, ref=REF, *also):
    change = (Edit("new", None, File(b"new\n")),)
    return repository.commit(repository.load(repository.head()), change, "try\n", ref, *also)


def leave(lab, name, text="", age=0):
    lab.write({f".git/{name}": text})
    path = lab.root / ".git" / name
    os.utime(path, (time.time() - age,) * 2)
    return path


@pytest.fixture
def gc(lab):
    """A real `git gc` that never ends, because the git that it calls for its work only sleeps."""
    slow = lab.shared
    (slow / "git").write_text("#!/bin/sh\nexec sleep 600\n")
    (slow / "git").chmod(0o755)
    process = subprocess.Popen(["git", f"--exec-path={slow}", "gc"], cwd=lab.root, start_new_session=True)
    wait((lab.root / ".git/gc.pid").exists)
    yield process
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def test_a_write_gives_way_to_a_gc_until_it_has_ended(lab, repository, gc):
    with pytest.raises(GitBusy, match=f"git gc.*{gc.pid}"):
        commit(repository)
    assert not repository.resolve(REF)
    os.killpg(gc.pid, signal.SIGKILL)
    gc.wait()
    assert (lab.root / ".git/gc.pid").exists()
    assert commit(repository).sha == repository.resolve(REF)


def test_a_gc_on_another_host_counts_as_it_does_for_git(lab, repository):
    path = leave(lab, "gc.pid", "1 elsewhere", age=HOUR)
    with pytest.raises(GitBusy, match=f"elsewhere.*delete {path}"):
        commit(repository)


def test_a_gc_pid_that_names_no_running_gc_is_ignored(lab, repository, gc):
    here = socket.gethostname()
    with subprocess.Popen(["git", "cat-file", "--batch"], cwd=lab.root, stdin=subprocess.PIPE) as other_git:
        for text, age in (
            (f"{gc.pid} {here}", 13 * HOUR),
            (f"{gc.pid} elsewhere", 7 * 24 * HOUR),
            (f"{os.getpid()} {here}", 0),
            (f"{other_git.pid} {here}", 0),
            *((text, 0) for text in ("", "x y", f"{gc.pid}", f"-1 {here}", f"{10**30} {here}")),
        ):
            leave(lab, "gc.pid", text, age)
            assert commit(repository).sha == repository.resolve(REF)


@pytest.mark.parametrize("ref", [REF, "refs/heads/ratchet/night", "refs/ratchet-versions/night/1-abc"])
def test_a_lock_on_ratchets_own_ref_is_removed_only_once_it_is_stale(lab, repository, ref):
    lab.git("config", "core.filesRefLockTimeout", "-1")
    lock = leave(lab, f"{ref}.lock")
    with pytest.raises(GitBusy, match=str(lock)):
        repository.write("update-ref", ref, "HEAD")
    assert lock.exists()
    leave(lab, f"{ref}.lock", age=HOUR)
    repository.write("update-ref", ref, "HEAD")
    assert repository.resolve(ref) == repository.head()


def test_a_commit_gets_past_several_stale_locks(lab, repository):
    older = "refs/ratchet-versions/night/1-abc"
    leave(lab, f"{REF}.lock", age=HOUR)
    leave(lab, f"{older}.lock", age=-HOUR)
    assert commit(repository, REF, (older, repository.head())).sha == repository.resolve(REF)
    assert repository.resolve(older) == repository.head()


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("refs/heads/mine.lock", ("update-ref", "refs/heads/mine", "HEAD")),
        ("refs/heads/ratchet-notes/a.lock", ("update-ref", "refs/heads/ratchet-notes/a", "HEAD")),
        ("packed-refs.lock", ("update-ref", "-d", REF)),
        ("index.lock", ("read-tree", "HEAD")),
    ],
)
def test_a_lock_of_the_users_is_named_and_never_removed(lab, repository, name, command):
    lab.git("config", "core.packedRefsTimeout", "-1")
    commit(repository)
    lock = leave(lab, name, age=1000 * HOUR)
    with pytest.raises(GitBusy, match=str(lock)):
        repository.write(*command)
    assert lock.exists()


def test_a_write_that_can_never_work_is_not_called_busy(repository):
    with pytest.raises(GitError) as raised:
        repository.write("update-ref", REF, "no-such-commit")
    assert not isinstance(raised.value, GitBusy)


FILL_THE_DISK = """
import os, pathlib, subprocess
from ratchet.records import Edit, File
from ratchet.repo.git import GitBusy, Repository
root = pathlib.Path("../small")
subprocess.run(["cp", "-r", ".git", root], check=True)
repository = Repository(root)
head = repository.load(repository.head())
writes = (
    lambda: repository.commit(head, (Edit("new", None, File(os.urandom(9000))),), "try", "refs/ratchet/a/1"),
    lambda: Repository(root).write("update-ref", "refs/ratchet/a/2", head.sha),
)
subprocess.run("cat /dev/zero > filler", shell=True, cwd=root, capture_output=True)
for write in writes * 6:
    try:
        write()
    except GitBusy as error:
        print(error)
(root / "filler").unlink()
for write in writes:
    write()
print([path.name for path in root.rglob("*") if path.match("*.lock") or "crash" in path.name])
assert len(list(root.rglob("tmp_pack_*"))) <= 1
"""


def test_a_full_disk_is_busy_until_there_is_room(lab):
    (small := lab.root.parent / "small").mkdir()
    mounted = ["bwrap", "--dev-bind", "/", "/", "--size", str(2**21), "--tmpfs", small]
    if not shutil.which("bwrap") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("needs bubblewrap to mount a small disk")
    said = subprocess.check_output([*mounted, sys.executable, "-c", FILL_THE_DISK], cwd=lab.root, text=True)
    assert said.splitlines() == [f"The disk that holds {small}/.git is full. Free some space."] * 12 + ["[]"]


def hanging(lab):
    """The arguments of a git command that never ends, with a child that ignores SIGTERM."""
    return "-c", f"alias.hang=!trap '' TERM; touch '{lab.shared}/hangs'; sleep 600", "hang"


def others(lab):
    return set(lab.processes()) - {os.getpid()}


@pytest.mark.parametrize("call", ["run", "write", "stream"])
def test_cancel_ends_a_git_that_hangs_and_its_children(lab, repository, call):
    with ThreadPoolExecutor() as threads, open(os.devnull, "wb") as sink:
        options = {"into": sink} if call == "stream" else {}
        result = threads.submit(getattr(repository, call), *hanging(lab), **options)
        wait((lab.shared / "hangs").exists)
        repository.cancel.set()
        assert isinstance(result.exception(60), Cancelled)
    wait(lambda: not others(lab))


def test_cancel_ends_the_reading_of_a_blob_from_a_stopped_git(lab, repository):
    entry = repository.load(repository.head()).files[MODEL]
    repository.read(entry)
    (reader,) = others(lab)
    os.kill(reader, signal.SIGSTOP)
    repository.cancel.set()
    with pytest.raises(Cancelled):
        repository.read(entry)
    assert not others(lab)


def test_cancel_ends_the_wait_for_a_gc(repository, gc, monkeypatch):
    monkeypatch.setattr(git, "_GC_WAIT_SECONDS", 600)
    threading.Timer(0.2, repository.cancel.set).start()
    with pytest.raises(Cancelled):
        commit(repository)


def test_a_write_that_hangs_is_ended_and_called_busy(lab, repository, monkeypatch):
    monkeypatch.setattr(git, "_WRITE_SECONDS", 0.3)
    with pytest.raises(GitBusy, match="did not answer"):
        repository.write(*hanging(lab))
    wait(lambda: not others(lab))


def test_a_blob_that_is_cut_short_is_an_error(lab, repository):
    lab.commit({"big": os.urandom(3 * 2**20)})
    entry = repository.load(repository.head()).files["big"]

    class Killing:
        def write(self, chunk):
            for pid in others(lab):
                os.kill(pid, signal.SIGKILL)

    with pytest.raises(GitError, match="cannot read"):
        repository.copy(entry.content, Killing())
    assert repository.read(entry).data == (lab.root / "big").read_bytes()


@pytest.mark.parametrize("what", ["", ".git"])
def test_a_repository_that_is_gone_says_so_and_no_other_is_written(lab, repository, monkeypatch, what):
    head = repository.load(repository.head())
    subprocess.run(["git", "init", "-q", lab.root.parent], check=True)
    monkeypatch.chdir(lab.root.parent)
    (lab.root / what).rename(lab.shared / "moved")
    for call in (
        repository.head,
        lambda: repository.read(head.files[MODEL]),
        lambda: repository.commit(head, (), "try\n", REF),
    ):
        with pytest.raises(GitError, match="was moved or deleted"):
            call()
    (lab.shared / "moved").rename(lab.root / what)
    assert commit(repository).sha == repository.resolve(REF)


def make_partial(lab, kind="blob:none"):
    """Replaces the lab's repository with a sparse, partial clone of it. Returns the remote's folder."""
    lab.commit({f"data/{n % 3}/{n}.txt": f"{n}\n" for n in range(300)})
    lab.git("config", "uploadpack.allowFilter", "true")
    remote = lab.root.rename(lab.root.parent / "remote")
    clone = ["git", "clone", "-q", "--sparse", f"--filter={kind}", remote.as_uri(), lab.root]
    subprocess.run(clone, check=True)
    return remote


def packs(lab):
    return len(list(lab.root.glob(".git/objects/pack/*.pack")))


@pytest.mark.long
@pytest.mark.parametrize("kind", ["blob:none", "tree:0"])
def test_a_partial_clone_gets_its_files_in_one_fetch(lab, kind):
    remote = make_partial(lab, kind)
    before, config, refs = packs(lab), (lab.root / ".git/config").read_text(), lab.git("for-each-ref")
    play(lab, Case("test $(cat data/*/* | wc -l) = 300 && put A 90", "kept"))
    assert packs(lab) == before + 1
    assert (lab.root / ".git/config").read_text() == config
    assert [ref for ref in lab.git("for-each-ref").splitlines() if "ratchet" not in ref] == refs.splitlines()
    assert not (lab.root / "data").exists()
    lab.git("gc", "-q", "--prune=now")
    shutil.rmtree(remote)
    assert lab.run(1)[-1]["outcome"] == "discarded"


def test_a_partial_clone_that_is_offline_names_the_cause(lab):
    remote = make_partial(lab)
    away = remote.rename(lab.shared / "away")
    said = lab.ratchet("run", "--experiments", 1, code=2).output
    assert "partial clone" in said
    assert "fsck" not in said
    with Repository(lab.root) as repository, pytest.raises(GitError, match="partial clone"):
        repository.read(repository.load(repository.head()).files[MODEL])
    away.rename(remote)
    play(lab, Case("put A 90", "kept"))
