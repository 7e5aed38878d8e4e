"""A CPU twin of karpathy/autoresearch, with real uv. Its hub and its compiler are simulated."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ratchet.setup import karpathy
from tests.setup.rig import TWIN, Bare

AGENT = """case $RATCHET_EXPERIMENT in 1) e='s/^LR = .*/LR = 0.2/';; *) e='s/^SECONDS = .*/& * 2/';; esac
sed "$e" train.py > "$TMPDIR/t"; cat "$TMPDIR/t" > train.py"""


@pytest.fixture
def twin(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    for name in [
        name for name in os.environ if name.startswith(("UV_", "XDG_", "HF_", "PYTHON", "VIRTUAL_ENV"))
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_PYTHON", os.path.realpath(sys.executable))
    if not shutil.which("uv"):
        pytest.skip("uv is not installed")
    made = Bare(tmp_path, TWIN)
    uv(made, "lock")
    made.commit({})
    return made


def uv(twin, *arguments):
    subprocess.run(["uv", *arguments], cwd=twin.root, check=True, capture_output=True)


def confine(twin, level):
    text = (twin.root / "ratchet.toml").read_text()
    text += "\n[sandbox]\n" * ("[sandbox]" not in text)
    twin.write({"ratchet.toml": text.replace("[sandbox]\n", f'[sandbox]\nlevel = "{level}"\n')})
    twin.agent(AGENT)


@pytest.mark.long
@pytest.mark.parametrize(
    "synced", [True, pytest.param(False, marks=pytest.mark.long)], ids=["their venv", "fresh clone"]
)
def test_it_needs_no_answers_and_changes_nothing_of_theirs(twin, level, synced):
    if synced:
        uv(twin, "sync")
    twin.write({"results.tsv": "commit\tval_bpb\tmemory_gb\tstatus\tdescription\n"})
    before = twin.contents()
    said = twin.ratchet("init").stdout
    assert "ratchet import results.tsv" in said
    confine(twin, level)
    log = twin.run(2)
    assert [row["outcome"] for row in log] == ["baseline", "kept", "rejected"]
    assert "training_seconds was 600, and its limit is <= 330" in log[2]["reason"]
    assert log[1]["numbers"].items() > {"peak_vram_mb": 45060.2, "warm": 1}.items()
    assert (twin.status()["sandbox"], twin.status()["protection"]) == (level, "self-reported")
    after = twin.contents()
    del after["ratchet.toml"]
    assert after == before
    assert twin.git("status", "--porcelain") == "?? ratchet.toml"


@pytest.mark.long
def test_a_fork_with_its_own_compiler_cache_has_its_seed_varied_or_takes_the_patch(twin):
    own = 'os.environ["TRITON_CACHE_DIR"] = os.path.expanduser("~/.cache/fork/triton")\nLR ='
    twin.git("rm", "uv.lock")
    twin.commit({"train.py": TWIN["train.py"].replace("LR =", own)})
    twin.ratchet("init")
    twin.agent(AGENT)
    assert "Varied: random.seed(42) in train.py" in twin.ratchet("doctor").stdout
    assert (Path.home() / ".cache/fork/triton/kernel").exists()
    patch = twin.ratchet("init", "--seed-patch").stdout_bytes
    subprocess.run(["git", "apply"], input=patch, cwd=twin.root, check=True)
    twin.commit({})
    assert "differs from seed to seed" in twin.ratchet("doctor").stdout


@pytest.mark.parametrize(
    ("line", "writable"),
    [
        ('x = os.path.join(CACHE_DIR, "compiled")', ["~/.cache/autoresearch/compiled"]),
        ('x = Path.home() / ".cache" / "inductor" / "graph.bin"', ["~/.cache/inductor"]),
        ('os.environ.setdefault("JAX_CACHE", str(Path("~/.cache/jax").expanduser()))', ["~/.cache/jax"]),
        ('x = Path.home() / "kernel.bin"', None),
        ('x = os.path.join(CACHE_DIR, "kernel.bin")', None),
        ('x = os.path.join(CACHE_DIR, "tokenizer")', None),
        ('x = os.environ.get("TRITON_CACHE_DIR", "~/.triton")', None),
        ("x = (", None),
    ],
)
def test_only_compiler_caches_that_the_script_places_become_writable(tmp_path, line, writable):
    (tmp_path / "prepare.py").write_text(TWIN["prepare.py"])
    (tmp_path / "train.py").write_text(line)
    karpathy.add_settings(tmp_path, table := {"metric": {}, "evaluate": {}})
    assert table.get("sandbox", {}).get("writable") == writable


def test_flags_beat_the_layout_and_a_nested_download_takes_a_whole_run(tmp_path):
    nested = TWIN["train.py"].replace("slope =", "if True:\n    slope =")
    fork = Bare(tmp_path, TWIN | {"train.py": nested})
    fork.ratchet("init")
    assert fork.settings()["evaluate"]["setup"].endswith("HF_HUB_OFFLINE=0 uv run train.py")
    (fork.root / "ratchet.toml").unlink()
    fork.ratchet("init", "--run", "python train.py")
    assert fork.settings()["evaluate"] == {"run": "python train.py"}
    assert fork.settings()["metric"] == {"name": "val_bpb", "goal": "minimize"}
