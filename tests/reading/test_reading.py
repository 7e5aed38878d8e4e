"""Paths, tables, units and suites in a step's output.

The files in outputs/ are what the tools printed: pytest-benchmark 5.3, hyperfine, Go, Google Benchmark 1.9,
criterion 0.3 and bash. The descriptions of the machine were taken out of the JSON.
"""

import json
import random
from math import sqrt
from pathlib import Path

import pytest

from ratchet.reading import metrics
from ratchet.reading.listing import offered_numbers, printed_numbers
from ratchet.reading.metrics import Ambiguous, MetricReader, Reading, Unreadable
from ratchet.reading.units import convert

OUTPUTS = Path(__file__).parents[1] / "outputs"
BAR = "Epoch 9: 100%|██████| 5/5 [00:01<00:00, 9it/s, val_loss=0.520]\n"


def fed(output, name, pattern=None, combine=None):
    data = output.encode() if isinstance(output, str) else output
    reader = MetricReader([name], pattern, combine or ("geomean" if "*" in name else None))
    for start in range(0, len(data), 65536):
        reader.feed(data[start : start + 65536])
    return reader


def read(output, name, **options):
    return fed(output, name, **options).read(name)


def recorded(name):
    return (OUTPUTS / name).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("file", "name", "value", "unit"),
    [
        ("pytest-benchmark.txt", "test_sum.Mean", 18.6752, "us"),
        ("pytest-benchmark.txt", "test_sort[100000].median", 22775.761, "us"),
        ("pytest-benchmark.txt", "test_sum.OPS", 53547.0455, "ops/s"),
        ("pytest-benchmark.txt", "test_sum.Rounds", 6, ""),
        ("pytest-benchmark.txt", "*.Mean", sqrt(18.6752 * 23522.8773), "us"),
        ("pytest-benchmark.json", "test_sum.stats.mean", 18.6752e-6, ""),
        ("pytest-benchmark.json", "benchmarks.*.stats.mean", sqrt(18.6752 * 23522.8773) / 1e6, ""),
        ("hyperfine.txt", "sleep 0.01", 21.1, "ms"),
        ("hyperfine.txt", "sleep 0.03.max", 44.9, "ms"),
        ("hyperfine.txt", "*.mean", sqrt(21.1 * 39.9), "ms"),
        ("hyperfine.md", "sleep 0.01.Mean", 21.1, "ms"),
        ("hyperfine.json", "results.0.mean", 0.02112857, ""),
        ("hyperfine.json", "results.sleep 0.03.min", 0.031313871, ""),
        ("hyperfine.json", "results.*.mean", sqrt(0.02112857 * 0.0398861), ""),
        ("go.txt", "BenchmarkWork", 279.95, "ns/op"),
        ("go.txt", "BenchmarkWork-2", 279.95, "ns/op"),
        ("go.txt", "BenchmarkWork.allocs/op", 1, "allocs/op"),
        ("go.txt", "MB/s", 663.995, "MB/s"),
        ("go.txt", "*.ns/op", sqrt(279.95 * 12695.5), "ns/op"),
        ("go.txt", "BenchmarkSort*.ns/op", 12695.5, "ns/op"),
        ("google.txt", "BM_Sum/8.CPU", 44.6, "ns"),
        ("google.txt", "BM_Sum/8.items_per_second", 179.451, "M/s"),
        ("google.txt", "*.CPU", sqrt(44.6 * 19200), "ns"),
        ("google.csv", "*.cpu_time", sqrt(42.0198 * 19333.8), "ns"),
        ("google-repeated.txt", "BM_Sum/8.Time", 113, "ns"),
        ("google-repeated.txt", "*.CPU", sqrt(43.1 * 19500), "ns"),
        ("google-repeated.txt", "*_median.Time", sqrt(113 * 46900), "ns"),
        ("google-repeated.json", "BM_Sum/8.cpu_time", 42.418368, "ns"),
        ("google-repeated.json", "benchmarks.*.cpu_time", sqrt(42.418368 * 19216.1497), "ns"),
        ("criterion.txt", "sum 100", 4.9911, "µs"),
        ("criterion.txt", "a rather long name for the sum of many", 8.9975, "ms"),
        ("criterion.txt", "bytes/1000", 122.02, "µs"),
        ("criterion.txt", "bytes/1000.thrpt", 62.524, "MiB/s"),
        ("criterion.txt", "*.time", (4.9911 * 8997.5 * 122.02) ** (1 / 3), "µs"),
        ("criterion-bencher.txt", "sum 100", 11032, "ns/iter"),
        ("time.txt", "real", 0.304, "s"),
    ],
)
def test_what_benchmark_tools_print_is_read_by_name(file, name, value, unit):
    reading = read(recorded(file), name)
    assert (reading.value, reading.unit) == (pytest.approx(value, rel=1e-5), unit)


@pytest.mark.parametrize(
    ("file", "name", "suite"),
    [
        ("pytest-benchmark.txt", "Mean", "*.Mean"),
        ("pytest-benchmark.json", "mean", "benchmarks.*.stats.mean"),
        ("hyperfine.txt", "Time (mean ± σ)", "*.mean"),
        ("hyperfine.json", "mean", "results.*.mean"),
        ("go.txt", "ns/op", "*.ns/op"),
        ("google.txt", "items_per_second", "*.items_per_second"),
        ("google-repeated.txt", "items_per_second", "*.items_per_second"),
        ("google-repeated.json", "real_time", "benchmarks.*.real_time"),
        ("criterion.txt", "time", "*.time"),
    ],
)
def test_a_name_that_several_benchmarks_have_is_refused_with_names_that_work(file, name, suite):
    with pytest.raises(Ambiguous) as refusal:
        read(recorded(file), name)
    _, *choices, offered, _ = str(refusal.value).split("`")[1::2]
    assert offered == suite
    members = read(recorded(file), suite).members
    assert len(members) == len({read(recorded(file), choice).value for choice in choices}) > 1


@pytest.mark.parametrize("file", sorted(path.name for path in OUTPUTS.iterdir()))
def test_each_offered_name_reads_its_number_as_the_metric(file):
    offered = offered_numbers(recorded(file))
    assert offered
    for each in offered[-8:]:
        assert read(recorded(file), each.name) == Reading(each.value, each.unit)


SUITE = {"results": [{"mean": 0.2}, {"mean": 0.2}]}
JMH = [{"benchmark": "a.B.c", "primaryMetric": {"score": 5}, "secondaryMetrics": {"gc.time": {"score": 1}}}]


@pytest.mark.parametrize(
    ("output", "name", "choice"),
    [
        (json.dumps(SUITE), "mean", "results.0.mean"),
        (json.dumps(SUITE, indent=2), "mean", "results.1.mean"),
        (f"INFO done: {json.dumps(SUITE)}", "mean", "results.0.mean"),
        (f"mean: 3\n{SUITE}", "mean", "results.0.mean"),
        ("{'a': {'mean': np.float64(1.0)},\n 'b': {'mean': np.float64(2.0)}}", "mean", "a.mean"),
        (json.dumps(SUITE["results"], indent=1), "mean", "0.mean"),
        (json.dumps(JMH, indent=4), "score", "a.B.c.primaryMetric.score"),
        ('{"name": "a", "mean": 1}\n{"name": "b", "mean": 2}', "mean", "a.mean"),
        ("name=a mean=1 ms\nname=b mean=2 ms", "mean", "a.mean"),
        ("results:\n- name: a\n  mean: 1\n- name: b\n  mean: 2", "mean", "b.mean"),
        ('[{"name": "a", "step": 1, "ms": 1}, {"name": "b", "step": 2, "ms": 2}]', "ms", "a.ms"),
        ('[{"epoch": 3, "loss": 1}, {"epoch": 3, "loss": 2}]', "loss", "0.loss"),
        ('[{"name": "a", "ms": 1}, {"name": "a", "ms": 2}]', "a.ms", "a#1.ms"),
        ("| size | ms |\n|--|--|\n| 10 | 1 |\n| 100 | 2 |", "ms", "10.ms"),
        (BAR + "│ metric │ A │ B │\n│ val_loss │ 0.4 │ 0.3 │", "val_loss", "val_loss.A"),
        (json.dumps(SUITE) + "\n" + "noise\n" * 40_000, "mean", "results.0.mean"),
    ],
    ids=lambda text: text[:30],
)
def test_an_ambiguous_name_is_refused_with_its_choices(output, name, choice):
    with pytest.raises(Ambiguous) as refusal:
        read(output, name)
    assert f"`{choice}`" in str(refusal.value)
    assert read(output, choice).value


def test_the_spread_of_one_repeated_benchmark_is_never_the_metric():
    one = {"benchmarks": json.loads(recorded("google-repeated.json"))["benchmarks"][:6]}
    with pytest.raises(Ambiguous, match=r"BM_Sum/8\.real_time"):
        read(json.dumps(one), "real_time")


@pytest.mark.parametrize(
    "output",
    [
        '{"history": [{"epoch": 1, "val_loss": 0.9}, {"epoch": 2, "val_loss": 0.4123}, {"epoch": 3}]}',
        "[{'step': 1, 'val_loss': 0.9}, {'step': 2, 'val_loss': 0.4123}]",
        '{"log": [{"step": 1, "val_loss": 2}, {"step": 2, "val_loss": 1}], "final": {"val_loss": 0.4123}}',
        '{"name": "warm", "step": 1, "val_loss": 1}\n{"name": "main", "step": 2, "val_loss": 0.4123}',
        json.dumps({"results": [{"val_loss": 1}, {"val_loss": 2}]}) + "\nval_loss: 0.4123",
        BAR + "│ val_loss │ 0.4123 │",
        BAR
        + "┏━━━━━━━━┳━━━━━━┓\n┃ Validate metric ┃ DataLoader 0 ┃\n┡━━━╇━━━┩\n│ val_loss │ 0.4123 │\n└───┴───┘",
        BAR
        + "─" * 40
        + "\n   Validate metric      DataLoader 0\n"
        + "─" * 40
        + "\n   val_loss      0.4123\n",
        "val_loss=0.52\n| metric | value |\n|---|---|\n| **val_loss** | 0.4123 |\n| note | fine |",
        "+----------+-----+\n| val_loss | acc |\n+----------+-----+\n| 0.4123 | 0.9 |\n+----------+-----+",
        "| epoch | val_loss |\n|---|---|\n| 1 | 0.9 |\n| 2 | 0.4123 |",
        "epoch,val_loss,lr\n1,0.9,\n2,0.4123,\n3,,0.1\n",
        "-----\n| eval/ | |\n| val_loss | 0.9 |\n-----\n-----\n| eval/ | |\n| val_loss | 0.4123 |\n-----",
        "| metric | value |\n| val_loss | 0.9 |\n\n| metric | value |\n| val_loss | 0.4123 |",
        "val_loss 0.4123",
        "| val_loss | 0.9 |\nval_loss: 0.4123",
        "val_loss: 0.4123\n| val_loss | 0.41 |",
        "val_loss: 0.4123\n| class | val_loss |\n|---|---|\n| cat | 1 |\n| dog | 2 |",
        "val_loss: 0.4123\nval_loss 3",
        BAR + "│ val_loss │ 0.4123 │\n" + "noise\n" * 40_000,
    ],
    ids=range(20),
)
def test_the_final_value_is_read_from_histories_and_tables(output):
    assert read(output, "val_loss") == Reading(0.4123, "")


@pytest.mark.parametrize("cell", ["nan", "-", "timeout", "N/A", "", "0\uff0e5"])
def test_a_cell_without_a_number_is_not_replaced_by_an_earlier_one(cell):
    with pytest.raises(Unreadable, match=r"not a|several parts"):
        read(BAR + f"| metric | value |\n|---|---|\n| acc | 0.9 |\n| val_loss | {cell} |", "val_loss")


def test_a_pattern_takes_a_whole_cell_and_the_unit_of_its_header():
    output = recorded("pytest-benchmark.txt")
    assert read(output, "t", pattern=r"test_sort\S+ +([\d.]+)") == Reading(17791.899, "us")
    assert read(output.replace("in us", "in ms"), "t", pattern=r"test_sum +(\S+)") == Reading(17.312, "ms")


def test_a_document_of_megabytes_is_understood_whole(monkeypatch):
    entries = [
        {"name": name, "mean": mean, "data": [0.12345678] * 150_000} for name, mean in (("a", 1), ("b", 4))
    ]
    output = json.dumps({"benchmarks": entries}, indent=1)
    assert len(output) > 2 * metrics._BLOCK
    assert read(output, "benchmarks.*.mean").members == {"a": 1, "b": 4}
    with pytest.raises(Ambiguous):
        read(output, "mean")
    monkeypatch.setattr(metrics, "_DOCUMENT", 2**20)
    with pytest.raises(Unreadable, match="too long"):
        read(json.dumps([{"mean": 1, "log": "." * 500}] * 5000), "mean")


def test_only_names_are_recorded_and_not_the_last_word_of_a_sentence():
    output = (
        "vocabulary size 256\nvocabulary size: 27\nthe number of words in the list: 9\nwidth 3\n"
        "step 5 train loss: 0.3 time: 12 ms mem: 5\nINFO acc: 0.9\nfinal peak_mb: 4\nusing lr=2"
    )
    assert fed(output, "x").others() == {
        "vocabulary size": 27,
        "train loss": 0.3,
        "time": 12,
        "mem": 5,
        "acc": 0.9,
        "peak_mb": 4,
        "lr": 2,
    }
    assert [each.value for each in printed_numbers("loss: 3\nloss: 2 | loss: 1")] == [3, 2, 1]


@pytest.mark.parametrize(
    ("before", "after", "value"),
    [
        ("1.02ms", "980µs", 0.98),
        ("980 us", "1.02 ms", 1020),
        ("59 seconds", "1.5 min", 90),
        ("1.02 Mbps", "980 Kbps", 0.98),
        ("1 Gbits/sec", "100 MBytes/sec", 0.8),
        ("900 KiB", "1.5 MiB", 1536),
        ("1.2k", "980", 0.98),
        ("1.2k tokens/s", "980 tokens/s", 0.98),
        ("900", "1.1 million", 1.1e6),
        ("3 Kops/s", "900 ops/s", 0.9),
        ("2 GFLOPS", "900 MFLOPS", 0.9),
        ("1.1it/s", "2s/it", 0.5),
        ("5 rows per second", "60 rows per minute", 1),
        ("2 errors", "1 error", 1),
        ("0.3 improved", "0.4 best", 0.4),
        ("0.3 on test", "0.4 checkpoint saved", 0.4),
        ("2 furlongs", "900 yards", None),
        ("2 furlongs in all", "900 yards in all", None),
        ("2", "900 yards", None),
        ("93%", "0.94", None),
        ("45/50", "46/60", None),
        ("12 ms", "12 MB", None),
        ("50 s", "1.5m", None),
    ],
)
def test_a_unit_is_converted_or_found_not_to_convert(before, after, value):
    first, second = read(f"x: {before}", "x"), read(f"x: {after}", "x")
    assert convert(second.value, second.unit, first.unit) == value


@pytest.mark.parametrize(
    ("output", "how", "expected"),
    [
        ("t_a: 2 ms\nt_b: 8000 us\nother: 1", "geomean", 4),
        ("t_a: 9 ms\nt_a: 2 ms\nt_b: 8 ms", "mean", 5),
        ("name,ms\nt_a,1\n\n,\nt_b,2\n", "sum", 3),
        ('{"t_a": 0, "t_b": 8}', "sum", 8),
        ('{"t_a": 0, "t_b": 8}', "geomean", "above 0"),
        ('{"t_a": null, "t_b": 8}', "sum", "not a finite"),
        ('{"t_a": NaN, "t_b": 8}', "sum", "not a finite"),
        ('{"t_a": 1e308, "t_b": 1e308}', "sum", "not a finite"),
        ("t_a: 2 ms\nt_b: 8 MB", "mean", "does not convert"),
        ("other: 1", "mean", "has no"),
    ],
)
def test_members_are_combined_or_refused(output, how, expected):
    if isinstance(expected, str):
        with pytest.raises(Unreadable, match=expected):
            read(output, "t_*", combine=how)
    else:
        assert read(output, "t_*", combine=how).value == expected


SCALES = (
    {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "min": 60},
    {"B": 1, "kB": 1e3, "KiB": 2**10, "MB": 1e6, "MiB": 2**20},
    {"bps": 1, "Kbps": 1e3, "Mbps": 1e6, "MB/s": 8e6},
    {"ops/s": 1, "Kops/s": 1e3, "Mops/s": 1e6},
    {"yards": 1, "furlongs": 220},
)
# Each form writes rows of (name, number, unit). With `shared`, the first row's unit holds for all.
FORMS = {
    "lines": lambda rows: "\n".join(f"name={n} mean={v} {u}" for n, v, u in rows),
    "json": lambda rows: json.dumps({"r": [{"name": n, "mean": v, "unit": u} for n, v, u in rows]}, indent=1),
    "json lines": lambda rows: "\n".join(json.dumps({"name": n, "mean": f"{v} {u}"}) for n, v, u in rows),
    "python": lambda rows: str({n: {"mean": v, "mean_unit": u} for n, v, u in rows}),
    "boxes": lambda rows: "┃ case ┃ mean ┃\n" + "".join(f"│ {n} │ {v} {u} │\n" for n, v, u in rows),
    "csv": lambda rows: "name,mean,unit\n" + "".join(f"{n},{v},{u}\n" for n, v, u in rows),
    "columns": lambda rows: "Name    mean\n------------\n" + "".join(f"{n}    {v} {u}\n" for n, v, u in rows),
    "shared markdown": lambda rows: (
        f"| n | Mean [{rows[0][2]}] |\n|--|--|\n" + "".join(f"| {n} | {v} |\n" for n, v, _ in rows)
    ),
    "shared columns": lambda rows: (
        f"Name (time in {rows[0][2]})   Mean   Rounds\n--------\n"
        + "".join(f"{n}   {v} (1.0)   7\n" for n, v, _ in rows)
    ),
}


def test_no_output_makes_a_worse_value_look_better():
    """Whatever can be compared at all must give the true ratio, so it has the true direction for either goal."""
    draw, compared = random.Random(0), dict.fromkeys(FORMS, 0)
    for _ in range(900):
        form, scale = draw.choice(list(FORMS)), draw.choice(SCALES)
        names = draw.sample(["a", "b.1", "c/2"], draw.randint(1, 3))
        name = draw.choice(["mean", "*.mean", f"{names[0]}.mean"])
        truths, readings = [], []
        for _ in range(2):
            true = {each: 10 ** draw.uniform(-2, 4) for each in names}
            units = [draw.choice(list(scale)) for _ in names]
            units = units[:1] * len(names) if form.startswith("shared") else units
            order = draw.sample(names, len(names))
            rows = [(each, true[each] / scale[unit], unit) for each, unit in zip(order, units, strict=True)]
            truths.append(true[names[0]] if name.startswith(names[0]) else sum(true.values()))
            try:
                readings.append(
                    read(f"start\n{FORMS[form](rows)}\n", name, combine="sum" if "*" in name else None)
                )
            except Unreadable:
                break
        else:
            old, new = readings
            if (value := convert(new.value, new.unit, old.unit)) is not None:
                assert value / old.value == pytest.approx(truths[1] / truths[0]), (form, name, rows)
                compared[form] += 1
    assert min(compared.values()) > 30, compared
