"""Which code, and which of the evidence, goes into a prompt."""

import email
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ratchet import profiles
from ratchet.records import ExperimentSummary, Outcome, is_undecided
from ratchet.team import answers, memory
from ratchet.team.code import CODE_LIMIT, Leads, benchmark_source, editable_code
from ratchet.team.outline import definitions
from tests.lab import MODEL

BENCH = """import email, email.policy
text = "".join(f"To: Person {n} <p{n}@example.org>\\nSubject: =?utf-8?q?caf=C3=A9?= {n}\\n" for n in range(9))
for _ in range(20):
    message = email.message_from_string(text + "\\n" + "body\\n" * 300, policy=email.policy.default)
    message.as_string(), message.values()
"""
# The clock ticks once at each call and return, so that the order of the rows does not depend on the machine's load.
PROFILE = """import cProfile, email.policy, email.parser, email.generator, itertools, sys
profile = cProfile.Profile(itertools.count().__next__, 0.001)
profile.run(compile(open("bench.py").read(), "bench.py", "exec")).print_stats(sys.argv[1])
"""


def leads(profile="", words="", kept=(), changing=()):
    return Leads(changing, profiles.places(profile), words, kept, "")


@pytest.fixture
def library(tmp_path):
    """The standard library's email package, which has about 30 files and is four times too large to show."""
    shutil.copytree(Path(email.__file__).parent, tmp_path / "email", ignore=shutil.ignore_patterns("*.pyc"))
    return sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.py"))


@pytest.mark.parametrize("order", ["tottime", "filename"])
def test_a_profile_puts_the_hottest_functions_of_a_real_library_into_the_prompt(tmp_path, library, order):
    (tmp_path / "bench.py").write_text(BENCH)
    command = [sys.executable, "-c", PROFILE, order]
    profile = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    hottest = {}
    rows = re.findall(r"(?m)^ *[\d/]+ +([\d.]+) .* (\w+\.py):(\d+)\((\w+)\)$", profile)
    for _, file, line, name in sorted(rows, key=lambda row: -float(row[0])):
        if f"email/{file}" in library and file != "__init__.py":
            text = "\n".join((tmp_path / "email" / file).read_text().split("\n")[int(line) - 1 :][:3])
            if f"def {name}(" in text:
                hottest.setdefault(file, text)
    code = editable_code(tmp_path, library, leads(profile))
    assert len(library) >= 20 and len(hottest) >= 5 and len(code) <= CODE_LIMIT
    for file, start_of_function in list(hottest.items())[:5]:
        assert f"### email/{file}" in code and start_of_function.rstrip() in code
    assert "email/mime/audio.py (" in code.partition("### Not shown")[2]
    assert max(rows, key=lambda row: float(row[0]))[0] in profiles.top(profile)
    # The function that takes the most in all is shown too, though it takes little by itself.
    whole = re.findall(r"(?m)^ *[\d/]+ +[\d.]+ +[\d.]+ +([\d.]+) .* (\w+\.py:\d+\(\w+\))$", profile)
    most = max(float(seconds) for seconds, _ in whole)
    assert any(place in profiles.top(profile) for seconds, place in whole if float(seconds) == most)


def test_without_a_profile_the_method_and_the_keeps_choose(tmp_path, library):
    code = editable_code(tmp_path, library, leads(words="Speed up utils.py.", kept=["email/quoprimime.py"]))
    assert re.findall(r"(?m)^### (\S+)$", code)[:2] == ["email/utils.py", "email/quoprimime.py"]
    assert (tmp_path / "email/quoprimime.py").read_text().strip() in code and len(code) <= CODE_LIMIT


def test_a_file_too_large_to_show_gives_the_definition_that_the_method_names(tmp_path, library):
    name = "email/_header_value_parser.py"
    code = editable_code(tmp_path, [name], leads(words="Speed up parse_mime_parameters."))
    text = (tmp_path / name).read_text()
    assert text[text.index("def parse_mime_parameters") : text.index("def _find_mime")].strip() in code


SOURCES = {
    "a.c": "/* about */\nstatic int\nhot(int n)\n{\n  if (n) {\n    go();\n  }\n#if X\nout:\n  return n;\n}\n",
    "a.rs": "#[inline]\npub(crate) fn hot<T>(\n    n: T,\n) -> T {\n    n\n}\n",
    "a.go": "func (s *Set) hot(n int) int {\n\treturn n\n}\n",
    "a.js": "export const hot = async (n) => {\n  return n;\n};\n",
    "a.java": "  public static List<Integer> hot(int n) throws Error {\n    return n;\n  }\n",
    "a.rb": "def hot(n)\n  n\nend\n",
    "a.py": '@cache\ndef hot(n):\n    return """\nat the margin\n"""\n',
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_definition_is_found_whole(name):
    (found,) = definitions(name, f"x = call(1);\n\n{SOURCES[name]}\ny = 2;\n")
    assert (found.name, found.last) == ("hot", 2 + SOURCES[name].count("\n"))
    assert found.first == 3


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("a.c", "    61.20%  bench    bench    [.] hot"),
        ("a.c", " 61.20      0.52     0.52  1000000     0.00     0.00  hot"),
        ("a.c", "1,200,000 (61.2%)  /build/src/a.c:hot [/build/bench]"),
        ("a.rs", "    61.20%  bench    bench    [.] library::set::hot"),
        ("a.go", "     520ms 61.20% 61.20%      520ms 61.20%  example.org/set.(*Set).hot"),
        ("a.js", "    520   61.2%   63.0%  JS: *hot /build/src/a.js:20001:19"),
        ("a.py", " 61.00%  61.00%   0.520s   0.520s   hot (src/a.py:20003)"),
    ],
)
def test_other_profilers_point_to_their_function(tmp_path, name, line):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / name).write_text("filler = 1;\n" * 20_000 + SOURCES[name])
    assert SOURCES[name].strip() in editable_code(tmp_path, [f"src/{name}"], leads(line))


def test_the_benchmark_is_shown_with_what_it_imports(tmp_path):
    files = {
        "bench/run.py": "import inputs, lib\n",
        "bench/inputs.py": "SIZE = 3\n",
        "lib.py": "",
        "other.py": "1",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    for command in ("python ./bench/run.py /etc/passwd ../x", "python -m bench.run"):
        assert list(benchmark_source(tmp_path, command, ["lib.py"])) == ["bench/run.py", "bench/inputs.py"]


def test_an_attempts_line_has_its_files_and_the_numbers_that_moved(lab):
    lab.commit(
        {"prepare/run.sh": f'. ./{MODEL}\necho "size: $((B + 10))\nsame: 4"; echo $A > "$RATCHET_OUT/loss"'}
    )
    lab.script("put B 30; put A 120")
    lab.run(2)
    prompt = lab.json("show", 2, "--trace")["turns"][0]["prompt"]
    line = next(line for line in prompt.split("\n") if line.startswith("#1 discarded"))
    assert f"(in {MODEL}; " in line and "size 10 -> 40" in line and "same" not in line
    assert "## #0: the end of the best's log" in prompt and "## #1: the end of the last log" in prompt
    assert "run: sh prepare/run.sh" in prompt and "### prepare/run.sh" in prompt and "score.sh" not in prompt


@pytest.mark.parametrize(
    ("gain", "error", "undecided"),
    [(1, 2, True), (-1, 2, True), (-5, 2, False), (0, 0, False), (None, None, False)],
)
def test_only_a_clear_loss_is_a_dead_end(gain, error, undecided):
    assert is_undecided(Outcome.DISCARDED, gain, error) == undecided


def test_the_memory_never_has_noise_as_a_dead_end():
    attempts = (
        ExperimentSummary(1, Outcome.DISCARDED, "add dropout to the hidden layer", undecided=True),
        ExperimentSummary(2, Outcome.DISCARDED, "use a second layer"),
        ExperimentSummary(3, Outcome.DISCARDED, "add weight decay", undecided=True),
    )
    said = ["dropout fails (#1)", "more depth (#2)", "weight decay", "regularising and depth (#1, #2)"]
    text = memory.render(answers.MemoryNotes(goal="g", dead_ends=said), [], [], attempts)
    dead_ends, undecided = text.partition("## Dead ends")[2].split("## Undecided")
    assert re.findall("- (.*)", dead_ends) == [said[1], said[3]]
    assert re.findall("- (.*)", undecided) == [said[0], said[2]]


@pytest.mark.parametrize("place", ["hot.py:2(inner)", "hot.py:3(<genexpr>)"])
def test_a_hot_closure_points_to_the_function_around_it(tmp_path, library, place):
    source = (
        "def outer(rows):\n    def inner():\n        return sum(row for row in rows)\n    return inner()\n"
    )
    (tmp_path / "hot.py").write_text(source)
    profile = f"9 0.9 0.1 0.9 0.1 {place}\n9 0.1 0.1 0.1 0.1 email/utils.py:60(formataddr)"
    assert source.strip() in editable_code(tmp_path, [*library, "hot.py"], leads(profile))
