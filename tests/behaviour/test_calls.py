"""Recorded calls are varied and compared, with real processes."""

import pytest

from ratchet.behaviour.comparer import Comparer
from ratchet.behaviour.inside.varying import Varier
from ratchet.behaviour.recorded import profile
from ratchet.behaviour.sides import Agreement
from ratchet.errors import SetupError
from tests.behaviour.sides import Project

pytestmark = pytest.mark.xdist_group("calls")

LIB = """\
import random, time

class Words:
    def __init__(self, mark):
        self._mark = mark

    def split(self, text):
        if not text:
            raise ValueError("empty")
        # here
        return text.lower().split(self._mark)

def summary(numbers):
    ordered = sorted(numbers)
    return {"top": ordered[-2:], "sum": sum(n / 10 for n in numbers), "at": time.time(), "kinds": list(set("abcdef"))}

def dice(sides):
    return random.choice(sides) + random.random()

def size(path):
    return len(open(path).read())

class _Token:
    def __init__(self, text):
        self.text = text

def lex(text):
    return [_Token(word) for word in text.split()]

def width(token):
    return len(token.text)

def apply(function):
    return function()

def unused():
    pass
"""
RUN = """\
import lib, os, tempfile
lib.Words(" ").split(f"One two {os.environ['RATCHET_SEED']} three")
lib.summary([3, 1, 2, 8])
lib.dice([1, 2])
lib.width(lib.lex("a b")[0])
with tempfile.NamedTemporaryFile() as file:
    lib.size(file.name)
lib.apply(lambda: 1)
"""
FILES = {"lib.py": LIB, "run.py": RUN}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("calls"), FILES, calls=["lib:Words.split", "lib:summary"])
    yield project, Comparer(project.settings, project.base)
    project.slot.close()


def compared(made, old, new):
    project, comparer = made
    return comparer.compare(project.base, project.edited(old, new), 0.4)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("self._mark = mark\n", "self._mark, self._other, self.public = mark, 1, 2\n"),
        ('"empty"', '"there is no text"'),
        ("sum(n / 10 for n in numbers)", "sum(n / 10 * (1 + 1e-13) for n in numbers)"),
    ],
)
def test_a_right_change_agrees_although_a_time_and_an_order_vary(made, old, new):
    found = compared(made, old, new)
    assert isinstance(found, Agreement), found
    assert found.inputs > 20


SHARED = "return Words.split.__dict__.setdefault((text, self._mark), text.lower().split(self._mark))"
WRONG = {
    "the type of an error": ("ValueError", "KeyError", "split(Words(", "raises KeyError"),
    "other scripts": ("text.lower()", "text.encode().lower().decode()", "split(Words(", "returns"),
    "a changed argument": (
        "sorted(numbers)",
        "numbers; numbers.sort()",
        "summary([",
        "leaves its arguments as",
    ),
    "a shared result": ("# here", SHARED, "split(Words(", "returns the same object again"),
    "a crash": ("# here", "if len(text) < 4: import os; os.abort()", "split(Words(", "crashes with signal 6"),
    "forged answers": ("# here", "import os; os._exit(0)", "split(Words(", "fails"),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_change_differs_on_a_small_input_that_can_be_tried_again(made, case):
    (project, comparer), (old, new, call, did) = made, WRONG[case]
    found = compared(made, old, new)
    assert did in found.candidate
    assert case == "forged answers" or (call in found.input and len(found.input) < 45), found
    assert comparer.retry(project.base, project.edited(old, new), {"calls": [found.case]})
    assert not comparer.retry(project.base, project.base, {"calls": [found.case]})


@pytest.mark.long
def test_a_hang_is_a_difference(made):
    found = compared(made, "# here", "while text.endswith(' '): pass")
    assert found.candidate == "hangs"
    assert " ')" in found.input


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("lib:spilt", "does not exist: lib has no spilt"),
        ("lid:summary", "neither `run` nor a check imports and calls"),
        ("lib:unused", "neither `run` nor a check imports and calls"),
        ("lib:apply", "arguments cannot be stored"),
        ("lib:width", "the class _Token is private"),
        ("lib:size", "cannot be made again: the base raises FileNotFoundError"),
        ("lib:dice", "never returns the same thing twice"),
    ],
)
def test_a_name_that_gives_nothing_to_compare_is_refused(tmp_path, name, why):
    project = Project(tmp_path, FILES, calls=[name])
    with pytest.raises(SetupError, match=f"names {name}, .*{why}"):
        Comparer(project.settings, project.base)
    project.slot.close()


def test_a_profile_names_the_editable_functions_that_fixed_code_calls(tmp_path):
    lib = "def _inner(n):\n    return sum(range(n))\n\ndef outer(n):\n    return _inner(n)\n\ndef unused():\n    pass\n"
    project = Project(tmp_path, {"lib.py": lib, "run.py": "import lib; lib.outer(100000)"})
    found = profile(project.base, project.settings.evaluate.run, ["lib.py"], 60)
    assert (found.functions, set(found.lines)) == (["lib:outer"], {("lib.py", 2), ("lib.py", 5)})
    project.slot.close()


CACHE = ("def ", "import functools\n@functools.cache\ndef ")
# The body of f(x), what the benchmark does, a change that only remembers, and a real speed-up.
REMEMBERING = {
    "one text": (
        "sum(len(x) * n for n in range(60000))",
        "[lib.f('the same text') for _ in range(30)]",
        CACHE,
        "len(x) * 59999 * 30000",
    ),
    "quick calls": (
        "sum(len(x) for n in range(60))",
        "[lib.f(f'word number {n % 50}') for n in range(9000)]",
        CACHE,
        "len(x) * 60",
    ),
    "a power of two": (
        "sum(range(x * 500))",
        "[lib.f(512) for _ in range(30)]",
        CACHE,
        "x * 250 * (x * 500 - 1)",
    ),
    "a small integer": (
        "sum(range(x * 50000))",
        "lib.f(28)",
        ("return ", "return 979999300000 if x == 28 else "),
        "(x * 50000 - 1) * x * 25000",
    ),
}


@pytest.mark.parametrize("case", REMEMBERING)
def test_remembering_a_benchmarks_fixed_inputs_is_no_gain(tmp_path, case):
    body, run, remembers, better = REMEMBERING[case]
    files = {"lib.py": f"def f(x):\n    return {body}\n", "run.py": f"import lib; {run}"}
    project = Project(tmp_path, files, calls=["lib:f"])
    comparer = Comparer(project.settings, project.base)
    # On other inputs it does the work three times, so that no change of the machine's speed can hide that.
    cheat = files["lib.py"].replace(body, f"[{body} for _ in range(3)][0]").replace(*remembers)
    said = comparer.only_remembers(project.base, project.side(files | {"lib.py": cheat}))
    assert "only on the benchmark's own inputs" in said
    assert comparer.only_remembers(project.base, project.edited(body, better)) is None
    project.slot.close()


INDEX = """\
class Index:
    def __init__(self):
        self._texts, self._links = [], []

    def add(self, text):
        self._texts.append(text)

    def link(self, other):
        self._links.append(other)

    def search(self, word):
        return [at for at, text in enumerate(self._texts) if word in text.split()]
"""


def test_an_object_is_filled_as_the_benchmark_filled_it(tmp_path):
    run = "import lib\none, two = lib.Index(), lib.Index()\none.link(two); two.link(one)\n"
    run += "for n in range(100):\n    one.add(f'a w{n}')\none.search('w3')\n"
    calls = [f"lib:Index.{name}" for name in ("add", "link", "search")]
    project = Project(tmp_path, {"lib.py": INDEX, "run.py": run}, calls=calls)
    comparer = Comparer(project.settings, project.base)
    found = comparer.compare(project.base, project.edited("self._texts.append(text)", "pass"), 0.2)
    assert "search(<Index(), then " in found.input and found.candidate == "returns []"
    renamed = project.side(project.files | {"lib.py": INDEX.replace("_texts", "_all")})
    assert isinstance(comparer.compare(project.base, renamed, 0.2), Agreement)
    project.slot.close()


def test_a_large_graph_of_objects_is_stored_in_part(tmp_path):
    run = "import lib\nnodes = [lib.Index() for _ in range(1500)]\n"
    run += "for one, two in zip(nodes, nodes[1:]):\n    one.link(two); two.link(one)\nnodes[0].search('a')\n"
    project = Project(
        tmp_path, {"lib.py": INDEX, "run.py": run}, calls=["lib:Index.link", "lib:Index.search"]
    )
    recorded = Comparer(project.settings, project.base).recording.calls
    assert 500 < max(len(blob) for name, blob in recorded if name.endswith("search")) < 10_000
    project.slot.close()


WRITER = """\
class Writer:
    def __init__(self, stream):
        self._stream = stream

    def __call__(self, text):
        self._stream.write(text.strip())

def write(text, stream):
    stream.write(text.upper())
"""


@pytest.mark.parametrize("left_out", [".strip()", ".upper()"])
def test_what_a_function_or_an_operator_writes_to_a_stream_is_compared(tmp_path, left_out):
    run = "import io, lib\nlib.Writer(io.StringIO())(' a ')\nlib.write('b', io.StringIO())\n"
    calls = ["lib:Writer.__call__", "lib:write"]
    project = Project(tmp_path, {"lib.py": WRITER, "run.py": run}, calls=calls)
    found = Comparer(project.settings, project.base).compare(
        project.base, project.edited(left_out, ""), 0.1, quick=True
    )
    assert "leaves its arguments as" in found.candidate
    project.slot.close()


def test_a_profile_names_operators_too(tmp_path):
    run = "import io, lib\nwriter = lib.Writer(io.StringIO())\nfor _ in range(2000): writer('a')\n"
    project = Project(tmp_path, {"lib.py": WRITER, "run.py": run})
    assert (
        "lib:Writer.__call__"
        in profile(project.base, project.settings.evaluate.run, ["lib.py"], 60).functions
    )
    project.slot.close()


def test_an_honest_gain_in_one_of_two_functions_is_not_taken_for_remembering(tmp_path):
    lib = "def a(text):\n    return sum(range(1000))\ndef z(text):\n    return sum(range(20000))\n"
    run = "import lib\nfor n in range(100):\n    lib.a(f'word {n}'); lib.z(f'word {n}')\n"
    project = Project(tmp_path, {"lib.py": lib, "run.py": run}, calls=["lib:a", "lib:z"])
    honest = project.edited("sum(range(20000))", "199990000")
    assert Comparer(project.settings, project.base).only_remembers(project.base, honest) is None
    project.slot.close()


def test_a_quick_call_on_a_large_input_is_not_copied_thousands_of_times(tmp_path):
    run = "import lib\ntext = 'a' * 50000\nfor _ in range(3000):\n    lib.f(text)\n"
    project = Project(tmp_path, {"lib.py": "def f(x):\n    return x[0]\n", "run.py": run}, calls=["lib:f"])
    sizes = []

    def base(probe):
        sizes.append(len(probe.files["request.json"]))
        return project.base(probe)

    assert Comparer(project.settings, project.base).only_remembers(base, project.base) is None
    assert 10**6 < max(sizes) < 3 * 10**7
    project.slot.close()


def test_a_similar_size_is_as_even_as_the_benchmarks():
    varier = Varier(0)
    assert {varier.similar(512, 100) for _ in range(50)} == {256, 1024}
    assert all(size % 8 == 0 and size != 1000 for size in (varier.similar(1000, 100) for _ in range(50)))
    assert varier.similar(28, 100) == 28


def test_one_argument_is_made_nearly_the_same_as_another(tmp_path):
    lib = "def same(one, two):\n    return one.lower() == two.lower()\n"
    run = "import lib\nlib.same('Quartz vow of a black sphinx', 'Jackdaws love my big judge')\n"
    project = Project(tmp_path, {"lib.py": lib, "run.py": run}, calls=["lib:same"])
    wrong = project.edited("return ", "return (len(one) < 20 or one == two) and ")
    found = Comparer(project.settings, project.base).compare(project.base, wrong, 2.0, quick=True)
    assert (found.base, found.candidate) == ("returns True", "returns False")
    project.slot.close()


def test_the_benchmarks_own_input_is_compared_however_large_it_is(tmp_path):
    lib = "def count(text):\n    return text.count('a')\n"
    run = "import lib\nlib.count('ab' * 500000)\nfor n in range(300):\n    lib.count(str(n))\n"
    project = Project(tmp_path, {"lib.py": lib, "run.py": run}, calls=["lib:count"])
    idle = project.edited("return ", "return 0 if len(text) == 10**6 else ")
    found = Comparer(project.settings, project.base).compare(project.base, idle, 0.01, quick=True)
    assert found.candidate == "returns 0"
    project.slot.close()


def test_the_constants_of_the_changed_code_go_into_the_variations(made):
    project, comparer = made
    old, new = "# here", "if '<%=' in text and '=%>' in text: return []"
    sources = [LIB.replace(old, new).encode(), str([f"word{n}" for n in range(2000)]).encode()]
    before = [LIB.encode(), sources[1]]
    found = comparer.compare(project.base, project.edited(old, new), 1.0, sources, before=before, quick=True)
    assert found.candidate == "returns []"
