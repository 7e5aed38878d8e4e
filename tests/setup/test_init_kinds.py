"""What `ratchet init` proposes for each kind of project, and what it learns by trying the steps once."""

import contextlib
import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ratchet import sandbox
from ratchet.setup import draft
from ratchet.setup.draft import without_compiler
from ratchet.setup.kinds import KINDS
from tests.lab import let_children_hear_ctrl_c, wait
from tests.setup.rig import FLAGS, TWIN, Bare

GOAL = ("--goal", "minimize")
TIMED = ("--metric", "wall_seconds", *GOAL)
PYTEST = "python -m pytest -q -x"
NOTES = """# Faster
## Metrics
- **Primary**: `total_ms` (ms)
## Files in Scope
- `src/*.js` — the parser
- lib/fast.js: its core
- `autoresearch.md`, `gone.js`
## Off Limits
- `bench/run.js`
"""
EVALUATOR = """import runpy
def evaluate(path):
    try:
        return {"combined_score": runpy.run_path(path)["search"](), "error": 0.5}
    except Exception as error:
        return {"combined_score": 0.0, "error": str(error)}
"""


@pytest.fixture(autouse=True)
def python_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"it needs {', '.join(programs)}")


def edit(path, script):
    return f"""sed '{script}' {path} > "$TMPDIR/f"; cat "$TMPDIR/f" > {path}"""


def flat(settings):
    return {**settings, "metric": settings["metric"]["name"], **settings["evaluate"]}


PROJECTS = {
    "a Python package": (
        {"pyproject.toml": "", "src/pkg/__init__.py": "", "tests/test_a.py": "", "bench.py": ""},
        TIMED,
        {
            "editable": ["/src/pkg/"],
            "run": "python bench.py",
            "checks": [PYTEST],
            "profile": "python -m cProfile -s tottime bench.py",
        },
    ),
    "a Python script": (
        {"a.py": ""},
        ("--editable", "a.py", "--run", "python3 a.py -n 3", "--metric", "latency_ms", *GOAL),
        {"profile": "python3 -m cProfile -s tottime a.py -n 3", "checks": None},
    ),
    "a C extension": (
        {"setup.py": "setup(ext_modules=[])", "pkg/__init__.py": "", "pkg/a.c": "", "docs/__init__.py": ""},
        ("--run", "python3 -m pkg", *TIMED),
        {"editable": ["/pkg/"], "build": "python3 setup.py build_ext --inplace", "cache": None},
    ),
    "a task that program.md describes": (
        {
            "train.py": "",
            "program.md": "Edit `train.py` only. Do not edit `data.py`. Run `python train.py > log`.",
            "data.py": "",
        },
        ("--metric", "loss", *GOAL),
        {"editable": ["/train.py"], "run": "python train.py"},
    ),
    "a maturin project": (
        {
            "pyproject.toml": '[build-system]\nbuild-backend = "maturin"',
            "Cargo.toml": "",
            "src/lib.rs": "",
            "bench.py": "",
        },
        TIMED,
        {"editable": ["/src/"], "run": "python bench.py", "cache": ["target"]},
    ),
    "a meson-python project": (
        {
            "pyproject.toml": '[build-system]\nbuild-backend = "mesonpy"',
            "meson.build": "",
            "src/a.c": "",
            "bench.py": "",
        },
        TIMED,
        {"editable": ["/src/"], "cache": ["build"], "env": {"PYTHONPATH": ".ratchet-site"}},
    ),
    "a Meson project": (
        {"meson.build": "test('a', a)", "src/a.c": ""},
        ("--run", "builddir/app", *TIMED),
        {
            "build": "meson setup --reconfigure --buildtype=release builddir && meson compile -C builddir",
            "cache": ["builddir"],
            "checks": ["meson test -C builddir --print-errorlogs"],
        },
    ),
    "a Cargo project": (
        {"Cargo.toml": '[dependencies]\nitoa = "1"\n', "src/main.rs": ""},
        ("--run", "RUSTFLAGS='-C lto' cargo run --release --bin x in.txt -- --fast | tail", *TIMED),
        {
            "setup": "CARGO_NET_OFFLINE=false cargo fetch",
            "build": "RUSTFLAGS='-C lto' cargo build --release --bin x",
            "cache": ["target"],
            "checks": ["cargo test --quiet"],
        },
    ),
    "a Go module": (
        {"go.mod": "module m\n", "a/a.go": "", "a/a_test.go": "func BenchmarkA() {}"},
        ("--metric", "BenchmarkA", *GOAL),
        {
            "editable": ["*.go", "!*_test.go"],
            "run": "go test -run='^$' -bench=. ./...",
            "build": "go build ./...",
            "checks": ["go test ./..."],
            "setup": None,
        },
    ),
    "a Make project": (
        {"Makefile": "CFLAGS = -MMD\nbuild/app: src/a.c\ncheck:\n", "src/a.c": ""},
        ("--run", "build/app < input", *TIMED),
        {"build": "make build/app", "cache": ["build"], "checks": ["make check"]},
    ),
    "a CMake project": (
        {"CMakeLists.txt": "enable_testing()", "src/a.cpp": ""},
        ("--run", "./build-fast/app", *TIMED),
        {
            "build": "cmake -S . -B build-fast -DCMAKE_BUILD_TYPE=Release && cmake --build build-fast",
            "cache": ["build-fast"],
            "checks": ["ctest --test-dir build-fast --output-on-failure --no-tests=error"],
        },
    ),
    "an npm package": (
        {
            "package.json": '{"scripts": {"build": "tsc", "test": "ava", "bench": "node b.js"}, "benchmark": "^2"}',
            "package-lock.json": '"node_modules/ava"',
            "src/a.ts": "",
        },
        TIMED,
        {
            "editable": ["/src/"],
            "setup": "npm ci --ignore-scripts",
            "build": "npm run build",
            "run": "npm run --silent bench",
            "checks": ["npm test"],
        },
    ),
    "a Hydra application": (
        {"eval.py": "@hydra.main()", "train.py": "@hydra.main()", "conf/model/a.yaml": ""},
        ("--metric", "loss", *GOAL),
        {"editable": ["/conf/"], "run": "python train.py", "outputs": ["outputs/"], "profile": None},
    ),
    "a script with a YAML config": (
        {"train.py": "yaml.safe_load(f)", "config.yaml": "", "Makefile": "test:\n"},
        ("--metric", "loss", *GOAL),
        {"editable": ["/config.yaml"], "run": "python train.py", "build": None, "checks": None},
    ),
    "an OpenEvolve task": (
        {"initial_program.py": "", "evaluator.py": EVALUATOR},
        GOAL,
        {"editable": ["/initial_program.py"], "metric": "combined_score"},
    ),
    "a task of another autoresearch tool": (
        dict.fromkeys(
            ("autoresearch.sh", "autoresearch.checks.sh", "src/a.js", "lib/fast.js", "bench/run.js"), ""
        )
        | {"autoresearch.md": NOTES},
        GOAL,
        {
            "editable": ["src/*.js", "/lib/fast.js"],
            "run": "bash autoresearch.sh",
            "checks": ["bash autoresearch.checks.sh"],
            "metric": "total_ms",
            "program": "autoresearch.md",
        },
    ),
}


@pytest.mark.parametrize("kind", [kind.name for kind in KINDS])
def test_each_kind_gets_its_settings_but_no_unstated_goal(tmp_path, kind):
    files, flags, expected = PROJECTS[kind]
    project = Bare(tmp_path, files)
    assert "give --goal." in project.ratchet("init", *flags[:-2], code=2).stderr
    said = project.ratchet("init", "--no-rehearsal", *flags).stdout
    assert {key: flat(project.settings()).get(key) for key in expected} == expected
    assert kind in said and "These settings are guesses" in said
    assert "stays as it is" in project.ratchet("init", *flags).stdout


@pytest.mark.parametrize(
    ("command", "build", "run"),
    [
        ("gcc -O2 a.c -o a && ./a 3", "gcc -O2 a.c -o a", "./a 3"),
        ("cmake -B b && make -C b && b/app", "cmake -B b && make -C b", "b/app"),
        ("go run ./cmd/x -n 3", "go build -o .ratchet-main ./cmd/x", "./.ratchet-main -n 3"),
        ("go run a.go b.go", "go build -o .ratchet-main a.go b.go", "./.ratchet-main"),
        ("make bench && cat result", None, "make bench && cat result"),
        ("cd x && cc a.c && ./a.out", None, "cd x && cc a.c && ./a.out"),
        ("ccx in && ./a", None, "ccx in && ./a"),
    ],
)
def test_compiling_moves_out_of_the_timed_command(command, build, run):
    assert without_compiler(command) == (build, run)


@needs("cargo")
@pytest.mark.long
def test_cargo_run_compiles_nothing_after_the_proposed_build(tmp_path):
    files = {
        "Cargo.toml": '[workspace]\nmembers = ["app"]\nresolver = "2"\n',
        "app/Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n',
        "app/src/main.rs": 'fn loss() -> u32 { 100 }\nfn main() {\n    println!("loss: {}", loss());\n}\n',
    }
    project = Bare(tmp_path, files)
    project.ratchet("init", "app", "--metric", "loss", *GOAL)
    assert flat(project.settings())["cache"] == ["target"]
    project.agent(edit("app/src/main.rs", "s/100/90/"))
    assert [row["value"] for row in project.run(1)] == [100, 90]
    assert project.json("show", 1)["log"].count("Compiling app") <= 2  # for `build`, and for the check


@pytest.mark.parametrize(
    ("answer", "patterns"),
    [
        ("lib/", ["/lib/"]),
        ("./lib", ["/lib"]),
        ("a.sh", ["/a.sh"]),
        ("deep.sh", ["/bench/deep.sh"]),
        ("lib, !lib/b.sh", ["/lib", "!/lib/b.sh"]),
        ("[x].sh", ["/\\[x].sh"]),
        ("*.sh", ["*.sh"]),
    ],
)
def test_a_pattern_is_anchored_where_it_was_meant(tmp_path, answer, patterns):
    names = ("a.sh", "[x].sh", "lib/a.sh", "lib/b.sh", "bench/ref/lib/a.sh", "bench/deep.sh")
    project = Bare(tmp_path, dict.fromkeys(names, ""))
    project.ratchet("init", "--no-rehearsal", "--editable", answer, *FLAGS[2:])
    assert project.settings()["editable"] == patterns


def test_a_frozen_copy_of_the_editable_folder_cannot_be_slowed(tmp_path):
    bench = ". bench/ref/lib/a.sh; REF=$A; . lib/a.sh; echo loss: $((A - REF))"
    project = Bare(tmp_path, {"lib/a.sh": "A=5\n", "bench/ref/lib/a.sh": "A=5\n", "measure.sh": bench})
    assert "may edit 1 file: lib/a.sh." in project.ratchet("init", "--editable", "lib/", *FLAGS[2:]).stdout
    project.agent("echo A=9 > bench/ref/lib/a.sh")
    assert project.run(1)[1]["outcome"] == "rejected"


@pytest.mark.parametrize("how", ["from inside", "by name", "with paths from the root"])
def test_in_a_subfolder_the_paths_and_the_command_work(tmp_path, how):
    folder = "packages/my app"
    files = {"model.sh": "A=100\n", "measure.sh": ". ./model.sh; mkdir out; echo > out/x; echo loss: $A\n"}
    project = Bare(tmp_path, {f"{folder}/{name}": text for name, text in files.items()} | {"model.sh": ""})
    root, flags = project.root, FLAGS
    if how == "with paths from the root":
        flags = ("--editable", f"{folder}/model.sh", "--run", f"cd '{folder}' && sh measure.sh", *FLAGS[4:])
    project.root = root if how == "by name" else root / folder
    project.ratchet("init", *([folder] if how == "by name" else []), *flags)
    project.root = root
    assert project.settings()["editable"] == [f"/{folder}/model.sh"]
    assert flat(project.settings())["outputs"] == [f"{folder}/out/"]
    project.agent(f"echo A=90 > '{folder}/model.sh'")
    assert [row["value"] for row in project.run(1)] == [100, 90]


def test_the_seed_patch_applies_in_a_subfolder_and_covers_a_flags_default(tmp_path):
    project = Bare(tmp_path, {"sub/train.py": 'parser.add_argument("--seed", type=int, default=3407)\n'})
    project.root /= "sub"
    project.ratchet("init", "--no-rehearsal", "--editable", "*.py", *FLAGS[2:])
    patch = project.ratchet("init", "--seed-patch").stdout_bytes
    subprocess.run(["git", "apply"], input=patch, cwd=project.root, check=True)
    assert "default=3407 + int(os.environ" in (project.root / "train.py").read_text()


def test_what_the_command_writes_becomes_outputs_and_the_checkout_stays_as_it_is(tmp_path):
    writes = "echo > checkpoints/last.pt; mkdir -p runs/a __pycache__; echo > runs/a/events; echo > __pycache__/x.pyc"
    script = (
        f"set -e; {writes}; echo > log-$(date +%s).csv; echo > results/x.json; echo > model.sh; echo loss: 1"
    )
    project = Bare(tmp_path, {"model.sh": "A=1\n", "measure.sh": script, "results/.gitkeep": ""})
    project.write({"checkpoints/last.pt": "mine"})
    before = project.contents()
    said = project.ratchet("init", *FLAGS).stdout
    assert flat(project.settings())["outputs"] == ["checkpoints/", "log-*", "model.sh", "results/", "runs/"]
    assert project.settings()["runs_dir"] == ".ratchet" and "`link`" not in said
    assert "It gave loss: 1." in said
    assert project.contents().items() > before.items()
    assert {path.name for path in project.root.iterdir()} - {name.split("/")[0] for name in before} == {
        ".git",
        "program.md",
        "ratchet.toml",
    }
    project.run(0, "--agent", "tuner")
    assert (Path(project.status()["outputs"]) / "checkpoints/last.pt").read_text() == "\n"


def test_the_numbers_are_offered_even_by_a_script_that_is_not_committed(tmp_path):
    project = Bare(tmp_path, {"model.sh": ""})
    project.write({"measure.sh": "echo val_loss: 0.25; echo step_time: 12 ms"})
    refusal = project.ratchet("init", *FLAGS[:4], code=2).stderr
    assert all(words in refusal for words in ("--metric, --goal", "val_loss: 0.25", "step_time: 12 ms"))
    assert not (project.root / "ratchet.toml").exists()
    said = project.ratchet("init", *FLAGS).stdout
    assert "Warning: loss cannot be read" in said and "commit your files first: measure.sh" in said


def test_a_terminal_is_offered_the_guesses_and_the_numbers(tmp_path):
    project = Bare(tmp_path, {"setup.cfg": "", "pkg/__init__.py": "", "bench.py": "print('score: 7')"})
    ours, theirs = pty.openpty()
    os.write(ours, b"\n\nscore\n\nmaximize\n")
    command = [sys.executable, "-m", "ratchet", "init"]
    subprocess.run(
        command, cwd=project.root, stdin=theirs, stdout=theirs, stderr=theirs, timeout=300, check=True
    )
    shown = os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    assert shown.index("[python bench.py]") < shown.index("score: 7") < shown.index("Which number counts")
    assert project.settings()["metric"] == {"name": "score", "goal": "maximize"}


def test_the_rehearsal_is_confined_and_its_failure_is_explained(tmp_path):

    if sandbox.choose("auto", False) is sandbox.Level.NONE:
        pytest.skip("nothing confines here")
    project = Bare(tmp_path, {"model.sh": "", "measure.sh": f"set -e; echo > {tmp_path}/escaped"})
    said = project.ratchet("init", *FLAGS).stdout
    assert "Warning: The command exited with" in said and "sandbox.writable" in said
    assert not (tmp_path / "escaped").exists()


def test_a_long_command_is_stopped_and_still_shows_its_outputs(tmp_path, monkeypatch):
    monkeypatch.setattr(draft, "_RUN_SECONDS", 0.2)
    project = Bare(tmp_path, {"model.sh": "", "measure.sh": "sleep 600", ".gitignore": "outputs\n"})
    project.write({"outputs/old.pt": ""})
    assert "was stopped" in project.ratchet("init", *FLAGS).stdout
    assert flat(project.settings())["outputs"] == ["outputs/"]


@needs("make")
def test_guesses_that_fail_are_left_out_and_named(tmp_path):
    project = Bare(
        tmp_path,
        {"Makefile": "all test:\n\t@echo error: no; false\n", "a.c": "", "measure.sh": "echo loss: 1"},
    )
    said = project.ratchet("init", "--editable", "a.c", *FLAGS[2:]).stdout
    assert project.settings()["evaluate"] == {"run": "sh measure.sh"}
    assert "There is no `build`" in said and "`make test` is not in `checks`" in said and "error: no" in said


def test_a_build_that_hides_a_failure_must_make_its_modules_and_gets_its_tools(tmp_path, monkeypatch):
    """The interpreter is a script that stands in for pip and setuptools."""
    python = """#!/bin/sh
case "$*" in
*"pip install"*"setuptools>=77") mkdir .ratchet-tools; echo > .ratchet-tools/new;;
*build_ext*) test -f "$PYTHONPATH/new" || exit 1; grep -q int pkg/a.c && cp pkg/a.c pkg/a.abi3.so; exit 0;;
*) echo loss: $(wc -c < pkg/a.abi3.so || echo 1);;
esac
"""
    files = {"setup.py": "ext_modules", "pyproject.toml": '[build-system]\nrequires = ["setuptools>=77"]\n'}
    project = Bare(tmp_path, files | {"pkg/__init__.py": "", "pkg/a.c": "int a;\n", "python": python})
    (project.root / "python").chmod(0o755)
    project.commit({})
    assert "installs the build's tools" in project.ratchet("init", "--run", "./python x", *FLAGS[4:]).stdout
    project.agent("echo this is not C > pkg/a.c")
    log = project.run(1)
    assert (log[0]["value"], log[1]["outcome"], log[1]["reason"][:7]) == (7, "crashed", "`build`")


def test_another_tools_ignored_scripts_are_linked_and_its_notes_are_the_method(tmp_path):
    project = Bare(tmp_path, {"src/a.js": "100", ".gitignore": "autoresearch.*\n"})
    scripts = {
        "autoresearch.sh": 'cd "$(dirname "$0")"; echo METRIC total_ms=$(cat src/a.js)',
        "autoresearch.checks.sh": "grep 0 src/a.js",
    }
    project.write(scripts | {"autoresearch.md": NOTES})
    project.ratchet("init", *GOAL)
    assert not (project.root / "program.md").exists()
    project.agent("echo $((92 - RATCHET_EXPERIMENT)) > src/a.js")
    project.run(2)
    assert project.outcomes() == ["rejected", "kept"]


@pytest.mark.parametrize("where", ["", "    "], ids=["at the top", "in the function"])
def test_an_error_that_an_evaluator_scores_as_zero_is_a_crash(tmp_path, where):
    config = "prompt:\n  system_message: Find the {deepest} valley.\n"
    files = {"initial_program.py": "def search():\n    pass\n    return 2\n", "evaluator.py": EVALUATOR}
    project = Bare(tmp_path, files | {"config.yaml": config})
    project.ratchet("init", "--goal", "maximize")
    assert "Find the {deepest} valley." in (project.root / "program.md").read_text()
    project.agent(
        edit("initial_program.py", "s/pass/import scipyy/" if where else "s/^def/import scipyy\\\ndef/")
    )
    log = project.run(1)
    assert (log[0]["value"], log[1]["outcome"]) == (2, "crashed")
    assert "No module named 'scipyy'" in log[1]["reason"]


@pytest.mark.parametrize(
    ("method", "tolerance"), [("All else being equal, simpler is better.", 0.001), ("Go.", None)]
)
def test_a_method_that_keeps_simplifications_gets_a_stated_tolerance(tmp_path, method, tolerance):
    project = Bare(tmp_path, TWIN | {"program.md": method})
    said = project.ratchet("init").stdout
    assert project.settings()["metric"].get("simplify_within") == tolerance
    assert ("loses at most 0.001" in said) == bool(tolerance)


@pytest.mark.parametrize(
    ("lines", "writable"),
    [
        ('K = os.path.expanduser("~/.cache/huggingface/kernels")', None),
        ('K = os.path.expanduser("~/cuda_kernels")\nprint(os.listdir(K))', None),
        ('K = os.path.expanduser("~/cuda_kernels")\nos.makedirs(K)', ["~/cuda_kernels"]),
    ],
)
def test_a_folder_becomes_writable_only_if_it_may_be_written_and_that_is_said(tmp_path, lines, writable):
    project = Bare(tmp_path, TWIN | {"train.py": f"{TWIN['train.py']}{lines}\n"})
    said = project.ratchet("init").stdout
    assert project.settings().get("sandbox", {}).get("writable") == writable
    assert ("~/cuda_kernels, so the steps may write there" in said) == bool(writable)


def test_a_submodule_is_named_as_the_reason_why_its_files_are_not_editable(tmp_path):
    inner = Bare(tmp_path / "inner", {"lib.sh": ""})
    project = Bare(tmp_path, {"src/model.sh": "", "measure.sh": "echo loss: 1"})
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(inner.root), "src/vendor")
    project.commit({})
    for answer in ("src/vendor", "src/vendor/lib.sh"):
        assert (
            "in the submodule src/vendor"
            in project.ratchet("init", "--editable", answer, *FLAGS[2:], code=2).stderr
        )
    assert "cannot edit inside a submodule" in project.ratchet("init", "--editable", "src", *FLAGS[2:]).stdout
    project.agent("echo x > src/vendor/lib.sh")
    assert "src/vendor/lib.sh, in the submodule src/vendor" in project.run(1)[1]["reason"]


@needs("cmake", "cc", "make")
@pytest.mark.long
def test_a_cached_cmake_build_sees_an_edited_header(tmp_path):
    files = {
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nproject(a C)\nadd_executable(app src/a.c)\n"
        "enable_testing()\nadd_test(NAME runs COMMAND app)\n",
        "src/a.c": '#include <stdio.h>\n#include "a.h"\nint main(void) { printf("loss: %d", LOSS); }\n',
        "src/a.h": "#define LOSS 100\n",
    }
    project = Bare(tmp_path, files)
    project.ratchet("init", "--run", "build/app", *FLAGS[4:])
    assert flat(project.settings())["checks"][0].startswith("ctest")
    project.agent(edit("src/a.h", "s/100/90/"))
    assert [row["value"] for row in project.run(1)] == [100, 90]


def test_a_suite_gets_a_way_to_combine_its_members(tmp_path):
    output = '{"results": [{"name": "a", "mean": 2}, {"name": "b", "mean": 8}]}'
    project = Bare(tmp_path, {"model.sh": "", "measure.sh": f"echo '{output}'"})
    said = project.ratchet("init", *FLAGS[:4], "--metric", "results.*.mean", *GOAL).stdout
    assert "combine  geomean" in said and "results.*.mean: 4." in said


def test_tests_inside_a_package_are_not_guessed_to_be_editable(tmp_path):
    names = ("setup.cfg", "bench.py", "pkg/__init__.py", "pkg/tests/__init__.py", "pkg/tests/test_a.py")
    project = Bare(tmp_path, dict.fromkeys(names, ""))
    assert "may edit 1 file: pkg/__init__.py." in project.ratchet("init", "--no-rehearsal", *TIMED).stdout


def test_ctrl_c_skips_the_rehearsal_and_ends_its_command(tmp_path, monkeypatch):
    monkeypatch.setenv("RATCHET_TEST_LAB", str(tmp_path))
    project = Bare(tmp_path, {"model.sh": "", "measure.sh": "sleep 600"})
    let_children_hear_ctrl_c()
    process = project.start("init", *FLAGS)
    wait(lambda: b"sleep\x00600" in b"".join(map(command_line, project.processes())), 300)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0
    assert "Not every step was tried" in process.output.read_text()
    assert project.settings()["evaluate"] == {"run": "sh measure.sh"}
    wait(lambda: not project.processes())


def command_line(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    return b""


@pytest.mark.parametrize(
    ("tests", "checks"),
    [
        ("def test_a():\n    pass\n", None),
        (
            "import unittest\nclass A(unittest.TestCase):\n    def test_a(self):\n        pass\n",
            ["python -m unittest discover -s ./tests/"],
        ),
    ],
)
def test_without_pytest_unittest_is_the_check_only_if_it_would_run_a_test(tmp_path, tests, checks):
    files = {"pytest.py": "exit(1)", "bench.py": "", "pkg/__init__.py": "", "tests/__init__.py": ""}
    project = Bare(tmp_path, files | {"tests/test_a.py": tests})
    project.ratchet("init", *TIMED)
    assert flat(project.settings()).get("checks") == checks


@pytest.mark.parametrize(
    ("aim", "goal"),
    [("Get the highest val_score.", "maximize"), ("Minimize `val_score`. Lower is better.", "minimize")],
)
def test_a_method_gives_all_four_answers(tmp_path, aim, goal):
    method = f"Edit `train.py` only. Run `python train.py`. {aim}\nFor memory, lower is better.\n"
    project = Bare(tmp_path, {"train.py": "", "prepare.py": "", "program.md": method})
    assert f"goal     {goal}" in project.ratchet("init", "--no-rehearsal").stdout
    found = project.settings()
    assert (found["editable"], found["evaluate"]["run"]) == (["/train.py"], "python train.py")
    assert found["metric"] == {"name": "val_score", "goal": goal}


def test_what_measures_is_left_out_of_the_files_in_scope(tmp_path):
    scope = "".join(f"- `{name}`\n" for name in ("src/", "measure.py", "words.txt", "config.json"))
    files = {
        "autoresearch.md": f"- **Primary**: ms (lower is better)\n## Files in Scope\n{scope}",
        "autoresearch.sh": "python measure.py",
        "measure.py": "time.perf_counter(); open('words.txt'); open('config.json')",
    }
    others = ("words.txt", "config.json", "src/parse.py", "src/bench_parse.py")
    project = Bare(tmp_path, files | dict.fromkeys(others, ""))
    said = " ".join(project.ratchet("init", "--no-rehearsal").stdout.split())
    assert "may edit 2 files: config.json, src/parse.py" in said
    assert "part of the measuring: measure.py, src/bench_parse.py, words.txt" in said
    assert project.settings()["metric"]["goal"] == "minimize"


@pytest.mark.parametrize(
    ("name", "read"),
    [
        *((name, name) for name in ("a.sql", "page.md", "cases.yaml")),
        ("inputs.py", "inputs"),
        ("d/a.txt", "d/*"),
    ],
)
def test_an_input_is_left_out_whatever_its_kind(tmp_path, name, read):
    files = {
        "autoresearch.md": f"- **Primary**: ms (lower is better)\n## Files in Scope\n- `lib.py`\n- `{name}`\n",
        "autoresearch.sh": "python measure.py",
        "measure.py": f"load('{read}')",
    }
    said = Bare(tmp_path, files | {"lib.py": "", name: ""}).ratchet("init", "--no-rehearsal").stdout
    assert f"part of the measuring: {name}." in " ".join(said.split())


def test_a_package_in_src_needs_no_installing(tmp_path):
    files = {
        "pyproject.toml": "",
        "src/pkg/__init__.py": "LOSS = 3",
        "bench.py": "import pkg; print('loss:', pkg.LOSS)",
    }
    project = Bare(tmp_path, files)
    assert "It gave loss: 3" in project.ratchet("init", "--metric", "loss", *GOAL).stdout
    assert flat(project.settings())["env"] == {"PYTHONPATH": "src"}
