"""Logs as people and agents write them, read in; and runs written out again."""

import csv
import io
import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratchet.errors import SetupError
from ratchet.exchange import table
from ratchet.exchange.arrival import import_log
from ratchet.exchange.logs import Log, read_tables
from ratchet.project import Project
from ratchet.views.export import export
from ratchet.views.log import read_log
from tests.exchange.rig import CLEAN, ratchet
from tests.records import Records

ROWS = [line.split("\t") for line in CLEAN.splitlines()]
READING = [
    (0, "baseline", 1.5, None, "baseline", {"memory_gb": 44.0}),
    (1, "kept", 1.4, "a1b2c3d", "halve the batch, twice; naïve 试验", {"memory_gb": 43.9}),
    (2, "discarded", 1.45, "b2c3d4e", "add 5% warmup", {"memory_gb": 60.2}),
    (3, "crashed", None, "c3d4e5f", "twice the width", {}),
    (4, "kept", 1.25, "1234567", "a longer cooldown", {"memory_gb": 60.2}),
]
SEEDED = settings(derandomize=True, database=None, deadline=None)


def saved(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def log_of(folder, content, **flags):
    (path := folder / "my results.tsv").write_bytes(content.encode() if isinstance(content, str) else content)
    (only,) = read_tables(path)
    return Log(only, **{f"{flag}_flag": value for flag, value in flags.items()})


def read(folder, content, **flags):
    log = log_of(folder, content, **flags)
    return log.run("night"), log.experiments("night")


def tabs(text):
    return text.replace("|", "\t").replace(" / ", "\n")


SAVED = {
    "clean": CLEAN,
    "mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "commas": saved(ROWS),
    "all quoted": saved(ROWS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "unquoted commas": CLEAN.replace("\t", ","),
    "decimal commas": saved([[cell.replace(".", ",") for cell in row] for row in ROWS], delimiter=";"),
    "title rows": "Night of 3 June\t\t\t\t\nRows\t5\n\nDetails\tValues\n" + CLEAN + "\t\t\t\t\n  \n",
    "fenced": f"```tsv\n{CLEAN}```\n",
    "units and totals": saved([ROWS[0], ["", "-", "gb"], *ROWS[1:], ["Total", "5.6", "208.3"]]),
    "repeated header": saved([*ROWS[:3], ROWS[0], ["# second night"], *ROWS[3:]]),
    "reversed": saved([row[::-1] for row in ROWS]),
    "header in words": CLEAN.replace("val_bpb", "Val Bpb ").replace("status", "VERDICT"),
    "other words": CLEAN.replace("keep", "Pass").replace("discard", "REVERT").replace("crash", "FAIL"),
    "other blanks": CLEAN.replace("0.000000\t0.0", "-\t").replace("baseline\t", "HEAD\t"),
    "no status": saved([row[:3] + row[4:] for row in [["# lower is better"], *ROWS]]),
    "no header": saved([[*row, ""] for row in ROWS[1:]], delimiter="\t"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, form):
    run, rows = read(tmp_path, SAVED[form], metric="val_bpb" if form == "no header" else None)
    assert (run.metric, run.goal, run.base) == ("val_bpb", "minimize", None)
    assert [(e.id, e.outcome, e.value, e.commit, e.hypothesis, e.numbers) for e in rows] == READING


@pytest.mark.parametrize(
    ("text", "flags", "metric", "goal", "values"),
    [
        (
            "# higher_is_better / iter|metric|guard|status / 0|54|pass|baseline",
            {},
            "metric",
            "maximize",
            [54],
        ),
        ("status|score|budget_sec / keep|64|1 / keep|100|0", {}, "score", "maximize", [64, 100]),
        (
            "commit|val_sharpe|status|axis|baseline_ref|hypothesis",
            {"goal": "maximize"},
            "val_sharpe",
            "maximize",
            [],
        ),
        ("mfu|loss|status / 5|4|keep / 7|3|keep / 6|2|keep / 8|1|keep", {}, "loss", "minimize", [4, 3, 2, 1]),
        ("result|verdict / 93%|keep / 95.5 %|keep", {}, "result", "maximize", [93, 95.5]),
        ("failures|status / 3|keep / 0|keep / 0|discard", {}, "failures", "minimize", [3, 0, 0]),
        ("ms|status / 120|keep / 0.000000|discard / 90|keep", {}, "ms", "minimize", [120, None, 90]),
        ("sharpe|status / -0.5|keep / 0.25|keep / 0|discard", {}, "sharpe", "maximize", [-0.5, 0.25, 0]),
        ("time|status / 2 s|keep / 900 ms|keep", {}, "time", "minimize", [2, 0.9]),
        (
            "loss|status / 2.5|keep / 1.125|keep / 0,9|keep / 0.5|keep",
            {},
            "loss",
            "minimize",
            [2.5, 1.125, 0.9, 0.5],
        ),
        ("metric|n|status / 4|1,234|keep / 3|7|keep", {}, "metric", "minimize", [4, 3]),
        ("ops|status / 1,234|keep / 2,345.5|keep", {}, "ops", "maximize", [1234, 2345.5]),
        ("ops;status / 1.234;keep / 2.345,5;keep", {}, "ops", "maximize", [1234, 2345.5]),
        ("ops|status / 1,234|keep / 2,345|keep", {"decimal": "comma"}, "ops", "maximize", [1.234, 2.345]),
        ("a|b|status / 1|9|keep / 2|8|keep", {"metric": "2"}, "b", "minimize", [9, 8]),
        (
            'loss|status|description / 2|keep|"open / 3|discard|b / 1|keep|5"',
            {},
            "loss",
            "minimize",
            [2, 3, 1],
        ),
    ],
)
def test_the_metric_and_its_goal_are_found(tmp_path, text, flags, metric, goal, values):
    run, rows = read(tmp_path, tabs(text), **flags)
    assert (run.metric, run.goal, [row.value for row in rows]) == (metric, goal, values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("loss|acc|status / 4|1|keep / 3|2|keep / 2|3|keep / 1|4|keep", "--metric with one of: loss, acc"),
        ("loss|status / 4|keep / 5|discard", "--goal"),
        ("loss|status / 4|keep / 3|keep / 5|keep", "--goal"),
        ("# higher is better / loss|status / 4|keep / 3|keep", "--goal"),
        ("loss|description / 4|a / 3|b", "--goal"),
        ("ops|status / 1,234|keep / 2,345|keep", "line 2.*--decimal"),
        ("ops;status / 1.234;keep / 2.345;keep", "line 2.*--decimal"),
        ("metric|status / 4|yes / 3|perhaps", "line 2: 'yes'"),
        ("commit,loss,status / abc1234,0,9,keep", "line 2, has 4 cells"),
        ('loss,status,description / 4,keep,"open', "quotation marks"),
        ("```json / [] / ```", "no table"),
        ("", "no table"),
        ("commit|val_bpb|memory_gb|status|description", "a header and no experiments"),
        ("loss|acc|status", "a header and no experiments"),
        ("loss|status / 4|baseline / 3|adopted / 5|discard", "line 3: 'adopted'"),
        ('[{"id": 1,]', "not valid JSON"),
        ('{"id": 1}', "not a list"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(SetupError, match=message):
        read(tmp_path, tabs(text))


@pytest.mark.parametrize("words", [" without dropout", " w/ warmup", ", lr 3e-4", "-subtracted advantage"])
def test_a_change_to_the_baseline_starts_no_segment(tmp_path, words):
    text = f"ms|status|description / 100|keep|baseline / 90|keep|baseline{words} / 95|discard|b"
    said = import_log(Project(tmp_path), [log_of(tmp_path, tabs(text))], "log")
    assert [(a.standing.baseline, a.standing.best) for a in said.arrivals] == [(100, 90)]


@pytest.mark.parametrize(
    "again",
    [
        "baseline|smaller input",
        *(f"keep|{words}" for words in ("baseline (smaller input)", "New baseline", "rerun baseline")),
        *(f"keep|baseline{words}" for words in (": smaller input", " v2", " - new data", ", 10x input")),
    ],
)
def test_a_second_baseline_starts_a_segment(tmp_path, again):
    text = f"ms|status|description / 100|keep|baseline / 90|keep|baseline + cache / 20|{again} / 21|discard|b"
    said = import_log(Project(tmp_path), [log_of(tmp_path, tabs(text))], "log")
    assert [(a.standing.run, a.standing.baseline, a.standing.best) for a in said.arrivals] == [
        ("log", 100, 90),
        ("log-2", 20, 20),
    ]


@pytest.mark.parametrize(
    ("text", "flags", "kept"),
    [
        ("loss|status / 5|PASS / 4|KEEP / 6|PASS / 3.9|PASS / 3|KEEP", {}, [4, 3]),
        ("loss|status / 5|PASS / 4|PASS / 6|PASS / 3|FAIL", {"goal": "minimize"}, [4]),
    ],
)
def test_to_pass_is_not_to_be_kept(tmp_path, text, flags, kept):
    _, rows = read(tmp_path, tabs(text), **flags)
    assert rows[0].outcome == "baseline" and [row.value for row in rows if row.outcome == "kept"] == kept


def test_a_log_without_a_baseline_is_numbered_from_one(tmp_path):
    _, rows = read(tmp_path, tabs("loss|status / -|crash / 4|keep / 3|keep"))
    assert [(row.id, row.outcome) for row in rows] == [(1, "crashed"), (2, "kept"), (3, "kept")]


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (lambda: "x" * (table.SIZE_LIMIT + 1), "32 MB"),
        (lambda: "1\tkeep\n" * 101_000, "100,000 rows"),
        (lambda: CLEAN + "\t" * 10**7, "1,000 columns"),
        (lambda: "," * 10**7 + "\na,b", "1,000 columns"),
    ],
)
def test_size_limits(tmp_path, content, limit):
    with pytest.raises(SetupError, match=limit):
        read(tmp_path, content())


def test_import_needs_no_repository_and_exports_the_same_rows(tmp_path):
    (tmp_path / "my results.TSV").write_text(CLEAN, encoding="utf-8")
    ratchet(tmp_path, "import", "my results.TSV")
    status = json.loads(ratchet(tmp_path, "status", "--json").stdout)
    assert [status[key] for key in ("run", "state", "best", "usd")] == ["my-results", "finished", 1.25, None]
    assert ratchet(tmp_path, "export").stdout == CLEAN
    assert "--name" in ratchet(tmp_path, "import", "my results.TSV", code=2).stderr
    assert "cannot name" in ratchet(tmp_path, "import", "my results.TSV", "--name", "../up", code=2).stderr


@pytest.mark.parametrize(
    ("cells", "outcome", "value", "note"),
    [
        ("FAIL|1|discard|odd", "discarded", None, "'FAIL' is not a number"),
        ("pending|1|keep|odd", "kept", None, "'pending' is not a number"),
        ("KILL|1|KILL|odd", "crashed", None, ""),
        ("0.1 MB|1|discard|odd", "discarded", None, "'0.1 MB' is not a number"),
        ("0.1|1|tentative|odd", "discarded", 0.1, "'tentative' is unknown"),
        ("0.1|1|keep-candidate|odd", "discarded", 0.1, "'keep-candidate' is unknown"),
        ("0.1|1||odd", "discarded", 0.1, "'' is unknown"),
        ("0|1|1|keep|odd", "crashed", None, "has 6 cells"),
    ],
)
def test_one_odd_cell_is_noted_and_refuses_nothing(tmp_path, cells, outcome, value, note):
    (tmp_path / "log.tsv").write_text(CLEAN + tabs(f"d4e5f6a|{cells}"), encoding="utf-8")
    said = ratchet(tmp_path, "import", "log.tsv").stdout
    *rest, odd = read_log(Project(tmp_path), "log")
    assert [(e.id, e.outcome, e.value, e.commit, e.hypothesis, e.numbers) for e in rest] == READING
    assert (odd.outcome, odd.value, odd.hypothesis[-3:]) == (outcome, value, "odd")
    assert note in odd.reason
    assert ("log.tsv, line 7" in said) == bool(note)
    assert "best 1.25" in said


LINES = """\
{"type": "config", "name": "parse", "metricName": "ms", "metricUnit": "ms", "bestDirection": "lower"}
{"run": 1, "commit": "a1b2c3d", "metric": 12.5, "metrics": {"mb": 3}, "status": "keep", "description": "as it is"}
{"run": 2, "commit": "b2c3d4e", "metric": 0, "metrics": {}, "status": "crash", "description": "threads", "segment": 0}
{"type": "hook", "stage": "after"}
{"run": 3, "commit": "c3d4e5f", "metric": 1, "status": "checks_failed", "description": "skip it", "segment": 0}
{"run": 4, "commit": "d4e5f6a", "metric": 9.125, "status": "keep", "description": "cache", "segment": 0}
{"type": "config", "metricName": "unused", "bestDirection": "lower"}
{"type": "config", "metricName": "Ops", "bestDirection": "higher"}
{"run": 5, "metrics": {"Ops": 100}, "status": "keep", "description": "again", "segment": 1}
{"run": 6, "metric": 90, "status": "discard", "description": "locks", "segment": 1}
{"run": 7, "met"""


def test_each_segment_of_json_lines_becomes_a_run(tmp_path):
    (tmp_path / "autoresearch.jsonl").write_text(LINES)
    assert "line 11: it is no JSON object" in ratchet(tmp_path, "import", "autoresearch.jsonl").stdout
    runs = json.loads(ratchet(tmp_path, "runs", "--json").stdout)
    assert sorted(
        [run[key] for key in ("run", "metric", "unit", "goal", "baseline", "best")] for run in runs
    ) == [
        ["autoresearch", "ms", "ms", "minimize", 12.5, 9.125],
        ["autoresearch-2", "Ops", "", "maximize", 100, 100],
    ]
    assert [
        (e.outcome, e.value, e.commit, e.numbers) for e in read_log(Project(tmp_path), "autoresearch")
    ] == [
        ("baseline", 12.5, "a1b2c3d", {"mb": 3}),
        ("crashed", None, "b2c3d4e", {}),
        ("discarded", 1, "c3d4e5f", {}),
        ("kept", 9.125, "d4e5f6a", {}),
    ]


@pytest.mark.parametrize("form", ["{}\n\n{}\n", "# night\n{},\n{},", "```json\n{}\n{}\n```"])
def test_json_lines_need_no_config(tmp_path, form):
    run, rows = read(tmp_path, form.format('{"loss": 4, "status": "keep"}', '{"loss": 3, "status": "keep"}'))
    assert (run.metric, run.goal, [row.value for row in rows]) == ("loss", "minimize", [4, 3])


def test_a_bad_last_segment_imports_nothing(tmp_path):
    (tmp_path / "log.jsonl").write_text(LINES.replace("higher", "unsaid"))
    assert "--goal" in ratchet(tmp_path, "import", "log.jsonl", code=2).stderr
    assert os.listdir(tmp_path) == ["log.jsonl"]


def test_an_import_does_not_displace_the_current_run(tmp_path):
    Records(tmp_path).save()
    (tmp_path / "old.tsv").write_text(CLEAN, encoding="utf-8")
    assert "--run old" in ratchet(tmp_path, "import", "old.tsv").stdout
    assert json.loads(ratchet(tmp_path, "status", "--json").stdout)["run"] == "night"


def test_own_runs_export_for_notebooks_and_import_again(tmp_path):
    records = Records(tmp_path, metric="Errors")
    records.experiment("baseline", 2.5, numbers={"peak_vram_mb": 2048.0, "peak_memory_mb": 100.0})
    records.experiment("kept", 1e-8, hypothesis="=1+1\tand\x1b[31m", numbers={"peak_memory_mb": 512.0})
    records.experiment("rejected", reason="out of scope")
    records.experiment("rejected", 0.0, reason="over a limit")
    records.experiment("interrupted")
    project = records.save()
    assert [line.split("\t")[1:] for line in ratchet(tmp_path, "export").stdout.splitlines()[1:]] == [
        ["2.500000", "2.0", "keep", "baseline"],
        ["1e-08", "0.5", "keep", "'=1+1 and"],
        ["0.000000", "0.0", "crash", "idea 2"],
        ["0.000000", "0.0", "discard", "idea 3"],
    ]
    expected = [(e.id, e.outcome, e.value, e.numbers, e.seconds) for e in read_log(project, "night")]
    for format in ("csv", "json"):
        ratchet(tmp_path, "export", "-o", f"as-{format}.{format}")
        assert "Errors (minimize)" in ratchet(tmp_path, "import", f"as-{format}.{format}").stdout
        again = read_log(project, f"as-{format}")
        assert [(e.id, e.outcome, e.value, e.numbers, e.seconds) for e in again] == expected
        assert (again[1].hypothesis, again[2].reason) == ("=1+1 and", "out of scope")


def test_a_failed_export_leaves_the_file_as_it_was(tmp_path):
    (tmp_path / "results.tsv").write_text("mine")
    ratchet(tmp_path, "export", "-o", "results.tsv", code=2)
    assert "ratchet report -o x.html" in ratchet(tmp_path, "export", "-o", "x.html", code=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@settings(SEEDED, max_examples=20)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(("keep", "discard", "crash")),
            st.integers(1, 10**10).map(lambda n: n / 10**6),
            st.text("=+-@'\"#,; aé试1.", max_size=8).map(str.strip),
        ),
        min_size=1,
        max_size=6,
    )
)
def test_every_format_survives_export_and_import(tmp_path_factory, rows):
    project = Project(folder := tmp_path_factory.mktemp("round"))
    entries = [{"status": status, "loss": value, "description": text} for status, value, text in rows]
    import_log(project, [log_of(folder, json.dumps(entries), goal="minimize", decimal="point")], "first")
    first = [(e.id, e.outcome, e.value, e.hypothesis) for e in read_log(project, "first")]
    assert [row[2:] for row in first] == [(None if s == "crash" else v, text) for s, v, text in rows]
    for format, separator in (("tsv", "\t"), ("csv", ","), ("json", None)):
        text = export(project, "first", format)
        again = read(folder, text, goal="minimize")[1]
        assert [(e.id, e.outcome, e.value, e.hypothesis) for e in again] == first
        for row in csv.DictReader(io.StringIO(text), delimiter=separator) if separator else ():
            words = row.get("description") or row.get("hypothesis", "")
            assert not words.startswith(("=", "+", "@", "-")) or words.strip("1.") == "-"


@settings(SEEDED, max_examples=200)
@given(
    st.lists(
        st.sampled_from([*'\t\t\n\n,;"#-', "keep", "status", "loss", "1", "2,5", "a1b2c3d", "[{", "```"]),
        max_size=25,
    )
)
def test_any_text_is_read_or_refused(tmp_path_factory, pieces):
    try:
        _, rows = read(tmp_path_factory.getbasetemp(), "".join(pieces), goal="minimize")
    except SetupError as error:
        assert "my results.tsv" in str(error)
    else:
        assert all(row.value is None for row in rows if row.outcome == "crashed")


@pytest.mark.parametrize(
    ("owner", "counts", "metric", "goal", "best"),
    [
        ("karpathy", (23, 102, 1), "val_bpb", "minimize", 0.969686),
        ("Djordje", (20, 42, 7), "val_bpb", "minimize", 1.115866),
        ("trevin", (4, 1, 0), "val_bpb", "minimize", 1.807902),
        ("Armosphera", (6, 0, 0), "score", "maximize", 100),
        ("sacredvoid", (15, 1, 0), "metric", "maximize", 99),
        ("Carlo", (0, 0, 0), "val_sharpe", "maximize", None),
    ],
)
def test_published_logs(tmp_path, owner, counts, metric, goal, best):
    folder = os.environ.get("RATCHET_TEST_DATA")
    if not folder or not (path := next(Path(folder, "results").resolve().glob(f"{owner}*"), None)):
        pytest.skip("RATCHET_TEST_DATA does not name a folder with this log in results/")
    ratchet(tmp_path, "import", path, *([] if any(counts) else ["--goal", goal]))
    status = json.loads(ratchet(tmp_path, "status", "--json").stdout)
    found = status["counts"]
    assert (found["kept"] + (status["baseline"] is not None), found["discarded"], found["crashed"]) == counts
    assert (status["metric"], status["goal"], status["best"]) == (metric, goal, best)
    if owner == "karpathy":
        assert ratchet(tmp_path, "export").stdout_bytes == path.read_bytes()
