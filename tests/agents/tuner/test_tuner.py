"""What the tuner proposes, given what has been tried and what is in flight."""

import functools
import itertools
import json
import math
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks import real_nights
from benchmarks import tuner as benchmark
from benchmarks.training_tasks import TASKS
from ratchet.agents.base import Task
from ratchet.agents.tuner import Tuner, findings
from ratchet.errors import Exhausted
from ratchet.records import Brief, ExperimentSummary, Outcome
from tests.workspaces import AgentContext, Workspace


def brief(attempts=(), experiment=None, best=3.0, noise=0.0):
    keeps = tuple(it for it in attempts if it.outcome == Outcome.KEPT)
    recent = tuple(it for it in attempts if it.outcome != Outcome.KEPT)
    return Brief(experiment or len(attempts) + 1, "", "loss", "minimize", 3.0, best, noise, keeps, recent)


def tried(id, outcome, gain, **moves):
    tuner_data = {"set": {f"play/a.py:{name}": move for name, move in moves.items()}}
    return ExperimentSummary(id, outcome, "", gain=gain, tuner_data=tuner_data)


@pytest.fixture
def propose(tmp_path):
    """Gives the reply and the file. A new tuner each time, as after a restart, unless one is given."""

    def propose(text, brief, tuner=None, context=None, tuner_data=None):
        workspace = Workspace(tmp_path / str(brief.experiment), {"play/a.py": text.encode()})
        reply = (tuner or Tuner()).work(
            Task("tuner", brief, tuner_data=tuner_data or {}), workspace, context or AgentContext()
        )
        return reply, workspace.read().decode()

    return propose


def values(text):
    exec(text, {}, names := {})
    return names


def night(propose, text, loss, experiments):
    """Keeps what is better. A loss of None is a crash."""
    attempts, trees, best = [], [text], loss(**values(text))
    for id in range(1, experiments + 1):
        reply, tree = propose(text, brief(attempts, best=best))
        value = loss(**values(tree))
        gain = None if value is None else best - value
        outcome = Outcome.CRASHED if gain is None else Outcome.KEPT if gain > 0 else Outcome.DISCARDED
        attempts.append(
            ExperimentSummary(
                id,
                outcome,
                reply.text,
                value=value,
                gain=gain,
                tuner_data=json.loads(json.dumps(reply.tuner_data)),
            )
        )
        trees.append(tree)
        if outcome == Outcome.KEPT:
            text, best = tree, value
    return values(text), attempts, trees


def test_the_hypothesis_says_what_changed_and_it_costs_nothing(propose):
    reply, text = propose("LR = 0.1\n", brief())
    verb, new = re.fullmatch(r"(raise|lower) LR from 0.1 to (\S+)", reply.text).groups()
    assert text == f"LR = {new}\n" and (verb == "raise") == (float(new) > 0.1) and reply.usd == 0


def test_the_hypothesis_names_the_file_when_the_name_is_in_two(tmp_path):
    workspace = Workspace(tmp_path, {"play/a.py": b"LR = 0.1\n", "play/b.yaml": b"LR: 0.1\n"})
    task = Task("tuner", brief(), tuner_data={"set": {"play/b.yaml:LR": [0.1, 0.3]}})
    assert Tuner().work(task, workspace, AgentContext()).text == "raise LR in play/b.yaml from 0.1 to 0.3"
    assert (workspace.read(), workspace.read("play/b.yaml")) == (b"LR = 0.1\n", b"LR: 0.3\n")


def test_it_finds_a_far_optimum_without_ranges_and_never_repeats_a_tree(propose):
    def loss(LR, WIDTH, IDLE):
        return 2 + 0.1 * math.log(LR / 0.05) ** 2 + 0.1 * math.log(WIDTH / 256) ** 2

    best, _, trees = night(propose, "LR = 0.001\nWIDTH = 2**5\nIDLE = 0.3\n", loss, 25)
    assert 0.035 < best["LR"] < 0.07 and best["WIDTH"] == 256
    assert len(set(trees)) == len(trees)


@pytest.mark.parametrize("failure", [None, 1e300], ids=["crash", "divergence"])
def test_it_closes_in_on_a_cliff(propose, failure):
    best, attempts, _ = night(
        propose, "LR = 0.1\n", lambda LR: failure if LR > 1 else 2 - math.log(LR) / 9, 14
    )
    assert 0.7 <= best["LR"] <= 1
    assert any(it.gain is None or it.gain < -1e100 for it in attempts)


def test_it_says_when_a_range_is_used_up(propose):
    text = "N = 2  # tune: 1..4\n"
    _, attempts, trees = night(propose, text, lambda N: 3.0, 3)
    assert sorted(values(tree)["N"] for tree in trees) == [1, 2, 3, 4]
    with pytest.raises(Exhausted, match="tried every change"):
        propose(text, brief(attempts))


def test_a_value_is_tried_again_after_another_agent_has_changed_the_code(propose):
    text = "N = 1  # tune: 1..2\n"
    _, attempts, _ = night(propose, text, lambda N: N, 1)
    attempts.append(ExperimentSummary(2, Outcome.KEPT, "a new layer", gain=0.1))
    assert propose(text + "import math\n", brief(attempts))[0].text == "raise N from 1 to 2"


def test_simultaneous_proposals_differ_before_any_is_recorded(propose):
    tuner = Tuner()
    with ThreadPoolExecutor(7) as pool:
        results = pool.map(lambda id: propose("N = 4  # tune: 1..8\n", brief((), id), tuner), range(1, 8))
    assert sorted(values(text)["N"] for _, text in results) == [1, 2, 3, 5, 6, 7, 8]


@pytest.mark.parametrize("outcome", [Outcome.RUNNING, Outcome.WAITING])
def test_what_is_in_flight_is_not_repeated_even_on_a_newer_best(propose, outcome):
    text = "N = 2  # tune: 1..3\n"
    reply, first = propose(text, brief())
    attempts = [
        ExperimentSummary(1, outcome, "", tuner_data=reply.tuner_data),
        ExperimentSummary(2, Outcome.KEPT, "", gain=0.1),
    ]
    reply, second = propose(text + "import math\n", brief(attempts))
    assert {values(first)["N"], values(second)["N"]} == {1, 3}
    with pytest.raises(Exhausted):
        propose(
            text + "import math\n",
            brief([*attempts, ExperimentSummary(3, outcome, "", tuner_data=reply.tuner_data)]),
        )


def test_an_interrupted_change_is_proposed_again(propose):
    tuner, text = Tuner(), "N = 1  # tune: 1..2\n"
    reply, first = propose(text, brief(), tuner)
    assert (
        propose(
            text, brief([ExperimentSummary(1, Outcome.INTERRUPTED, "", tuner_data=reply.tuner_data)]), tuner
        )[1]
        == first
    )


def test_its_constants_are_set_again_on_a_best_that_moved(propose):
    tuner = Tuner()
    first, text = propose("LR = 0.1; N = 4  # tune: off\nB = 0.5\n", brief(), tuner)
    again, moved = propose("# new\nN = 6\nB = 0.5123  # why\n", brief(), tuner, tuner_data=first.tuner_data)
    assert moved == f"# new\nN = 6\nB = {values(text)['B']}  # why\n" and "from 0.5123" in again.text


@pytest.mark.parametrize(
    "now", ["", "N = 7\n", "N = 3  # tune: 1..4\n", "N = 3  # tune: off\n", "N = 2**2\n"]
)
def test_a_value_that_no_longer_fits_is_left_out(propose, now):
    tuner_data = tried(1, Outcome.WAITING, None, N=[3, 7], LR=[0.1, 0.3]).tuner_data
    reply, text = propose(now + "LR = 0.1\n", brief(), tuner_data=tuner_data)
    assert (reply.text, text) == ("raise LR from 0.1 to 0.3", now + "LR = 0.3\n")


def test_a_bad_annotation_is_reported_once_and_its_line_stays(propose):
    tuner, context, line = Tuner(), AgentContext(), "A = 3  # tune: 1-8\n"
    assert all(propose(line + "B = 4\n", brief((), id), tuner, context)[1].startswith(line) for id in (1, 2))
    (event,) = context.events
    assert event.kind == "guard" and "play/a.py, line 1" in event.message


def test_findings_give_a_line_for_each_constant_with_the_largest_effect_first():
    attempts = [
        tried(1, Outcome.DISCARDED, 0.001, DECAY=[0.1, 0.2]),
        tried(2, Outcome.KEPT, 0.5, LR=[0.1, 0.3]),
        tried(3, Outcome.DISCARDED, -0.4, LR=[0.3, 0.9]),
        tried(4, Outcome.CRASHED, None, LR=[0.3, 3.0]),
        tried(5, Outcome.RUNNING, None, DEPTH=[3, 4]),
    ]
    assert findings(brief(attempts, noise=0.01)).splitlines() == [
        "- play/a.py:LR: better: 0.1 to 0.3; crashed or rejected: 0.3 to 3; worse: 0.3 to 0.9",
        "- play/a.py:DECAY: flat: 0.1 to 0.2",
    ]
    assert findings(brief()) == ""


@pytest.mark.parametrize("name", ["tuner", "TPE", "random"])
def test_each_search_pays_for_every_evaluation_and_keeps_to_the_ranges(name):
    if name != "tuner":
        pytest.importorskip("optuna")
    task, points = TASKS["kernel"], []
    search = benchmark.tuner if name == "tuner" else functools.partial(benchmark.sampler, name)
    found = search(task, lambda point: points.append(point) or task.evaluate(point, len(points)), 0)
    *_, best = itertools.islice(found, 15)
    assert len(points) == 15 and points[0] == task.start and best in points
    for it, point in itertools.product(task.constants, points):
        assert point[it.name] in (it.choices or range(it.low, it.high + 1))


def test_the_benchmarks_lead_is_a_share_that_weighs_each_task_alike():
    share, error = benchmark.lead([[1, 1], [50, 50]], [[1.1, 1.3], [50, 50]])
    assert (share, error) == pytest.approx((math.log(1.1 * 1.3) / 4, math.log(1.3 / 1.1) / 4))


def moved(attempts, name):
    return [it for it in attempts if f"play/a.py:{name}" in it.tuner_data["set"]]


@pytest.mark.parametrize("otherwise", [None, 0, 1e9], ids=["crash", "no score", "penalty"])
def test_a_constant_that_allows_no_other_value_is_dropped_after_two(propose, otherwise):
    def loss(n, A, B):
        return -9 + math.log(A / 5) ** 2 + math.log(B / 0.01) ** 2 / 9 if n == 26 else otherwise

    best, attempts, _ = night(propose, "n = 26\nA = 0.5\nB = 0.5\n", loss, 25)
    assert len(moved(attempts, "n")) == 2 and 3 < best["A"] < 8


def test_one_that_fails_on_one_side_only_is_not(propose):
    best, _, _ = night(propose, "A = 0.5\n", lambda A: None if A < 0.5 else math.log(A / 5) ** 2, 10)
    mirrored, _, _ = night(propose, "A = 0.5\n", lambda A: None if A > 0.5 else math.log(A / 0.05) ** 2, 10)
    assert best["A"] > 2 and mirrored["A"] < 0.1


def test_a_dead_constant_is_dropped_after_two_and_is_never_part_of_a_keep(propose):
    def loss(A, B, X, Y):
        return 1 + math.log(A / 5) ** 2 + math.log(B / 0.01) ** 2

    best, attempts, _ = night(propose, "A = 0.5\nB = 0.5\nX = 0.5\nY = 7\n", loss, 30)
    assert (best["X"], best["Y"]) == (0.5, 7) and best["A"] > 2
    assert len(moved(attempts, "X")) <= 2 and len(moved(attempts, "Y")) <= 2


def test_it_says_what_it_dropped_and_tries_again_once_the_code_has_changed(propose):
    _, attempts, _ = night(propose, "X = 0.5\n", lambda X: 3.0, 2)
    with pytest.raises(Exhausted, match="X has no effect"):
        propose("X = 0.5\n", brief(attempts))
    attempts.append(ExperimentSummary(3, Outcome.KEPT, "use X", gain=0.1))
    assert "X from 0.5" in propose("X = 0.5\nY = X\n", brief(attempts))[0].text


def test_it_finds_the_best_of_steps_and_choices(propose):
    text = 'K = 1  # tune: 1..15 step 2\nW = 16  # tune: 16, 32, 64\nF = "relu"  # tune: "relu", "gelu", "tanh"\n'

    def loss(K, W, F, NORM):
        assert K % 2 and W in (16, 32, 64) and isinstance(NORM, bool)
        return 3 + abs(K - 9) / 9 - (W == 64) / 5 - (F == "gelu") / 5 - NORM / 5

    best, attempts, _ = night(propose, text + "NORM = False  # tune: True, False\n", loss, 25)
    assert best == {"K": 9, "W": 64, "F": "gelu", "NORM": True}
    assert any('change F from "relu" to "gelu"' in it.hypothesis for it in attempts)
    assert "relu to gelu" in findings(brief(attempts))


def test_it_follows_a_valley_that_no_single_move_descends(propose):
    def loss(A, B):
        return 1 + 2 * math.log(A * B) ** 2 + math.log(A / B / 100) ** 2 / 20

    best, _, _ = night(propose, "A = 1.0  # tune: 0.01..100\nB = 1.0  # tune: 0.01..100\n", loss, 30)
    assert loss(**best) < 1.2 < 2 < loss(1, 1)


@pytest.mark.long
def test_it_does_not_spend_a_noisy_night_on_tiny_moves_around_a_lucky_result():
    # On this night a result at a small batch is two sds too good, and tiny moves from it end at a loss of 0.63.
    assert real_nights.play("digits", "proven", 1007, daemon=False) < 0.48
