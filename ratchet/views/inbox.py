"""What waits for a person, and the suggestions that wait for an agent."""

from dataclasses import dataclass
from datetime import datetime

from ratchet.project import Project
from ratchet.store import Store
from ratchet.store.rows import QuestionRow
from ratchet.views.terminal import Sheet
from ratchet.views.wording import clock, moment


@dataclass(frozen=True)
class Asked:
    id: int  # the experiment's, by which it is answered
    approval: bool
    text: str
    hypothesis: str
    assumptions: tuple[str, ...]
    questions: tuple[str, ...]
    at: datetime


@dataclass(frozen=True)
class Suggested:
    text: str
    at: datetime
    id: str  # such as `s3`, by which `reject` removes it


@dataclass(frozen=True)
class Inbox:
    run: str
    questions: tuple[Asked, ...]
    suggestions: tuple[Suggested, ...]


def read_inbox(project: Project, name: str | None) -> Inbox:
    with Store(project.database) as store:
        run = store.run(name).name
        queued = store.queued_suggestions(run)
        return Inbox(
            run,
            open_questions(store, run),
            tuple(Suggested(s.text, moment(s.at), f"s{s.id}") for s in queued),
        )


def open_questions(store: Store, run: str) -> tuple[Asked, ...]:
    return tuple(_asked(store, row) for row in store.open_questions(run))


def _asked(store: Store, row: QuestionRow) -> Asked:
    experiment = store.experiment(row.run, row.experiment)
    hypothesis = experiment.hypothesis if experiment else ""
    lists = tuple(row.assumptions), tuple(row.questions)
    return Asked(row.experiment, row.approval, row.text, hypothesis, *lists, moment(row.at))


def write_inbox(inbox: Inbox) -> Sheet:
    sheet = Sheet()
    if not inbox.questions:
        sheet.say("Nothing waits for you.")
    for asked in inbox.questions:
        if sheet.lines:
            sheet.line()
        wants = "waits for approval" if asked.approval else "has a question"
        sheet.line((f"Experiment {asked.id} {wants}", "bold"), (f" since {clock(asked.at)}", "dim"))
        sheet.field("Hypothesis", asked.hypothesis if asked.hypothesis not in asked.text else "")
        sheet.field("Proposal" if asked.approval else "Question", *asked.text.splitlines())
        sheet.field("Assumes", *asked.assumptions)
        sheet.field("Asks", *asked.questions)
        yes, no = f"ratchet approve {asked.id}", f"ratchet reject {asked.id}"
        how = (
            f"`{yes}` or `{no} [TEXT]`" if asked.approval else f"`{yes} TEXT`; without TEXT it is only closed"
        )
        sheet.field("Answer", (how, "cyan"))
    if inbox.suggestions:
        sheet.heading("Suggestions for the next proposals")
    for suggested in inbox.suggestions:
        sheet.say(f"{suggested.id}  {clock(suggested.at)}  {suggested.text}")
    if inbox.suggestions:
        sheet.say(f"`ratchet reject {inbox.suggestions[0].id}` removes one.")
    return sheet
