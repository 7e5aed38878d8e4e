"""`ratchet stats`: the counts, and advice that waits for enough evidence."""

import json

import pytest

from ratchet.config import TeamSettings
from ratchet.store.rows import QuestionRow
from ratchet.team.roles import ROLES
from ratchet.views import stats
from tests.records import Records, ratchet


@pytest.fixture
def records(tmp_path):
    records = Records(tmp_path)
    records.experiment("baseline", 3.0)
    records.experiment("kept", 2.0, route="strong", gain=1.0, usd=0.5)
    return records


def read(records):
    return json.loads(ratchet(records.save().root, "stats", "--json"))


def test_it_counts_by_route_and_by_role(records):
    records.experiment("discarded", 2.5, route="strong", gain=-0.5, usd=0.25)
    records.experiment("rejected", route="cheap", usd=None, reason="the check `pytest` exited with 1")
    records.experiment("interrupted", route="cheap")
    records.turn(
        1, "proposer", ("view", ""), ("view", "repeated"), ("checks", "failed"), steps=4, decisive=True
    )
    records.turn(2, "proposer", steps=16, ended="out of steps", usd=0.5)
    records.turn(1, "checker", disagreement="a typo", usd=None)
    for answer in ("approved", "rejected", None):
        records.add(QuestionRow, experiment=1, approval=True, text="?", answer=answer)
    records.add(QuestionRow, experiment=1, approval=False, text="?")
    found = read(records)
    assert found["routes"] == [
        {"route": "cheap", "experiments": 1, "kept": 0, "gain": 0.0, "seconds": 4.0, "usd": None},
        {"route": "strong", "experiments": 2, "kept": 1, "gain": 1.0, "seconds": 8.0, "usd": 0.75},
    ]
    assert (found["roles"][0]["cut_short"], found["never_decisive"], found["advice"]) == (1, ["checker"], [])
    assert found["approvals"] == {"asked": 3, "approved": 1, "rejected": 1, "waiting": 1}
    assert found["checks"] == {"run_by_agents": 1, "rejected_experiments": 1}
    text = " ".join(ratchet(records.project.root, "stats").split())
    assert "strong 2 1 +1 8s $0.75" in text
    assert "proposer 2 20 3 1 1 0 1 $0.50 checker 1 1 0 0 0 1 0 unknown" in text


@pytest.mark.parametrize(
    ("role", "times", "decisive", "outcome", "switch"),
    [
        ("checker", 10, False, "discarded", "checker"),
        ("checker", 9, False, "discarded", None),
        ("checker", 10, True, "discarded", None),
        ("sceptic", 10, False, "kept", "adversaries"),
        ("repairer", 10, True, "crashed", "repair"),
        ("repairer", 10, True, "kept", None),
    ],
)
def test_a_pattern_that_never_paid_is_named(records, role, times, decisive, outcome, switch):
    for at in range(times):
        records.turn(records.experiment(outcome, 2.0, route="strong").id, role, decisive=decisive and not at)
    advised = [f"`{switch} = false`" in advice for advice in read(records)["advice"]]
    assert advised == [True] * bool(switch)


@pytest.mark.parametrize(("route", "times", "advised"), [("tuner", 20, 1), ("tuner", 19, 0), ("panel", 3, 1)])
def test_a_route_without_keeps_is_named(records, route, times, advised):
    for _ in range(times):
        records.experiment("discarded", 2.5, route=route)
    assert [f"`{route} = false`" in advice for advice in read(records)["advice"]] == [True] * advised


def test_the_only_route_and_what_is_off_already_are_not_blamed(tmp_path):
    records = Records(tmp_path, settings={"team": {"checker": False}})
    for id in range(1, 31):
        records.turn(records.experiment("discarded", 2.5, route="tuner", id=id).id, "checker")
    assert read(records)["advice"] == []


def test_idle_approvals_and_failing_tools_are_named(records):
    for _ in range(10):
        records.add(QuestionRow, experiment=1, approval=True, text="?", answer="approved")
        records.turn(1, "executor", ("edit", "failed"), ("view", ""), decisive=True)
    approvals, tools = read(records)["advice"]
    assert "`approve = false`" in approvals
    assert tools.startswith("10 of the executor's 20 tool calls failed")


def test_advice_names_real_roles_and_settings():
    patterns = stats._MAKERS | stats._REVIEWERS
    assert {*patterns, *stats._ROUTE_SWITCHES.values()} <= set(TeamSettings.model_fields)
    assert {role for roles in patterns.values() for role in roles} <= set(ROLES)
