"""No member of a suite is passed over: it is read, or it is refused by name.

The files in outputs/ are what Go 1.19, Google Benchmark, Catch2 2.13 and hyperfine printed. The JMH table is
written after published ones.
"""

from pathlib import Path

import pytest

from ratchet.reading.listing import offered_numbers
from ratchet.reading.metrics import Ambiguous, MetricReader, Reading, Unreadable

OUTPUTS = Path(__file__).parents[1] / "outputs"
JMH = """\
# Run complete. Total time: 00:00:31

Benchmark                         (size)  Mode  Cnt     Score     Error  Units
Codec.decode                         N/A  avgt    5     2.500 ±   0.125  ns/op
Codec.encode                          10  avgt    5    12.000 ±   1.500  ns/op
Codec.encode:·gc.alloc.rate.norm      10  avgt    5    56.000 ±   0.001   B/op
Codec.encode:·gc.count                10  avgt    5       ≈ 0           counts
Codec.encode                        1000  avgt       1900.250            ns/op
"""
GO = ("Encode", "Prints", "Logs", "Delta", "Sub/small", "Bad")
LONG = "a benchmark with a very long name that has to wrap around"


def read(output, name):
    reader = MetricReader([name], None, "sum" if "*" in name else None)
    reader.feed((output if "\n" in output else (OUTPUTS / output).read_text("utf-8")).encode())
    return reader.read(name)


@pytest.mark.parametrize(
    ("output", "name", "member"),
    [
        ("google-skipped.json", "benchmarks.*.cpu_time", "BM_B"),
        ("google-skipped.json", "BM_B.real_time", "BM_B"),
        ("google-skipped.txt", "*.CPU", "BM_B"),
        ("google-skipped.csv", "*.cpu_time", "BM_B"),
        ("google-failed.txt", "*.Time", "BM_B"),
        ("go-failed.txt", "*.ns/op", "BenchmarkBad"),
        ("go-skipped.txt", "*.ns/op", "BenchmarkBad"),
        ("goos: linux\nBenchmarkA-2 \t 5\t 1 ns/op\nBenchmarkB-2 \tpanic\n", "*.ns/op", "BenchmarkB"),
        ("hyperfine-failed.txt", "*.mean", "bad"),
        ("hyperfine-failed-at-once.txt", "*.mean", "bad"),
        (
            '[{"name": "a", "ms": 5, "status": "ok"}, {"name": "b", "ms": 0, "status": "failed"}]\n',
            "*.ms",
            "b",
        ),
        ('[{"name": "a", "ms": 5, "error": null}, {"name": "b", "ms": 0, "error": "boom"}]\n', "*.ms", "b"),
        (
            "[{'name': 'a', 'ms': 5, 'success': True}, {'name': 'b', 'ms': 0, 'success': False}]\n",
            "*.ms",
            "b",
        ),
        ("| name | ms | status |\n|---|---|---|\n| a | 5 | ok |\n| b | 0.1 | FAILED |\n", "*.ms", "b"),
        ("name   ms   runs\n------\na   1   3\nb   OOM\nc   2   3\n", "*.ms", "b"),
        ("hyperfine-failed.json", "results.*.mean", "bad"),
        ("catch2-failed.txt", "*.mean", "fib 20"),
        ("# Benchmark: demo.Codec.parse\nIteration   1: <failure>\n" + JMH, "*.Score", "Codec.parse"),
        ("name   ms   runs\n------\na   1   3\nb   timed out\nc   2   3\n", "*.ms", "b"),
        ("name,ms,runs\na,1,3\nb,,\nc,2,3\n", "*.ms", "b"),
    ],
    ids=lambda text: text[:24],
)
def test_a_member_that_failed_is_refused_by_name(output, name, member):
    with pytest.raises(Unreadable, match=rf"{member}\.\S+ is `failed`"):
        read(output, name)


@pytest.mark.parametrize(
    ("output", "name", "members"),
    [
        (
            "google-labelled.txt",
            "*.CPU",
            {"BM_A": 228, "BM_B": 16.8, "BM_C": 13.4, "BM_D/8": 53.6, "BM_D/64": 310, "BM_E": 13.5},
        ),
        ("catch2.txt", "*.mean", {"fib 10": 507.978, LONG: 6476.7, "fib 20": 52503.4, "small": 18.8101}),
        (
            "catch2-no-analysis.txt",
            "*.mean",
            {"fib 10": 370.455, LONG: 4055.38, "fib 20": 54001.9, "small": 29.597},
        ),
        (JMH, "*.Score", {"Codec.decode": 2.5, "Codec.encode/10": 12, "Codec.encode/1000": 1900.25}),
        (
            "[info] " + JMH.replace("\n", "\n[info] "),
            "*encode*.Score",
            {"Codec.encode/10": 12, "Codec.encode/1000": 1900.25},
        ),
        ("t_1 mean: 1 ms\nb mean: 2 ms\n", "* mean", {"t_1 mean": 1, "b mean": 2}),
        (
            "name   ms   runs\n------\na   1   3\nloading b\nwarning: slow\nb   9   3\n",
            "*.ms",
            {"a": 1, "b": 9},
        ),
        ("| name | ms |\n|---|---|\n| a | 1 |\nloading b\n| b | 9 |\n", "*.ms", {"a": 1, "b": 9}),
        ("name,ms\na,1\nloading b\nb,9\ndone\n", "*.ms", {"a": 1, "b": 9}),
        (
            '[{"name": "a", "score": 1}, {"name": "b", "score": 0, "status": "failed"}]\n',
            "*.score",
            {"a": 1, "b": 0},
        ),
        ("name  ms\n------\na   1\nb   9\nMemory in MB\npeak   100\n", "*.ms", {"a": 1, "b": 9}),
        ("name  ms\n------\na   1\nRunning b...\nb   9\n", "*.ms", {"a": 1, "b": 9}),
        (
            "| case | expects | ms |\n|---|---|---|\n| a | ok | 1 |\n| b | error | 9 |\n",
            "*.ms",
            {"a": 1, "b": 9},
        ),
        ('{"a": {"passed": false, "ms": 1}, "b": {"error": "±0.5", "ms": 9}}\n', "*.ms", {"a": 1, "b": 9}),
        (
            "a time: 1 cpu time: 5\nb time: 2 cpu time: 6\n",
            "* time",
            {"a time": 1, "b time": 2, "cpu time": 6},
        ),
    ],
    ids=range(15),
)
def test_every_member_is_read(output, name, members):
    assert read(output, name).members == members


@pytest.mark.parametrize(
    ("output", "name", "value", "unit"),
    [
        ("google-skipped.txt", "BM_E.CPU", 15.6, "ns"),
        ("google-skipped.csv", "BM_E.cpu_time", 13.93, "ns"),
        ("go-printing.txt", "BenchmarkPrints", 867.4, "ns/op"),
        ("go-printing.txt", "BenchmarkSub/small", 769.2, "ns/op"),
        ("go-printing.txt", "delta/op", -2.5, "delta/op"),
        ("go-printing-twice.txt", "BenchmarkPrints", 481.15, "ns/op"),
        ("hyperfine-failed.txt", "good", 23.3, "ms"),
        ("catch2.txt", "fib 20", 52.5034, "us"),
        ("catch2.txt", "fib 10.std dev", 116.482, "ns"),
        (JMH, "Codec.decode", 2.5, "ns/op"),
        (JMH, "Codec.encode/10.gc.alloc.rate.norm", 56, "B/op"),
    ],
    ids=range(11),
)
def test_one_benchmark_is_read_whatever_the_others_do(output, name, value, unit):
    assert read(output, name) == Reading(value, unit)


@pytest.mark.parametrize("file", ["go-printing-twice.txt", "go-verbose.txt"])
def test_go_benchmarks_that_print_are_members(file):
    assert list(read(file, "*.ns/op").members) == [f"Benchmark{name}" for name in GO]


def test_one_name_in_two_go_packages_is_two_members():
    members = read("go-printing.txt", "*.ns/op").members
    assert [members[f"example.com/m/{each}.BenchmarkEncode"] for each in "ab"] == [463.7, 706.4]
    assert len(members) == len(GO) + 1


def test_no_count_of_catch2_is_offered():
    assert {
        each.unit for each in offered_numbers((OUTPUTS / "catch2.txt").read_text()) if "." in each.name[3:]
    } <= {"ns", "us"}
    with pytest.raises(Ambiguous):
        read("catch2.txt", "std dev")


@pytest.mark.parametrize(
    "labels",
    [
        *(("a", "b"), ("t_1", "t_2"), ("[a]", "[b]"), ("a:", "b:"), ("big one", "small one")),
        *(("a: min=0", "b: min=7"), ("a  min: 0 ", "b  min: 7 "), ("a (n=9)", "b (n=9)"), ("a -", "b -")),
        *(("j::a", "j::b"), ("INFO a", "INFO b"), ("size 10", "size 99"), ("a big file", "a small file")),
    ],
)
def test_a_word_that_several_lines_give_to_different_things_is_refused(labels):
    output = "".join(f"{label} mean: {n}\n" for n, label in enumerate(labels, 1))
    with pytest.raises(Ambiguous, match="could be") as refusal:
        read(output, "mean")
    _, first, second, suite, _ = str(refusal.value).split("`")[1::2]
    assert [read(output, name).value for name in (first, second, suite)] == [1, 2, 3]


@pytest.mark.parametrize(
    "output",
    [
        "a mean: 1\na mean: 2\n",
        "a mean: 1\nb mean: 1\nmean: 2\n",
        "first mean: 1\nfinal mean: 2\n",
        "epoch1 mean: 1\nepoch2 mean: 2\n",
        "step 1 mean: 1\nstep 2 mean: 2\n",
        "DEBUG mean: 1\n[INFO] mean: 2\n",
        "warm min: 0 mean: 1\ndone seconds: 3 mean: 2\n",
        *(
            f"{a} mean: 1\n{b} mean: 2\n"
            for a, b in (("Eval (step 1):", "Eval (step 2):"), ("Epoch (1/2)", "Epoch (2/2)"))
        ),
        "Evaluation (12.1s) mean: 1\nEvaluation (12.3s) mean: 2\n",
        "[INFO] [train.py] mean: 1\n[INFO] [main.py] mean: 2\n",
        "saved step=1 mean=1\neval step=2 mean=2\n",
        "epoch,mean\n1,1\n2,2\nconfusion matrix\n50,3\n4,43\n",
        "saved the model mean: 1\nb mean: 2\n",
        "INFO step 1 mean: 1\nINFO step 2 mean: 2\n",
    ],
)
def test_the_last_value_of_one_thing_counts(output):
    assert read(output, "mean").value == 2
