"""Turns a hypothesis into a change, and has it checked before it is measured.

Without a plan, one proposer does everything. With a plan, an executor carries it out, or several workers do
if it has independent parts. When the checker is on, it then reviews the change and sends it back to its
maker.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from ratchet.records import Change, Failure, Plan, Proposal, Route
from ratchet.team import answers, roles
from ratchet.team.briefing import ANGLES, IN_FLIGHT, diff_section
from ratchet.team.markdown import bullets, data_section, section
from ratchet.team.runner import RoleRunner, TurnResult, in_parallel
from ratchet.text import one_line, tail

ROUNDS = 3

# Takes the change so far and a further instruction, and returns the revised proposal.
Reviser = Callable[[Change, str], Proposal]


def make_proposals(runner: RoleRunner, route: Route, plan: Plan | None) -> tuple[Proposal, ...]:
    """Make `team.best_of` proposals that cannot see each other. The metric later chooses among them."""
    team = runner.setup.settings.team
    count = 1 if team.approve and plan is None else team.best_of  # a person is shown one change
    if plan is None:
        return tuple(
            in_parallel(lambda index: _propose(runner, route, _angle_section(runner, index)), range(count))
        )
    retrieved = _retrieve(runner, plan)
    return tuple(in_parallel(lambda _: _carry_out(runner, route, plan, retrieved), range(count)))


def make_plan(runner: RoleRunner, direction: str = "") -> Plan | None:
    """Ask the planner for a plan, and return None if it gives no usable answer."""
    start, about_start = _suggested_start(runner)
    result = runner.ask(roles.PLANNER, direction or _angle_section(runner, 0), about_start, start=start)
    if not (answer := result.answer):
        return None
    result.mark_decisive()
    detail = (answer.steps, f"How to tell: {answer.test}", *(f"Ruled out: {x}" for x in answer.ruled_out))
    parts = tuple(part.model_dump() for part in answer.parts)
    return Plan(
        answer.hypothesis, "\n".join(detail), tuple(answer.assumptions), tuple(answer.questions), parts
    )


def reviser_for(runner: RoleRunner, role: roles.Role[answers.Answer], proposal: Proposal) -> Reviser:
    """Return a function that has `role` edit the proposal's change further, keeping its hypothesis."""

    def revise_change(start: Change, instruction: str) -> Proposal:
        nonlocal proposal
        cheap = role is roles.PROPOSER and proposal.route is Route.CHEAP
        result = runner.edit(
            role, section("The hypothesis", proposal.hypothesis), instruction, start=start, cheap=cheap
        )
        proposal = replace(
            proposal,
            change=result.change,
            stalled=result.stalled,
            why_empty="" if result.change else result.explain_no_change(),
            objection=_out_of_steps_reason(result),
            note=one_line(f"{proposal.note} {answers.note(result.turn.answer)}", 600),
        )
        return proposal

    return revise_change


def run_checker(runner: RoleRunner, proposal: Proposal, revise: Reviser) -> Proposal:
    """Have the checker review a proposal, and `revise` fix what it finds, for up to ROUNDS rounds.

    Each round has a new checker. A proposal that no round passes is returned with an objection.
    """
    open_findings = ""
    for round_ in range(1, ROUNDS + 1):
        if not runner.setup.enabled.checker or proposal.objection or not proposal.change:
            return proposal
        failure = runner.checks(proposal.change)
        checks = (
            failure_section(failure) if failure else section("The build and the checks", "Nothing fails.")
        )
        claim = data_section(
            "The hypothesis and the maker's doubts", bullets((proposal.hypothesis, *proposal.doubts))
        )
        vote = runner.vote(roles.CHECKER, claim, diff_section(proposal.change), checks, start=proposal.change)
        if not (check := vote.answer):
            continue
        if check.verdict != "fail":
            return replace(proposal, doubts=(*proposal.doubts, *map(str, check.findings)))
        vote.mark_decisive()
        open_findings = "; ".join(f"{finding.description} ({finding.where})" for finding in check.findings)
        if round_ < ROUNDS:
            findings = data_section("The checker's findings", bullets(check.findings))
            proposal = revise(proposal.change, f"{findings}\n\n{roles.built_in_prompt('on-findings')}")
    if not open_findings:
        return replace(proposal, objection="no checker gave a usable verdict", stalled=True)
    return replace(proposal, objection=one_line(f"open after {ROUNDS} rounds of checking: {open_findings}"))


def failure_section(failure: Failure) -> str:
    """Return a failure's reason and the end of its log as a data section."""
    return data_section("The failure", f"{one_line(failure.reason)}\n{tail(failure.log)}")


def _propose(runner: RoleRunner, route: Route, angle: str) -> Proposal:
    """Have the proposer choose a hypothesis and make the change in one turn, then have it checked."""
    start, about_start = _suggested_start(runner)
    result = runner.edit(roles.PROPOSER, angle, about_start, start=start, cheap=route is Route.CHEAP)
    hypothesis = answers.hypothesis(result.turn.answer) or "(no hypothesis was stated)"
    doubts = () if result.turn.ended == "done" else (f"the turn ended early: {result.turn.ended}",)
    proposal = Proposal(
        hypothesis,
        result.change,
        route,
        doubts=doubts,
        objection=_out_of_steps_reason(result),
        stalled=result.stalled,
        why_empty="" if result.change else result.explain_no_change(),
    )
    proposal = _with_details_from_reply(runner, proposal, result)
    return run_checker(runner, proposal, reviser_for(runner, roles.PROPOSER, proposal))


def _suggested_start(runner: RoleRunner) -> tuple[Change, str]:
    """Return the change that `suggest --from` asks to start with, and a section that tells the agent of it."""
    if (id := runner.brief.builds_on) is None:
        return (), ""
    start = runner.context.change_of(id)
    told = (
        f"The files start with the change of experiment {id} in them, as the person asked. Where it conflicted with "
        "a later keep, it undoes that keep's lines: put back what is worth keeping."
    )
    return start, f"{section('Your starting point', told)}\n\n{diff_section(start, 20_000)}" if start else ""


def _with_details_from_reply(runner: RoleRunner, proposal: Proposal, result: TurnResult[Any]) -> Proposal:
    """Return the proposal with its maker's note, the constants to tune, and any experiment that it builds on."""
    named = (answers.builds_on(result.turn), runner.brief.builds_on)
    builds_on = next((id for id in named if id and runner.context.record_folder.change(id)), None)
    said = result.turn.answer
    return replace(
        proposal,
        note=answers.note(said),
        builds_on=builds_on,
        constants_to_tune=answers.constants_to_tune(said),
    )


def _out_of_steps_reason(result: TurnResult[Any]) -> str | None:
    """Return the reason if the role was never asked, since the experiment had no steps left. Otherwise None."""
    return None if result.was_asked else result.turn.ended


def _angle_section(runner: RoleRunner, attempt: int) -> str:
    """Return a hint that sets this proposal apart from others being drafted, or "" if it needs none.

    Proposals drafted at the same time see the same history, and would otherwise come out alike.
    """
    brief = runner.brief
    others = any(
        a.outcome in IN_FLIGHT and not a.hypothesis and a.id != brief.experiment for a in brief.recent
    )
    if brief.suggestion or not (others or attempt):
        return ""
    angle = ANGLES[(brief.experiment * runner.setup.settings.team.best_of + attempt) % len(ANGLES)]
    return section("Your angle", f"Other proposals are being drafted now. {angle}")


def _plan_section(plan: Plan) -> str:
    lines = (plan.hypothesis, plan.detail, *(f"Assumed: {assumption}" for assumption in plan.assumptions))
    parts = (f"Part {index} ({', '.join(p['paths'])}): {p['task']}" for index, p in enumerate(plan.parts, 1))
    return section("The plan", "\n".join((*lines, *parts)))


def _retrieve(runner: RoleRunner, plan: Plan) -> str:
    """Ask the retriever for the passages that the plan needs, and return them as a data section."""
    result = runner.ask(roles.RETRIEVER, _plan_section(plan))
    passages = result.answer.passages if result.answer else []
    result.mark_decisive(any(passages))
    return data_section("What the retriever found", "\n\n".join(passages)[:12_000])


def _carry_out(runner: RoleRunner, route: Route, plan: Plan, retrieved: str) -> Proposal:
    """Have one executor, or a worker for each part, make the planned change, then have it checked."""

    def execute(start: Change, instruction: str) -> Proposal:
        result = runner.ask(roles.EXECUTOR, _plan_section(plan), retrieved, instruction, start=start)
        result.mark_decisive(result.change != start or result.turn.disagreement is not None)
        proposal = _with_details_from_reply(runner, Proposal(plan.hypothesis, result.change, route), result)
        return _with_reports(proposal, [result])

    start, about_start = _suggested_start(runner)
    split = runner.setup.enabled.orchestrator and _are_independent(plan.parts) and not start
    made = _orchestrate(runner, route, plan, retrieved) if split else execute(start, about_start)

    def revise(start: Change, instruction: str) -> Proposal:
        nonlocal made
        again = execute(start, instruction)
        note, tune = (
            one_line(f"{made.note} {again.note}", 600),
            again.constants_to_tune or made.constants_to_tune,
        )
        made = replace(again, note=note, constants_to_tune=tune, builds_on=again.builds_on or made.builds_on)
        return made

    return run_checker(runner, made, revise)


def _with_reports(proposal: Proposal, results: Sequence[TurnResult[answers.ExecutorReport]]) -> Proposal:
    """Return the proposal with the doubts and the first objection from its executors' reports."""
    doubts = tuple(doubt for result in results if result.answer for doubt in result.answer.doubts)
    objections = [f"the plan does not hold: {w.turn.disagreement}" for w in results if w.turn.disagreement]
    objections += [
        f"the {w.turn.role} gave no usable report{w.early_end_note}" for w in results if not w.answer
    ]
    objection = one_line(objections[0]) if objections else None
    stalled = any(result.stalled or not result.answer for result in results)
    why_empty = "" if proposal.change else results[0].explain_no_change()
    return replace(proposal, doubts=doubts, objection=objection, stalled=stalled, why_empty=why_empty)


def _orchestrate(runner: RoleRunner, route: Route, plan: Plan, retrieved: str) -> Proposal:
    """Have a worker do each part of the plan in parallel, and merge their edits.

    A part is redone, for up to ROUNDS rounds, if its worker gave no report or the orchestrator blames it for
    a failure of the merged change.
    """
    results: dict[int, TurnResult[answers.ExecutorReport]] = {}
    proposal = Proposal(plan.hypothesis, (), route)
    todo, feedback = list(range(len(plan.parts))), ""

    def do_part(index: int) -> None:
        paths = tuple(plan.parts[index]["paths"])
        job = section("Your part", f"Do part {index + 1} alone. You may edit only {', '.join(paths)}.")
        sections = (_plan_section(plan), retrieved, feedback, job)
        results[index] = runner.ask(roles.WORKER, *sections, start=proposal.change, paths=paths)
        results[index].mark_decisive(
            results[index].change != proposal.change or results[index].turn.disagreement is not None
        )

    for round_ in range(1, ROUNDS + 1):
        in_parallel(do_part, todo)
        # A command agent cannot be held to its paths while it works, so its other edits are dropped here.
        edits = (
            e for index, result in results.items() for e in result.change if _owns(plan.parts[index], e.path)
        )
        proposal = _with_reports(
            replace(proposal, change=tuple(sorted(edits, key=lambda e: e.path))), [*results.values()]
        )
        if any(result.turn.disagreement for result in results.values()):
            break
        if todo := [index for index, result in results.items() if not result.answer]:
            continue
        if not (failure := runner.checks(proposal.change)):
            break
        proposal = replace(proposal, objection=one_line(f"the merged parts fail: {failure.reason}"))
        todo, feedback = (
            _parts_to_redo(runner, plan, proposal.change, failure) if round_ < ROUNDS else ([], "")
        )
        if not todo:
            break
    return proposal


def _parts_to_redo(runner: RoleRunner, plan: Plan, change: Change, failure: Failure) -> tuple[list[int], str]:
    """Ask the orchestrator which parts caused a failure. Return their indices and feedback for the workers."""
    result = runner.ask(
        roles.ORCHESTRATOR, _plan_section(plan), diff_section(change), failure_section(failure), start=change
    )
    todo = [index for index in range(len(plan.parts)) if result.answer and index + 1 in result.answer.parts]
    result.mark_decisive(bool(todo))
    return (
        todo,
        f"{failure_section(failure)}\n\n{data_section('Why your part must be redone', result.turn.disagreement or '')}",
    )


def _owns(part: Mapping[str, Any], path: str) -> bool:
    return any(PurePosixPath(path).is_relative_to(own) for own in part["paths"])


def _are_independent(parts: Sequence[Mapping[str, Any]]) -> bool:
    """Return whether there are several parts and no two share a path. Otherwise one executor does them all."""
    owners = (sum(_owns(other, path) for other in parts) for part in parts for path in part["paths"])
    return len(parts) > 1 and all(count == 1 for count in owners)
