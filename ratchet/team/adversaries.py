"""Reviews a change that measured better, as the last step before it is kept."""

from ratchet.records import Proposal, Review
from ratchet.team import roles
from ratchet.team.briefing import diff_section
from ratchet.team.markdown import data_section
from ratchet.team.runner import RoleRunner, in_parallel
from ratchet.text import one_line

JURORS, RISKS = 3, 5
NO_SCEPTIC = "no sceptic has reviewed it, since the run went on with the tuner after a model had made it"


def review(runner: RoleRunner, proposal: Proposal, evidence: str) -> Review:
    """Ask the sceptic to refute a gain, and to say what the change may break.

    Each finding that comes with evidence goes to a jury, and the first that is upheld rejects the change. A
    change that could not be reviewed is rejected too. A risk never rejects it.
    """
    claim = data_section("The hypothesis and what was measured", f"{proposal.hypothesis}\n{evidence}")
    sections = (claim, diff_section(proposal.change))
    vote = runner.vote(roles.SCEPTIC, *sections, start=proposal.change)
    if not vote.answer and runner.allowance.spent:
        return _unreviewed("the experiment had no steps left (team.max_steps)")
    if not vote.answer:
        runner.record_event("guard", "A gain was rejected, since no sceptic gave a usable verdict.")
        return _unreviewed("the sceptic gave no usable verdict")
    findings = (
        finding for result in vote.majority if result.answer for finding in result.answer.with_evidence
    )
    for finding in dict.fromkeys(findings):
        if _jury_upholds(runner, proposal, (*sections, data_section("The finding", str(finding)))):
            vote.mark_decisive()
            return Review(one_line(f"a sceptic's finding stands: {finding.description} ({finding.where})"))
    risks = (risk for result in vote.majority if result.answer for risk in result.answer.risks)
    return Review(risks=tuple(dict.fromkeys(risks))[:RISKS])


def _unreviewed(why: str) -> Review:
    return Review(f"{why}, so the change is unreviewed", no_verdict=True)


def _jury_upholds(runner: RoleRunner, proposal: Proposal, sections: tuple[str, ...]) -> bool:
    """Return whether a finding is upheld, which it is unless most of the jurors refute it.

    A juror who gives no answer has not refuted it.
    """
    results = in_parallel(lambda _: runner.ask(roles.JUROR, *sections, start=proposal.change), range(JURORS))
    upheld = 2 * sum(bool(result.answer and result.answer.refuted) for result in results) <= JURORS
    for result in results:
        result.mark_decisive(result.answer is not None and result.answer.refuted != upheld)
    return upheld
