"""Set-ups in which a night would measure the wrong thing: `doctor` names each, and `run` the cheap ones."""

import os
import shutil
import sys

import pytest

from ratchet.run import compiled, pitfalls
from ratchet.sandbox import Level, advice, policy
from tests.lab import MODEL
from tests.setup.rig import doctor

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="it needs cc")
SOURCE = "playground/fast.c"
# A copy of the source stands in for the compiled module, and `grep` for the compiler's check of it.
USES_MODULE = f'set -e; . ./{MODEL}; echo $((A + $(wc -c < playground/fast.so))) > "$RATCHET_OUT/loss"'
BUILD = f"grep -q int {SOURCE} && cp {SOURCE} playground/fast.so"


def warnings_of_run(lab):
    lab.run(0)
    return lab.last.output


@pytest.fixture
def extension(lab):
    lab.commit(
        {
            SOURCE: "int a;\n",
            "playground/README.md": "",
            "prepare/run.sh": USES_MODULE,
            ".gitignore": "*.so\n",
        }
    )
    lab.write({"playground/fast.so": "old"})
    return lab


def test_a_source_that_is_never_compiled_is_named_although_the_other_files_count(extension):
    assert "`evaluate.build`" in doctor(extension, code=1)["warning checkout"]
    extension.configure(link=["playground/fast.so"])
    found = doctor(extension, code=2)
    assert "With the .sh files broken it fails" in found["ok edits"]
    assert SOURCE in found["failed edits"] and "`evaluate.build`" in found["failed edits"]
    assert "remove the link" in found["warning build"]
    assert "remove the link" in warnings_of_run(extension)


def test_a_build_cures_it(extension):
    extension.configure(evaluate={"build": BUILD})
    found = doctor(extension)
    assert "With the .c files broken it fails" in found["ok edits"] and ".md" not in found["ok edits"]
    assert not {"warning edits", "warning build", "warning outputs"} & found.keys()
    assert "fast.so" not in found.get("warning checkout", "")


def test_a_build_whose_product_run_does_not_use_is_named(extension):
    extension.configure(link=["playground/fast.so"], evaluate={"build": f"grep -q int {SOURCE}"})
    assert "uses what `build` makes" in doctor(extension)["warning edits"]


def test_another_kind_of_file_without_effect_is_only_a_warning(lab):
    lab.commit({"playground/unused.yaml": "a: 1\n"})
    assert "playground/unused.yaml do not seem to reach" in doctor(lab)["warning edits"]


def test_it_lists_what_each_pattern_matches_and_warns_of_a_second_place(lab):
    lab.configure(editable=["playground/", "/gone/"])
    lab.commit({f"bench/ref/{MODEL}": ""})
    found = doctor(lab)
    assert f"`playground/` matches 2 files: bench/ref/{MODEL}, {MODEL}." in found["ok editable"]
    assert "`/gone/` matches no file" in found["warning editable"]
    assert "write `/playground`" in found["warning editable"]
    assert "playground, bench/ref/playground" in warnings_of_run(lab)


@pytest.mark.parametrize(
    ("script", "built", "command"),
    [
        ("cargo run --release", False, "cargo run"),
        ("cargo run --release", True, None),
        ("cd x && RUSTFLAGS=-g cargo +nightly bench", False, "cargo +nightly bench"),
        ("set -e\n/usr/bin/gcc-12 a.c; ./a.out", True, "gcc-12"),
        ("go run .", True, "go run"),
        ("make", False, "make"),
        ("python makemore.py --cc gcc make", False, None),
    ],
)
def test_a_command_that_compiles_is_recognised(script, built, command):
    assert compiled.compiler_in(script, built=built) == command


@needs_cc
@pytest.mark.parametrize(
    ("compiler", "words"), [("cc", "calls `cc`"), ("$CC", "compiled app")], ids=["named", "seen"]
)
def test_a_timed_compiler_is_noticed(lab, compiler, words):
    lab.commit(
        {SOURCE: "int main(void) {}\n", "prepare/run.sh": f"CC=cc; {compiler} {SOURCE} -o app && ./app\n"}
    )
    lab.configure(editable=[SOURCE], metric={"name": "wall_seconds"}, evaluate={"score": None})
    lab.script(then=f"echo >> {SOURCE}")
    found = doctor(lab)
    assert words in found["warning build"] and "`evaluate.build`" in found["warning build"]
    assert words in warnings_of_run(lab)


def test_files_that_would_vanish_are_named(lab):
    lab.configure(
        evaluate={"run": "mkdir -p outputs __pycache__; touch outputs/a.pt __pycache__/a; sh prepare/run.sh"}
    )
    assert "is deleted: outputs/." in doctor(lab)["warning outputs"]
    lab.configure(evaluate={"outputs": ["outputs/"]})
    assert "is deleted" not in warnings_of_run(lab)


def test_an_environment_that_the_steps_would_not_use_is_named(lab, monkeypatch):
    lab.commit({".gitignore": ".venv\n"})
    lab.write({".venv/pyvenv.cfg": "", ".venv/bin/python": "#!/bin/sh\n"})
    (lab.root / ".venv/bin/python").chmod(0o755)
    lab.configure(evaluate={"run": "python -c pass; sh prepare/run.sh"})
    outside = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    monkeypatch.setenv("PATH", f"{lab.root}/.venv/bin:{outside}")
    assert 'Add ".venv" to `link`' in doctor(lab)["warning link"]
    assert 'Add ".venv" to `link`' in warnings_of_run(lab)
    lab.configure(link=[".venv"])
    assert ".venv" not in warnings_of_run(lab)
    monkeypatch.setenv("PATH", outside)
    assert "write .venv/bin/python" in warnings_of_run(lab)


@pytest.mark.parametrize("level_name", [Level.LANDLOCK, Level.SEATBELT])
def test_torchrun_is_told_that_loopback_is_closed(level_name):
    log = "torch.distributed.elastic.rendezvous.api.RendezvousConnectionError: The connection has failed.\n"
    assert all(words in advice(log, level_name) for words in ("loopback", "sandbox.network = true"))
    assert advice(log, Level.BUBBLEWRAP) is None


def test_a_jetsons_devices_are_granted(monkeypatch):
    """The devices are simulated."""
    granted = ["nvmap", "nvhost-ctrl-gpu", "nvgpu", "nvidia0"]
    monkeypatch.setattr(policy.os, "listdir", lambda _: [*granted, "nvme0n1", "nvram", "mmcblk0"])
    assert policy.gpu_devices() == [f"/dev/{name}" for name in granted]


@pytest.mark.parametrize(
    ("devices", "named"),
    [("nvidiactl", True), ("nvidiactl nvidia-uvm", False), ("nvidiactl nvmap", False), ("", False)],
)
def test_a_gpu_module_that_is_not_loaded_is_named(tmp_path, devices, named):
    for name in devices.split():
        (tmp_path / name).touch()
    assert ("nvidia-modprobe" in "".join(pitfalls.missing_gpu_module(tmp_path))) == named
