"""Which numbers the tuner finds, and that an edit changes nothing but them."""

import ast
import codecs
import json
import random
import re
import tomllib

import pytest
import yaml

from ratchet.agents.base import Task
from ratchet.agents.tuner import Tuner
from ratchet.agents.tuner.axis import Axis
from ratchet.agents.tuner.literals import read, write
from ratchet.errors import Exhausted
from ratchet.gates import find_edit_outside_blocks
from ratchet.records import Brief, Edit, File
from tests.workspaces import AgentContext, Workspace


@pytest.fixture
def lay(tmp_path):
    return lambda text, name="a.py": Workspace(
        tmp_path / "workspace", {f"play/{name}": text if isinstance(text, bytes) else text.encode()}
    )


def found(workspace):
    return {constant.name: constant.value for constant in Tuner().constants(workspace)}


def tune(workspace, experiment=1, context=None, **fields):
    task = Task("tuner", Brief(experiment, "", "loss", "minimize", 1.0, 1.0), **fields)
    return Tuner().work(task, workspace, context or AgentContext())


def choices(workspace):
    (constant,) = Tuner().constants(workspace)
    return Axis.of(constant, ()).values()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("BATCH = 2**19\nSLOTS = 1 << 4\nEPS = 10 ** -3", {"BATCH": 2**19, "SLOTS": 16, "EPS": 0.001}),
        ("BETAS = (0.8, 0.95)", {"BETAS[0]": 0.8, "BETAS[1]": 0.95}),
        ("A, B = 3, -0.5", {"A": 3, "B": -0.5}),
        ("@dataclass\nclass C:\n  n: int = 12\n  p: float = field(default=0.1)", {"C.n": 12, "C.p": 0.1}),
        ("C = {'lr': 1e-3, 'name': '7'}", {"C.lr": 0.001}),
        ("p.add_argument('-d', '--depth', default=6, nargs=3)", {"depth": 6}),
        ("opt = Adam(model, lr=0.01)", {"opt.lr": 0.01}),
        ("def f(x, decay=0.5):\n  total = 5\n  total += 3\n  y = x.sum(dim=1)", {"f.decay": 0.5}),
        ("WIDTH = 4 * DEPTH", {"WIDTH's factor": 4}),
        ("LR = 0.1\nlosses[seed] = train(LR, seed)", {"LR": 0.1}),
        ("A = True\nB = '3'\nC = 0x10\nD = 3j\nE = 1e999\n__v__ = 3\n# F = 3", {}),
        ("TIME_BUDGET = 300\nEVAL_TOKENS = 4000\nVOCAB_SIZE = 256", {}),
        ("TIME_BUDGET = 300  # tune: 100..400", {"TIME_BUDGET": 300}),
        ("TABLE = [1, 2, 3, 4, 5, 6, 7, 8, 9]", {}),
        ("A = 3  # tune: off\nB = 4", {"B": 4}),
        ("# tune: off\nA = 3\nB = 4", {"B": 4}),
        ("A = (\n  3,\n  4,\n)  # tune: off", {}),
        ("class C:  # tune: off\n  a = 3\n  b = 4  # tune: 1..8\nD = 5", {"C.b": 4, "D": 5}),
    ],
)
def test_what_is_found_in_python(lay, text, expected):
    assert found(lay(text)) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "o:\n  lr: 0.5 # 9\n  b: [3, 4]\ns: '7'\nd: 2024-01-02\nt: |\n  x: 5\nz: 5 # tune: off\n"),
        ("a.yml", "o: {lr: &r 0.5, b: [3, !!int 4]}\nagain: *r\nz: # tune: off\n  y: 5\n"),
        ("a.toml", 's = """\nx = 5\n"""\nd = 2024-01-02T03:04:05Z\n[o] # 9\nlr = 0.5\nb = [\n3,\n4]\n'),
        ("a.toml", "o = { lr = 0.5, b = [3, 4] }\ns = 'x = 5'\n[z] # tune: off\ny = 5\n"),
        ("a.toml", "t = 07:32:15\nd = [1979-05-27 07:32:45.5-07:30]\no = { lr = 0.5, b = [3, 4] }\n"),
        ("a.json", '{"s": "\\" x: 5", "o": {"lr":0.5, "b": [3, 4]}, "t": true} // 9'),
    ],
)
def test_what_is_found_in_settings_files(lay, name, text):
    assert found(lay(text, name)) == {"o.lr": 0.5, "o.b[0]": 3, "o.b[1]": 4}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "SEED = 42  # tune: 1..99"),
        ("a.py", "dataSeeds = (41, 42)\nm = Forest(random_state=42)"),
        ("a.py", "N = 42\nrng = np.random.default_rng(N)"),
        ("a.py", "N = 42\nM = N + rank\ntorch.manual_seed(M)"),
        ("a.py", "N = 42\nrandom.seed(a=N)"),
        ("a.py", "N = 42\nseed: int = N"),
        ("a.py", "N = 42\ndef f(seed=N): pass"),
        ("a.py", "N = 42\nC = {'seed': N}"),
        ("a.py", "N = 42\nself.seed = N"),
        ("a.py", "class C:\n  n: int = 42\nrandom.Random(c.n)"),
        ("a.py", "p.add_argument('-s', '--seed', default=42)"),
        ("a.py", "p.add_argument('--starting', dest='seed', default=42)"),
        ("a.yaml", "n: &n 42\nseed: *n\n"),
        ("a.yaml", "seeds:\n  data: 42\n"),
        ("a.toml", "[seeds]\ndata = 42\n"),
        ("a.json", '{"run": {"rngSeed": 42}}'),
    ],
)
def test_a_seed_is_never_a_constant(lay, name, text):
    assert found(lay(text, name)) == {}
    innocent = re.sub("(?i)seed|rng|random", "other", text)
    assert 42 in found(lay(innocent, name)).values()


@pytest.mark.parametrize(
    ("text", "low", "high", "kind"),
    [
        ("N = 4  # tune: 1..8", 1, 8, int),
        ("N = 20  # tune: 1..8", 1, 8, int),
        ("N = 500  # tune: 100..1e4", 100, 10_000, int),
        ("N = 2**19  # tune: 2**17..2**20", 2**17, 2**20, int),
        ("X = 1  # tune: 0.0..1.0", 0, 1, float),
        ("X = -1  # tune: -2.5..2.5", -2.5, 2.5, float),
        ("X = 0.0  # why not; tune: 0..0.5", 0, 0.5, float),
        ("MOMENTUM = 0.9", 0, 0.9999, float),
        ("DEPTH = 1", 1, 100, int),
    ],
)
def test_new_values_keep_to_the_range_and_the_type(lay, text, low, high, kind):
    values = choices(lay(text))
    assert len(values) >= 3 and all(low <= value <= high and type(value) is kind for value in values)


def test_every_value_of_a_small_range_can_be_tried(lay):
    assert choices(lay("N = 4  # tune: 1..8")) == [1, 2, 3, 5, 6, 7, 8]


@pytest.mark.parametrize(
    ("value", "like", "text"),
    [
        (2**18, "2 ** 19", "2 ** 18"),
        (32, "1<<4", "1<<5"),
        (20000, "10_000", "20_000"),
        (0.0003, "1e-3", "3e-4"),
        (0.002, "1.0e-3", "2.0e-3"),
        (0.00001, "0.1", "0.00001"),
        (2.0, "1.5", "2.0"),
    ],
)
def test_a_number_is_written_in_the_manner_of_the_old_one(value, like, text):
    assert write(value, like) == text and read(text) == value


def test_evolve_blocks_bound_the_tuner_as_they_bound_the_gate(lay):
    text = '"""Edit after EVOLVE-BLOCK-START."""\nA = 3\n# EVOLVE-BLOCK-START\nB = 4\n# EVOLVE-BLOCK-END\nC = 5\n'
    workspace = lay(text)
    assert found(workspace) == {"B": 4}
    tune(workspace)
    assert workspace.read() != text.encode()
    assert find_edit_outside_blocks((Edit("play/a.py", File(text.encode()), File(workspace.read())),)) is None


def test_tests_lock_files_links_and_fixed_files_are_left_alone(tmp_path):
    names = (
        "play/test_a.py",
        "play/tests/a.py",
        "play/pyproject.toml",
        "play/link.py",
        "score.py",
        "play/a.txt",
    )
    workspace = Workspace(
        tmp_path, dict.fromkeys(names, b"A = 3\n") | {"play/package-lock.json": b'{"a": 3}'}
    )
    (tmp_path / "play/link.py").unlink()
    (tmp_path / "play/link.py").symlink_to("../score.py")
    assert found(workspace) == {}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.py", "A = 3\ndef (", "cannot parse play/a.py.*line 2"),
        ("a.yaml", "a: [3", "cannot parse play/a.yaml"),
        ("a.py", "A = 3  # tune: 8..1", "play/a.py, line 1.*LOW..HIGH"),
        ("a.py", "A = 0.3  # tune: 0,1..0,5", "play/a.py, line 1.*LOW..HIGH"),
        ("a.py", "print(3)", "no numeric constant"),
    ],
)
def test_with_nothing_to_tune_it_names_the_cause(lay, name, text, cause):
    with pytest.raises(Exhausted, match=cause):
        tune(lay(text, name))


def test_bytes_that_are_not_utf8_stay(lay):
    workspace = lay(b"S = 'caf\xe9'; N = 1  # \xff tune: 1..2\r")
    assert tune(workspace).text == "raise N from 1 to 2"
    assert workspace.read() == b"S = 'caf\xe9'; N = 2  # \xff tune: 1..2\r"


NUMBERS = ("3", "64", "1000", "0.5", "0.95", "12.25", "-0.25", "-7", "0.0", "1.0e-3", "2.5e+2")
PROSE = ("plain", "größe 12", "学习率 0.5", "😀 x = 3", "a: 1, [2]")
ENCODINGS = [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (b"", "utf-16-le")]
ENCODINGS += [(codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be")]
LINES = {  # K is a key, @ a number, ~ optional space and $ prose
    "py": ["K~=~@~# $", "K: float = @", 'Kx = "$"; K = @', "K = (~@,\n    @,~)", "K = {'a': @}  # $"],
    "yaml": ["K: ~@ ~# $", 'K: {s: "$", a: @}', "K:\n  - @\n\n  - @ # $", "K: [~@,~@]"],
    "toml": ["K~=~@~# $", 'K = { s = "$", a = @ }', "K = [\n  @, # $\n  @,\n]", '"K".a = @'],
    "json": ['"K"~:~@~,', '"K": {"s": "$", "a":\n@},', '"K": [~@,~@],'],
}
SEEDS = {"py": "seed = 42", "yaml": "seed: 42", "toml": "seed = 42", "json": '"seed": 42}'}


def run_python(text):
    exec(compile(ast.parse(text), "a.py", "exec"), {}, names := {})
    return names


LOADERS = {"py": run_python, "yaml": yaml.safe_load, "toml": tomllib.loads, "json": json.loads}


def leaves(value):
    if isinstance(value, dict | list | tuple):
        return [
            leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)
        ]
    return [value] if isinstance(value, int | float) else []


def template(draw, suffix):
    fill = {"~": lambda: " " * draw.randrange(3), "$": lambda: draw.choice(PROSE)}
    lines = [draw.choice(LINES[suffix]).replace("K", f"k{index}") for index in range(draw.randint(1, 5))]
    text = "{" * (suffix == "json") + "\n".join([*lines, SEEDS[suffix]]) + draw.choice(["", "\n", "\n\n"])
    return re.sub("[~$]", lambda match: fill[match[0]](), text).replace("\n", draw.choice(["\n", "\r\n"]))


@pytest.mark.parametrize("suffix", LINES)
def test_only_the_characters_of_the_numbers_change(lay, suffix):
    """Checked against each format's real parser, on seeded random layouts and encodings."""
    for seed in range(40):
        draw = random.Random(seed)
        frame, (mark, encoding) = template(draw, suffix).split("@"), draw.choice(ENCODINGS)
        old = [draw.choice(NUMBERS + ("2**19", "1 << 4", "10_000") * (suffix == "py")) for _ in frame[1:]]
        before = "".join(part + number for part, number in zip(frame, [*old, ""], strict=True))
        workspace = lay(mark + before.encode(encoding), name := f"my files/größe.{suffix}")
        constants, values = Tuner().constants(workspace), leaves(LOADERS[suffix](before))
        assert [it.value for it in constants] == values[:-1], seed

        wanted = {it.key: [it.value, draw.choice(Axis.of(it, ()).values())] for it in constants}
        moved = tune(workspace, seed, tuner_data={"set": wanted} if seed % 4 else {}).tuner_data["set"]
        assert moved == wanted if seed % 4 else moved, seed

        data = workspace.read(f"play/{name}")
        after = data.removeprefix(mark).decode(encoding)
        assert data.startswith(mark), seed
        new = re.fullmatch(r"(1 << \d+|[-+\d._e*]+)".join(map(re.escape, frame)), after).groups()
        assert [a != b for a, b in zip(old, new, strict=True)] == [it.key in moved for it in constants], seed
        expected = [moved.get(it.key, [it.value])[-1] for it in constants] + [42]
        assert list(map(repr, leaves(LOADERS[suffix](after)))) == list(map(repr, expected)), seed


@pytest.mark.parametrize("suffix", LINES)
def test_a_damaged_file_is_tuned_or_refused_but_never_a_traceback(lay, suffix):
    for seed in range(40):
        draw = random.Random(seed)
        data = bytearray(template(draw, suffix).replace("@", "0.5").encode())
        for _ in range(3):
            data[draw.randrange(len(data))] = draw.choice(b"\0\xff\r\x0c\"'[]{}#:=&*!-.e")
        workspace = lay(bytes(data), f"a.{suffix}")
        try:
            tune(workspace)
        except Exhausted:
            assert workspace.read(f"play/a.{suffix}") == data
        else:
            old, new = (re.sub(rb"[-+\d.e]", b"", it) for it in (data, workspace.read(f"play/a.{suffix}")))
            assert old == new, seed


def spellings(workspace):
    """Every text that the only constant could be given."""
    (constant,) = Tuner().constants(workspace)
    values = [it for it, _ in constant.choices if it != constant.value] or choices(workspace)
    return [constant.spelling(value) for value in values]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.py", "K = 3  # tune: 1..15 step 2", "1 5 7 9 11 13 15"),
        ("a.py", "K = 4  # tune: 1 .. 8, step=3  # why", "1 7"),
        ("a.py", "K = 0.1  # tune: 0.1..0.45 step 0.1 (the share)", "0.2 0.3 0.4"),
        ("a.py", "K = 2**4  # tune: 16..64 step 16", "32 48 64"),
        ("a.py", "K = 32  # tune: 16, 32, 64", "16 64"),
        ("a.py", "K = 5  # tune: [16,2**5]", "16 2**5"),
        ("a.py", 'K = \'relu\'  # tune: "relu", "a,b", "#"', "'a,b' '#'"),
        ("a.py", "f(k=True)  # tune: true, false", "False"),
        ("a.yaml", "k: relu  # tune: relu, gelu", "gelu"),
        ("a.yaml", 'k: "relu"  # tune: relu, gelu', '"gelu"'),
        ("a.yaml", "k: true  # tune: True, False", "false"),
        ("a.yaml", "k: 0.1  # tune: 1e-3, 2**4", "1.0e-3 16"),
        ("a.toml", "k = \"relu\"  # tune: 'relu', 'gelu'", '"gelu"'),
        ("a.toml", "k = false  # tune: True, False", "true"),
    ],
)
def test_steps_and_choices_are_obeyed(lay, name, text, expected):
    assert spellings(lay(text, name)) == expected.split()


def test_a_long_range_keeps_to_its_steps(lay):
    for seed in range(60):
        draw = random.Random(seed)
        low, step = draw.randint(-50, 50), draw.randint(2, 70)
        high = low + step * draw.randint(2, 500) + draw.randrange(step)
        texts = spellings(lay(f"K = {draw.randint(low, high)}  # tune: {low}..{high} step {step}"))
        assert texts and all(int(text) in range(low, high + 1, step) for text in texts), seed


@pytest.mark.parametrize(
    "annotation",
    [
        *("1..15 by 2", "1..15 step", "1..15 step 0", "1..15 step 2 or 3", "1..15; step 2", "1..15 # step 2"),
        *(
            "1..15 (odd only)",
            "1..8, 16",
            "1..8..2",
            "1...8",
            "0..8 log",
            "1..8 log step 2",
            "1..8k",
            "1..8%",
        ),
        *(
            "16 32 64",
            "16, 32, ...",
            "16, 32, big",
            "16, 16",
            "16",
            "1,500, 2,500",
            "0,5",
            '"a", "b"',
            "True, False",
        ),
        "1..8\n# tune: 2..4",
    ],
)
def test_an_annotation_is_never_half_read(lay, annotation):
    found = Tuner().survey(lay(f"# tune: {annotation}\nK = 3\n"))
    assert not found.constants and len(found.problems) == 1


@pytest.mark.parametrize("line", ["K = f()", "K = 'a'", "SEED = 3"])
def test_an_annotation_that_reaches_nothing_is_reported(lay, line):
    (problem,) = Tuner().survey(lay(f"{line}  # tune: 1..8")).problems
    assert "line 1" in problem and "fits no value" in problem
