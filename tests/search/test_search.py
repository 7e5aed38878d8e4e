"""Promising changes, from their first look to the branch, through the daemon. Evaluations are dear."""

from dataclasses import replace

import pytest

from ratchet.experiment.results import Verdict
from ratchet.experiment.review import Reviewer
from ratchet.repo.git import GitBusy, Repository
from ratchet.search.head import Head
from ratchet.store.tables import Measurement, Turn
from tests.cases import add_noise, confine, make_dear, write
from tests.lab import wait

EDGES = [-10, 10, 0]  # a baseline of 100 with an sd of about 10
SUM = 'l=100; for f in playground/?; do read n < $f; l=$((l + n)); done; echo $l > "$RATCHET_OUT/loss"'


def with_changes(lab, *edits, noise=()):
    """Each edit is a file's number and what that file adds to the loss. After the baseline comes only `noise`."""
    add_noise(lab, [*EDGES, *noise, *[0] * 200])
    lab.commit({**{f"playground/{n}": "0\n" for n in range(9)}, "prepare/run.sh": SUM})
    make_dear(lab)
    confine(lab, "none")
    lab.script(*(f"{write(f'playground/{n}', str(by))}; echo Hypothesis: set {n} to {by}" for n, by in edits))


def seeds(lab, *where):
    return [row.seed for row in lab.rows(Measurement, Measurement.purpose != "verify", *where)]


def on_branch(lab):
    return lab.git("log", "--reverse", "--format=%s", f"main..{lab.status()['branch']}").splitlines()


def without_the_last_proof(lab, monkeypatch, experiments):
    with monkeypatch.context() as patch:
        patch.setattr("ratchet.proof.promotion.ProofRunner.run", lambda *_: None)
        return lab.run(experiments)


def test_each_kept_change_has_its_own_commit_and_evidence_and_an_idle_one_stays_out(lab):
    with_changes(lab, (0, -60), (1, "00"), (2, 40), (3, -70), noise=[0, -8])
    log = lab.run(4)
    assert lab.outcomes() == ["kept", "dropped", "discarded", "kept"]
    assert on_branch(lab) == ["set 0 to -60", "set 3 to -70"]
    assert lab.branch() == [log[1]["commit"], log[4]["commit"]]
    assert [log[id]["proven_with"] for id in (1, 4)] == [[4], [1]]
    assert 100 > log[1]["value"] > log[4]["value"] == -30 and log[1]["gain"] + log[4][
        "gain"
    ] == pytest.approx(130)
    body = lab.git("log", "-1", "--format=%b", log[1]["commit"])
    assert (
        "alone it looked better by 60" in body
        and "proven only together with experiment 4: better by 130" in body
    )
    assert [one["purpose"] for one in log[4]["measurements"]] == ["candidate", "proof"]
    tip = lab.git("rev-parse", f"{log[4]['commit']}^{{tree}}")
    assert lab.rows(Measurement, Measurement.tree == tip, Measurement.purpose == "proof")
    assert [file.read_text() for file in lab.root.glob("runs/*/outputs/*/loss")] == ["-30\n"]

    said = [line.split()[:2] for line in lab.last.stdout.splitlines()]
    assert [words[1] for words in said if words[:1] == ["2"]] == ["promising", "dropped"]
    prompt = lab.rows(Turn, Turn.experiment == 3)[0].prompt
    assert "#1 promising at 40" in prompt and "is now 32" in prompt and "the current code's log" in prompt
    proof = set(seeds(lab, Measurement.purpose == "proof"))
    assert proof == set(seeds(lab, Measurement.purpose == "incumbent"))
    assert proof.isdisjoint(seeds(lab, Measurement.purpose.in_(["baseline", "candidate"])))


def test_a_promising_change_shows_everywhere_outlasts_a_restart_and_is_proven_alone(lab, monkeypatch):
    with_changes(lab, (0, -60), (1, 40))
    without_the_last_proof(lab, monkeypatch, 1)
    assert "`ratchet run --experiments 0`" in lab.last.stderr
    status = lab.status()
    assert (status["best"], status["promising"]) == (100, {"experiments": [1], "value": 40, "gain": 60})
    assert "1 change, about 40, not proven" in lab.ratchet("status").stdout
    lab.ratchet("report", "-o", "runs/report.md")
    assert "Promising, and not on the branch" in (lab.root / "runs/report.md").read_text()
    log = lab.run(1)
    assert (lab.outcomes(), log[2]["value"]) == (["kept", "discarded"], 80)
    assert (log[1]["proven_with"], lab.status()["promising"]) == ([], None)
    assert log[1]["reason"].startswith("better by 60") and lab.status()["verified"][0]["holds"]
    lab.run(1)
    assert "Outcome: kept" in (lab.root / "runs/.record/experiments/1/notes.md").read_text()


def test_a_promising_change_can_be_applied_or_undone_alone_and_then_stays_out(lab, monkeypatch):
    with_changes(lab, (0, -60), (1, -70), (0, -60))
    without_the_last_proof(lab, monkeypatch, 2)
    assert "no keeps to apply" in lab.ratchet("apply").stdout
    assert "2 is only promising" in lab.ratchet("apply", "--only", 2, "--branch", "taken").stdout
    assert lab.git("diff", "--name-only", "main", "taken") == "playground/1"
    assert "not proven" in lab.git("log", "-1", "--format=%b", "taken")

    measured = len(lab.rows(Measurement))
    assert "a person took it out: too ugly" in lab.ratchet("undo", 1, "too ugly").stdout
    assert (lab.outcomes(), len(lab.rows(Measurement))) == (["dropped", "promising"], measured)
    log = lab.run(1)
    assert "a person took out" in log[3]["reason"] and on_branch(lab) == ["set 1 to -70"]
    assert "too ugly" in lab.rows(Turn, Turn.experiment == 3)[0].prompt


def test_one_of_several_that_were_proven_together_can_be_undone_and_reads_as_an_undo(lab):
    with_changes(lab, (0, -60), (1, -70))
    lab.run(2)
    assert "Experiment 3: undo" in lab.ratchet("undo", 1).stdout
    assert lab.git("diff", "--name-only", "main", lab.status()["branch"]) == "playground/1"
    assert lab.ratchet("log").stdout.splitlines()[-1].split()[:2] == ["3", "undo"]


@pytest.mark.parametrize("now", [False, True])
def test_a_stop_proves_first_and_a_live_daemon_takes_an_undo(lab, now):
    with_changes(lab)
    lab.script(
        write("playground/0", "-60"),
        write("playground/1", "-70"),
        then='until [ -e "$SHARED/go" ]; do sleep 0.05; done',
    )
    daemon = lab.start("run")
    wait(lambda: lab.outcomes()[:2] == ["promising"] * 2)
    assert lab.json("undo", 2)["outcome"] == "dropped"
    said = lab.ratchet("stop", *["--now"] * now).stdout
    (lab.shared / "go").touch()
    assert daemon.wait(60) == 0
    if now:
        assert "ratchet run --experiments 0" in said and lab.outcomes()[0] == "promising"
        lab.run(0)
    assert lab.outcomes()[:2] == ["kept", "dropped"] and lab.status()["verified"][0]["holds"]


def test_a_persons_change_gets_its_proof_at_once_against_the_best(lab, monkeypatch):
    with_changes(lab, (0, -60))
    base = without_the_last_proof(lab, monkeypatch, 1)[0]
    lab.write({"playground/1": "-70\n"})
    tried = lab.json("try")
    assert (tried["outcome"], tried["parent"], tried["value"]) == ("kept", base["commit"], 30)
    assert lab.run(0)[1]["value"] == -30


def test_pairing_can_be_turned_off_and_a_first_look_is_marked_as_unused(lab):
    with_changes(lab, (0, -90))
    lab.configure(evaluate={"pairing": "off"})
    (_, keep) = lab.run(1)
    assert len(set(seeds(lab))) == len(seeds(lab))
    assert (keep["outcome"], [one["used"] for one in keep["measurements"]]) == ("kept", [False, True])
    assert "not in its gain" in lab.ratchet("show", 1).stdout


def test_the_sceptics_objection_costs_only_the_change_that_it_is_about(lab, monkeypatch):
    def review(reviewer, activity, result):
        return (
            replace(result, verdict=Verdict.VETOED, evidence="it cheats")
            if activity.experiment == 2
            else result
        )

    monkeypatch.setattr(Reviewer, "needs_review", lambda *_: True)
    monkeypatch.setattr(Reviewer, "review", review)
    with_changes(lab, (0, -60), (1, -60), (2, -60))
    lab.run(3)
    assert lab.outcomes() == ["kept", "rejected", "kept"]


@pytest.mark.parametrize(("shows", "outcome"), [("true", "rejected"), ("[ -e $SHARED/proof ]", "dropped")])
def test_worst_loss_costs_only_the_change_that_breaks_it(lab, shows, outcome):
    """The second change costs another member 30%, from its first look on or only in the proof."""
    with_changes(lab)
    members = '{\\"all\\": [{\\"mean\\": $((loss + $1 + 900))}, {\\"mean\\": $(cat "$RATCHET_OUT/second")}]}'
    score = (lab.root / "prepare/score.sh").read_text().replace("loss: $((loss + offset + $1))", members)
    second = f'n=0; ! {shows} || n=$(cat playground/extra); echo $((100 + n)) > "$RATCHET_OUT/second"'
    lab.commit({"prepare/score.sh": score, "prepare/run.sh": f"{SUM}\n{second}", "playground/extra": "0\n"})
    lab.configure(metric={"name": "all.*.mean", "combine": "sum", "worst_loss": "5%"})
    costly = f"{write('playground/1', '-120')}; {write('playground/extra', '30')}"
    lab.script(write("playground/0", "-60"), costly, f"{write('playground/2', '-90')}; : > $SHARED/proof")
    log = lab.run(3)
    assert lab.outcomes() == ["kept", outcome, "kept"] and "worst_loss = 5%" in log[2]["reason"]


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("exit 7", "exited with 7"),
        ("exit 75", "exited with 75"),
        (': > "$SHARED/busy"; exit 7', "keep failing"),
    ],
)
def test_a_head_that_fails_loses_the_faulty_change_and_the_candidate_is_not_blamed(
    lab, monkeypatch, fault, why
):
    with_changes(lab, (0, -4), (1, -90))
    faults = f"""if rm "$SHARED/busy"; then exit 1; fi
        [ -z "$ARMED" ] || [ "$(cat playground/0)" = 0 ] || {{ {fault}; }}"""
    lab.commit({"prepare/run.sh": f"{faults}\n{SUM}"})
    lab.configure(guards={"backoff": 0.001})
    without_the_last_proof(lab, monkeypatch, 1)
    lab.configure(evaluate={"env": {"ARMED": "1"}})
    log = lab.run(1)
    assert lab.outcomes() == ["dropped", "kept"] and why in log[1]["reason"]


@pytest.mark.parametrize(
    ("fault", "outcomes"),
    [
        ("[ $(cat playground/1) = 0 ] || exit 7", ["kept", "dropped", "kept"]),
        ("[ $(cat playground/1) = 0 ] || exit 75", ["kept", "dropped", "kept"]),
        ("echo >> $SHARED/tries; [ $(wc -l < $SHARED/tries) -gt 4 ] || exit 1", ["kept"] * 3),
    ],
)
def test_a_proof_that_fails_drops_only_a_change_that_causes_it(lab, monkeypatch, fault, outcomes):
    with_changes(lab, (0, -60), (1, -60), (2, -60))
    lab.commit({"prepare/run.sh": f"[ ! -e $SHARED/armed ] || {{ {fault}; }}\n{SUM}"})
    lab.configure(guards={"backoff": 0.001})
    without_the_last_proof(lab, monkeypatch, 3)
    (lab.shared / "armed").touch()
    lab.run(0)
    assert lab.outcomes() == outcomes


def test_a_head_that_fails_a_check_only_as_a_whole_loses_that_change(lab, monkeypatch):
    """The second needs the first, which a person takes out."""
    with_changes(lab, (0, -12), (1, -14), (2, -90))
    lab.configure(evaluate={"checks": ["[ $(cat playground/1) = 0 ] || [ $(cat playground/0) != 0 ]"]})
    without_the_last_proof(lab, monkeypatch, 2)
    lab.ratchet("undo", 1)
    assert (lab.run(1)[3]["value"], lab.outcomes()) == (10, ["dropped", "dropped", "kept"])


def test_a_change_that_is_dropped_during_its_proof_is_not_kept(lab, monkeypatch):
    with_changes(lab, (0, -60), (1, -60))
    keep = Head.keep

    def after_a_drop(head, *arguments):
        head.drop([2], "another slot found it faulty")
        return keep(head, *arguments)

    monkeypatch.setattr(Head, "keep", after_a_drop)
    assert (lab.run(2)[1]["value"], lab.outcomes(), on_branch(lab)) == (
        40,
        ["kept", "dropped"],
        ["set 0 to -60"],
    )


def test_the_head_waits_for_a_busy_git(lab, monkeypatch):
    with_changes(lab, (0, -4), (1, 30))
    without_the_last_proof(lab, monkeypatch, 1)
    commit, refused = Repository.commit, []

    def busy_once(repository, parent, change, message, ref, *more, **named):
        if ref.endswith("/head-1") and not refused:
            refused.append(ref)
            raise GitBusy("a lock is held")
        return commit(repository, parent, change, message, ref, *more, **named)

    monkeypatch.setattr(Repository, "commit", busy_once)
    assert lab.run(1)[2]["value"] == 126 and refused


def test_a_dollar_budget_ends_with_the_proof_and_the_verification_and_no_interrupted_row(lab):
    with_changes(lab, (0, -500), *((n % 8 + 1, 60 + n) for n in range(20)))
    lab.configure(evaluate={"lookahead": 1}, agent={"price": {"input": 0, "output": 0}})
    lab.ratchet("run", "--usd", 0.16)
    assert len(lab.rows(Measurement)) <= 16 and lab.status()["verified"][0]["holds"]
    assert lab.outcomes() == ["kept", *["discarded"] * 4]


def test_a_head_that_reaches_the_target_is_proven_at_once_and_finishes_the_run(lab):
    with_changes(lab, (0, -40), (1, -50), *((n, 40) for n in range(2, 9)))
    lab.configure(metric={"target": 20.0})
    lab.run(9)
    assert (lab.outcomes(), lab.status()["why"]) == (["kept"] * 2, "the target of 20 is reached")


def with_seeded_noise(lab):
    """Each seed adds up to 1 to the loss."""
    loss = '$(cat "$RATCHET_OUT/loss").$(printf %06d $((RATCHET_SEED % 1000000)))'
    lab.commit({"prepare/score.sh": f'echo "loss: {loss}"'})
    make_dear(lab)


def test_a_tuner_with_nothing_left_to_try_ends_with_the_proof_and_no_interrupted_row(lab):
    loss = 'echo $((500 - 100 * $(cut -d" " -f3 playground/a.py))) > "$RATCHET_OUT/loss"'
    lab.commit({"playground/a.py": "SIZE = 1  # tune: 1..4\n", "prepare/run.sh": loss})
    with_seeded_noise(lab)
    confine(lab, "none")
    lab.configure(agent={"kind": "tuner", "command": None}, evaluate={"lookahead": None})
    lab.ratchet("run", "--usd", 1)
    assert lab.git("show", f"{lab.status()['branch']}:playground/a.py").startswith("SIZE = 4")
    assert "interrupted" not in lab.outcomes()


def test_the_tuner_does_not_find_an_undone_value_again(lab):
    loss = 'echo $((500 - 100 * $(cut -d" " -f3 playground/a.py))) > "$RATCHET_OUT/loss"'
    lab.commit({"playground/a.py": "SIZE = 1  # tune: 1..4\n", "prepare/run.sh": loss})
    lab.configure(agent={"kind": "tuner", "command": None})
    last = [row for row in lab.run(9) if row["outcome"] == "kept"][-1]
    lab.ratchet("undo", last["id"])
    later = lab.run(9)[last["id"] + 1 :]
    assert last["value"] == 100 and not [
        row for row in later if "to 4" in row["hypothesis"] and not row["undoes"]
    ]


def test_several_slots_build_one_head_without_measuring_it_again_and_the_branch_takes_all_its_gains(lab):
    with_changes(lab, *((n, -9 if n % 2 else 9) for n in range(8)))
    lab.commit({"prepare/score.sh": 'echo "loss: $(cat "$RATCHET_OUT/loss").$((RATCHET_SEED % 900 + 100))"'})
    make_dear(lab)
    lab.configure(evaluate={"slots": 4})
    lab.run(8)
    files = [lab.git("show", f"{lab.status()['branch']}:playground/{n}") for n in range(8)]
    assert files == ["0", "-9"] * 4
    assert len(lab.rows(Measurement, Measurement.purpose == "incumbent", Measurement.experiment > 0)) <= 4
