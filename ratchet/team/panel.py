"""Chooses a new direction on a plateau: a panel suggests ideas, others vet them, and a debate breaks a tie."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ratchet.records import Plan
from ratchet.team import answers, roles
from ratchet.team.answers import Idea
from ratchet.team.briefing import ANGLES
from ratchet.team.making import make_plan
from ratchet.team.markdown import data_section, section
from ratchet.team.runner import RoleRunner, TurnResult, in_parallel
from ratchet.text import one_line

PANELLISTS = 3
DEBATE_ROUNDS = 2


@dataclass(frozen=True)
class PanelEntry:
    """Holds a panellist's idea and, once it is vetted, its score or the objection that ruled it out."""

    idea: Idea
    author: TurnResult[Idea]
    promise: int = 0
    objection: str | None = None


def choose_plan(runner: RoleRunner) -> Plan:
    """Collect ideas from the panel, vet and rank them, and return a plan for the best.

    If no idea survives, this asks the user what to try and returns a plan with an objection.
    """
    angles = (section("Your angle", angle) for angle in ANGLES[:PANELLISTS])
    results = in_parallel(lambda angle: runner.ask(roles.PANELLIST, angle), angles)
    vetted = in_parallel(lambda entry: _vet(runner, entry), _distinct(runner, results))
    survivors = sorted((e for e in vetted if not e.objection), key=lambda e: (-e.promise, e.idea.lines))
    if not survivors:
        return _ask_user(runner, vetted)
    if runner.setup.enabled.debate and len(survivors) > 1 and survivors[0].promise == survivors[1].promise:
        survivors[:2] = _debate(runner, *survivors[:2])
    survivors[0].author.mark_decisive()
    idea = _synthesise(runner, [survivor.idea for survivor in survivors])
    return make_plan(runner, _idea_section("The panel's choice, which you are to plan", idea)) or Plan(
        idea.hypothesis, idea.detail
    )


def _idea_section(title: str, idea: Idea) -> str:
    return data_section(title, f"{idea.hypothesis}\n{idea.detail}\nAbout {idea.lines} lines change.")


def _distinct(runner: RoleRunner, results: Sequence[TurnResult[Idea]]) -> list[PanelEntry]:
    """Return an entry for each idea, leaving out those that repeat an earlier one."""
    entries: list[PanelEntry] = []
    for result in results:
        if not (idea := result.answer):
            continue
        if any(_alike(idea, entry.idea) for entry in entries):
            runner.record_event("team", f"Two of the panel's proposals count as one: {idea.hypothesis}")
        else:
            entries.append(PanelEntry(idea, result))
    return entries


def _alike(first: Idea, second: Idea) -> bool:
    """Return whether two hypotheses share at least 80% of their words."""
    one, other = (set(re.findall(r"\d+\.\d+|\w+", idea.hypothesis.casefold())) for idea in (first, second))
    return len(one & other) >= 0.8 * len(one | other)


def _vet(runner: RoleRunner, entry: PanelEntry) -> PanelEntry:
    """Have the critic and then the verifier try to refute an idea. Return it with a score or an objection."""
    proposal = _idea_section("The proposal", entry.idea)
    critique = runner.vote(roles.CRITIC, proposal)
    if not critique.answer or critique.answer.refuted:
        critique.mark_decisive()
        return PanelEntry(entry.idea, entry.author, objection=_objection_text("critic", critique.answer))
    ruling = runner.vote(roles.VERIFIER, proposal)
    if not ruling.answer or ruling.answer.refuted:
        ruling.mark_decisive()
        return PanelEntry(entry.idea, entry.author, objection=_objection_text("verifier", ruling.answer))
    return PanelEntry(entry.idea, entry.author, critique.answer.promise)


def _objection_text(role: str, ruling: answers.Ruling | None) -> str:
    return f"{role}: {ruling.evidence if ruling else 'no usable verdict'}"


def _debate(runner: RoleRunner, first: PanelEntry, second: PanelEntry) -> list[PanelEntry]:
    """Have advocates argue for two ideas, and return the two with the winner first.

    `first` is the smaller change, and so wins a tie.
    """
    transcript = [_idea_section("Proposal A", first.idea), _idea_section("Proposal B", second.idea)]
    speeches: dict[str, list[TurnResult[answers.Argument]]] = {"A": [], "B": []}

    def argue(side: str) -> str:
        result = runner.ask(roles.ADVOCATE, *transcript, section("Your side", f"Argue for {side}."))
        speeches[side].append(result)
        result.set_disagreement(one_line(result.answer.argument) if result.answer else None)
        return data_section(f"For {side}", result.answer.argument if result.answer else "")

    for _ in range(DEBATE_ROUNDS):
        transcript += in_parallel(argue, "AB")
    vote = runner.vote(roles.JUDGE, *transcript)
    if not vote.answer or vote.answer.winner != "B":
        return [first, second]
    vote.mark_decisive()
    for result in speeches["B"]:
        result.mark_decisive(result.answer is not None)
    return [second, first]


def _synthesise(runner: RoleRunner, ideas: Sequence[Idea]) -> Idea:
    """Combine the surviving ideas into one. If that fails, return the first, which ranks highest."""
    if len(ideas) == 1:
        return ideas[0]
    result = runner.ask(
        roles.SYNTHESISER, *(_idea_section(f"Survivor {at}", idea) for at, idea in enumerate(ideas, 1))
    )
    result.mark_decisive(result.answer not in (None, ideas[0]))
    return result.answer or ideas[0]


def _ask_user(runner: RoleRunner, vetted: Sequence[PanelEntry]) -> Plan:
    """Ask the user what to try next, and return a plan whose objection rejects the experiment."""
    objections = "; ".join(
        f"{one_line(e.idea.hypothesis, 120)} ({one_line(e.objection or '', 160)})" for e in vetted
    )
    runner.record_event(
        "question",
        f"Nothing has been kept for {runner.brief.since_parent_changed} experiments, and no proposal survived "
        f"the panel: {objections or 'no member answered'}. What should be tried next?",
    )
    return Plan("Find a way off the plateau", objection="no proposal survived the panel")
