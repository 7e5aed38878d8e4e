"""Where the team meets a person, in `ratchet run`: the gate, their own prompts and the memory."""

import pytest

from ratchet.agents.models import CHEAP
from ratchet.repo.git import experiment_ref
from ratchet.store.tables import Document
from ratchet.team import memory
from tests.cast import PROSE, Cast, put
from tests.lab import FILES, MODEL, wait

DONE = {"holds": True}


@pytest.fixture
def cast(lab):
    with Cast(lab, router=False, panel=False) as cast:
        yield cast


def waiting(lab):
    inbox = lab.ratchet("inbox", "--json", code=None)
    return [] if inbox.exit_code else [question["id"] for question in lab.json("inbox")["questions"]]


@pytest.mark.long
def test_plans_wait_for_a_person_through_a_kill_and_a_correction_reaches_the_agent(lab, cast):
    def planner(request):
        name = " ABCD"[cast.experiment(request)]
        asks = {"assumptions": [f"{name} is used"], "questions": [f"may {name} be negative?"]}
        return {"hypothesis": f"lower {name}", "steps": "Set it to -5.", "test": "the loss falls"} | asks

    def executor(request):
        return put(request.prompt.split("## The plan\n\nlower ")[1][0], -5, DONE)

    lab.configure(team={"approve": True, "planner": True})
    cast.always |= {"planner": planner, "executor": executor}
    daemon = lab.start("run", "--experiments", 4)
    wait(lambda: waiting(lab) == [1, 2, 3])
    daemon.kill()
    daemon.wait()
    assert [role for _, role, _ in cast.heard] == ["planner"] * 3
    shown = lab.ratchet("inbox").stdout
    assert all(words in shown for words in ("lower B", "B is used", "may B be negative?"))

    lab.ratchet("reject", 1, "leave A alone")
    lab.ratchet("approve", 3, "yes, it may")
    daemon = lab.start("run", "--experiments", 4)
    wait(lambda: lab.outcomes() == ["rejected", "waiting", "kept", "waiting"] and waiting(lab) == [2, 4])
    assert "leave A alone" in cast.prompts(4, "planner")[0]
    assert any("yes, it may" in request.prompt for _, role, request in cast.heard if role == "executor")

    lab.ratchet("approve", 2)
    lab.ratchet("reject", 4)
    assert daemon.wait(120) == 0, daemon.output.read_text()
    log = lab.log()
    assert [row["value"] for row in log] == [100, None, 90, 95, None]
    assert log[1]["reason"] == "a person rejected it: leave A alone"
    roles = [role for _, role, _ in cast.heard]
    assert (roles.count("planner"), roles.count("retriever")) == (4, 2)
    assert lab.json("stats")["approvals"] == {"asked": 4, "approved": 2, "rejected": 2, "waiting": 0}


@pytest.mark.long
def test_a_plan_that_is_cut_off_among_its_drafts_does_not_go_on_with_the_last_of_them(lab, cast):
    hang = '[ "$A" != 120 ] || ! mkdir "$SHARED/hung" || sleep 600\n'
    lab.commit({"prepare/run.sh": FILES["prepare/run.sh"] + hang})
    lab.share()
    lab.configure(team={"approve": True, "planner": True, "best_of": 2, "max_agents": 1})
    plan = {"hypothesis": "lower A", "steps": "Lower it.", "test": "the loss falls"}
    cast.always |= {"planner": plan, "executor": [put("A", 80, DONE), put("A", 120, DONE)] * 2}
    daemon = lab.start("run", "--experiments", 1)
    wait(lambda: waiting(lab) == [1])
    lab.ratchet("approve", 1)
    wait((lab.shared / "hung").exists)
    lab.ratchet("stop", "--now")
    daemon.wait(60)
    assert [(row["outcome"], row["value"]) for row in lab.run(1)[1:]] == [("kept", 80)]


def test_an_approval_is_for_the_change_that_was_shown_and_not_for_a_later_one(lab):
    """A kill between the commit of a redone change and the request to approve it leaves such a ref."""
    lab.configure(team={"approve": True})
    lab.script("put A 90", "put A 50")
    daemon = lab.start("run", "--experiments", 2)
    wait(lambda: waiting(lab) == [1, 2])
    daemon.kill()
    daemon.wait()
    lab.ratchet("approve", 1)
    lab.ratchet("reject", 2)
    lab.git("update-ref", experiment_ref(lab.status()["run"], 1), lab.log()[2]["commit"])
    assert [row["value"] for row in lab.run(2)[1:3]] == [90, None]


def test_without_a_planner_the_change_waits_and_only_what_was_shown_is_measured(lab, cast):
    def person(request):
        assert [(row["outcome"], row["measurements"]) for row in lab.log()[1:3]] == [("waiting", [])] * 2
        assert "+A=90" in lab.json("show", 1)["diff"]
        lab.ratchet("approve", 1)
        lab.ratchet("approve", 2)
        return "Hypothesis: nothing, which nobody need approve"

    lab.configure(team={"approve": True, "best_of": 2})
    cast.play(1, proposer=put("A", 90))
    cast.play(2, proposer=put("C", "0; exit 1"))
    cast.play(3, proposer=person)
    lab.run(3, "--for", "3m")
    assert lab.outcomes() == ["kept", "crashed", "rejected"]
    assert [role for _, role, r in cast.heard if r.step == 0] == ["proposer"] * 3 + ["sceptic"]


@pytest.mark.long
def test_an_approved_change_that_is_redone_waits_again(lab):
    lab.configure(team={"approve": True})
    lab.script("put A 90", f". ./{MODEL}; put A $((A - 20))")
    daemon = lab.start("run", "--experiments", 2)
    wait(lambda: waiting(lab) == [1, 2])
    lab.ratchet("approve", 1)
    lab.ratchet("approve", 2)
    wait(lambda: waiting(lab) == [2] or daemon.poll() is not None)
    assert lab.outcomes() == ["kept", "waiting"] and "+A=70" in lab.json("show", 2)["diff"]
    lab.ratchet("approve", 2)
    assert daemon.wait(60) == 0, daemon.output.read_text()
    assert [row["value"] for row in lab.log()] == [100, 90, 70]


@pytest.mark.long
def test_a_role_takes_a_prompt_and_a_model_and_the_prompt_is_followed_live(lab, cast):
    def saving(text, then):
        def turn(request):
            if not request.step:
                lab.write({"own.md": text})
                wait(then)
            return put("A", 100 - cast.experiment(request))

        return turn

    lab.write({"own.md": "Be timid.\n", "harsh.md": "Be harsh. {{ method }}\r\n".encode("utf-16")})
    sceptic = {"prompt": "harsh.md", "model": CHEAP, "steps": 9}
    lab.configure(team={"roles": {"proposer": {"prompt": "own.md"}, "sceptic": sceptic}})
    cast.play(1, proposer=saving("Be bold. {{code}} {{history}}", lambda: cast.events(None, "settings")))
    cast.play(
        2, proposer=saving("{{cod}}", lambda: "unknown variable `cod`" in str(lab.status()["warnings"]))
    )
    lab.run(0)
    for words in ("halve B", "halve C"):
        lab.ratchet("suggest", words)
    assert [row["outcome"] for row in lab.run(3)[1:]] == ["kept", "kept", "discarded"]
    assert "Uncommitted" not in lab.last.output

    first, second, third = (cast.prompts(id, "proposer")[0] for id in (1, 2, 3))
    assert all(
        words in first for words in ("Be timid.", "Lower the loss.", "A=100", "halve B", "Hypothesis:")
    )
    assert "Choose one idea" not in first and "Lower the loss." not in second
    assert "Be bold." in second and "halve C" in second and "Be bold." in third
    (review,) = cast.asked(1, "sceptic")
    assert review.model == CHEAP and review.system.startswith("Role: sceptic\n\nBe harsh.\n\n## The method")
    assert all(words in review.prompt for words in ("+A=99", "at most 9 steps", '"findings"'))


@pytest.mark.long
def test_the_memory_is_rewritten_capped_corrected_and_inherited(lab, cast):
    def versions():
        return [(row.text, row.by_person) for row in lab.rows(Document, Document.kind == "memory")]

    def after_rewrite(count, turn):
        return lambda request: wait(lambda: len(versions()) == count) and turn

    def obedient(request):
        return put("B", -1 if "lower B next (#3)" in request.prompt else 1)

    evidence = [{"claim": "lower B next", "experiments": [3]}, {"claim": "C is harmful", "experiments": [4]}]
    first = {"goal": "lower loss", "evidence": evidence, "blockers": ["the disk is full"]}
    second = {"goal": "lower loss", "evidence": evidence, "dead_ends": [f"{n} " * 300 for n in range(20)]}
    cast.always["archivist"] = first
    lab.run(6)
    cast.play(11, proposer=after_rewrite(1, put("A", 111)))
    cast.play(12, proposer=obedient)
    assert lab.run(6)[12]["outcome"] == "kept"

    file = lab.root / "runs" / lab.status()["run"] / "memory.md"
    written = file.read_text()
    edited = written.replace("- C is harmful (#4)\n", "") + "Never touch D.\n"
    file.write_text(edited)
    cast.always["archivist"] = lambda request: second if PROSE in request.prompt else PROSE
    cast.play(22, proposer=after_rewrite(3, put("A", 122)))
    lab.run(10)
    rewritten = file.read_text()
    assert versions() == [(written, False), (edited, True), (rewritten, False)]
    assert "Never touch D." in rewritten and "harmful" not in rewritten and "disk" not in rewritten
    assert memory.LIMIT - 700 < len(rewritten) <= memory.LIMIT
    assert [role for _, role, _ in cast.heard].count("archivist") == 3

    cast.play(1, proposer=obedient)
    assert lab.run(1, "--new")[1]["outcome"] == "kept"
    assert "Never touch D." in cast.prompts(1, "proposer")[-1] and versions()[-2:] == [
        (edited, True),
        (rewritten, False),
    ]
