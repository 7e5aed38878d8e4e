"""The claude agent in `ratchet run`, through the real SDK against the loopback server."""

import json
import re
import threading

import pytest

from ratchet.store.tables import Call
from tests import model_server as m
from tests.cast import Cast, browsing, put
from tests.lab import FILES, MODEL, wait
from tests.model_server import call, text, thinking

PRICE = {"input": 10, "output": 100, "cache_read": 1, "cache_write": 20}


@pytest.fixture
def cast(lab):
    with Cast(lab, router=False, panel=False, memory=False) as cast:
        yield cast


def test_it_completes_experiments_and_repairs_a_crash(lab, cast):
    lab.commit({"AGENTS.md": "Use no tabs.\n"})
    lab.configure(evaluate={"checks": [f"sh -n {MODEL}"]})
    edit = call("edit", path=MODEL, old="A=100", new="A=90")
    cast.play(
        1, proposer=(thinking("hm") + call("view", path=MODEL), edit + call("checks"), "Hypothesis: less")
    )
    cast.play(2, proposer=put("B", "-5; echo no such thing >&2; exit 1"), repairer=put("B", -5))
    cast.play(3, proposer=put("C", "1; exit 1"), repairer=[put("C", f"1; exit {n}") for n in range(2, 9)])
    cast.play(4, proposer=(call("edit", path="prepare/score.sh", delete=True), "Hypothesis: no scorer"))
    lab.configure(team={"reasoner": False})
    log = lab.run(5)

    assert lab.outcomes() == ["kept", "kept", "crashed", "rejected", "discarded"]
    assert lab.git("log", "--format=%s", f"main..{lab.status()['branch']}").splitlines()[1] == "less"
    assert log[2]["value"] == 85 and log[2]["hypothesis"].startswith("set B to -5; echo")
    assert cast.asked(1, "proposer")[2].results[1] == "The checks passed."
    assert "no such thing" in cast.prompts(2, "repairer")[0].split("The failure")[1]
    assert cast.turns(3)["repairer"] == 1 and "is fixed" in cast.asked(4, "proposer")[1].results[0]
    told = ("Lower the loss.", "Use no tabs.", "B=-5\n", "#1 kept at 90: less", "#3 crashed", "loss: 85")
    assert all(words in cast.prompts(5, "proposer")[0] for words in told)
    calls = lab.rows(Call)
    assert [(row.input_tokens, row.output_tokens) for row in calls] == [(100, 20)] * len(cast.requests)
    assert lab.status()["usd"] == pytest.approx(sum(row.usd for row in calls)) and calls[0].usd > 0


@pytest.mark.long
def test_each_outage_is_waited_out_under_the_same_id_and_is_not_counted(lab, cast):
    harm = call("edit", path=MODEL, delete=True)
    outages = [m.rate_limit(0.01), m.overloaded(), m.server_error(), m.server_error(503), m.stream_error()]
    outages += [m.dropped(harm), m.ends_early(harm), m.garbled(harm)]
    lab.configure(guards={"backoff": 0.001})
    cast.play(1, proposer=[*outages, put("A", 90)], sceptic=[m.overloaded(), {"findings": []}])
    log = lab.run(1)
    assert [(row["id"], row["outcome"], row["value"]) for row in log[1:]] == [(1, "kept", 90)]
    assert len(cast.events(1, "outage")) == len(outages) + 1
    assert lab.status()["budget"]["spent_experiments"] == 1


@pytest.mark.long
def test_a_wait_of_weeks_is_shown_and_a_stop_ends_it(lab, cast):
    cast.play(1, proposer=m.rate_limit(49 * 86400))
    daemon = lab.start("run", "--experiments", 1)
    seen = wait(lambda: [d["reason"] for d in lab.status().get("doing", ()) if "outage" in d["reason"]])
    lab.ratchet("stop")
    assert daemon.wait(120) == 0 and "rate_limit_error" in seen[0] and len(cast.requests) == 1
    assert lab.outcomes() == ["interrupted"] and lab.status()["budget"]["spent_experiments"] == 0


@pytest.mark.long
def test_what_waiting_cannot_mend_blocks_with_its_cause_and_costs_no_experiment(lab, cast):
    causes = [
        (m.bad_key(), "key was refused"),
        (m.no_credit(400), "credit is spent"),
        (m.no_credit(402), "credit is spent"),
        (m.spend_cap(), "spend cap"),
        (m.stream_error("billing_error"), "credit is spent"),
        (m.bad_request("tool_choice: not supported"), "tool_choice: not supported"),
    ]
    for id, (failure, cause) in enumerate(causes, 1):
        cast.play(id, proposer=failure)
        lab.run(1, code=3)
        status = lab.status()
        assert status["state"] == "blocked" and cause in status["why"]
        assert cause in " ".join(lab.last.output.split()) and len(cast.requests) == id
    lab.run(1)
    assert lab.outcomes() == ["interrupted"] * len(causes) + ["discarded"]
    assert not lab.status()["needs_you"]


def test_no_tool_is_run_from_a_reply_that_did_not_stop_for_it(lab, cast):
    stops = (
        "max_tokens",
        "pause_turn",
        "refusal",
        "model_context_window_exceeded",
        "schema_enforcement_failed",
    )
    lab.configure(guards={"idle_experiments": 9})
    for id, stop in enumerate(stops, 1):
        cast.play(id, proposer=(call("edit", path=MODEL, old="A=100", new="A=1").stopping(stop), "Sorry."))
    reasons = [row["reason"] for row in lab.run(5)[1:]]
    assert all(reason.startswith("the change is empty") for reason in reasons) and "refusal" in reasons[2]


@pytest.mark.long
def test_a_tool_that_always_fails_is_not_called_again_and_the_run_stops_and_explains(lab, cast):
    lab.configure(guards={"idle_experiments": 2})
    cast.always["proposer"] = call("view", path="missing.py")
    lab.run(50, code=3)
    assert lab.outcomes() == ["rejected"] * 2 and len(cast.requests) == 2 * 3
    for id in (1, 2):
        (turn,) = lab.json("show", id, "--trace")["turns"]
        assert [(tool["failed"], tool["repeated"]) for tool in turn["tools"]] == [(True, False), (True, True)]
    said = " ".join(lab.ratchet("status").stdout.split())
    assert "2 experiments in a row" in said and "called view 2 times with the same result (missing.py" in said


@pytest.mark.parametrize("lookahead", [0, 3])
def test_the_dollar_limit_holds_against_a_model_that_uses_every_token(lab, cast, lookahead):
    def spendthrift(request):
        if len(cast.requests) <= lookahead:
            together.wait(60)
        written = len(json.dumps([request.body["system"], request.body["messages"]]))
        edit = call("edit", path=f"playground/{cast.experiment(request)}.txt", new="x")
        answer = text("Hypothesis: a file") if request.step else edit
        spent = {
            "input_tokens": 0,
            "cache_creation_input_tokens": written,
            "output_tokens": request.body["max_tokens"],
        }
        bill.append(written * 20e-6 + request.body["max_tokens"] * 100e-6)
        return answer.costing(**spent)

    bill, together = [], threading.Barrier(lookahead or 1)
    lab.configure(agent={"price": PRICE, "max_tokens": 4000}, evaluate={"lookahead": lookahead})
    cast.always["proposer"] = spendthrift
    lab.ratchet("run", "--usd", 5)
    status = lab.status()
    assert 4.5 < sum(bill) <= 5 and status["usd"] == pytest.approx(sum(bill))
    assert status["state"] == "finished" and "$5" in status["why"] and status["counts"]["discarded"] >= 3


@pytest.mark.long
def test_no_holdout_number_reaches_a_request(lab, cast):
    shift = "[ $RATCHET_SPLIT = holdout ] && loss=$((loss + 7300))"
    score = f'read loss < "$RATCHET_OUT/loss"\n{shift}\necho "loss: $loss"\n'
    lab.commit({"prepare/answers/score.sh": score})
    lab.configure(
        hidden=["prepare/answers/"], evaluate={"holdout": True, "score": "sh prepare/answers/score.sh"}
    )
    cast.play(1, proposer=put("A", 91))
    lab.run(1)
    assert "7391" in lab.ratchet("verify").stdout.replace(",", "")

    paths = ("runs", "runs/ratchet.db", "prepare/answers/score.sh", str(lab.root / "runs"))
    looks = sum((call("view", path=path) for path in paths), call("search", text="loss"))
    cast.play(2, proposer=lambda request: (looks, put("A", 81)(request)[0], "Hypothesis: 81"))
    lab.configure(team={"notes": ["."]})
    lab.run(2)
    lab.configure(team={"planner": True})
    cast.always |= {
        "planner": {"hypothesis": "h", "steps": "s", "test": "t"},
        "executor": put("A", 71, {"holds": True}),
    }
    lab.run(1, "--new")
    sent = json.dumps([request.body for request in cast.requests]).replace(str(lab.root), "")
    assert "kept at 81" in sent and "prepare/run.sh:2" in sent
    assert not [
        number for number in ("7391", "7381", "7400", "7,391", "7,381", "7,400", "7300") if number in sent
    ]


def prompt_size(cast, experiment):
    """Count the proposer's prompt without real times and memory, which it has only if they have moved."""
    return len(re.sub(r"[;,] \w+ [\d.e-]+ -> [\d.e-]+", "", cast.prompts(experiment, "proposer")[0]))


@pytest.mark.long
def test_a_flood_of_output_and_words_does_not_grow_the_prompt(lab, cast):
    lab.commit({"prepare/run.sh": "yes 'a line of the log' | head -20000\n" + FILES["prepare/run.sh"]})
    cast.always["proposer"] = lambda r: put("A", 1000 + cast.experiment(r), "Hypothesis: " + "word " * 5000)
    lab.run(4)
    sizes = [prompt_size(cast, id) for id in (2, 4)]
    assert sizes[1] < 5000 and sizes[1] - sizes[0] < 2 * 450
    assert all(len(request.body["messages"]) <= 3 for request in cast.requests)


@pytest.mark.long
def test_the_prompt_levels_off(lab, cast):
    lab.run(120)
    assert prompt_size(cast, 120) < 1.05 * prompt_size(cast, 45)


def test_a_sceptic_that_ran_out_of_steps_is_not_asked_blindly(lab, cast):
    cast.play(1, proposer=put("A", 90), sceptic=lambda r: browsing(r) if r.tools else {"findings": []})
    assert "unreviewed" in lab.run(1)[1]["reason"] and cast.turns(1)["sceptic"] == 2


def test_a_sceptic_that_answered_in_prose_is_not_asked_blindly(lab, cast):
    cast.play(
        1, proposer=put("A", 90), sceptic=lambda r: "I have yet to read it." if r.tools else {"findings": []}
    )
    assert "unreviewed" in lab.run(1)[1]["reason"] and cast.turns(1)["sceptic"] == 2


def test_an_empty_change_tells_what_was_said_and_what_failed(lab, cast):
    cast.play(1, proposer=(call("edit", path="program.md", delete=True), "Hm.\nI may not edit that."))
    reason = lab.run(1)[1]["reason"]
    assert (
        "tools failed: edit (program.md is fixed" in reason and "it said: Hm. I may not edit that." in reason
    )
