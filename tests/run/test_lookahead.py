"""Several experiments in flight at once."""

import random
import re
import threading

import pytest

from ratchet.search.commits import Commits
from ratchet.store.tables import Call, Measurement
from tests.lab import MODEL


def after(path):
    return f'until [ -e "$SHARED/{path}" ]; do sleep 0.02; done'


def assert_each_keep_was_measured_on_its_parent(lab):
    log, branch = lab.log(), lab.branch()
    keeps = {row["commit"]: row for row in log if row["outcome"] == "kept"}
    assert sorted(keeps) == sorted(branch)
    measured, parent = lab.rows(Measurement, Measurement.purpose == "candidate"), log[0]
    for sha in branch:
        tree, parents = lab.git("log", "-1", "--format=%T %P", sha).split(" ", 1)
        assert parents == keeps[sha]["parent"] == parent["commit"]
        values = [row.value for row in measured if (row.experiment, row.tree) == (keeps[sha]["id"], tree)]
        constants = [line for line in lab.git("show", f"{sha}:{MODEL}").splitlines() if line[1:2] == "="]
        # A winner that is carried onto a newer best has shown its gain twice, and is measured once more there.
        assert values and sum(row.experiment == keeps[sha]["id"] for row in measured) >= 2
        assert set(values) == {sum(int(line[2:]) for line in constants)} == {keeps[sha]["value"]}
        assert keeps[sha]["value"] < parent["value"]
        parent = keeps[sha]


@pytest.fixture
def ahead(lab):
    """The first candidate's step waits until the second proposal has been made."""
    lab.share()
    lab.configure(evaluate={"lookahead": 1})
    wait = f'[ "$RATCHET_EXPERIMENT" != 1 ] || {after("proposed")}\n'
    lab.commit({"prepare/run.sh": wait + (lab.root / "prepare/run.sh").read_text()})
    return lab


def test_a_change_to_the_neighbouring_line_is_carried_without_the_agent(ahead):
    ahead.script("put A 90", 'put B -5; cp "$RATCHET_PROMPT" "$SHARED/proposed"')
    assert [row["value"] for row in ahead.run(2)] == [100, 90, 85]
    assert len(ahead.rows(Call)) == 2
    assert_each_keep_was_measured_on_its_parent(ahead)


def test_a_conflict_is_redone_on_the_new_best_and_every_version_stays(ahead):
    ahead.script("put A 90", f'. ./{MODEL}; put A $((A - 20)); touch "$SHARED/proposed"')
    assert [row["value"] for row in ahead.run(2, "--name", "r")] == [100, 90, 70]
    assert [call.experiment for call in ahead.rows(Call)].count(2) == 2
    assert_each_keep_was_measured_on_its_parent(ahead)
    ahead.git("gc", "-q", "--prune=now")
    assert "+A=80" in ahead.git("log", "-p", "--all")


@pytest.mark.long
def test_a_tuning_that_is_carried_states_just_what_it_changes(lab):
    names = "ABCD"
    run = '. ./playground/model.py\necho $((A * A + B * B + C * C + D * D)) > "$RATCHET_OUT/loss"\n'
    lab.commit(
        {"playground/model.py": "".join(f"{n}=6 # tune: 1..9\n" for n in names), "prepare/run.sh": run}
    )
    lab.configure(evaluate={"lookahead": 4}, sandbox={"level": "none"})
    for row in lab.run(25, "--agent", "tuner")[1:]:
        if row["value"] is not None:
            diff = lab.git("diff", row["parent"], row["commit"])
            old, new = (dict(re.findall(rf"^\{sign}(\w)=(\d)", diff, re.MULTILINE)) for sign in "-+")
            stated = re.findall(r"(\w) from (\d) to (\d)", row["hypothesis"])
            assert sorted(stated) == [(name, old[name], new[name]) for name in new]


def test_the_agent_is_told_what_is_in_flight(lab):
    lab.share()
    lab.configure(evaluate={"lookahead": 1})
    lab.script(f"put A 90; add '{after('prompt')}'", 'cp "$RATCHET_PROMPT" "$SHARED/prompt"; put B 1')
    lab.run(2)
    assert "set A to 90" in (lab.shared / "prompt").read_text()


def test_of_several_winners_each_is_tried_on_those_that_were_kept_before_it(lab):
    lab.share()
    lab.configure(evaluate={"slots": 3})
    arrive = 'echo >> "$SHARED/n"; until [ $(wc -l < "$SHARED/n") -ge 3 ]; do sleep 0.02; done'
    repeat = f'[ "$RATCHET_EXPERIMENT" = 0 ] || mkdir "$SHARED/$RATCHET_EXPERIMENT" || {{ {arrive}; }}\n'
    lab.commit({"prepare/run.sh": repeat + (lab.root / "prepare/run.sh").read_text()})
    lab.script("put B -1", "put C -9", "put D -5")
    log = lab.run(3)
    assert sorted(lab.branch()) == sorted(row["commit"] for row in log[1:])
    assert lab.status()["best"] == 85
    assert_each_keep_was_measured_on_its_parent(lab)


def test_a_slow_slot_makes_no_false_keep_and_no_false_discard(lab):
    slow = '. ./playground/model.sh\necho $(((A + B + C + D) * CUDA_VISIBLE_DEVICES)) > "$RATCHET_OUT/loss"\n'
    lab.commit({"prepare/run.sh": slow})
    lab.configure(evaluate={"gpus": [1, 3]})
    lab.script("put A 101", "put B 1", "put C -1", "put A 102", "put B 2", "put D -1", "put A 103", "put B 3")
    lab.run(8)
    assert [id for id, outcome in enumerate(lab.outcomes(), 1) if outcome == "kept"] == [3, 6]
    assert {row.slot for row in lab.rows(Measurement, Measurement.purpose == "candidate")} == {"gpu1", "gpu3"}


@pytest.mark.parametrize("lookahead", [None, 2])
@pytest.mark.parametrize(("name", "value"), [("seconds", "1"), ("work", "1 ms")])
def test_agents_do_not_run_beside_a_timing_metric(lab, lookahead, name, value):
    lab.share()
    alone = 'mkdir "$SHARED/busy" || touch "$SHARED/clash"; sleep 0.1; rmdir "$SHARED/busy"'
    agent = 'sleep 0.05; [ -e "$SHARED/busy" ] && touch "$SHARED/clash"; put A $((100 + RATCHET_EXPERIMENT))'
    lab.configure(metric={"name": name}, evaluate={"run": alone, "score": f"echo {name}: {value}"})
    lab.configure(evaluate={"lookahead": lookahead})
    lab.script(then=agent)
    assert len(lab.run(5)) == 6
    assert not (lab.shared / "clash").exists()


@pytest.mark.long
@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.long) for n in range(2, 31))])
def test_the_branch_stays_linear_whatever_the_order_of_finishing(lab, seed):
    chance = random.Random(seed)
    delays = "".join(f"{id}) sleep {chance.uniform(0, 0.2):.2f} ;;\n" for id in range(1, 15))
    lab.commit(
        {
            "prepare/run.sh": f"case $RATCHET_EXPERIMENT in\n{delays}esac\n"
            + (lab.root / "prepare/run.sh").read_text()
        }
    )
    lab.configure(evaluate={"slots": 2 + seed % 3, "lookahead": seed % 4}, guards={"idle_experiments": 100})
    edits = (
        f"sleep {chance.uniform(0, 0.1):.2f}; put {chance.choice('BCD')} {chance.randint(-9, 3) * n}"
        for n in range(1, 15)
    )
    lab.script(*edits)
    lab.run(14)
    assert len(lab.outcomes()) == 14
    assert lab.outcomes().count("kept") > 1
    assert_each_keep_was_measured_on_its_parent(lab)


def test_of_two_equal_proposals_at_once_one_is_measured(lab, monkeypatch):
    both_written, write = threading.Barrier(2, timeout=120), Commits.write

    def write_together(*arguments):
        version = write(*arguments)
        both_written.wait()
        return version

    monkeypatch.setattr(Commits, "write", write_together)
    lab.configure(evaluate={"lookahead": 2})
    lab.script(then="put A 120")
    assert sorted(row["outcome"] for row in lab.run(2)[1:]) == ["discarded", "rejected"]
