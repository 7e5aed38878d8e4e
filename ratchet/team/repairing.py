"""Repairs a candidate that failed: first directly, then from a diagnosis that a second model has checked."""

from collections.abc import Sequence

from ratchet.records import Failure, Proposal
from ratchet.team import roles
from ratchet.team.briefing import diff_section, error_pattern
from ratchet.team.making import ROUNDS, failure_section, reviser_for, run_checker
from ratchet.team.markdown import bullets, data_section, section
from ratchet.team.runner import RoleRunner
from ratchet.text import one_line, tail

REPAIRS = 3


def repair(runner: RoleRunner, proposal: Proposal, failures: Sequence[Failure]) -> Proposal | None:
    """Return the proposal with its latest failure repaired, or None to give up.

    The second repair starts from a diagnosis, if the reasoner is on. Repairs stop after REPAIRS tries, when
    an error comes back, or when a repair changes nothing or undoes the whole change.
    """
    *before, last = failures
    if len(failures) > REPAIRS or last.final:
        return None
    sections = [
        diff_section(proposal.change),
        data_section("Earlier failures", bullets(f.reason for f in before)),
        failure_section(last),
    ]
    if len(failures) == 2 and runner.setup.enabled.reasoner:
        if not (diagnosis := _diagnose(runner, proposal, sections)):
            return None
        sections.append(diagnosis)
    elif _signature(last) in map(_signature, before):
        runner.record_event(
            "guard", f"The same error came back after a repair, so repairs stopped: {one_line(last.reason)}"
        )
        return None
    revise = reviser_for(runner, roles.REPAIRER, proposal)
    repaired = revise(proposal.change, "\n\n".join(filter(None, sections)))
    return None if repaired.change in (proposal.change, ()) else run_checker(runner, repaired, revise)


def _signature(failure: Failure) -> tuple[str, str]:
    """Return a value that is equal for two failures with the same error."""
    return error_pattern(failure.reason), error_pattern(tail(failure.log, 1))


def _diagnose(runner: RoleRunner, proposal: Proposal, sections: Sequence[str]) -> str | None:
    """Return a diagnosis that a fresh refuter could not refute, or None if ROUNDS rounds yield none."""
    shared_material = (section("The hypothesis", proposal.hypothesis), *sections)
    facts: list[str] = []
    for _ in range(ROUNDS):
        known = data_section("Facts that refuted earlier diagnoses", bullets(facts))
        result = runner.ask(roles.REASONER, *shared_material, known, start=proposal.change)
        if not (answer := result.answer):
            return None
        lines = [f"Fact: {fact}" for fact in dict.fromkeys(facts + answer.facts)]
        lines += [f"Deduction: {deduction}" for deduction in answer.deductions]
        diagnosis = data_section("The diagnosis", bullets([*lines, f"Plan: {answer.plan}"]))
        vote = runner.vote(roles.REFUTER, *shared_material, diagnosis, start=proposal.change)
        if vote.answer and not vote.answer.refuted:
            result.mark_decisive()
            return diagnosis
        vote.mark_decisive()
        facts += [vote.answer.evidence] if vote.answer else []
    runner.record_event("team", f"No diagnosis stood after {ROUNDS} rounds, so repairs stopped.")
    return None
