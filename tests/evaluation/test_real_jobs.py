"""What real programs need of a confined step, and what keeps one from harming the machine."""

import contextlib
import os
import shutil
import sys

import pytest

from ratchet.errors import SetupError
from ratchet.records import Outcome
from ratchet.repo.case import refuse_case_collisions
from ratchet.sandbox import Level, runner, watch
from tests.evaluation.rig import Rig

JAVA = """class T { public static void main(String[] words) throws Exception {
    java.io.File.createTempFile("abc", null); System.out.println("made " + System.getProperty("colour"));
} }"""


@pytest.fixture
def rig(lab, level):
    lab.configure(sandbox={"level": str(level)})
    with contextlib.closing(Rig(lab)) as made:
        yield made


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("javac"), reason="needs a JDK")
def test_java_makes_a_temporary_file_and_keeps_its_own_options(rig):
    files, env = {"playground/T.java": JAVA.encode()}, {"JAVA_TOOL_OPTIONS": "-Dcolour=red"}
    assert rig.said("java playground/T.java", files=files, env=env)[-1] == "made red"


def test_a_cached_data_set_can_be_locked_and_read_and_the_cache_stays_as_it_is(
    rig, level, tmp_path, monkeypatch
):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.delenv("HF_DATASETS_CACHE", raising=False)
    (folder := tmp_path / "hf/datasets/imdb/plain/0.0.0/e628").mkdir(parents=True)
    (folder / "train.arrow").write_text("rows\n")
    (lock := folder.with_name("e628_builder.lock")).touch()
    command = """cd "${HF_DATASETS_CACHE:-$HF_HOME/datasets}" && echo > root.lock && cd imdb/plain/0.0.0 &&
        echo held > e628_builder.lock && echo > e628/cache-1.arrow && cat e628/train.arrow"""
    assert rig.said(command) == ["rows"]
    if level is not Level.NONE:
        assert (os.listdir(folder), lock.read_text()) == (["train.arrow"], "")


def test_a_step_that_takes_all_the_memory_is_ended_and_the_slot_goes_on(rig, monkeypatch):
    """The limit is made up, and the step stops by itself at five times as much."""
    monkeypatch.setattr(runner, "memory_limit", lambda: 100 * 2**20)
    grow = "import time; held = [(b'x' * 10**7, time.sleep(0.02)) for _ in range(50)]; time.sleep(300)"
    failure = rig.evaluate(run=f'{sys.executable} -S -c "{grow}"').failure
    assert failure.outcome is Outcome.CRASHED and "`run` used up the memory" in failure.reason
    assert rig.evaluate().value == 100
    if sys.platform == "linux":
        assert rig.said("cat /proc/self/oom_score_adj") == ["1000"]


def test_the_limit_on_memory_is_the_tightest_of_the_groups_above(monkeypatch):
    files = {
        "/proc/self/cgroup": b"0::/slurm/job_7/step_0\n",
        "/sys/fs/cgroup/slurm/job_7/step_0/memory.max": b"max\n",
        "/sys/fs/cgroup/slurm/job_7/memory.max": b"4096\n",
        "/sys/fs/cgroup/memory.max": b"8192\n",
    }
    monkeypatch.setattr(watch, "read", lambda path: files.get(path, b""))
    assert watch.memory_limit() == 4096


@pytest.mark.parametrize("paths", [("a/README", "a/Readme"), ("Src/a", "src/b"), ("caf\u00e9", "cafe\u0301")])
def test_paths_that_differ_only_in_case_are_refused_where_the_disk_ignores_it(tmp_path, paths):
    """A link under the folder's name in capitals stands in for such a disk."""
    (folder := tmp_path / "work").mkdir()
    if not (tmp_path / "WORK").exists():
        refuse_case_collisions(paths, folder)
        (tmp_path / "WORK").symlink_to(folder)
    refuse_case_collisions(["a/b", "a/c", "b"], folder)
    with pytest.raises(SetupError, match="differ only in case"):
        refuse_case_collisions(paths, folder)
