"""What `apply` and the pull request's text give to the person who has to merge them."""

import random

import pytest

from ratchet.exchange.messages import WIDTH, subject
from tests.exchange.rig import BRANCH, applied, commit, git, ratchet, script
from tests.records import Records

LONG = "Cache the compiled pattern in the lexer, because compiling it for each token " + "takes time " * 20


@pytest.fixture
def records(tmp_path):
    Records(tmp_path)
    commit(tmp_path, script())
    records = Records(tmp_path)
    records.experiment("baseline", 3.0)
    return records


def commits(root, form="%s", branch=BRANCH):
    return git(root, "log", "--reverse", "-z", f"--format={form}", f"HEAD..{branch}").split("\0")[:-1]


def description(root):
    ratchet(root, "report", "-o", "pr.md")
    _, *sections = (root / "pr.md").read_text("utf-8").split("### ")
    return dict(section.split("\n", 1) for section in sections)


@pytest.mark.parametrize(
    ("hypothesis", "expected"),
    [
        ("set A to 90", "set A to 90"),
        (LONG, "Cache the compiled pattern in the lexer"),
        ("Caching `match(a; b)` will cut the time by 20%.", "Caching `match(a; b)`"),
        (
            "If we hoist the lookup out of the loop, then parsing gets faster",
            "hoist the lookup out of the loop",
        ),
        ("Parsing should be faster if we skip empty groups", "skip empty groups"),
        ("I expect that using slots (so less memory) would help", "using slots (so less memory)"),
        ("Use a set for keywords, avoiding a linear scan.", "Use a set for keywords"),
        ("lexer: join the patterns; it saves calls", "lexer: join the patterns"),
        ("Raise LR from 0.1 to 0.2", "Raise LR from 0.1 to 0.2"),
        (
            "Replace the recursive generator in TokenList with an explicit stack and a list of leaves",
            "Replace the recursive generator in TokenList with an explicit stack",
        ),
    ],
)
def test_a_subject_names_the_change(hypothesis, expected):
    assert subject(hypothesis) == expected


def test_a_subject_is_always_one_short_line():
    words, rng = (
        ["because", "x" * 90, "the", "(", ")", "`", "and", ",", "\n", "loop", ";", "if we", "."],
        random.Random(0),
    )
    for _ in range(500):
        found = subject(" ".join(rng.choices(words, k=rng.randrange(60))))
        assert 0 < len(found) <= WIDTH and "\n" not in found


def test_each_keep_gets_a_commit_by_the_user(records):
    root = records.project.root
    records.experiment("kept", 2.95, text=script(2), hypothesis=LONG, proven_with=[2], reason="better by 0.1")
    records.experiment("kept", 2.9, text=script(2, 2), proven_with=[1])
    records.save()
    ratchet(root, "apply", "--branch", "anonymous")
    assert commits(root, "%an", "anonymous") == ["ratchet"] * 2
    git(root, "config", "user.name", "Zoë")
    git(root, "config", "user.email", "zoe@localhost")
    ratchet(root, "apply")
    assert commits(root) == ["Cache the compiled pattern in the lexer", "idea 2"]
    assert commits(root, "%an <%ae>") == ["Zoë <zoe@localhost>"] * 2
    assert (applied(root, f"{BRANCH}^"), applied(root)) == (script(2), script(2, 2))
    body = " ".join(commits(root, "%b")[0].split())
    assert "because compiling it" in body
    assert "val_bpb 2.95: better by 0.1." in body
    assert commits(root, "%(trailers:key=Ratchet-Experiment,valueonly)") == ["1\n", "2\n"]
    text = description(root)
    assert "(proven with 1) idea 2" in text["Keeps"]
    assert "The closest misses" not in text


@pytest.mark.parametrize("held", [None, "merged", "retyped"])
def test_an_undone_keep_is_left_out_or_reverted(records, held):
    root = records.project.root
    first = records.experiment("kept", 2.8, text=script(2))
    records.experiment("kept", 2.6, text=script(2, 2))
    records.experiment(
        "kept", 2.8, text=script(1, 2), undoes=1, hypothesis="Undo experiment 1: idea 1", note="ugly"
    )
    records.save()
    if held == "merged":
        git(root, "merge", "--ff-only", first.commit)
    elif held:
        commit(root, script(2))
    said = ratchet(root, "apply").stdout
    assert applied(root) == script(1, 2)
    assert commits(root) == (["idea 2", "Revert idea 1"] if held else ["idea 2"])
    assert ("Left out experiment 1: experiment 3 undid it" in said) == (not held)
    text = description(root)
    assert "idea 1" not in text["Keeps"]
    assert "idea 1 — ugly" in text["Kept, and then taken out"]


def test_the_description_has_risks_other_numbers_and_honest_misses(records):
    def measured(id, latency, memory, steps):
        numbers = {"latency_ms": latency, "memory_mb": memory, "steps": steps, "wall_seconds": 1 + id}
        records.measurement(id, 3.0 - id, "candidate" if id else "baseline", numbers=numbers)

    records.experiment("kept", 2.0, gain=1.0, text=script(2), risks=["Empty input is no longer handled."])
    for row in ((0, 10, 100, 5), (0, 10.2, 140, 5), (1, 20, 110, 5), (1, 20.2, 150, 5)):
        measured(*row)
    records.experiment("discarded", 2.01, gain=-0.01, gain_error=0.02)
    records.experiment("discarded", 2.5, gain=-0.5, gain_error=0.02)
    records.experiment("discarded", 1.99, gain=0.01, gain_error=0.02)
    records.experiment("discarded", 1.99, gain=0.01, gain_error=0.02)
    records.experiment("kept", 2.0, gain=0.05, text=script(2, 2), retries=5, hypothesis="idea 5")
    measured(6, 20.1, 130, 5)
    text = description(records.save().root)
    assert "1: Empty input" in text["Risks that the reviewing models named"]
    moved, caveat = text["Other numbers that moved"].strip().split("\n\n")
    assert moved == "- latency_ms: 10.1 → 20.1, 99.0% higher"
    assert "at different times" in caveat
    for title, id in (
        ("Could not be told from noise", 2),
        ("The worst dead ends", 3),
        ("The closest misses", 4),
    ):
        assert [n for n in range(7) if f"idea {n}" in text[title]] == [id]


def test_an_undone_keep_is_applied_if_it_is_asked_for_by_name(records):
    records.experiment("kept", 2.8, text=script(2))
    records.experiment("kept", 3.0, text=script(), undoes=1)
    ratchet(root := records.save().root, "apply", "--only", "1")
    assert applied(root) == script(2)
