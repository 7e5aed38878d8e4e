"""`init --task` tests what a scripted model writes, and `init` alone proposes what to compare."""

import tomllib

import pytest

from tests.model_server import ModelServer, call, text

LIB = """\
def score(text):
    total = 0
    for character in text:
        if character == "a":
            total += 3
        elif character > "m":
            total = total * 2 % 1009
        else:
            total = total + 1
    return total
"""
START = "import os, random, sys\nsys.path.insert(0, '.')\nimport lib\nr = random.Random(os.environ['RATCHET_SEED'])\n"
TEXT = "''.join(r.choices('abcmnz', k={}))"
MISSES = START + f"lib.score('ab')\nlen({TEXT.format(900000)})\n"
HITS = START + f"lib.score({TEXT.format(1000)} * 1500)\n"
OBSERVES = START + f"for n in range(50):\n    print(text := {TEXT.format('n')})\n    print(lib.score(text))\n"
STEPS = """\
editable = ["lib.py"]
hot = ["lib.py"]
run = '"$RATCHET_PYTHON" prepare/bench.py'
observe = '"$RATCHET_PYTHON" prepare/observe.py'
"""


@pytest.fixture
def bare(lab):
    lab.git("rm", "-rqf", ".")
    lab.commit({"lib.py": LIB})
    return lab


def write(name, content):
    return call("edit", path=f"prepare/{name}", old="", new=content)


@pytest.mark.long
def test_a_benchmark_that_misses_the_code_and_an_observer_of_a_constant_go_back(bare, monkeypatch, tmp_path):
    first = write("bench.py", MISSES) + write("observe.py", "print('ok')\n") + write("steps.toml", STEPS)
    second = call("edit", path="prepare/bench.py", old=MISSES, new=HITS)
    second += call("edit", path="prepare/observe.py", old="print('ok')\n", new=OBSERVES)
    with ModelServer([first, text("Done."), second, text("Mended.")]) as server:
        for name, value in server.environment(tmp_path).items():
            if name.startswith("ANTHROPIC"):
                monkeypatch.setenv(name, value)
        said = bare.ratchet("init", "--task", "make score faster").output
    sent_back = str(server.requests[2].body)
    assert "hardly shows" in sent_back
    assert "prints the same on every seed" in sent_back
    assert "The comparison catches" in said
    assert "print(lib.score(text))" in said
    assert (bare.root / "prepare/bench.py").read_text() == HITS
    table = tomllib.loads((bare.root / "ratchet.toml").read_text())
    assert table["behaviour"] == {"observe": tomllib.loads(STEPS)["observe"], "calls": ["lib:score"]}
    assert "make score faster" in (bare.root / "program.md").read_text()
    bare.commit({})
    bare.configure(
        **table | {"evaluate": table["evaluate"] | {"score": None}, "agent": {"command": "echo >> lib.py"}}
    )
    assert "The comparison catches" in bare.ratchet("doctor").output


def test_work_that_never_passes_leaves_the_checkout_as_it_was(bare):
    said = bare.ratchet("init", "--task", "faster", "--agent-command", "echo x >> lib.py", code=1).output
    assert said.count("There is no prepare/steps.toml") == 4
    assert bare.git("status", "--porcelain", "--ignored") == ""


def test_a_task_needs_words_and_a_model(bare):
    assert "Say what is to be improved" in bare.ratchet("init", "--task", " ", code=2).output
    assert "needs a model" in bare.ratchet("init", "--task", "faster", code=2).output


@pytest.mark.parametrize(
    ("editable", "run", "behaviour", "note"),
    [
        (
            "lib.py",
            '"$RATCHET_PYTHON" -c "import lib; lib.score(\'ab\')"',
            {"calls": ["lib:score"]},
            "calls to score",
        ),
        ("say.sh", "sh say.sh", None, "must print and write what the base does (1 line)"),
        ("say.sh", "sh say.sh > /dev/null", {"observe": "sh say.sh"}, "`behaviour.observe` runs `sh say.sh`"),
        ("say.sh", "x=$(sh say.sh)", None, "doing nothing would win"),
    ],
)
def test_init_sets_up_what_can_be_compared(bare, editable, run, behaviour, note):
    bare.commit({"say.sh": "echo hello\n"})
    flags = ("--editable", editable, "--run", run, "--metric", "wall_seconds", "--goal", "minimize")
    assert note in bare.ratchet("init", *flags).output
    assert tomllib.loads((bare.root / "ratchet.toml").read_text()).get("behaviour") == behaviour
