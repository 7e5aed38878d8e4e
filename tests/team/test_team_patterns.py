"""Each pattern in `ratchet run`, through the real SDK: it changes an outcome, and its limit holds."""

import re
import time
from types import SimpleNamespace

import pytest

from benchmarks import team_requests
from ratchet.agents import service
from ratchet.agents.models import CHEAP, STRONG
from ratchet.store.tables import Call
from tests.cases import add_noise, make_dear
from tests.cast import CLEAN, FINDING, PROSE, STANDS, Cast, browsing, by_prompt, put
from tests.lab import FILES, MODEL, wait
from tests.model_server import call, stalls, text

PLAN = {"hypothesis": "a lower A", "steps": "Set A to 90.", "test": "the loss falls"}
DONE, PASS = {"holds": True}, {"verdict": "pass"}
FAIL = {"verdict": "fail", "findings": [FINDING]}
REFUTED = {"refuted": True, "evidence": "line 2 says otherwise"}
CUT_OFF = text('{"verdict": "pass", "findings": []}').stopping("max_tokens")


@pytest.fixture
def cast(lab):
    with Cast(lab, router=False, memory=False) as cast:
        yield cast


def results(log):
    return [(row["outcome"], row["value"]) for row in log[1:]]


@pytest.mark.long
def test_the_router_finds_the_route_that_yields_and_never_drops_the_strong_model(lab, cast):
    lab.configure(team={"router": True, "tuner": False})
    cast.always["proposer"] = lambda r: put("A", 100 + cast.experiment(r) * (-1 if r.model == CHEAP else 1))
    log = lab.run(24)
    routes = [row["route"] for row in log[1:]]
    assert routes[:8] == ["strong"] * 8 and routes[8:].count("cheap") > 12 and "strong" in routes[8:18]
    assert [row["outcome"] == "kept" for row in log[1:]] == [route == "cheap" for route in routes]
    by_route = {row["route"]: (row["kept"], row["usd"] > 0) for row in lab.json("stats")["routes"]}
    assert by_route == {"cheap": (routes.count("cheap"), True), "strong": (0, True)}

    lab.ratchet("suggest", "halve B")
    assert lab.run(1)[25]["route"] == "strong" and "halve B" in cast.prompts(25, "proposer")[0]


@pytest.mark.long
def test_the_router_calls_the_tuner_and_the_models_see_what_it_found(lab, cast):
    run = ". ./playground/knobs.py\n" + FILES["prepare/run.sh"].replace("+ D", "+ D + (WIDTH != 8 ? -1 : 0)")
    lab.commit({"playground/knobs.py": "WIDTH=8\n", "prepare/run.sh": run})
    lab.configure(team={"router": True}, agent={"cheap_model": STRONG})
    tuned = lab.run(9)[9]
    assert (tuned["route"], tuned["outcome"], cast.turns(9)) == ("tuner", "kept", {})
    lab.configure(team={"tuner": False})
    lab.run(1)
    assert "WIDTH" in cast.prompts(10, "proposer")[0].split("What tuning the constants has shown")[1]


def test_planner_retriever_and_executor(lab, cast):
    lab.write({"notes/mine.md": "A of 70 worked last year."})
    lab.configure(team={"planner": True, "notes": ["notes"]})
    cast.always |= {"planner": PLAN | {"ruled_out": ["a higher A"], "assumptions": ["A is used"]}}
    cast.play(
        1,
        planner=(call("edit", path=MODEL, delete=True), cast.always["planner"]),
        retriever=lambda r: {"passages": re.findall(r"A of \d+", r.prompt)},
        executor=lambda r: put(
            "A", re.search(r"A of (\d+)", r.prompt)[1], DONE | {"doubts": ["is 70 safe?"]}
        ),
    )
    cast.play(2, executor=put("A", 50, {"holds": False, "reason": "A is not used"}))
    cast.play(3, planner=browsing)
    cast.play(4, executor=lambda r: browsing(r) if r.step or not r.tools else put("A", 40))
    log = lab.run(4)

    assert results(log) == [("kept", 70)] + [("rejected", None)] * 3
    assert "There is no tool edit" in cast.asked(1, "planner")[1].results[0]
    assert [cast.asked(1, role)[0].model for role in ("planner", "executor")] == [STRONG, CHEAP]
    told = ("How to tell: the loss falls", "Ruled out: a higher A", "Assumed: A is used", "at most 6 steps")
    assert all(words in cast.prompts(1, "executor")[0] for words in told)
    assert "is 70 safe?" in lab.ratchet("show", 1, "--trace").stdout
    assert log[2]["reason"] == "the plan does not hold: A is not used"
    assert [bool(r.tools) for r in cast.asked(3, "planner")] == [True, True, True, False]
    assert "planner gave no usable answer" in log[3]["reason"] and "executor" not in cast.turns(3)
    assert len(cast.asked(4, "executor")) == 6 and "no usable report" in log[4]["reason"]


@pytest.mark.long
def test_the_orchestrator_redoes_only_the_part_that_failed(lab, cast):
    other = "playground/other.sh"
    lab.commit(
        {
            other: "E=0\n",
            "prepare/run.sh": FILES["prepare/run.sh"].replace("echo $((", f". ./{other}\necho $((E + "),
        }
    )
    lab.configure(team={"planner": True}, evaluate={"checks": [f"! grep broken {other}"]})
    parts = [{"paths": [MODEL], "task": "lower A"}, {"paths": [other], "task": "lower E"}]
    cast.always |= {
        "planner": PLAN | {"parts": parts},
        "orchestrator": {"parts": [2], "reason": "E is wrong"},
    }

    def workers(first, second):
        return lambda request: first if "Do part 1 alone" in request.prompt else second

    def second(request):
        return put("E", -5 if "E is wrong" in request.prompt else "broken", DONE, other)

    def stubborn(request):
        return put("E", f"broken{len(cast.prompts(2, 'worker'))}", DONE, other)

    def trespassing(request):
        return call("edit", path=other, delete=True) + put("A", 90)(request)[0], DONE

    cast.play(1, worker=workers(trespassing, second))
    cast.play(2, worker=workers(put("A", 80, DONE), stubborn))
    cast.play(3, worker=workers(put("A", 70, DONE), put("E", "broken", DONE, other)), orchestrator=PROSE)
    log = lab.run(3)

    assert results(log) == [("kept", 85), ("rejected", None), ("rejected", None)]
    assert ["Do part 1" in prompt for prompt in cast.prompts(1, "worker")].count(True) == 1
    assert any("not yours to edit" in result for r in cast.asked(1, "worker") for result in r.results)
    assert (cast.turns(2)["worker"], cast.turns(2)["orchestrator"], cast.turns(3)["worker"]) == (4, 2, 2)
    assert all(row["reason"].startswith("the merged parts fail") for row in log[2:])


@pytest.mark.long
def test_maker_and_checker(lab, cast):
    lab.configure(team={"checker": True}, evaluate={"checks": [f"grep ^A= {MODEL}"]})
    minor = {"verdict": "minor", "findings": [FINDING | {"severity": "minor"}]}
    cast.play(1, proposer=[put("A", 110), put("A", 90)], checker=[(call("checks"), FAIL), minor])
    noting = [put("A", value, f"Hypothesis: lower A\nNote: tried {value}.") for value in (80, 81, 82)]
    cast.play(2, proposer=noting, checker=FAIL)
    cast.play(3, proposer=put("A", 70), checker=[PROSE, FAIL | PASS, CUT_OFF, "", browsing, {}])
    log = lab.run(3)

    assert results(log) == [("kept", 90), ("rejected", None), ("rejected", None)]
    assert "+A=110" in cast.prompts(1, "checker")[0] and "+A=90" in cast.prompts(1, "checker")[1]
    assert cast.asked(1, "checker")[1].results == ["The checks passed."]
    assert ["it skips work" in prompt for prompt in cast.prompts(1, "proposer")] == [False, True]
    assert "it skips work" not in cast.prompts(1, "checker")[1]
    assert cast.turns(2) == {"proposer": 3, "checker": 3} and not log[2]["measurements"]
    assert log[2]["reason"] == f"open after 3 rounds of checking: it skips work ({MODEL}:1)"
    assert log[2]["note"] == "tried 80. tried 81. tried 82."
    assert log[3]["reason"] == "no checker gave a usable verdict"
    assert max(request.step for request in cast.asked(3, "checker")) == 3


def two_promising_changes(lab, cast):
    add_noise(lab, [-10, 10, 0, *[0] * 60])
    make_dear(lab)
    cast.play(1, proposer=put("A", 40))
    cast.play(2, proposer=put("B", -60))


def test_a_change_that_could_not_be_reviewed_is_not_built_on_and_calls_for_a_person(lab, cast):
    two_promising_changes(lab, cast)
    lab.configure(notify=f'cat >> "{lab.shared}/notices"')
    cast.always["sceptic"] = PROSE
    assert lab.run(1)[1]["outcome"] == "rejected"
    status = lab.status()
    assert status["needs_you"] and "could not be reviewed" in status["warnings"][0]
    assert '"event": "stuck"' in (lab.shared / "notices").read_text()

    cast.always["sceptic"] = CLEAN
    log = lab.run(1)
    assert (log[2]["outcome"], log[2]["value"]) == ("kept", 40)
    assert not lab.status()["needs_you"]


def test_turning_the_review_off_ends_the_call_for_a_person(lab, cast):
    cast.always["sceptic"] = PROSE
    cast.always["proposer"] = lambda request: put("A", 90 - cast.experiment(request))
    lab.start("run", "--experiments", 1000)
    wait(lambda: "could not be reviewed" in str(lab.status().get("warnings")))
    lab.configure(team={"adversaries": False})
    wait(lambda: "kept" in lab.outcomes() and not lab.status()["needs_you"])


@pytest.mark.parametrize("wanted", [None, False])
def test_a_models_change_that_the_tuner_keeps_says_that_nobody_reviewed_it(lab, cast, wanted):
    two_promising_changes(lab, cast)
    lab.configure(team={"adversaries": wanted, "approve": True})
    lab.start("run", "--experiments", 1)
    wait(lambda: lab.outcomes() == ["waiting"] and lab.json("inbox")["questions"])
    lab.ratchet("stop", "--now")
    lab.ratchet("approve", 1)
    keep = lab.run(1, "--agent", "tuner")[1]
    assert keep["outcome"] == "kept"
    message = lab.git("log", "-1", "--format=%b", keep["commit"])
    assert ("Risk to review: no sceptic has reviewed it" in message) == (wanted is None)


def test_adversaries(lab, cast):
    found = {"findings": [FINDING]}
    cast.play(1, proposer=put("A", 90), sceptic=found, juror=[REFUTED, STANDS])
    cast.play(2, proposer=put("A", 89), sceptic=found, juror=[STANDS, REFUTED])
    cast.play(3, proposer=put("A", 80), sceptic={"findings": [FINDING | {"evidence": ""}]})
    cast.play(4, proposer=put("A", 70), sceptic=found, juror=[REFUTED, PROSE])
    cast.play(5, proposer=put("A", 60), sceptic=[browsing, text('{"findings": []}').stopping("refusal")])
    log = lab.run(6)

    assert [row["outcome"] for row in log[1:]] == [
        "rejected",
        "kept",
        "kept",
        "rejected",
        "rejected",
        "discarded",
    ]
    assert lab.branch() == [log[2]["commit"], log[3]["commit"]]
    assert log[1]["reason"] == f"a sceptic's finding stands: it skips work ({MODEL}:1)"
    assert len(set(cast.prompts(1, "juror"))) == 1 and cast.turns(1)["juror"] == 3
    assert "juror" not in cast.turns(3) and cast.turns(6) == {"proposer": 1}
    assert len(cast.asked(5, "sceptic")) == 4 + 1 and "unreviewed" in log[5]["reason"]
    assert "no sceptic gave a usable verdict" in lab.status()["guard"]

    trace = lab.json("show", 1, "--trace")
    turns = [(turn["role"], bool(turn["disagreement"]), turn["decisive"]) for turn in trace["turns"]]
    assert turns[:2] == [("proposer", False, True), ("sceptic", True, True)]
    assert sorted(turns[2:]) == [("juror", False, True), ("juror", False, True), ("juror", True, False)]
    assert len(trace["calls"]) == 6 and trace["usd"] == pytest.approx(sum(t["usd"] for t in trace["turns"]))
    printed = lab.ratchet("show", 1, "--trace").stdout
    told = (
        "Lower the loss.",
        '"new": "A=90"',
        "Hypothesis: set A to 90",
        "Disagreed",
        "line 2 says otherwise",
        "$",
    )
    assert all(words in printed for words in told)
    roles = {row["role"]: row for row in lab.json("stats")["roles"]}
    assert (roles["sceptic"]["decisive"], roles["sceptic"]["cut_short"], roles["proposer"]["tool_calls"]) == (
        2,
        2,
        6,
    )


@pytest.mark.long
def test_reasoner_and_refuter(lab, cast):
    diagnosis = {"facts": ["it exits"], "deductions": ["so A is wrong"], "plan": "set A to 200"}

    def crashing(id, **roles):
        cast.play(
            id, proposer=put("A", f"{id}; exit 1"), repairer=[put("A", f"{id}0; exit 1"), obedient], **roles
        )

    def obedient(request):
        return put("A", re.search(r"Plan: set A to (\d+)", request.prompt)[1])

    def learning(request):
        return diagnosis | ({"plan": "set A to 90"} if "line 2 says otherwise" in request.prompt else {})

    crashing(1, reasoner=learning, refuter=[REFUTED, STANDS])
    crashing(2, reasoner=diagnosis, refuter=REFUTED)
    crashing(3, reasoner=diagnosis, refuter=PROSE)
    log = lab.run(3)

    assert results(log) == [("kept", 90), ("crashed", None), ("crashed", None)]
    assert "Fact: line 2 says otherwise" in cast.prompts(1, "repairer")[1]
    assert cast.turns(2) == {"proposer": 1, "repairer": 1, "reasoner": 3, "refuter": 3}
    assert cast.turns(3)["repairer"] == 1 and "after 3 rounds" in cast.events(3, "team")[-1]


def idea(value, lines=1, words="set A to"):
    return {"hypothesis": f"{words} {value}", "detail": f"A={value}", "lines": lines}


@pytest.fixture
def panel(lab, cast):
    """Each role after the choice passes on the first `A=…` that it is given."""

    def first(request, after):
        return re.search(r"A=(\d+)", request.prompt.split(after)[1])[1]

    def seat(id, *ideas, **roles):
        members = dict(zip(("largest waste", "an assumption", "a technique"), ideas, strict=True))
        cast.play(id, panellist=by_prompt(**members), **roles)

    lab.configure(team={"plateau": 1})
    cast.always |= {
        "critic": STANDS | {"promise": 3},
        "verifier": STANDS,
        "advocate": {"argument": "Mine is better."},
        "synthesiser": lambda r: idea(first(r, "Survivor 1")),
        "planner": lambda r: PLAN | {"steps": "A=" + first(r, "The panel's choice")},
        "executor": lambda r: put("A", first(r, "## The plan"), DONE),
    }
    return seat


@pytest.mark.long
def test_the_panel_ends_a_plateau(lab, cast, panel, monkeypatch):
    skipped = []
    monkeypatch.setattr(service, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + sum(skipped)))

    def silent(request):
        wait(lambda: len(lab.rows(Call, Call.experiment == 4, Call.role == "panellist")) == 2)
        skipped.append(1200)
        return stalls()

    critic = by_prompt(
        **{"A=91": REFUTED | {"promise": 5}, "A=90": STANDS | {"promise": 2}, "": STANDS | {"promise": 4}}
    )
    panel(2, idea(91), idea(90), idea(89), critic=critic)
    panel(4, idea(80), silent, idea(80, words="Set a to"))
    log = lab.run(4)

    assert results(log) == [("discarded", 1001), ("kept", 89), ("discarded", 1003), ("kept", 80)]
    assert [row["route"] for row in log[1:]] == ["strong", "panel"] * 2
    seen = cast.turns(2)
    assert [seen.get(role) for role in ("critic", "verifier", "judge", "synthesiser")] == [3, 2, None, 1]
    assert "A=91" not in cast.prompts(2, "synthesiser")[0]
    notes = "\n".join(cast.events(4, "team"))
    assert "no usable answer (it reached its time limit" in notes and "count as one" in notes
    assert (cast.turns(4)["panellist"], cast.turns(4)["critic"]) == (3, 1)


def test_a_panel_without_survivors_asks_once_and_the_night_goes_on(lab, cast, panel):
    critic = by_prompt(**{"A=91": REFUTED | {"promise": 5}, "A=90": PROSE, "": cast.always["critic"]})
    panel(
        2,
        idea(91),
        idea(90),
        idea(89),
        critic=critic,
        verifier=REFUTED | {"evidence": "the method forbids it"},
    )
    log = lab.run(4)
    assert (log[2]["outcome"], log[2]["reason"]) == ("rejected", "no proposal survived the panel")
    assert not cast.turns(2).keys() & {"synthesiser", "planner", "executor"}
    (question,) = lab.json("inbox")["questions"]
    assert all(why in question["text"] for why in ("line 2 says", "no usable verdict", "method forbids"))
    assert "`ratchet approve 2 TEXT`" in lab.ratchet("inbox").stdout

    lab.ratchet("approve", 2, "look at B")
    assert [row["route"] for row in lab.run(1)[1:]] == ["strong", "panel", "strong", "strong", "strong"]
    assert "look at B" in cast.prompts(5, "proposer")[0] and not lab.json("inbox")["questions"]


@pytest.mark.long
def test_a_debate_settles_a_split_panel_and_a_tie_goes_to_the_smaller_change(lab, cast, panel):
    panel(
        2, idea(90, lines=9), idea(190), idea(191, lines=20), judge={"winner": "B", "reason": "it is lower"}
    )
    panel(4, idea(180, lines=9), idea(80), PROSE, judge={"winner": "tie", "reason": "alike"})
    panel(6, idea(170, lines=9), idea(70), PROSE, judge="B wins.")
    assert results(lab.run(6))[1::2] == [("kept", 90), ("kept", 80), ("kept", 70)]
    assert [prompt.count("Mine is better.") for prompt in cast.prompts(2, "advocate")] == [0, 0, 2, 2]
    (heard,) = cast.prompts(2, "judge")
    assert heard.count("Mine is better.") == 4 and "A=191" not in heard


@pytest.mark.long
def test_best_of_n_lets_the_checks_and_the_metric_choose(lab, cast):
    lab.configure(team={"best_of": 4, "max_agents": 1}, evaluate={"checks": [f"! grep A=1$ {MODEL}"]})
    cast.play(1, proposer=[put("A", value) for value in (110, 1, 80, 90)])
    cast.play(2, proposer=[put("A", value) for value in (85, 81, 81, 99)])
    log = lab.run(2)
    assert results(log) == [("kept", 80), ("discarded", 81)] and log[1]["hypothesis"] == "set A to 80"
    assert [request.step for request in cast.asked(1, "proposer")] == [0, 1] * 4
    assert all("\nA=100\n" in prompt for prompt in cast.prompts(1, "proposer"))
    tried = [m["value"] for m in lab.json("show", 2)["other_measurements"] if m["purpose"] == "choice"]
    assert sorted(tried) == [81, 85, 99] and lab.status()["budget"]["spent_experiments"] == 2


def test_the_time_for_measuring_the_best_of_n_is_the_experiments(lab, cast):
    lab.configure(team={"best_of": 2, "max_agents": 1})
    lab.commit({"prepare/run.sh": FILES["prepare/run.sh"] + '[ "$A" != 120 ] || sleep 2\n'})
    cast.play(1, proposer=[put("A", 110), put("A", 120)])
    assert lab.run(1)[1]["seconds"] >= 2


def test_self_consistency_needs_a_majority_of_all_who_were_asked(lab, cast):
    lab.configure(team={"votes": 3})
    cast.always["juror"], found = STANDS, {"findings": [FINDING]}
    cast.play(1, proposer=put("A", 90), sceptic=[found, CLEAN])
    cast.play(2, proposer=put("A", 80), sceptic=[CLEAN, found])
    cast.play(3, proposer=put("A", 70), sceptic=[CLEAN, PROSE])
    log = lab.run(3)
    assert [row["outcome"] for row in log[1:]] == ["kept", "rejected", "rejected"]
    assert [cast.turns(id)["sceptic"] for id in (1, 2, 3)] == [3, 3, 5] and "unreviewed" in log[3]["reason"]


def test_running_out_of_steps_is_no_pass(lab, cast):
    lab.configure(team={"max_steps": 5})
    cast.play(1, proposer=lambda r: browsing(r) if r.step else put("A", 90))
    cast.play(2, proposer=put("A", 80))
    log = lab.run(2)
    assert results(log) == [("rejected", 90), ("kept", 80)]
    assert len(cast.asked(1, "proposer")) == 5 and "sceptic" not in cast.turns(1)
    assert "team.max_steps" in log[1]["reason"] and "team.max_steps" in lab.status()["guard"]


def test_roles_that_never_answer_block_the_run_and_do_not_spend_the_night(lab, cast):
    lab.configure(team={"planner": True, "checker": True}, guards={"idle_experiments": 3})
    cast.always |= {"planner": PLAN, "executor": put("A", 90, DONE), "checker": PROSE}
    cast.play(1, planner=PROSE)
    cast.play(2, executor=PROSE)
    assert results(lab.run(50, code=3)) == [("rejected", None)] * 3
    assert "no checker gave a usable verdict" in lab.status()["why"]


@pytest.mark.long
def test_roles_run_on_a_command_too(lab):
    roles = """cat > "$TMPDIR/prompt"
    case $RATCHET_EXPERIMENT-$RATCHET_ROLE in
    *-planner) put D -99; echo '{"hypothesis": "lower A", "steps": "s", "test": "t"}';;
    1-executor) put A '1; exit 1'; echo '{"holds": true}';;
    *-executor) put A $((80 - RATCHET_EXPERIMENT)); echo '{"holds": true}';;
    *-repairer) grep -q 'exit 1' "$TMPDIR/prompt" && put A 90;;
    3-checker) echo pass;;
    *-checker) put C -99; echo '{"verdict": "pass"}';;
    1-sceptic) echo '{"findings": []}';;
    *-sceptic) echo '{"findings": [{"description": "by '$RATCHET_MODEL'", "where": "a:1", "evidence": "e"}]}';;
    *-juror) echo 'Hm. {"refuted": false, "evidence": "it does"}';;
    esac"""
    lab.script(then=roles)
    on = dict.fromkeys(("planner", "checker", "repair", "adversaries"), True)
    lab.configure(team=on | {"roles": {"sceptic": {"model": "other"}}})
    log = lab.run(3)
    assert results(log) == [("kept", 90), ("rejected", 78), ("rejected", None)]
    assert log[2]["reason"] == "a sceptic's finding stands: by other (a:1)"
    turns = [turn["role"] for turn in lab.json("show", 1, "--trace")["turns"]]
    assert turns == ["planner", "retriever", "executor", "checker", "repairer", "checker", "sceptic"]


@pytest.mark.long
def test_the_defaults_make_at_most_half_as_many_requests_again():
    single, team = map(team_requests.night, (team_requests.SINGLE, team_requests.DEFAULTS))
    assert single == {"proposer": 300} and team["panellist"] == 9 and team["judge"] == 1
    assert team.total() <= 1.5 * single.total()
