"""The loop and its budgets, from the command line."""

import re
import shutil
import time
from unittest import mock

import pytest

from ratchet.errors import Outage
from ratchet.repo.git import CommandFailed, Repository
from ratchet.services.workspaces import CopyWorkspace
from ratchet.store.tables import Allowance, Call, Event, Measurement
from tests.lab import MODEL


def test_the_branch_holds_the_keeps_and_nothing_else(lab):
    lab.script("put A 90", "put A 95", "add 'exit 1'", "echo >> prepare/run.sh", "put B -5")
    lab.commit({})
    log = lab.run(5, "--name", "first")
    assert [(row["id"], row["outcome"], row["value"]) for row in log] == [
        (0, "baseline", 100),
        (1, "kept", 90),
        (2, "discarded", 95),
        (3, "crashed", None),
        (4, "rejected", None),
        (5, "kept", 85),
    ]
    assert lab.branch() == [log[1]["commit"], log[5]["commit"]]
    assert [lab.git("rev-parse", f"refs/ratchet/first/{row['id']}") for row in log] == [
        r["commit"] for r in log
    ]
    assert [len(row["measurements"]) for row in log[1:3]] == [2, 1]
    message = lab.git("log", "-1", "--format=%s%n%(trailers)", "ratchet/first")
    assert message.splitlines()[:3] == ["set B to -5", "Ratchet-Run: first", "Ratchet-Experiment: 5"]
    assert "better by 5 (exact: 2 measurements against 3)" in message  # one was on the seed of the crash
    assert (
        lab.status().items()
        >= {
            "run": "first",
            "branch": "ratchet/first",
            "state": "finished",
            "baseline": 100,
            "best": 85,
            "best_commit": log[5]["commit"],
            "counts": {
                "kept": 2,
                "promising": 0,
                "dropped": 0,
                "discarded": 1,
                "crashed": 1,
                "rejected": 1,
                "interrupted": 0,
            },
            "protection": "sealed",
        }.items()
    )
    # The best is run on the seed of a crash, to see whose fault that is, and verification shares seeds in pairs.
    seeds = [row.seed for row in lab.rows(Measurement, Measurement.purpose.not_in(["drift", "verify"]))]
    assert len(set(seeds)) == len(seeds)
    assert len(lab.rows(Call)) == 5
    assert lab.git("status", "--porcelain") == ""
    assert sorted(path.name for path in (lab.root / "runs/first/outputs").iterdir()) == ["5"]


def no_repository(lab):
    shutil.rmtree(lab.root / ".git")


def no_commit(lab):
    no_repository(lab)
    lab.git("init", "-q")


@pytest.mark.parametrize(
    ("spoil", "flags", "code", "words"),
    [
        (no_repository, (), 2, "git init"),
        (no_commit, (), 2, "git commit"),
        (lambda lab: (lab.root / "program.md").unlink(), (), 2, "program.md is missing"),
        (lambda lab: (lab.root / "ratchet.toml").unlink(), (), 2, "ratchet init"),
        (lambda lab: lab.configure(metric={"gaol": "x"}), (), 2, "did you mean `goal`"),
        (lambda lab: lab.configure(editable=["nowhere/"]), (), 2, "matches no file"),
        (lambda lab: lab.configure(link=["data"]), (), 2, "`link` names data"),
        (lambda lab: lab.git("branch", "ratchet"), (), 2, "Rename it"),
        (lambda lab: lab.git("branch", "ratchet/x"), ("--name", "x"), 2, "taken"),
        (lambda lab: lab.write({"runs/mine.txt": ""}), (), 2, "runs_dir"),
        (lambda lab: None, ("--name", "../x"), 2, "cannot name a run"),
        (lambda lab: None, ("--until", "25:00"), 2, "not a time"),
        (lambda lab: None, ("--for", "soon"), 2, "not a duration"),
        (lambda lab: None, ("--usd", "nan"), 2, "give an amount"),
        (lambda lab: None, ("--usd", "5"), 2, "dollar limit cannot be kept"),
        (lambda lab: None, ("--agent", "tuner"), 2, "no numeric constant"),
        (lambda lab: lab.commit({MODEL: "echo the last words; exit 9"}), (), 1, "log ends:\nthe last words"),
        (lambda lab: lab.configure(evaluate={"setup": "echo no data; false"}), (), 1, "log ends:\nno data"),
        (lambda lab: lab.configure(evaluate={"checks": ["false"]}), (), 1, "The baseline fails"),
    ],
)
def test_a_bad_set_up_gets_one_message_and_starts_no_run(lab, spoil, flags, code, words):
    spoil(lab)
    assert words in lab.ratchet("run", "--experiments", 1, *flags, code=code).stderr
    assert lab.json("runs") == []
    assert not list(lab.root.glob(".git/refs/ratchet/*/*"))


def test_an_agent_that_costs_money_needs_a_limit(lab, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    lab.configure(agent={"kind": "claude", "command": None, "base_url": "http://127.0.0.1:9"})
    assert "--no-limit" in lab.ratchet("run", code=2).stderr


@pytest.mark.long
def test_a_finished_run_goes_on_with_a_fresh_allowance_until_its_metric_changes(lab):
    lab.script(then="put A $((100 - RATCHET_EXPERIMENT))")
    lab.run(1)
    lab.write({"notes.txt": ""})
    assert [row["value"] for row in lab.run(1)] == [100, 99, 98]
    assert "notes.txt" in lab.last.stderr
    first = lab.status()["run"]
    assert re.fullmatch(r"[a-z]{3}\d\d?", first)
    lab.configure(metric={"min_gain": 5.0})
    assert "`metric.min_gain` changed" in lab.ratchet("run", code=2).stderr
    assert "min_gain" in lab.run(1, "--new")[1]["reason"]
    assert lab.status()["run"] != first
    assert lab.json("status", "--run", first)["best"] == 98


def test_time_is_a_hard_limit_and_cuts_a_step_short(lab):
    lab.script("add 'sleep 600'")
    lab.run(0)
    until = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(time.time() + 3600))
    said = lab.ratchet("run", "--for", "3s", "--until", until).stderr
    assert time.strftime("%Z") in said
    assert lab.outcomes() in (["interrupted"], [])
    assert (lab.status()["state"], lab.status()["why"]) == ("finished", "the time is up")
    assert lab.processes() == []


def test_what_the_steps_cost_counts_and_leaves_room_to_verify(lab):
    lab.commit({"prepare/score.sh": (lab.root / "prepare/score.sh").read_text() + "echo cost_usd: 1\n"})
    lab.configure(agent={"price": {"input": 0, "output": 0}})
    lab.script("put A 90")
    lab.ratchet("run", "--usd", 10.5)
    assert lab.outcomes() == ["kept", "discarded", "discarded"]
    assert lab.status()["usd"] == lab.rows(Allowance)[0].spent_usd == 10
    assert lab.status()["verified"][0]["holds"]


def test_what_a_step_cost_before_an_outage_counts(lab):
    lab.configure(agent={"price": {"input": 0, "output": 0}}, evaluate={"run": "echo cost_usd: 1; exit 75"})
    lab.ratchet("run", "--usd", 7, "--for", "1m")
    assert (lab.status()["usd"], lab.status()["state"]) == (3, "finished")  # the rest was kept for verifying


@pytest.mark.long
def test_a_plateau_does_not_end_the_run(lab):
    lab.configure(evaluate={"score": None, "run": f". ./{MODEL}; echo loss: $A"}, sandbox={"level": "none"})
    lab.script(*(f"put A {101 + n}" for n in range(25)), "put A 1")
    lab.run(26)
    assert lab.outcomes() == ["discarded"] * 25 + ["kept"]


def test_outages_are_waited_out_under_the_same_id(lab):
    lab.share()
    twice = 'echo >> "$SHARED/{0}"; [ $(wc -l < "$SHARED/{0}") -gt 2 ] || exit 75'
    limit = 'mkdir "$SHARED/limit" && echo "You\'ve hit your usage limit" && exit 1'
    lab.script(f"{twice.format('agent')}; {limit}; put A 90; add '{twice.format('step')}'")
    lab.run(1)
    assert lab.outcomes() == ["kept"]
    assert [event.experiment for event in lab.rows(Event, Event.kind == "outage")] == [1] * 5


def test_a_change_whose_check_always_exits_with_75_does_not_hold_up_its_checker(lab):
    lab.configure(team={"checker": True}, evaluate={"checks": [f". ./{MODEL}"]}, guards={"backoff": 0.001})
    lab.script("""[ $RATCHET_ROLE = checker ] && echo '{"verdict": "pass"}' || add 'exit 75'""")
    assert "every time, while the best works" in lab.run(1, "--for", "20s")[1]["reason"]


def test_a_step_that_exits_with_75_for_ever_needs_a_person(lab):
    lab.configure(evaluate={"run": "exit 75"}, guards={"backoff": 0.0002})
    lab.script("true")
    lab.run(1, code=3)
    assert "exited with 75 each time" in lab.status()["why"]


def test_a_sleep_of_the_machine_is_no_timeout(lab, monkeypatch):
    """The suspension is simulated, by a jump of the clock that tells of one."""
    lab.share()
    slept = lab.shared / "slept"
    monkeypatch.setattr("ratchet.sandbox.runner._time_suspended", lambda: 100.0 * slept.exists())
    lab.script("""put A 90; add '[ -e "$SHARED/slept" ] || { touch "$SHARED/slept"; kill -9 $$; }'""")
    lab.run(1)
    assert lab.outcomes() == ["kept"]
    assert "slept" in lab.rows(Event, Event.kind == "outage")[0].message


@pytest.mark.long
@pytest.mark.parametrize(
    ("agent", "words", "outcomes"),
    [
        ("true", "nothing new", ["rejected"] * 2),
        ("""add "X=$RATCHET_EXPERIMENT; exit 4" """, "same way", ["crashed"] * 4),
        pytest.param(
            "echo $RATCHET_EXPERIMENT >> prepare/score.sh",
            "same way",
            ["rejected"] * 4,
            marks=pytest.mark.long,
        ),
        ("no-such-program", "could not be started", ["interrupted"]),
        ("echo broken; exit 1", "failed 4 times", ["interrupted"]),
    ],
)
def test_an_agent_that_gets_nowhere_blocks_the_run_and_what_is_left_is_resumed(lab, agent, words, outcomes):
    lab.configure(guards={"idle_experiments": 2}, notify=f'cat > "{lab.shared}/notice"')
    lab.script(then=agent)
    lab.run(5, code=3)
    assert words in lab.last.stderr
    assert lab.outcomes() == outcomes
    assert lab.status()["state"] == "blocked"
    assert words in lab.ratchet("inbox").stdout
    assert '"event": "block"' in (lab.shared / "notice").read_text()
    lab.script()
    lab.run(5)
    assert sum(outcome != "interrupted" for outcome in lab.outcomes()) == 5
    assert not lab.status()["needs_you"]


def test_a_streak_of_unlike_failures_calls_for_a_person_and_the_run_goes_on(lab):
    lab.configure(guards={"idle_experiments": 1}, notify=f'cat >> "{lab.shared}/notices"')
    lab.script(then='add "echo error $RATCHET_EXPERIMENT; exit $RATCHET_EXPERIMENT"')
    lab.run(3)
    assert lab.outcomes() == ["crashed"] * 3
    assert lab.status()["needs_you"] and "without a value" in lab.status()["warnings"][0]
    assert (lab.shared / "notices").read_text().count('"event": "stuck"') == 1

    lab.script("", "", "", 'add "exit 4"', 'add "exit 5"')
    lab.run(3)
    assert lab.outcomes()[3:] == ["crashed", "crashed", "discarded"]
    assert (lab.shared / "notices").read_text().count('"event": "stuck"') == 2
    assert not lab.status()["needs_you"]


def test_a_fault_of_ratchet_itself_costs_an_experiment_and_three_block_the_run(lab, monkeypatch):
    monkeypatch.setattr("ratchet.experiment.commit.Committer.commit_and_gate", lambda *_: 1 / 0)
    monkeypatch.setattr("traceback.format_exception", lambda *_, **__: ["where it happened"])
    lab.run(5, code=3)
    assert lab.outcomes() == ["interrupted"] * 3
    assert "ZeroDivisionError" in lab.status()["why"]


def test_logs_are_capped_outputs_pruned_and_gc_frees_the_rest(lab):
    flood = r"echo first; head -c 20000000 /dev/zero | tr \"\\0\" \"\\377\"; echo; echo last"
    lab.configure(evaluate={"score": None, "run": "sh prepare/run.sh; sh prepare/score.sh"})
    lab.script("put A 90", f'put A 95; add "{flood}"')
    assert lab.run(2, "--name", "r")[2]["value"] == 95
    log = (lab.root / "runs/r/logs/2.log").read_text()
    assert len(log) < 300_000
    assert log.startswith("first")
    assert log.endswith("last\nloss: 95\n")
    before = lab.log()
    lab.ratchet("gc")
    left = sorted(str(path.relative_to(lab.root / "runs/r")) for path in lab.root.glob("runs/r/*/*"))
    assert left == ["logs/0.log", "logs/1.log", "outputs/1"]
    assert lab.log() == before


def test_a_timeout_ends_the_whole_tree_of_processes(lab, level):
    lab.configure(sandbox={"level": level})
    lab.run(0)
    lab.configure(evaluate={"timeout": 1.5})
    lab.script("add '(setsid sleep 600 &); sleep 600'")
    assert "timed out" in lab.run(1)[1]["reason"]
    assert lab.processes() == []


def test_a_workspace_that_does_not_fit_for_a_while_costs_no_steps(lab, monkeypatch):
    reset, refusals = CopyWorkspace.reset, list(range(9))

    def full_at_first(workspace):
        if refusals:
            raise Outage(f"the disk is full, {refusals.pop()}")
        reset(workspace)

    monkeypatch.setattr(CopyWorkspace, "reset", full_at_first)
    lab.configure(guards={"backoff": 0.001})
    lab.script("put A 90")
    assert lab.run(1)[1]["outcome"] == "kept" and not refusals


def test_a_disk_that_fills_while_the_agents_git_is_made_is_waited_for(lab, monkeypatch):
    run, refusals = Repository.run, ["fatal: sha1 file 'tmp_pack' write error. Out of diskspace"] * 4

    def full_at_first(repository, *arguments, **options):
        if refusals and arguments[0].startswith("--git-dir"):
            raise CommandFailed(arguments, mock.Mock(returncode=128), refusals.pop().encode())
        return run(repository, *arguments, **options)

    monkeypatch.setattr(Repository, "run", full_at_first)
    lab.script("put A 90")
    assert lab.run(1)[1]["outcome"] == "kept" and not refusals
