"""The manual's recipes, read from its pages and run on a small project of each shape."""

import json
import os
import re
import shutil
import sys
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.lab import Lab

DOCS = Path(__file__).parents[2] / "docs"
PAGE = "".join((DOCS / name).read_text() for name in ("your-repository.md", "train.md", "prompt.md"))
RECIPES = dict(re.findall(r"(?s)\n###? ([^\n]+)\n(?:(?!\n##).)*?```toml\n(.*?)```", PAGE))


@pytest.fixture
def cook(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")

    def make(title, files, *edits):
        """Each edit is a file and a sed script."""
        lab = Lab(tmp_path, {"program.md": "Improve it.\n", **files}, tomllib.loads(RECIPES[title]))
        lab.script(
            *(f"""sed '{how}' {path} > "$TMPDIR/f"; cat "$TMPDIR/f" > {path}""" for path, how in edits)
        )
        lab.configure(
            evaluate={"lookahead": 0}, guards={"backoff": 0.01}, agent={"price": {"input": 0, "output": 0}}
        )
        return lab

    return make


def test_every_recipe_on_the_page_is_cooked_here():
    assert len(RECIPES) == PAGE.count("```toml")
    assert all(f'"{title}"' in Path(__file__).read_text() for title in RECIPES)


def suite(cook, monkeypatch, delay, *edits):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    files = {
        ".gitignore": ".venv\n",
        "pytest.ini": "[pytest]\npythonpath = src\n",
        "src/double.py": f"import os, time\ndef double(x):\n    time.sleep({delay})\n    return x + x\n",
        "tests/test_double.py": "import pytest\nfrom double import double\n"
        "@pytest.mark.parametrize('x', range(40))\ndef test_double(x):\n    assert double(x) == 2 * x\n",
    }
    lab = cook("A test suite's run time", files, *(("src/double.py", edit) for edit in edits))
    (lab.root / ".venv").symlink_to(sys.prefix)
    return lab.run(len(edits))


@pytest.mark.long
def test_a_suite_is_timed_only_when_all_its_tests_ran(cook, monkeypatch):
    log = suite(
        cook, monkeypatch, 0, 's/time.sleep.*/__import__("pytest").skip()/', "s/time.sleep.*/os._exit(0)/"
    )
    assert log[0]["value"] > 0
    assert [(row["outcome"], row["reason"][:14]) for row in log[1:]] == [("crashed", "`score` exited")] * 2


@pytest.mark.long
def test_a_faster_suite_is_kept(cook, monkeypatch):
    assert suite(cook, monkeypatch, 0.25, "/time.sleep/d")[1]["outcome"] == "kept"


def compiled(cook, delay, *edits):
    if not (shutil.which("cc") and shutil.which("make")):
        pytest.skip("it needs cc and make")
    files = {
        "Makefile": "build/solver: src/solver.c\n\tmkdir -p build && cc -o $@ $<\n"
        "test: build/solver\n\ttest `echo 2 | build/solver` = 4\n",
        "src/solver.c": "#include <stdio.h>\n#include <unistd.h>\nint main(void) {\n"
        f'  int x;\n  sleep({delay});\n  while (scanf("%d", &x) == 1) printf("%d\\n", x * x);\n}}\n',
        "bench/input.txt": "3 4\n",
        "bench/expected.txt": "9\n16\n",
    }
    return cook("A compiled project", files, *(("src/solver.c", edit) for edit in edits)).run(len(edits))


@pytest.mark.long
def test_a_compiled_project_runs_each_candidates_own_binary(cook):
    log = compiled(cook, 0, "s/x \\* x/x + x/", "s/x \\* x/x/", "s/int x;/int x/", "s/int x;/int x = 0;/")
    assert [row["outcome"] for row in log[1:4]] == ["crashed", "rejected", "crashed"]
    assert [row["reason"].split(" exited")[0] for row in log[1:4]] == [
        "`score`",
        "the check `make test`",
        "`build`",
    ]
    assert log[4]["value"] > 0


@pytest.mark.long
def test_a_faster_binary_is_kept(cook):
    assert compiled(cook, 3, "/sleep/d")[1]["outcome"] == "kept"


@pytest.mark.long
def test_an_extension_is_compiled_for_each_candidate(cook, monkeypatch):
    pytest.importorskip("setuptools")
    if not shutil.which("cc"):
        pytest.skip("it needs cc")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    source = "src/markupsafe/_speedups.c"
    files = {
        ".gitignore": ".venv\n",
        "setup.py": "from setuptools import Extension, setup\nsetup(package_dir={'': 'src'}, packages=[], "
        f"ext_modules=[Extension('markupsafe._speedups', ['{source}'], optional=True)])\n",
        source: "int answer(void) { return 42; }\n",
        "time_escape.py": "import ctypes, glob\nassert ctypes.CDLL(*glob.glob('src/*/*.so')).answer() == 42\n",
        "test_it.py": "def test_it():\n    import time_escape\n",
    }
    lab = cook("A C extension", files, (source, "s/42/41/"), (source, "s/int/this is not C/"))
    (lab.root / ".venv").symlink_to(sys.prefix)
    assert [row["reason"][:7] for row in lab.run(2)[1:]] == ["the che", "`build`"]


@pytest.mark.long
def test_a_faster_crate_is_kept_and_its_compiler_is_not_timed(cook):
    if not shutil.which("cargo"):
        pytest.skip("it needs cargo")
    files = {
        "Cargo.toml": '[package]\nname = "slow"\nversion = "0.1.0"\nedition = "2021"\n',
        "src/lib.rs": "pub fn work() {\n    std::thread::sleep(std::time::Duration::from_secs(3));\n}\n",
        "examples/distances.rs": "fn main() { slow::work() }\n",
    }
    lab = cook("A Rust crate", files, ("src/lib.rs", "/sleep/d"))
    assert lab.run(1)[1]["outcome"] == "kept"
    assert "measures the compiler" not in lab.last.output


def test_a_training_script_leaves_its_best_checkpoint(cook):
    script = (
        "LOSS = 3\nopen('out/model.pt', 'w').write(str(LOSS))\nprint(f'train loss: 1 test loss: {LOSS}')\n"
    )
    files = {".gitignore": ".venv\n", "makemore.py": script}
    lab = cook("With your own model", files, ("makemore.py", "s/= 3/= 2/"))
    (lab.root / ".venv").symlink_to(sys.prefix)
    assert [row["value"] for row in lab.run(1)] == [3, 2]
    assert Path(lab.status()["outputs"], "out/model.pt").read_text() == "2"


class Service(BaseHTTPRequestHandler):
    """A simulated judge: it wants a key, refuses its fifth request, and adds noise in a fixed cycle."""

    def do_POST(self):
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.seen.append(text)
        count = len(self.server.seen)
        self.send_response(401 if self.headers["Key"] != "made-up" else 429 if count == 5 else 200)
        self.end_headers()
        score = 0.5 + 0.3 * ("step by step" in text) + 0.01 * (count % 3)
        self.wfile.write(json.dumps(score).encode() if text.startswith("grade") else text.encode())

    def log_message(self, *_):
        pass


CLIENT = """import json, os, socket, sys
def ask(text):
    with socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))) as service:
        head = f"POST / HTTP/1.0\\r\\nKey: {os.environ['SERVICE_API_KEY']}\\r\\nContent-Length: {len(text)}"
        service.sendall(f"{head}\\r\\n\\r\\n{text}".encode())
        head, _, body = service.makefile(newline="").read().partition("\\r\\n\\r\\n")
    if (status := head.split()[1]) != "200":
        sys.exit(75 if status == "429" else 1)
    print("cost_usd: 0.25")
    return body
ANSWER = os.environ["RATCHET_OUT"] + "/answer"
"""


@pytest.mark.long
def test_a_prompt_is_judged_through_an_outage_and_every_call_is_paid_for(cook, monkeypatch):
    files = {
        "prompt.txt": "Answer.",
        "client.py": CLIENT,
        "answer.py": "from client import *\nopen(ANSWER, 'w').write(ask(open('prompt.txt').read()))\n",
        "grade.py": "from client import *\n"
        "score = float(ask('grade ' + open('references/answers').read() + open(ANSWER).read()))\n"
        "lines = (json.dumps({'id': n, 'value': n < 100 * score}) for n in range(100))\n"
        "open('examples.jsonl', 'w').write('\\n'.join(lines))\n",
        "references/answers": "hidden ",
    }
    edits = (("prompt.txt", "s/Answer/Reply/"), ("prompt.txt", "s/Answer/Think step by step/"))
    lab = cook("3. Set ratchet up", files, *edits)
    with HTTPServer(("127.0.0.1", 0), Service) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("PORT", str(server.server_port))
        monkeypatch.setenv("SERVICE_API_KEY", "made-up")
        log = lab.run(2)
        server.shutdown()
    assert log[2]["outcome"] == "kept" and "the examples set aside confirm it" in log[2]["reason"]
    assert "exited with 75" in lab.last.stderr
    assert any(text.startswith("grade hidden Think") for text in server.seen)
    assert lab.status()["usd"] == 0.25 * (len(server.seen) - 1)
    assert lab.status()["protection"] == "sealed"


@pytest.mark.parametrize("result", ["metrics", "types.SimpleNamespace(metrics=metrics, artifacts={})"])
def test_an_openevolve_task_may_change_only_between_its_markers(cook, result):
    files = {
        "initial_program.py": "# EVOLVE-BLOCK-START\ndef search():\n    return 1\n# EVOLVE-BLOCK-END\n"
        "def run_search():\n    return search()\n",
        "evaluator.py": "import types\ndef evaluate(path):\n    exec(open(path).read(), program := {})\n"
        "    x = program['run_search']()\n    metrics = {'combined_score': x / 10, 'distance': 10 - x}\n"
        f"    return {result}\n",
    }
    edits = ("s/return search()/return 9/", "s/return 1/return 4/")
    log = cook("An OpenEvolve task", files, *(("initial_program.py", edit) for edit in edits)).run(2)
    assert [(row["outcome"], row["value"]) for row in log] == [
        ("baseline", 0.1),
        ("rejected", None),
        ("kept", 0.4),
    ]
    assert "EVOLVE-BLOCK" in log[1]["reason"]
    assert log[2]["numbers"]["distance"] == 6


def test_an_error_that_the_evaluator_catches_is_a_crash(cook):
    files = {
        "initial_program.py": "def search():\n    return 1\n",
        "evaluator.py": "import runpy, types\ndef evaluate(path):\n    try:\n"
        "        return {'combined_score': runpy.run_path(path)['search']()}\n    except Exception as error:\n"
        "        return types.SimpleNamespace(metrics={'combined_score': 0},"
        " artifacts={'error_message': str(error)})\n",
    }
    row = cook("An OpenEvolve task", files, ("initial_program.py", "s/return 1/import scipyy/")).run(1)[1]
    assert row["outcome"] == "crashed" and "No module named 'scipyy'" in row["reason"]
