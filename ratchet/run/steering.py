"""What a person tells the daemon. Suggestions and answers are stored, so they count while it is down too."""

import time
from collections.abc import Callable
from contextlib import suppress

from ratchet import changes, lock
from ratchet.errors import RatchetError, SetupError
from ratchet.project import Project
from ratchet.repo.git import Repository
from ratchet.store import Store
from ratchet.store.rows import RunRow, SuggestionRow
from ratchet.text import counted, one_line, plain

TEXT_LIMIT = 10_000
_NO_DAEMON = "No daemon is running here."


def stop(project: Project, *, now: bool) -> str:
    if not _request(project, "now" if now else "stop"):
        return _NO_DAEMON
    asked = lock.last_holder(project.git_dir)

    def ended() -> bool:  # a `try` that waited for the daemon may have the lock by now
        holder = lock.holder(project.git_dir)
        return not holder or not asked or holder.pid != asked.pid

    if _soon(ended, 60 if now else 2):
        return "Stopped. `ratchet run` goes on with what is left of the budget." + _left_promising(project)
    if now:
        raise RatchetError("The daemon has not ended within a minute. See `ratchet status`.")
    return (
        "The daemon stops after the experiment in hand and the proof of any promising changes. "
        "`ratchet stop --now` does not wait for those."
    )


def _left_promising(project: Project) -> str:
    with suppress(RatchetError), Store(project.database) as store:
        if rows := store.promising(store.run().name):
            return f" To finish with the proof of {counted(len(rows), 'promising change')}: ratchet run --experiments 0"
    return ""


def pause(project: Project, *, paused: bool) -> str:
    if not _request(project, "pause" if paused else None):
        raise SetupError(f"{_NO_DAEMON} `ratchet run` starts one.")
    return (
        "The daemon pauses after the experiment in hand, until `ratchet resume`." if paused else "Going on."
    )


def suggest(project: Project, name: str | None, text: str, builds_on: int | None = None) -> str:
    if not (text := checked_text(text)):
        raise SetupError('The suggestion is empty. Write it in quotes: ratchet suggest "try a wider layer".')
    with Store(project.database) as store:
        run = store.run(name)
        if builds_on is not None:
            _check_has_change(project, store, run, builds_on)
        store.add(SuggestionRow(run=run.name, text=text, builds_on=builds_on))
    if run.agent == "tuner":
        return "Queued. The tuner cannot read it, so it waits for a run with another agent."
    return "Queued for the next proposal."


def _check_has_change(project: Project, store: Store, run: RunRow, id: int) -> None:
    """Refuse an experiment that a proposal cannot start from."""
    if not (row := store.experiment(run.name, id)):
        raise SetupError(f"The run {run.name} has no experiment {id}. `ratchet log` lists them.")
    if not row.finished_at:
        raise SetupError(f"Experiment {id} has not finished. Suggest this again when it has.")
    if not row.commit or not row.parent or (row.nothing_new and not row.files):
        raise SetupError(
            f"Experiment {id} changed nothing, so there is nothing to start from. Leave out --from."
        )
    with Repository(project.root) as repository:
        if not (change := repository.resolve(row.commit) and repository.change(row.commit)):
            raise SetupError(f"The change of experiment {id} is not stored. Leave out --from.")
        best = repository.load(next((keep.commit for keep in store.keeps(run)[::-1]), run.base) or "")
        if paths := changes.Tree(best.files, repository.read).without_room(change):
            raise SetupError(
                f"Experiment {id} conflicts in {one_line(paths[0])} with the best: one has a file where the "
                "other has a folder. Leave out --from."
            )


def withdraw(project: Project, name: str | None, label: str) -> str:
    """Remove the queued suggestion that the inbox lists under this label, such as `s3`."""
    with Store(project.database) as store:
        queued = {f"s{row.id}": row for row in store.queued_suggestions(store.run(name).name)}
        if label not in queued:
            raise SetupError(f"No suggestion {one_line(label, 40)} is queued. `ratchet inbox` lists them.")
        store.withdraw_suggestion(queued[label])
    return f"The suggestion {label} is removed."


def answer(project: Project, name: str | None, experiment: int, verdict: str, reply: str) -> str:
    with Store(project.database) as store:
        run = store.run(name)
        asked = store.questions(run.name, experiment)
        if not (waiting := [question for question in asked if question.answer is None]):
            why = f"was {asked[-1].answer} already" if asked else "does not wait for you"
            raise SetupError(f"Experiment {experiment} {why}. `ratchet inbox` shows what does.")
        store.answer([question.id for question in waiting], verdict, checked_text(reply))
    later = "" if project.alive(run.name) else " It takes effect with the next `ratchet run`."
    return f"Experiment {experiment} is {verdict}.{later}"


def _request(project: Project, request: lock.Request | None) -> bool:
    """Leave a request for the daemon, and say whether there is one to get it."""
    _soon(lambda: not (held := lock.holder(project.git_dir)) or held.command != "run" or bool(held.run), 30)
    if not project.git_dir or not (holder := lock.holder(project.git_dir)):
        return False
    if not holder.run:
        raise RatchetError(
            f"`ratchet {holder.command}` (process {holder.pid}) is running. Ctrl-C in its terminal ends it."
        )
    lock.leave_request(project.git_dir, request)
    return True


def _soon(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return met


def checked_text(text: str) -> str:
    """Return what a person wrote as plain text. Raises SetupError if it is too long."""
    if len(text) > TEXT_LIMIT:
        raise SetupError(
            f"The text is over the limit of {TEXT_LIMIT:,} characters. Put it in the method instead."
        )
    return plain(text).strip()
