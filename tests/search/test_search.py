"""The best guess, bundles, seeds and failures that are not the candidate's, through the daemon."""

import time
from dataclasses import replace

import pytest

from ratchet.cancel import Cancel
from ratchet.errors import Blocked
from ratchet.experiment.bundles import Bundler
from ratchet.experiment.commit import Committer
from ratchet.experiment.measurer import GuessFailed, TrialMeasurer
from ratchet.experiment.near_misses import NearMisses
from ratchet.experiment.promote import Promoter
from ratchet.experiment.propose import Proposer
from ratchet.experiment.review import Reviewer
from ratchet.judge import schedule
from ratchet.judge.evidence import Evidence
from ratchet.records import Edit, File
from ratchet.repo.git import GitBusy, Repository
from ratchet.services.branch import Version
from ratchet.store import Store
from ratchet.store.tables import Event, Measurement, Question, Turn
from tests.cases import add_noise, confine, make_scarce, write
from tests.lab import MODEL, wait

EDGES = [-10, 10, 0]  # a baseline of 100 with an sd of about 10
SUM = 'l=100; for f in playground/?; do read n < $f; l=$((l + n)); done; echo $l > "$RATCHET_OUT/loss"'


@pytest.fixture(autouse=True)
def five_pairs(monkeypatch):
    monkeypatch.setattr(schedule, "CHEAP_MAX_PAIRS", 5)


def with_parts(lab, noise, *edits):
    """Each edit is a file's number and what that file adds to the loss."""
    add_noise(lab, noise)
    lab.commit({**{f"playground/{n}": "0\n" for n in range(9)}, "prepare/run.sh": SUM})
    confine(lab, "none")
    lab.script(*(f"{write(f'playground/{n}', str(by))}; echo Hypothesis: part {n}" for n, by in edits))


def seeds(lab, *where):
    return [row.seed for row in lab.rows(Measurement, Measurement.purpose != "verify", *where)]


def lose_the_first_near_miss(monkeypatch):
    """It goes as the second joins, as after a veto. No bundle is made."""
    add = NearMisses.add

    def add_and_lose_the_first(near_misses, parent, version):
        add(near_misses, parent, version)
        near_misses.drop([1] if version.experiment == 2 else [])

    monkeypatch.setattr(NearMisses, "add", add_and_lose_the_first)
    monkeypatch.setattr(Bundler, "build_if_due", lambda *_: None)


def waiting(lab):
    with Store(lab.root / "runs" / "ratchet.db") as store:
        return store.run().near_misses


def test_the_search_builds_on_near_misses_and_the_branch_takes_them_once_proven(lab):
    with_parts(lab, [*EDGES, *[0] * 60], (0, -12), (1, -14), (2, 20), (0, -26))
    make_scarce(lab)
    log = lab.run(5)
    assert lab.outcomes() == ["discarded"] * 4 + ["kept"]
    assert [row["near_miss"] for row in log[1:5]] == [True, True, False, True]
    assert [row["value"] for row in log[1:]] == [88, 74, 94, 60, 60]
    assert [row["parent"] for row in log[2:5]] == [log[1]["commit"], log[2]["commit"], log[2]["commit"]]
    assert (log[5]["parts"], lab.branch()) == ([1, 2, 4], [log[5]["commit"]])
    assert lab.git("diff", log[4]["commit"], log[5]["commit"]) == ""
    assert "- experiment 1: part 0\n- experiment 2: part 1" in lab.git(
        "log", "-1", "--format=%b", *lab.branch()
    )
    prompt = lab.rows(Turn, Turn.experiment == 3)[0].prompt
    assert "part 1 [not proven yet]" in prompt
    assert "is now 74" in prompt

    looks = [one["seed"] for row in log[1:5] for one in row["measurements"]]
    assert looks == [log[0]["measurements"][-1]["seed"]] * 4
    proof = {one["seed"] for one in log[5]["measurements"]}
    assert proof == set(seeds(lab, Measurement.purpose == "incumbent"))
    assert proof.isdisjoint(seeds(lab, Measurement.purpose == "baseline"))


def test_pairing_can_be_turned_off_and_a_first_look_is_marked_as_unused(lab):
    with_parts(lab, [*EDGES, *[0] * 60], (0, -90))
    make_scarce(lab)
    lab.configure(evaluate={"pairing": "off"})
    (_, keep) = lab.run(1)
    assert keep["outcome"] == "kept"
    assert len(set(seeds(lab))) == len(seeds(lab))
    used = [one["used"] for one in keep["measurements"]]
    assert used == [False, *[True] * (len(used) - 1)]
    assert f"({len(used) - 1} measurement" in keep["reason"]
    assert "not in its gain" in lab.ratchet("show", 1).stdout


def test_a_guess_that_was_luck_is_dropped_and_the_branch_stays(lab):
    with_parts(lab, [*EDGES, -10, -22, 15, -5, *[0] * 60], (0, 1), (1, 1))
    make_scarce(lab)
    log = lab.run(3)
    assert lab.outcomes() == ["discarded"] * 3
    assert (log[3]["parts"], waiting(lab)) == ([1, 2], [])
    assert lab.status()["best"] == 100


@pytest.mark.long
def test_the_guess_outlasts_a_restart_and_a_dollar_budget_ends_with_its_proof(lab):
    with_parts(lab, [*EDGES, *[0] * 60], (0, -4), *((n, -15) for n in range(1, 9)))
    make_scarce(lab)
    assert lab.run(1)[1]["near_miss"]
    assert waiting(lab) == [1]
    lab.configure(evaluate={"lookahead": 1}, agent={"price": {"input": 0, "output": 0}})
    lab.ratchet("run", "--usd", 0.13)
    (keep,) = (row for row in lab.log() if row["outcome"] == "kept")
    assert keep["parts"] == list(range(1, keep["id"]))
    assert keep["id"] > 3


def with_three_lucky_parts(lab):
    """Three candidates end as near misses on the same luck. Afterwards only their true gains show."""
    with_parts(lab, [0], (0, -3), (1, 1), (2, -3))
    score = """
        read n < "$SHARED/count"; echo $((n + 1)) > "$SHARED/count"; read loss < "$RATCHET_OUT/loss"
        case $RATCHET_EXPERIMENT in
        0) echo loss: $((loss + n % 3 - 1)) ;;
        4) echo loss: $((loss * 2 - 100)) ;;
        *) k=$(cat "$SHARED/$RATCHET_EXPERIMENT" || echo 0); echo $((k + 1)) > "$SHARED/$RATCHET_EXPERIMENT"
           echo loss: $((91 - 12 + k % 2 * 24)) ;;
        esac
    """
    lab.commit({"prepare/score.sh": score})


def test_a_part_that_the_best_has_already_leaves_its_bundle(lab, monkeypatch):
    """It is as if a keep had made the same edit while the bundle waited for its slot."""
    with_three_lucky_parts(lab)
    combine = Bundler.combine

    def without_the_first_alone(bundler, parts, onto):
        return combine(bundler, [] if [part.id for part in parts] == [1] else parts, onto)

    monkeypatch.setattr(Bundler, "combine", without_the_first_alone)
    bundle = lab.run(4)[4]
    assert (bundle["outcome"], bundle["parts"]) == ("kept", [3])


@pytest.mark.long
def test_where_measuring_is_cheap_a_bundle_loses_its_useless_parts(lab):
    with_three_lucky_parts(lab)
    log = lab.run(4)
    assert [row["near_miss"] for row in log[1:4]] == [True] * 3
    assert (log[4]["outcome"], log[4]["parts"]) == ("kept", [1, 3])
    assert lab.git("diff", "--name-only", "main", log[4]["commit"]).split() == [
        "playground/0",
        "playground/2",
    ]


def test_a_keep_that_fails_on_some_seeds_is_traced_and_later_ideas_are_not_blamed(lab):
    """The fault sleeps until the third experiment, and then strikes on the first seed that it meets."""
    lab.share()
    confine(lab, "none")
    fault = """[ ! -e "$SHARED/armed" ] || { [ -s "$SHARED/armed" ] || echo $RATCHET_SEED > "$SHARED/armed"
        [ $RATCHET_SEED != $(cat "$SHARED/armed") ] || exit 7; }"""
    lab.commit({"prepare/fault.sh": fault})
    lab.script("put A 90; add '. prepare/fault.sh'", "put B -5", 'put C -5; : > "$SHARED/armed"')
    lab.run(3)
    assert lab.outcomes() == ["kept"] * 3
    (asked,) = lab.rows(Question)
    assert asked.experiment == 1
    assert (lab.shared / "armed").read_text().strip() in asked.text
    assert "ratchet undo 1" in lab.ratchet("inbox").stdout


@pytest.mark.parametrize("step", ["run", "checks"])
def test_once_the_best_has_failed_too_a_failure_is_retried(lab, step):
    """After the baseline, the step fails for the first candidate, for the best, and later for the second alone."""
    lab.share()
    confine(lab, "none")
    flaky = """n=$(cat "$SHARED/$RATCHET_EXPERIMENT" || echo 0); echo $((n + 1)) > "$SHARED/$RATCHET_EXPERIMENT"
        [ ! -e "$SHARED/once" ] || { rm "$SHARED/once"; exit 1; }
        case $RATCHET_EXPERIMENT.$n in 1.0) : > "$SHARED/once"; exit 1 ;; 2.0) exit 1 ;; esac"""
    lab.commit({"prepare/flaky.sh": flaky})
    command = {"run": "sh prepare/flaky.sh && sh prepare/run.sh", "checks": ["sh prepare/flaky.sh"]}[step]
    lab.configure(evaluate={step: command})
    lab.script("put A 90", "put A 80")
    lab.run(2)
    assert lab.outcomes() == ["kept", "kept"]
    assert not lab.rows(Question)


def test_a_near_miss_that_fails_on_a_new_seed_is_dropped_and_the_earlier_ones_wait_on(lab):
    with_parts(lab, [*EDGES, *[0] * 60], (0, -12), (1, -14), (2, -13))
    fault = '[ "$(cat playground/1)" = 0 ] || [ $RATCHET_EXPERIMENT -lt 4 -a ! -e "$SHARED/armed" ]'
    lab.commit({"prepare/run.sh": f'{fault} || {{ : > "$SHARED/armed"; exit 7; }}\n{SUM}'})
    make_scarce(lab)
    lab.run(4)
    assert (lab.outcomes()[-1], waiting(lab)) == ("crashed", [1])


def test_a_candidate_whose_crash_always_takes_the_next_evaluation_with_it_is_blamed_in_the_end(lab):
    lab.share()
    confine(lab, "none")
    lab.configure(evaluate={"run": 'if rm "$SHARED/busy"; then exit 1; fi; sh prepare/run.sh'})
    lab.script("""add ': > "$SHARED/busy"; exit 9'""", "put A 90")
    crash = lab.run(2)[1]
    assert lab.outcomes() == ["crashed", "kept"]
    assert "exited with 9" in crash["reason"] and "6 failures in a row" in crash["reason"]


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("exit 7", "exited with 7"),
        ("exit 75", "exited with 75"),
        (': > "$SHARED/busy"; exit 7', "keeps failing"),
    ],
)
def test_a_guess_that_fails_is_dropped_however_it_fails(lab, fault, why):
    """The second candidate fails only once, which is excused only if the best has failed as well."""
    with_parts(lab, [*EDGES, *[0] * 60], (0, -4), (1, -90), (2, 40))
    faults = f"""if rm "$SHARED/busy"; then exit 1; fi
        [ -z "$ARMED" ] || [ "$(cat playground/0)" = 0 ] || {{ {fault}; }}
        [ "$(cat playground/1)" = 0 ] || [ -e "$SHARED/once" ] || {{ : > "$SHARED/once"; exit 9; }}"""
    lab.commit({"prepare/run.sh": f"{faults}\n{SUM}"})
    make_scarce(lab)
    lab.configure(guards={"backoff": 0.001})
    assert lab.run(1)[1]["near_miss"]
    lab.configure(evaluate={"env": {"ARMED": "1"}})
    log = lab.run(2)
    (dropped,) = lab.rows(Event, Event.kind == "guard")
    assert dropped.experiment == 1 and why in dropped.message
    assert log[2]["parent"] == log[0]["commit"]
    assert log[2]["outcome"] == ("kept" if "busy" in fault else "crashed")


@pytest.mark.parametrize(
    ("lasts", "left"), [("$(wc -l < $SHARED/tries) -le 12", [1, 2]), ("$(cat playground/1) != 0", [1])]
)
def test_a_bundle_that_meets_only_outages_loses_only_a_part_that_causes_them(lab, lasts, left):
    with_parts(lab, [*EDGES, *[0] * 60], (0, -12), (1, -14))
    outage = f"echo >> $SHARED/tries; [ ! {lasts} ] || exit 75"
    lab.commit({"prepare/run.sh": f"[ $RATCHET_EXPERIMENT != 3 ] || {{ {outage}; }}\n{SUM}"})
    make_scarce(lab)
    lab.configure(guards={"backoff": 0.001})
    bundle = lab.run(3)[3]
    assert (bundle["parts"], bundle["outcome"], waiting(lab)) == ([1, 2], "crashed", left)


def test_an_experiment_that_waits_for_approval_does_not_cost_the_run_its_final_proof(lab):
    with_parts(lab, [*EDGES, *[0] * 60], (0, -4), (1, -14), (2, -14))
    make_scarce(lab)
    assert lab.run(1)[1]["near_miss"]
    lab.configure(team={"approve": True})
    lab.start("run", "--experiments", 2)
    wait(lambda: len(lab.log()) == 4)
    assert lab.log()[3]["parts"] == [1]


def test_a_guess_that_fails_a_check_only_as_a_whole_is_dropped_and_the_candidate_is_not_blamed(
    lab, monkeypatch
):
    """The second near miss needs the first, which leaves the guess."""
    with_parts(lab, [*EDGES, *[0] * 60], (0, -12), (1, -14), (2, -90))
    make_scarce(lab)
    lab.configure(evaluate={"checks": ["[ $(cat playground/1) = 0 ] || [ $(cat playground/0) != 0 ]"]})
    lose_the_first_near_miss(monkeypatch)
    last = lab.run(3)[3]
    assert (last["outcome"], last["value"], waiting(lab)) == ("kept", 10, [])


def test_a_tree_that_failed_a_check_along_with_the_guess_is_checked_again_on_the_best(lab, monkeypatch):
    with_parts(lab, [], (0, -40))
    lab.configure(evaluate={"checks": ["[ $(cat playground/0) = 0 ]"]})
    measure = TrialMeasurer.measure_candidate

    def excused_once(*arguments, **named):
        monkeypatch.setattr(TrialMeasurer, "measure_candidate", measure)
        assert measure(*arguments, **named)
        raise GuessFailed

    monkeypatch.setattr(TrialMeasurer, "measure_candidate", excused_once)
    assert lab.run(1)[1]["outcome"] == "rejected"


def test_a_near_miss_that_no_longer_fits_says_so(lab, monkeypatch):
    with_parts(lab, [*EDGES, *[0] * 60], (0, -12), (0, -26), (2, 40))
    make_scarce(lab)
    lose_the_first_near_miss(monkeypatch)
    lab.run(3)
    assert waiting(lab) == [] and "no longer fit" in lab.ratchet("show", 2, "--trace").output


def test_a_bundle_is_evaluated_once_though_the_values_of_the_guess_would_decide(lab, monkeypatch):
    with_parts(lab, [*EDGES, *[0] * 60], (0, -12), (1, -14))
    make_scarce(lab)
    judge = Evidence.judge

    def as_if_exact(evidence, candidate, incumbent, slot, rule, since):
        return judge(evidence, candidate, incumbent, slot, replace(rule, greedy=rule.bundle), since)

    monkeypatch.setattr(Evidence, "judge", as_if_exact)
    bundle = lab.run(3)[3]
    assert (bundle["parts"], bundle["outcome"], len(bundle["measurements"])) == ([1, 2], "kept", 1)


def test_a_bundle_is_not_blamed_while_the_best_fails_too(lab):
    with_parts(lab, [*EDGES, *[0] * 60], (0, -12), (1, -14))
    broken = """[ $RATCHET_EXPERIMENT != 3 -a ! -e $SHARED/tries ] ||
        { echo >> $SHARED/tries; [ $(wc -l < $SHARED/tries) -gt 4 ] || exit 1; }"""
    lab.commit({"prepare/run.sh": f"{broken}\n{SUM}"})
    make_scarce(lab)
    lab.configure(guards={"backoff": 0.001})
    bundle = lab.run(3)[3]
    assert (bundle["parts"], bundle["outcome"], bundle["value"]) == ([1, 2], "kept", 74)


def test_a_bundle_is_not_kept_with_a_part_that_another_trial_has_dropped(lab, monkeypatch):
    with_parts(lab, [*EDGES, *[0] * 60], (0, -40), (1, -40))
    make_scarce(lab)
    monkeypatch.setattr(schedule, "STRONG_GAIN_BAR", 1e9)
    promote = Promoter.promote

    def after_a_drop(promoter, *arguments):
        promoter.bundler.near_misses.drop([2])
        return promote(promoter, *arguments)

    monkeypatch.setattr(Promoter, "promote", after_a_drop)
    bundle = lab.run(3)[3]
    assert (bundle["outcome"], bundle["parts"], bundle["value"]) == ("kept", [1], 60)


def test_a_bundle_that_is_cut_off_while_it_is_put_together_again_does_not_bring_back_a_dropped_part(
    lab, monkeypatch
):
    with_parts(lab, [*EDGES, *[0] * 60], (0, -40), (1, -40), (2, 5), (2, 6), (2, 7))
    make_scarce(lab)
    monkeypatch.setattr(schedule, "STRONG_GAIN_BAR", 1e9)
    redo = Proposer.redo

    def drop_a_part(reviewer, activity, result):
        if activity.experiment == 3:
            reviewer.journal.update(3, reached_review=True)
            reviewer.bundler.near_misses.drop([2])

    def cut_off(*arguments):
        redo(*arguments)
        raise Blocked("cut off")

    with monkeypatch.context() as patch:
        patch.setattr(Reviewer, "needs_review", lambda *_: True)
        patch.setattr(Reviewer, "review", drop_a_part)
        patch.setattr(Proposer, "redo", cut_off)
        lab.run(3, code=3)
    assert [(row["parts"], row["value"]) for row in lab.run(1) if row["outcome"] == "kept"] == [([1], 60)]


def test_a_winner_that_needs_no_new_measurement_on_a_new_best_keeps_its_outputs(lab, monkeypatch):
    """The second is kept during the first's review, and makes one of the first's two edits."""

    def review(reviewer, activity, result):
        if activity.experiment == 1:
            (lab.shared / "in-review").touch()
            wait(lambda: reviewer.bundler.store.keeps(reviewer.journal.run))

    monkeypatch.setattr(Reviewer, "needs_review", lambda *_: True)
    monkeypatch.setattr(Reviewer, "review", review)
    lab.share()
    lab.configure(evaluate={"lookahead": 1})
    lab.script("put A 90; put D -5", 'until [ -e "$SHARED/in-review" ]; do sleep 0.02; done; put A 90')
    log = lab.run(2)
    assert lab.branch() == [log[2]["commit"], log[1]["commit"]]
    assert [file.read_text() for file in lab.root.glob("runs/*/outputs/*/loss")] == ["85\n"]


def test_a_failure_is_traced_to_a_near_miss_that_a_later_one_was_not_made_on(lab):
    with_parts(lab, [*EDGES, *[0] * 60], (0, -4), (1, 0), (2, -13))
    fault = '[ "$(cat playground/0)" = 0 ] || [ $RATCHET_EXPERIMENT -lt 4 -a ! -e "$SHARED/armed" ]'
    lab.commit({"prepare/run.sh": f'{fault} || {{ : > "$SHARED/armed"; exit 7; }}\n{SUM}'})
    make_scarce(lab)
    lab.run(1)
    lab.write({"playground/1": "-4\n"})
    lab.ratchet("try", code=None)
    lab.git("checkout", "playground")
    log = lab.run(2)
    assert (log[4]["parts"], log[4]["outcome"], log[2]["parent"]) == ([1, 2, 3], "crashed", log[0]["commit"])
    assert [row.experiment for row in lab.rows(Event, Event.kind == "guard")] == [1]
    assert waiting(lab) == []


def test_worst_loss_holds_on_a_guess_that_was_made_again_after_a_restart(lab):
    with_parts(lab, [*EDGES, *[0] * 60], (0, -4))
    members = '{\\"all\\": [{\\"mean\\": $((loss + $1))}, {\\"mean\\": $(cat "$RATCHET_OUT/second")}]}'
    score = (lab.root / "prepare/score.sh").read_text().replace("loss: $((loss + offset + $1))", members)
    second = 'echo $((100 + $(cat playground/8))) > "$RATCHET_OUT/second"'
    lab.commit({"prepare/score.sh": score, "prepare/run.sh": f"{SUM}\n{second}"})
    make_scarce(lab)
    lab.configure(metric={"name": "all.*.mean", "combine": "sum", "worst_loss": "5%"})
    assert lab.run(1)[1]["near_miss"]
    lab.script(then=f"{write('playground/1', '-80')}; {write('playground/8', '30')}")
    vetoed = lab.run(2)[2]
    assert vetoed["outcome"] == "rejected" and "worst_loss = 5%" in vetoed["reason"]


def test_a_tree_is_measured_again_once_the_conditions_have_changed(lab):
    confine(lab, "none")
    lab.commit({"prepare/run.sh": f'. ./{MODEL}\necho $((A + B * ${{WEIGHT:-0}})) > "$RATCHET_OUT/loss"\n'})
    lab.script(then="put B -10")
    lab.run(2)
    lab.configure(evaluate={"env": {"WEIGHT": "1"}})
    lab.run(1)
    assert lab.outcomes() == ["discarded", "rejected", "kept"]


def test_after_a_slowdown_a_cheap_gain_is_kept_and_status_and_the_prompt_agree(lab):
    add_noise(lab, [-1, 1, 0, 1, -1, 0, 0])
    confine(lab, "none")
    lab.script('echo 130 > "$SHARED/offset"; put A 93', 'echo 50 > "$SHARED/offset"; put A 200')
    log = lab.run(3)
    assert lab.outcomes() == ["kept", "discarded", "discarded"]
    assert log[1]["gain"] == pytest.approx(7, abs=2)
    assert f"is now {lab.status()['best']:g}" in lab.rows(Turn, Turn.experiment == 3)[0].prompt


@pytest.mark.parametrize(("gain", "candidates", "pairs"), [(-500, 5, 1), (-20, 3, 2)])
def test_a_gain_that_dwarfs_the_noise_leaves_more_of_the_money_to_the_search(lab, gain, candidates, pairs):
    with_parts(lab, [*EDGES, *[0] * 60], (0, gain), *((n, 40) for n in range(1, 9)))
    make_scarce(lab)
    lab.configure(agent={"price": {"input": 0, "output": 0}})
    lab.ratchet("run", "--usd", 0.12 if pairs == 1 else 0.14)
    assert len(lab.rows(Measurement)) <= (12 if pairs == 1 else 14)
    assert [one["pairs"] for one in lab.status()["verified"]] == [pairs]
    assert sum(not row["parts"] for row in lab.log()[1:]) == candidates


def test_status_names_the_near_misses_that_wait_for_a_proof(lab):
    with_parts(lab, [*EDGES, *[0] * 60], (0, -4))
    make_scarce(lab)
    lab.run(1)
    assert lab.status()["near_misses"] == [1]
    assert "1 promising change, to be proven when the run goes on: #1" in lab.ratchet("status").stdout


def test_an_outage_of_the_agent_is_no_spare_time_for_measuring(lab, monkeypatch):
    clock, sleep = time.monotonic, Cancel.sleep

    def wait_an_hour(cancel, seconds):
        monkeypatch.setattr(time, "monotonic", lambda: clock() + 3600)
        sleep(cancel, 0)

    monkeypatch.setattr(Cancel, "sleep", wait_an_hour)
    lab.share()
    lab.script('[ -e "$SHARED/tried" ] || { touch "$SHARED/tried"; exit 75; }; put A 120')
    assert lab.run(1)[1]["seconds"] > 3600
    with Store(lab.root / "runs" / "ratchet.db") as store:
        assert 0 < store.run().proposal_seconds < 600


def test_the_prompt_does_not_call_the_guess_the_best(lab):
    with_parts(lab, [*EDGES, *[0] * 60], (0, -12), (1, 30))
    make_scarce(lab)
    lab.run(3)
    assert "#1: the end of the best guess's log" in lab.json("show", 2, "--trace")["turns"][0]["prompt"]


def test_the_guess_waits_for_a_busy_git(lab, monkeypatch):
    with_parts(lab, [*EDGES, *[0] * 60], (0, -4), (1, 30))
    make_scarce(lab)
    lab.run(1)
    commit, refused = Repository.commit, []

    def busy_once(repository, parent, change, message, ref, *more, **named):
        if ref.endswith("/guess") and not refused:
            refused.append(ref)
            raise GitBusy("a lock is held")
        return commit(repository, parent, change, message, ref, *more, **named)

    monkeypatch.setattr(Repository, "commit", busy_once)
    lab.run(2)
    assert refused and "interrupted" not in lab.outcomes() and lab.log()[2]["value"] == 126


def test_a_candidate_that_returns_from_a_dropped_guess_is_stored_as_it_was_measured(lab, monkeypatch):
    rebase = Committer.rebase

    def onto_a_guess_and_back(committer, activity, candidate, onto):
        extra = (Edit("playground/guess", None, File(b"1")),)
        guess = Version(0, committer.repository.commit(onto.commit, extra, "guess\n", "refs/test/guess"))
        rebase(committer, activity, candidate, guess)
        return rebase(committer, activity, candidate, onto)

    monkeypatch.setattr(Committer, "rebase", onto_a_guess_and_back)
    lab.script("put A 120")
    base, discard = lab.run(1)
    assert discard["parent"] == base["commit"]
    assert lab.git("diff", "--name-only", base["commit"], discard["commit"]) == MODEL


def test_a_guess_that_reaches_the_target_is_proven_at_once_and_finishes_the_run(lab):
    with_parts(lab, [*EDGES, *[0] * 60], (0, -12), (1, -14), (2, -26), *((n, 40) for n in range(3, 9)))
    make_scarce(lab)
    lab.configure(metric={"target": 50.0}, evaluate={"lookahead": 0})
    assert lab.run(9)[-1]["parts"] == [1, 2, 3]
    assert lab.outcomes() == ["discarded"] * 3 + ["kept"]
    assert lab.status()["why"] == "the target of 50 is reached"


def test_a_tree_is_measured_again_once_the_link_that_it_lacked_is_added(lab):
    lab.commit({".gitignore": "runs/\nweight\n"})
    lab.commit(
        {"prepare/run.sh": f'. ./{MODEL}\necho $((A + B * $(cat weight || echo 0))) > "$RATCHET_OUT/loss"'}
    )
    (lab.root / "weight").write_text("1")
    lab.script(then="put B -10")
    lab.run(2)
    lab.configure(link=["weight"])
    lab.run(1)
    assert lab.outcomes() == ["discarded", "rejected", "kept"]


def with_seeded_noise(lab):
    """Each seed adds up to 1 to the loss, and evaluations are scarce."""
    loss = '$(cat "$RATCHET_OUT/loss").$(printf %06d $((RATCHET_SEED % 1000000)))'
    lab.commit({"prepare/score.sh": f'echo "loss: {loss}"'})
    make_scarce(lab)


def test_the_near_misses_get_their_proof_when_the_tuner_has_nothing_left_to_try(lab):
    loss = 'echo $((500 - 100 * $(cut -d" " -f3 playground/a.py))) > "$RATCHET_OUT/loss"'
    lab.commit({"playground/a.py": "SIZE = 1  # tune: 1..4\n", "prepare/run.sh": loss})
    with_seeded_noise(lab)
    confine(lab, "none")
    lab.configure(agent={"kind": "tuner", "command": None})
    lab.ratchet("run", "--usd", 1)
    assert [bool(row["parts"]) for row in lab.log() if row["outcome"] == "kept"] == [True]
    assert lab.git("show", f"{lab.status()['branch']}:playground/a.py").startswith("SIZE = 4")


def test_several_slots_build_one_guess_and_the_branch_takes_all_of_its_gains(lab):
    with_parts(lab, None, *((n, -15 if n % 2 else 15) for n in range(8)))
    with_seeded_noise(lab)
    lab.configure(evaluate={"slots": 3}, agent={"price": {"input": 0, "output": 0}})
    lab.run(12, "--usd", 1)
    files = [lab.git("show", f"{lab.status()['branch']}:playground/{n}") for n in range(8)]
    assert files == ["0", "-15"] * 4
