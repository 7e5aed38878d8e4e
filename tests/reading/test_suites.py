"""Units and suites in whole runs."""

import json

import pytest

from ratchet.config import validate
from ratchet.errors import SetupError
from tests.cases import Case, play, write

OUT = "playground/out.txt"


def printing(lab, text, **metric):
    lab.commit({OUT: text + "\n", "prepare/run.sh": f'cp {OUT} "$RATCHET_OUT/out"\n'})
    lab.commit({"prepare/score.sh": 'cat "$RATCHET_OUT/out"\n'})
    lab.configure(metric=metric, evaluate={"lookahead": 0})


def results(**means):
    return json.dumps({"results": [{"name": name, "mean": mean} for name, mean in means.items()]})


def test_an_ambiguous_name_stops_the_baseline(lab):
    printing(lab, '{"results": [{"mean": 0.2}, {"mean": 0.2}]}', name="mean")
    said = lab.ratchet("run", "--experiments", "1", code=1).stderr
    assert "`results.0.mean`, `results.1.mean`" in said
    assert "`results.*.mean`" in said


@pytest.mark.long
def test_a_suite_is_kept_for_all_its_members(lab):
    printing(lab, results(a=2, b=8), name="results.*.mean", combine="geomean", worst_loss="5%")
    rows = play(
        lab,
        Case(write(OUT, results(a=8, b=0.5)), "rejected", "worst_loss = 5%: a +300.0%", 2),
        Case(write(OUT, results(a=2)), "crashed", "lacks b"),
        Case(write(OUT, results(a=2, c=1)), "crashed", "lacks b, and it adds c"),
        Case(write(OUT, results(a=4, b=8)), "discarded"),
        Case(write(OUT, results(b=2, a=2.08)), "kept"),
        Case('cat "$RATCHET_PROMPT" > playground/prompt.txt', "discarded"),
    )
    assert rows[3]["members"] == {"a": [2, 4], "b": [8, 8]}
    assert ["a", "2", "2.08", "+4.0%"] in [
        line.split() for line in lab.ratchet("show", 5).stdout.splitlines()
    ]
    for file in ("report.md", "report.html"):
        lab.ratchet("report", "-o", lab.shared / file)
        assert "b -75.0%, a +4.0%" in (lab.shared / file).read_text()
    prompt = lab.json("show", 6)["diff"]
    assert "(b -75.0%, a +4.0%)" in prompt
    assert "any one member 5% worse" in prompt


def test_an_entry_that_is_picked_by_position_must_stay_the_same(lab):
    printing(lab, results(a=8, b=2), name="results.0.mean")
    play(lab, Case(write(OUT, results(b=2)), "crashed", "lacks a"), Case(write(OUT, results(a=7)), "kept"))


def test_values_and_limits_are_converted_to_the_units_of_the_baseline(lab):
    printing(lab, "rate: 1.02 Mbps mem: 900 MB", name="rate", goal="maximize", limits={"mem": "< 1000"})
    play(
        lab,
        Case(write(OUT, "rate: 980 Kbps mem: 900 MB"), "discarded", value=0.98),
        Case(write(OUT, "rate: 5 blips mem: 900 MB"), "crashed", "from Mbps to blips"),
        Case(write(OUT, "rate: 5 Mbps mem: 1.1 GB"), "rejected", "mem was 1100"),
        Case(write(OUT, "rate: 1 Gbps mem: 0.5 GB"), "kept", value=1000),
    )
    assert lab.status()["unit"] == "Mbps"


def test_the_repeats_of_the_baseline_may_differ_in_unit(lab):
    printing(lab, "", name="t")
    lab.share()
    score = 'if mkdir "$SHARED/once" 2>/dev/null; then echo "t: 1.02ms"; else echo "t: 980µs"; fi\n'
    lab.commit({"prepare/score.sh": score})
    assert 0.98 < lab.run(0)[0]["value"] < 1.02


def test_doctor_shows_where_the_number_came_from(lab):
    printing(lab, "loss=9\n│ loss │ 0.4123 ms │", name="loss")
    lab.script(write(OUT, "loss: 1"))
    said = " ".join(lab.ratchet("doctor").stdout.split())
    assert "loss is 0.4123 ms" in said
    assert "`│ loss │ 0.4123 ms │`" in said


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ({"name": "results.*.mean"}, "set `combine`"),
        ({"name": "mean", "combine": "sum"}, "needs a `name` with a"),
        ({"name": "mean", "worst_loss": "5%"}, "members of a suite"),
        ({"name": "*.mean", "combine": "sum", "worst_loss": 0.05}, "not a percentage"),
    ],
)
def test_half_a_suite_is_refused(metric, message):
    with pytest.raises(SetupError, match=message):
        validate(
            {"editable": "a", "metric": {"goal": "minimize", **metric}, "evaluate": {"run": "a"}}, "file"
        )
