"""Behaviour is compared through the daemon. The times are made up, so that no test depends on a clock."""

import pytest

from tests.lab import MODEL

RUN = (
    f'. ./{MODEL}\necho "seconds: $A"\necho "result: $((RATCHET_SEED % 7 + B))"\necho $C > "$RATCHET_OUT/c"\n'
)
OBSERVE = (
    f'. ./{MODEL}\necho "input $RATCHET_SEED"\n[ $D = 2 ] && exit 3\necho "output $((RATCHET_SEED + D))"\n'
)


@pytest.fixture
def timed(lab):
    lab.commit({"prepare/run.sh": RUN, "prepare/observe.sh": OBSERVE})
    lab.configure(
        metric={"name": "seconds"}, evaluate={"score": None, "pairing": "off"}, team={"repair": False}
    )
    return lab


def test_what_differs_is_rejected_and_what_agrees_is_kept_and_verified(timed):
    timed.configure(behaviour={"observe": "sh prepare/observe.sh"})
    timed.script(
        *(f"put {wrong}; put A 50" for wrong in ("B 1", "C 1", "D 1")), "put D 2; put A 200", "put A 60"
    )
    _, printed, written, observed, known, kept = timed.run(5)
    assert timed.outcomes() == ["rejected"] * 4 + ["kept"]
    assert printed["reason"].startswith("behaves differently on `run` on seed ")
    assert "the base prints 'result: " in printed["reason"]
    assert "in $RATCHET_OUT/c: the base writes '0', and this writes '1'" in written["reason"]
    seed = observed["reason"].split("on seed ")[1].split(",")[0]
    assert f"after 'input {seed}': the base prints 'output {seed}'" in observed["reason"]
    # It is slower, so only the known input can have rejected it.
    assert f"on seed {seed}, " in known["reason"]
    assert "exits with 3" in known["reason"]
    assert "agrees with the base on" in timed.git("log", "-1", kept["commit"])
    assert "the output of `observe` on" in timed.status()["verified"][0]["summary"]
    assert (
        "It agrees with the base on"
        in timed.ratchet("report", "-o", timed.shared / "r.md").output + (timed.shared / "r.md").read_text()
    )


def test_the_base_answers_a_known_input_once_for_all_later_candidates(timed):
    timed.commit({"prepare/observe.sh": OBSERVE + 'echo "$RATCHET_SEED:$A" >> "$SHARED/runs"\n'})
    timed.configure(behaviour={"observe": "sh prepare/observe.sh"})
    timed.share()
    timed.script("put D 1; put A 50", "put A 200", "put A 300")
    seed = timed.run(3)[1]["reason"].split("on seed ")[1].split(",")[0]
    runs = [run for run in (timed.shared / "runs").read_text().split() if run.startswith(f"{seed}:")]
    assert runs[-2:] == [f"{seed}:200", f"{seed}:300"]


def test_a_date_that_has_changed_since_the_base_ran_is_no_difference(timed):
    timed.commit({"prepare/run.sh": RUN + 'echo "day $(cat "$SHARED/day")"\n'})
    timed.share()
    (timed.shared / "day").write_text("30")
    timed.script('echo 31 > "$SHARED/day"; put A 50')
    timed.run(1)
    assert (timed.outcomes(), (timed.shared / "day").read_text()) == (["kept"], "31\n")


def test_a_metric_that_only_its_unit_shows_to_be_a_time_is_compared_too(timed):
    timed.commit({"prepare/run.sh": RUN.replace("seconds: $A", "mean: $A ms")})
    timed.configure(metric={"name": "mean"})
    timed.script("put B 1; put A 50")
    assert timed.run(1)[1]["reason"].startswith("behaves differently")


def test_the_agent_repairs_a_difference_that_it_is_told_of(timed):
    timed.configure(team={"repair": True})
    timed.script(
        'if grep -q "behaves differently.*result: " "$RATCHET_PROMPT"; then put B 0; else put B 1; put A 50; fi'
    )
    timed.run(1)
    assert timed.outcomes() == ["kept"]


def test_a_keep_that_differs_fails_verification_and_is_no_later_candidates_fault(timed):
    timed.configure(behaviour={"same": False})
    timed.script("put B 1; put A 50", "put A 40", "put C 1; put A 30")
    timed.run(1)
    timed.configure(behaviour=None)
    assert "behaves differently" in timed.ratchet("verify", code=1).output
    timed.run(2, code=3)
    assert timed.outcomes() == ["kept", "kept", "rejected"]
    assert "`ratchet undo 1` takes it out" in " ".join(timed.ratchet("inbox").output.split())


@pytest.mark.parametrize(
    ("behaviour", "error"),
    [
        ({"observe": "echo oops >&2; exit 4"}, "fails on the base: it exits with 4: oops"),
        ({"observe": "od -An -N8 -tu8 /dev/urandom | tr -d ' '"}, "never says the same thing twice"),
        ({"observe": f"sh {MODEL}"}, "which a candidate may edit"),
        ({"calls": ["lib.parse"]}, "does not name a function"),
    ],
)
def test_a_set_up_that_cannot_work_is_refused_before_the_night(timed, behaviour, error):
    timed.configure(behaviour=behaviour)
    timed.script()
    assert error in " ".join(timed.ratchet("run", "--experiments", 1, code=2).output.split())


def test_status_and_doctor_say_when_nothing_is_left_to_compare(timed):
    timed.commit({"prepare/run.sh": f'. ./{MODEL}\necho "seconds: $A"\n'})
    timed.script()
    assert "no result that could be compared" in timed.ratchet("doctor").output
    timed.run(0)
    assert any("no result that could be compared" in text for text in timed.status()["weaknesses"])
