"""`ratchet init`, for an existing repository and for the examples."""

import os
import pty
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from ratchet.setup import seed_patch
from tests.setup.rig import FLAGS, Bare

ROOT = Path(__file__).parents[2]
FILES = {"model.sh": "A=100\n", "measure.sh": ". ./model.sh\necho loss: $((A + $(cat data/offset)))\n"}


@pytest.fixture
def bare(tmp_path):
    return Bare(tmp_path / "a folder", FILES)


def test_four_flags_lead_to_a_keep_beside_the_users_own_runs(bare):
    bare.write({"data/offset": "5", "runs/events.out": "mine"})
    before = bare.contents()
    assert "runs/ is yours" in bare.ratchet("init", *FLAGS).stdout
    after = bare.contents()
    assert {name: after[name] for name in before} == before
    assert after.keys() - before.keys() == {"ratchet.toml", "program.md"}
    assert "Lower `loss`" in after["program.md"].decode()
    bare.agent("echo A=90 > model.sh")
    assert [(row["outcome"], row["value"]) for row in bare.run(1)] == [("baseline", 105), ("kept", 95)]
    assert os.listdir(bare.root / "runs") == ["events.out"]
    assert ".ratchet" not in bare.git("status", "--porcelain")


@pytest.mark.parametrize(
    ("files", "runs_dir"),
    [
        ({}, None),
        ({"runs/.gitignore": "*\n"}, None),
        ({"runs/.gitignore": "*\n", "runs/mine": ""}, ".ratchet"),
        ({"runs/.gitkeep": ""}, ".ratchet"),
        ({"runs": "a file"}, ".ratchet"),
        ({".gitignore": "runs/\n"}, ".ratchet"),
    ],
)
def test_it_steps_aside_only_from_a_runs_folder_of_the_users(bare, files, runs_dir):
    bare.write(files)
    bare.ratchet("init", *FLAGS)
    assert bare.settings().get("runs_dir") == runs_dir


def test_a_log_imported_before_init_steps_aside_too(bare):
    bare.write({"runs/mine": "", "old.csv": "loss,status\n2,keep\n1,keep\n"})
    bare.ratchet("import", "old.csv")
    bare.ratchet("init", *FLAGS)
    assert bare.status()["best"] == 1 and os.listdir(bare.root / "runs") == ["mine"]


def test_uncommitted_code_is_to_be_committed_and_other_settings_are_named_again(bare):
    bare.write({"new/model.sh": "", "bench.sh": ""})
    said = bare.ratchet("init", "--editable", "new", *FLAGS[2:], "--config", "my.toml").stdout
    assert "or add it to `link`: bench.sh." in said and "commit your files first: new/model.sh." in said
    assert said.count("my.toml") == 3


def test_it_links_inputs_and_never_outputs_keys_or_code(bare):
    reads = "open('table.csv'), open('results.csv', 'w'), open('api_key.txt'), 'checkpoints'"
    bare.commit(
        {"load.py": reads, "Datasets/README": "", "src/data/__init__.py": "", ".gitignore": ".venv\n*.csv\n"}
    )
    untracked = "table.csv results.csv unused.csv api_key.txt .env checkpoints/last.pt src/data/new.py"
    untracked += " .venv/pyvenv.cfg tools/env/pyvenv.cfg web/node_modules/x.js Datasets/big.bin data/offset"
    bare.commit({"tools/lint": "", "web/index.js": ""})
    bare.write(dict.fromkeys(untracked.split(), ""))
    said = bare.ratchet("init", *FLAGS).stdout
    assert bare.settings()["link"] == [
        ".venv",
        "Datasets",
        "data",
        "table.csv",
        "tools/env",
        "web/node_modules",
    ]
    assert "checkpoints, results.csv, src/data/new.py, unused.csv" in said


def test_the_version_file_that_installing_writes_reaches_the_copies(bare):
    bare.commit({"pkg/__init__.py": "from pkg._version import VERSION\n", ".gitignore": "_version.py\n"})
    bare.write({"pkg/_version.py": "VERSION = 3\n"})
    run = '"$RATCHET_PYTHON" -c "import pkg; print(\'size:\', pkg.VERSION)"'
    said = bare.ratchet(
        "init", "--editable", "/pkg/", "--run", run, "--metric", "size", "--goal", "minimize"
    ).stdout
    assert bare.settings()["link"] == ["pkg/_version.py"]
    assert "The command works" in said and "size" in said


def test_it_overwrites_nothing(bare):
    bare.write({"program.md": "Mine.\r\n"})
    bare.ratchet("init", *FLAGS)
    before = bare.contents()
    assert before["program.md"] == b"Mine.\r\n"
    assert "stays as it is" in bare.ratchet("init", *FLAGS).stdout
    assert "differs from --goal" in bare.ratchet("init", "--goal", "maximize", code=2).stderr
    assert bare.contents() == before


def test_settings_in_pyproject_get_only_their_missing_method(bare):
    settings = 'editable = "model.sh"\nmetric = { name = "f1", goal = "maximize" }\nevaluate.run = "sh x"'
    bare.write({"pyproject.toml": f"\ufeff[tool]\n[tool.ratchet]\nprogram = 'docs/how.md'\n{settings}"})
    bare.ratchet("init")
    assert not (bare.root / "ratchet.toml").exists()
    assert "Raise `f1`" in (bare.root / "docs/how.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "give --editable, --run, --metric, --goal."),
        (FLAGS[:6], "give --goal."),
        (("--editable", "modle.sh", *FLAGS[2:]), "--editable modle.sh matches no file"),
        ((*FLAGS, "--run", " "), "must not be empty"),
        (("nowhere", *FLAGS), "add --example"),
        (("..", *FLAGS), "git init"),
        (("--example", "lm"), "not an empty folder"),
        (("--example", "lm", "new", "--goal", "minimize"), "no other option"),
        (("--example", "speed", "model.sh/new"), "Cannot make a repository"),
        (("--seed-patch",), "ratchet init"),
    ],
)
def test_a_refusal_names_the_next_step_and_writes_nothing(bare, arguments, message):
    before = bare.contents()
    assert message in bare.ratchet("init", *arguments, code=2).stderr
    assert bare.contents() == before


def test_answers_are_taken_as_people_give_them(bare):
    bare.write({"a, b.sh": "", "größe/x.sh": ""})
    run = """FOO='a "b"' sh measure.sh | sed 's/\\t/{}/'"""
    editable = ("model.sh, measure.sh", "a, b.sh", bare.root / "größe")
    flags = [part for path in editable for part in ("--editable", path)]
    said = bare.ratchet("init", "größe", *flags, *FLAGS[4:], "--run", run).stdout
    assert bare.settings()["editable"] == ["/model.sh", "/measure.sh", "/a, b.sh", "/größe"]
    assert bare.settings()["evaluate"]["run"] == run
    assert "commit your files first: a, b.sh, größe/x.sh" in said


@pytest.mark.parametrize(
    ("printed", "metric", "suggested"),
    [
        ("Benchmark 1: ./primes\n  Time (mean ± σ):  13.2 ms ±  0.4 ms\n", "./primes.mean", False),
        ("accuracy: 0.9\n", "accuracy", True),
    ],
)
def test_examples_are_suggested_for_a_score_and_not_for_a_time(bare, printed, metric, suggested):
    bare.write({"printed": printed})
    flags = ("--editable", "model.sh", "--run", "cat printed", "--metric", metric, "--goal", "minimize")
    assert ("examples.jsonl" in bare.ratchet("init", *flags).stdout) == suggested


def test_a_terminal_is_asked_only_what_is_missing(bare):
    ours, theirs = pty.openpty()
    os.write(ours, b"model.sh\n\nloss\nsideways\nmaximize\n")
    command = [sys.executable, "-m", "ratchet", "init", "--run", "sh measure.sh"]
    done = subprocess.run(command, cwd=bare.root, stdin=theirs, stdout=theirs, stderr=theirs, timeout=120)
    os.close(ours)
    os.close(theirs)
    assert done.returncode == 0
    assert bare.settings() == {
        "editable": ["/model.sh"],
        "metric": {"name": "loss", "goal": "maximize"},
        "evaluate": {"run": "sh measure.sh"},
    }


@pytest.mark.parametrize(
    "source",
    [
        b"import random\nrandom.seed(42)\nprint(random.random())\n",
        b'"""Doc."""\nfrom __future__ import annotations\nimport random\nprint("\xc3\xa9", random.Random(42).random())',
        b"\xef\xbb\xbfSEED: int = 42  # mine\r\nimport os, random\r\nprint(random.Random(SEED).random())\r\n",
        b"@(lambda f: f())\ndef main():\n    import random as r\n    r.seed(1); r.seed(42); print(r.random())\n",
    ],
)
def test_the_seed_patch_applies_and_changes_nothing_without_the_variable(bare, source):
    def result(**env):
        command = [sys.executable, "-S", "my train.py"]
        return subprocess.run(command, cwd=bare.root, env=env, capture_output=True, check=True).stdout

    bare.write({"my train.py": source})
    before = result()
    bare.ratchet("init", "--editable", "*.py", *FLAGS[2:])
    assert (bare.root / "my train.py").read_bytes() == source
    patch = bare.ratchet("init", "--seed-patch").stdout_bytes
    subprocess.run(["git", "apply"], input=patch, cwd=bare.root, check=True)
    assert result() == before != result(RATCHET_SEED="1")
    patched = (bare.root / "my train.py").read_bytes()
    assert patched.count(b"\r\n") == (patched.count(b"\n") if b"\r" in source else 0)
    assert "No editable Python file" in bare.ratchet("init", "--seed-patch", code=2).stderr


@pytest.mark.parametrize(
    "source", ["num_seeds = 3", "# seed(42)\nx = 'seed(42)'", "seed(args.seed)", "seed = True", "seed(42"]
)
def test_no_patch_is_offered_for_what_is_no_hard_coded_seed(tmp_path, source):
    (tmp_path / "train.py").write_text(source)
    assert seed_patch.patch(tmp_path, ["train.py"]) == b""


@pytest.mark.parametrize("example", ["lm", "speed", "classify"])
def test_an_example_is_committed_whatever_the_users_git_settings(bare, example, tmp_path, monkeypatch):
    (tmp_path / "ignore").write_text("*.md\n")
    settings = f"[user]\nuseConfigOnly=true\n[commit]\ngpgsign=true\n[core]\nexcludesFile={tmp_path}/ignore\n"
    (tmp_path / "gitconfig").write_text(settings)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    head = bare.git("rev-parse", "HEAD")
    monkeypatch.setenv("GIT_DIR", str(bare.root / ".git"))
    assert "cd 'new/my demo'" in bare.ratchet("init", "--example", example, "new/my demo").stdout
    monkeypatch.delenv("GIT_DIR", raising=False)
    assert bare.git("rev-parse", "HEAD") == head
    bare.root /= "new/my demo"
    assert bare.git("status", "--porcelain", "--ignored") == ""
    assert {".gitignore", "program.md", "ratchet.toml"} < set(bare.git("ls-files").split())
    assert "stays as it is" in bare.ratchet("init").stdout


def test_the_lm_example_and_the_wheel_hold_the_repositorys_own_files(bare):
    bare.ratchet("init", "--example", "lm", "demo")
    own = bare.git("-C", ROOT, "ls-files", "program.md", "prepare", "playground").split()
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    bare.root /= "demo"
    assert bare.settings() == pyproject["tool"]["ratchet"]
    assert {name: (ROOT / name).read_bytes() for name in own}.items() < bare.contents().items()
    shipped = pyproject["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    assert shipped == {name: f"ratchet/examples/lm/{name}" for name in (*own, "pyproject.toml")}
