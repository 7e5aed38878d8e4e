"""What a command prints is compared apart from readings, and from what varies between runs of the base."""

import io
import json
import random

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratchet.behaviour.printed import Expected
from ratchet.config import Metric

METRIC = Metric(name="score", goal="minimize")


def expected(*runs, tolerance=1e-9, metric=METRIC):
    return Expected([run if isinstance(run, bytes) else run.encode() for run in runs], metric, tolerance)


def npy(*values):
    numpy.save(file := io.BytesIO(), numpy.array(values))
    return file.getvalue()


# The base's runs, an output that agrees with them, and one that does not.
CASES = {
    "a result beside a time": (["found 12 in 0.5 s"] * 2, "found 12 in 3 ms", "found 13 in 0.5 s"),
    "the metric": (["score: 5\nsum: 7"] * 2, "score: 4\nsum: 7", "score: 5\nsum: 8"),
    "memory": (["peak_rss=10 n=1"] * 2, "peak_rss=900 n=1", "peak_rss=10 n=2"),
    "a rate": (["a 120 rows/s, sum 3"] * 2, "a 990 rows/s, sum 3", "a 120 rows/s, sum 4"),
    "an address": (["<X at 0x7f01a2> 3", "<X at 0x7fbb10> 3"], "<X at 0x55aa00> 3", "<X at 0x7f01a2> 4"),
    "a steady digest": (["0xdeadbe01"] * 2, "0xdeadbe01", "0xdeadbe02"),
    "a number without a name": (["0.31\nsum 5", "0.35\nsum 5"], "0.1\nsum 5", "0.31\nsum 6"),
    "one cell of a column": (["1\n2\n3\n0.4", "1\n2\n3\n0.5"], "1\n2\n3\n0.1", "1\n2\n4\n0.4"),
    "the order of lines": (["a\nb\nc", "b\na\nc"], "c\nb\na", "a\nb\nb"),
    "a steady order": (["a\nb"] * 2, "a\nb", "b\na"),
    "the order in a set": (["{'a', 'b', 'c'}", "{'b', 'a', 'c'}"], "{'c', 'a', 'b'}", "{'a', 'b', 'd'}"),
    "a random word": (
        ["in /x/qwerty now\nok", "in /x/asdfgh now\nok"],
        "in /x/zxcvbn now\nok",
        "in /x/qwerty now\nno",
    ),
    "an order beside a set": (
        ["{'a', 'b'}\n[1, 2]", "{'b', 'a'}\n[1, 2]"],
        "{'a', 'b'}\n[1, 2]",
        "{'a', 'b'}\n[2, 1]",
    ),
    "a set that seemed steady beside one that was not": (
        ["{'a', 'b'}\n{'c', 'd'} 1", "{'b', 'a'}\n{'c', 'd'} 1"],
        "{'a', 'b'}\n{'d', 'c'} 1",
        "{'a', 'b'}\n{'c', 'd'} 2",
    ),
    "a log beside a set": (
        ["{'a', 'b'}\n19:35:01,020 INFO sum 4", "{'b', 'a'}\n19:35:02,340 INFO sum 4"],
        "{'a', 'b'}\n19:35:07,111 INFO sum 4",
        "{'a', 'b'}\n19:35:07,111 INFO sum 3",
    ),
    "a temporary name without a digit": (
        ["in /tmp/tmp28xwsmar: 5 files", "in /tmp/tmpa_9kq2bb: 5 files"],
        "in /tmp/tmpovpxxqfa: 5 files",
        "in /tmp/tmp28xwsmar: 6 files",
    ),
    "a path in a temporary folder": (
        ["/tmp/r-1/tmp/bench_8a7q/a.py", "/tmp/r-2/tmp/bench_k2la/a.py"],
        "/tmp/r-3/tmp/bench_abcd/a.py",
        "/tmp/r-1/tmp/bench_8a7q/b.py",
    ),
    "timeit": (
        ["100 loops, best of 5: 2.9 msec per loop\nsum 3"] * 2,
        "500 loops, best of 5: 410 usec per loop\nsum 3",
        "100 loops, best of 5: 2.9 msec per loop\nsum 4",
    ),
    "progress by the clock": (["progress: 19/30\nsum 3 in 1m3s"] * 2, "sum 3 in 0m1s", "sum 4 in 1m3s"),
    "a result about outliers": (["outliers: 9\ntook 1 s"] * 2, "outliers: 9", "outliers: 0\ntook 1 s"),
    "a result about the slowest": (["slowest car 9\ntook 1 s"] * 2, "slowest car 9", "slowest car 8"),
    "rounding": (["x 0.30000000000000004"] * 2, "x 0.3", "x 0.3000001"),
    "the last digit": (["x 1.234567"] * 2, "x 1.234568", "x 1.234571"),
    "a residual": (["error 2e-16"] * 2, "error 7e-15", "error 1e-6"),
    "large integers": (["n 100000000000000000001"] * 2, "n 100000000000000000001", "n 100000000000000000002"),
    "blanks": (["a  b"] * 2, "a  b", "a b"),
    "accents": (["café"] * 2, "café", "cafÃ©"),
    "bytes that are no text": ([b"\xff a"] * 2, b"\xff a", b"\xfe a"),
    "a missing line": (["a\nb\n"] * 2, "a\nb\n", "a\n"),
    "a further line": (["a\ntook 3 s"] * 2, "a\ntook 2 s\nparsing took 1 s", "a\na\ntook 3 s"),
    "JSON": (
        ['{"seconds": 1, "r": [1, 2]}'] * 2,
        json.dumps({"seconds": 0.2, "r": [1, 2]}, indent=1),
        '{"seconds": 1, "r": [2, 1]}',
    ),
    "an array": ([npy(0.1 + 0.2, 1.0)] * 2, npy(0.3, 1.0), npy(0.3, 1.1)),
    "a binary file": ([b"\0a"] * 2, b"\0a", b"\0b"),
    "a tool's remarks": (
        ["f time: [1.1 ms 1.2 ms 1.3 ms]\nsum 3", "f time: [1.2 ms 1.3 ms 1.4 ms]\nsum 3"],
        "f time: [901 µs 950 µs 1.0 ms]\nFound 2 outliers among 100 measurements (2.00%)\n  2 (2.00%) high mild\nsum 3",
        "f time: [901 µs 950 µs 1.0 ms]\nsum 4",
    ),
    "a table in the order of its times": (
        [
            "test_a 1.1 1.5 5\ntest_b 2.1 2.5 5\n2 found in 1.1s",
            "test_a 1.2 1.4 5\ntest_b 2.2 2.6 5\n2 found in 1.2s",
        ],
        "test_b 901.1 990.5 80\ntest_a 1,100.2 1,400.4 7\n2 found in 0.9s",
        "test_a 1.1 1.5 5\ntest_b 2.1 2.5 5\n1 found in 1.1s",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_only_a_real_difference_counts(case):
    runs, right, wrong = CASES[case]
    found = expected(*runs)
    assert found.size > 0
    assert found.contrast(right if isinstance(right, bytes) else right.encode()) is None
    assert found.contrast(wrong if isinstance(wrong, bytes) else wrong.encode()) is not None


@pytest.mark.parametrize(
    "runs",
    [
        ("", ""),
        ("score: 1", "score: 2"),
        ("took 3 ms", "took 3 ms"),
        ("0.31", "0.35"),
        ("a81f0c22", "77b1e09d"),
        ("100 loops, best of 5: 2.9 msec per loop",) * 2,
    ],
)
def test_nothing_is_left_of_readings_alone(runs):
    assert expected(*runs).size == 0


def test_nothing_is_left_of_a_benchmarking_tools_own_words():
    hyperfine = "Benchmark 1: ./a\n  Time (mean ± σ):  {0} ms ±  1.2 ms  [User: 4.1 ms, System: 0.0 ms]\n"
    hyperfine += "  Range (min … max):  {0} ms … 182.3 ms    6 runs\n"
    pytest_run = "== test session starts ====\nplatform linux -- Python 3.11.7\ncollected 2 items\n"
    pytest_run += (
        "test_a.py ..  [100%]\ntest_a  {0} (1.0)  1{0} (1.0)  5\nLegend:\n==== 2 passed in {0}s ====\n"
    )
    for text in (hyperfine, pytest_run):
        assert expected(text.format(1.5), text.format(1.7)).size == 0
        assert expected(text.format(1.5) + "sum 3", text.format(1.7) + "sum 3").size == 1


CRITERION = """\
WARNING: HTML report generation will become a non-default optional feature in Criterion.rs 0.4.0.
Benchmarking total
Benchmarking total: Warming up for 1.0000 s
Benchmarking total: Collecting 100 samples in estimated {0} s ({1} iterations)
Benchmarking total: Analyzing
total                   time:   [{0} {2} {0} {2} {0} {2}]
"""


def test_criterions_progress_is_no_result_and_no_difference():
    runs = [CRITERION.format(seconds, "10k", "µs") for seconds in (1.66, 1.55)]
    assert expected(*runs).size == 0
    base, faster = expected(*(run + "sum 3" for run in runs)), CRITERION.format(1.0, "59M", "ns")
    assert base.contrast(f"{faster}sum 3".encode()) is None
    assert base.contrast(f"{faster}sum 4".encode())


def test_the_tolerance_and_the_metrics_pattern_are_used():
    assert expected("x 1.00", tolerance=0.02).contrast(b"x 1.01") is None
    assert expected("x 1.0000000000001", tolerance=0).contrast(b"x 1.0000000000002")
    metric = Metric(name="t", goal="minimize", pattern=r"=> (\d+)")
    assert expected("7 => 12", metric=metric).contrast(b"7 => 5") is None


def test_the_shortest_differing_line_is_shown():
    found = expected("in: a long input\nout: long\nin: b\nout: x").contrast(
        b"in: a long input\nout: LONG\nin: b\nout: y"
    )
    assert (found.before, found.base, found.candidate) == ("in: b", "out: x", "out: y")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(
        st.binary(max_size=30) | st.text("ab1.e- \n:s{}", max_size=30).map(str.encode), min_size=2, max_size=4
    )
)
def test_any_output_can_be_compared_and_the_bases_own_agree(outputs):
    found = expected(*outputs[1:])
    found.contrast(outputs[0])
    assert all(found.contrast(own) is None for own in outputs[1:])


@pytest.mark.parametrize("seed", range(20))
def test_a_changed_result_shows_among_varying_times(seed):
    draw = random.Random(seed)
    results = [draw.randrange(10**6) for _ in range(30)]

    def run():
        return "\n".join(
            f"case {at} gives {one} [{draw.random():.5f}]" for at, one in enumerate(results)
        ).encode()

    found = expected(run(), run())
    assert found.contrast(run()) is None
    results[draw.randrange(30)] += 1
    assert found.contrast(run())
