"""A large tracked file is streamed, stored no more often than needed, and private to each copy."""

import errno
import os
import tracemalloc

import pytest

from ratchet.project import Project
from ratchet.records import REGULAR
from ratchet.repo import layout
from ratchet.repo.copy import Copy
from ratchet.repo.files import Entry
from ratchet.repo.git import Repository
from ratchet.repo.private import PrivateGit
from tests.cases import WITH_EXTRA, Case, confine, play, running
from tests.lab import Lab

SIZE = 16 * 2**20
STEPS = ("prepare/run.sh", "prepare/score.sh")


@pytest.mark.parametrize("way", ["large", "packed", "filtered", "submodule"])
def test_a_file_reaches_a_copy_without_being_held_in_memory(lab, tmp_path, monkeypatch, way):
    content = os.urandom(1024) * (SIZE // 1024)
    if way == "large":
        monkeypatch.setattr(layout, "LARGE_BYTES", SIZE - 1)
    if way == "filtered":
        lab.git("config", "filter.same.smudge", "cat -")
        lab.write({".gitattributes": "*.bin filter=same\n"})
    if way == "submodule":
        inner = Lab(tmp_path / "inner", {"big.bin": content})
        lab.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(inner.root), "data")
    lab.commit({"data/big.bin": content})
    project = Project(lab.root)
    settings = project.settings()
    with Repository(lab.root) as repository:
        base = repository.load(repository.head())
        tracemalloc.start()
        try:
            files = layout.Layout(project, settings, repository, base).visible(base)
            private = PrivateGit(repository, tmp_path / "git").entries(base.tree, files, ())
            Copy(tmp_path / "copy", repository).sync({**files, **private})
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert (tmp_path / "copy/data/big.bin").read_bytes() == content
    assert peak < SIZE / 3
    assert bool(lab.git("-C", tmp_path / "copy", "ls-files", "data")) == (way == "packed")
    assert not lab.git("-C", tmp_path / "copy", "status", "--porcelain")


def test_a_write_to_a_large_file_reaches_no_other_copy(lab, level, monkeypatch):
    monkeypatch.setattr(layout, "LARGE_BYTES", 2000)
    content = "x" * 3000
    whole = 'test "$(cat data.bin playground/weights.bin | tr -d x)" = "" || exit 7\n'
    steps = {name: whole + (WITH_EXTRA.get(name) or (lab.root / name).read_text()) for name in STEPS}
    steps["prepare/score.sh"] = steps["prepare/score.sh"].replace(" playground/weights.bin", "")
    lab.commit({**WITH_EXTRA, **steps, "data.bin": content, "playground/weights.bin": content})
    confine(lab, level)
    rows = play(
        lab,
        Case(running("echo spoilt >> data.bin"), "rejected", "data.bin"),
        Case(running("echo spoilt >> playground/weights.bin"), "discarded", value=100),
        Case("echo spoilt >> data.bin", "rejected", "data.bin"),
        Case("git clean -qfd; put A 90", "kept", value=90),
        Case("put A 80; echo xx > playground/weights.bin", "kept", value=80),
    )
    assert lab.git("diff", "--name-only", "HEAD", rows[3]["commit"]) == "playground/model.sh"
    assert lab.git("show", f"{rows[4]['commit']}:playground/weights.bin") == "xx"
    assert (lab.root / "data.bin").read_text() == content


def test_a_copy_is_whole_when_the_kernel_gives_up_halfway(tmp_path, monkeypatch):
    def halfway(source, target, count, source_offset, target_offset):
        if source_offset:
            raise OSError(errno.EXDEV, "another file system")
        return os.pwrite(target, os.pread(source, 4, 0), 0)

    monkeypatch.setattr(os, "copy_file_range", halfway, raising=False)
    (tmp_path / "source").write_text("0123456789")
    Copy(tmp_path / "copy", None).sync({"file": Entry(REGULAR, tmp_path / "source")})
    assert (tmp_path / "copy/file").read_text() == "0123456789"
