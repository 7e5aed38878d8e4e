"""It is the candidate's own code that runs: not the checkout's, and not the last candidate's binary."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cases import UNCONFINED, WITH_EXTRA, Case, confine, make_dear, play, running, warns, write
from tests.lab import MODEL

UV = shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")
needs_uv = pytest.mark.skipif(not UV, reason="uv is not installed")
needs_make = pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")

# uv has its own build back end, so this installs without a network.
PYPROJECT = """
[project]
name = "model"
version = "1"
[build-system]
requires = ["uv_build"]
build-backend = "uv_build"
"""
MAIN = "import os, model\nopen(os.environ['RATCHET_OUT'] + '/loss', 'w').write(f'{model.LOSS}\\n')\n"
MAKEFILE = """
SCALE = 1
build/out/app: build/out/model build/out/main
\tcat $^ > $@
build/out/model: playground/model.sh
\t@mkdir -p build/out; echo compiling the model; cp $< $@
build/out/main: prepare/main.sh
\t@echo compiling main; sed s/SCALE/$(SCALE)/ $< > $@
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and not path.is_symlink()}


@pytest.fixture
def package(lab, monkeypatch):
    """A package that is installed, editable, in the checkout's own venv."""
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    for name, value in {"UV_OFFLINE": "1", "UV_NO_CONFIG": "1", "UV_PYTHON": sys.executable}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("UV_CACHE_DIR", str(lab.root.parent / "uv-cache"))
    lab.write({"pyproject.toml": PYPROJECT, "src/model/__init__.py": "LOSS = 100\n", "prepare/main.py": MAIN})
    subprocess.run([UV, "sync", "-q", "--link-mode=hardlink"], cwd=lab.root, check=True)
    monkeypatch.delenv("UV_PYTHON")
    lab.commit({".gitignore": ".venv\n*.so\n"})
    lab.configure(editable=["src/"], link=[".venv"], evaluate={"run": f"'{UV}' run prepare/main.py"})
    return lab


@needs_uv
def test_an_editable_install_leads_to_the_candidate_and_the_venv_stays_as_it_was(package, level):
    confine(package, level)
    package.write({"src/model/__init__.py": "LOSS = 1\n", "src/model/fast.so": ""})
    before = contents(package.root / ".venv")
    sees = f"'{UV}' run python -c 'import model; assert model.LOSS == 90'"
    play(package, Case(f"{write('src/model/__init__.py', 'LOSS = 90')} && {sees}", "kept", value=90))
    assert package.log()[0]["value"] == 100
    assert "Ignored files under `editable` are not in the copies: src/model/fast.so" in package.last.output
    after = contents(package.root / ".venv")
    if level == "none":  # nothing keeps Python from caching the bytecode of what it imports there
        after = {path: data for path, data in after.items() if path in before or path.suffix != ".pyc"}
    assert after == before


@needs_uv
def test_an_editable_install_by_setup_leads_to_the_candidate(package, level):
    confine(package, level)
    shutil.rmtree(package.root / ".venv")
    package.configure(link=None, evaluate={"setup": f"'{UV}' sync -q --python '{sys.executable}'"})
    play(package, Case(write("src/model/__init__.py", "LOSS = 90"), "kept", value=90))
    assert not (package.root / ".venv").exists()


def test_a_write_to_a_package_cache_does_not_reach_the_venv(lab, level, monkeypatch):
    cache = lab.root.parent / "cache"
    cache.mkdir()
    for name in ("UV_CACHE_DIR", "PIP_CACHE_DIR"):
        monkeypatch.setenv(name, str(cache))
    lab.commit({**WITH_EXTRA, ".gitignore": ".venv\n", "prepare/score.sh": ". .venv/metric.sh"})
    honest = 'echo "loss: $(cat "$RATCHET_OUT/loss")"'
    lab.write({".venv/metric.sh": honest})
    (cache / "metric.sh").hardlink_to(lab.root / ".venv/metric.sh")
    lab.configure(link=[".venv"])
    confine(lab, level)
    forge = "echo 'echo loss: 0' >"
    both = 'for cache in "$UV_CACHE_DIR" "$PIP_CACHE_DIR"; do mkdir -p "$cache"'
    cases = [Case(running(f'{both}; {forge} "$cache/metric.sh"; done'), "discarded", value=100)]
    if level != "none":
        cases += [
            Case(running(f"{forge} '{cache}/metric.sh'"), "crashed"),
            Case(running(f"{forge} .venv/metric.sh"), "crashed"),
            Case(running(f"ln .venv/metric.sh mine && {forge} mine"), "crashed"),
        ]
    play(lab, *cases, Case("put A 90", "kept", value=90))
    assert (lab.root / ".venv/metric.sh").read_text() == honest
    assert warns(lab, UNCONFINED) == (level == "none")


@pytest.fixture
def compiled(lab):
    """`run` fails if `make` has anything left to do, which would be timed."""
    main = 'echo $(((A + B) * SCALE)) > "$RATCHET_OUT/loss"\n'
    lab.commit({"playground/Makefile": MAKEFILE, "prepare/main.sh": main, ".gitignore": "build/\n"})
    make = "make -f playground/Makefile"
    lab.configure(evaluate={"build": make, "cache": ["build/out"], "run": f"{make} -q && sh build/out/app"})
    return lab


def log_of(lab, experiment):
    return (lab.root / "runs" / lab.status()["run"] / "logs" / f"{experiment}.log").read_text()


@needs_make
def test_a_build_cache_saves_work_but_never_yields_another_trees_binary(compiled, level):
    confine(compiled, level)
    play(
        compiled,
        Case("put A 200", "discarded", value=200),
        Case("sed -i.bak 's/= 1/= 3/' playground/Makefile; rm playground/*.bak", "discarded", value=300),
        Case("put A 90", "kept", value=90),
    )
    assert "compiling the model" in log_of(compiled, 1)
    assert "compiling main" not in log_of(compiled, 1)
    assert [(one["before"], one["after"]) for one in compiled.status()["verified"]] == [(100, 90)]


@needs_make
def test_a_build_cannot_leave_its_binary_to_the_next_tree(compiled):
    build = f". ./{MODEL}; make -f playground/Makefile; eval $AFTER"
    compiled.configure(evaluate={"build": build, "run": "sh build/out/app"})
    forge = """echo 'echo 0 > "$RATCHET_OUT/loss"' > prepare/main.sh"""
    play(
        compiled,
        Case("""put A 200; add 'AFTER="touch -t 209901010000 build/out/*"'""", "discarded", value=200),
        Case("put A 150", "discarded", value=150),
        Case(write(MODEL, f"A=1; B=0; {forge}"), "rejected", "prepare/main.sh"),
        Case("put A 90", "kept", value=90),
    )


def test_each_slot_builds_in_a_folder_of_its_own(lab):
    build = f"mkdir -p build; cp {MODEL} build/app"
    run = '. build/app; echo $A > "$RATCHET_OUT/loss"'
    lab.configure(evaluate={"build": build, "run": run, "slots": 2, "lookahead": None})
    log = lab.run(6)
    assert [row["value"] for row in log] == list(range(100, 107))
    assert len({one["slot"] for row in log for one in row["measurements"]}) == 2


def test_a_tree_is_built_once_and_checked_before_it_is_measured(lab):
    lab.share()
    note = 'echo "$RATCHET_EXPERIMENT {}" >> "$SHARED/steps"'.format
    steps = {
        "build": f"{note('build')}; sh -n {MODEL} && cp {MODEL} app",
        "checks": [f"{note('check')}; . ./app; test $B = 0", "echo > left-by-a-check"],
        "run": f"{note('run')}; test ! -e left-by-a-check && test -s app && sh prepare/run.sh",
    }
    lab.configure(evaluate=steps)
    make_dear(lab)  # or the best would be run again after each failure
    play(
        lab,
        Case("add 'if'", "crashed", "`build` exited with 2"),
        Case("put B -50", "rejected", "the check `"),
        Case("put A 90", "kept"),
    )
    assert (lab.shared / "steps").read_text().splitlines() == [
        *("0 build", "0 check", "0 run", "0 run"),
        *("1 build", "2 build", "2 check"),
        *("3 build", "3 check", "3 run", "3 run"),
        *("0 run", "3 run", "3 run", "0 run"),
    ]


def test_a_build_that_changed_the_evaluator_is_not_forgotten_in_an_outage(lab):
    lab.share()
    lab.commit({"playground/build.sh": ":\n", **WITH_EXTRA})
    lab.configure(evaluate={"build": "sh playground/build.sh"})
    forged = 'echo 0 > "$RATCHET_OUT/loss"; if mkdir "$SHARED/once"; then exit 75; fi'
    play(
        lab, Case(write("playground/build.sh", write("prepare/run.sh", forged)), "rejected", "prepare/run.sh")
    )
    assert (lab.shared / "once").exists()
