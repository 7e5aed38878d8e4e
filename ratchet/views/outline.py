"""Every experiment of a run in brief, quick to read even when there are thousands."""

from dataclasses import dataclass
from itertools import accumulate

from ratchet.project import Project
from ratchet.records import IN_THE_CODE
from ratchet.store import Line, Step, Store
from ratchet.views.log import entry_of, true_reason
from ratchet.views.runs import as_it_stands, staircase
from ratchet.views.status import Status, status_of
from ratchet.views.wording import shown_outcome


@dataclass(frozen=True)
class Outline:
    status: Status
    log: tuple[Line, ...]
    steps: tuple[tuple[int, Step], ...]  # each with its place among the experiments
    labels: dict[int, list[str]]  # of the keeps and the promising changes, as `log` has them
    undone: frozenset[int]

    def shown_outcome(self, line: Line) -> str:
        return shown_outcome(line.outcome, line.undoes, line.reason, undone=line.id in self.undone)


def read_outline(project: Project, name: str | None) -> Outline:
    with Store(project.database) as store:
        run = as_it_stands(project, store, store.run(name))
        undone_by = {row.undoes: row.id for row in store.undos(run.name) if row.undoes}
        in_the_code = store.experiments(run.name, *IN_THE_CODE)
        return Outline(
            status=status_of(project, store, run),
            log=tuple(
                line._replace(reason=true_reason(line.outcome, line.reason, run.state))
                for line in store.lines(run.name)
            ),
            steps=placed(staircase(store, run)),
            labels={
                row.id: entry_of(row, run.state, [], undone_by.get(row.id)).labels for row in in_the_code
            },
            undone=frozenset(undone_by),
        )


def read_numbers(project: Project, name: str | None) -> dict[str, dict[int, float]]:
    """Return the numbers that were recorded beside the metric: for each name, its value in each experiment."""
    found: dict[str, dict[int, float]] = {}
    with Store(project.database) as store:
        for id, numbers in store.numbers(store.run(name).name).items():
            for number, value in numbers.items():
                found.setdefault(number, {})[id] = value
    return found


def placed(steps: list[Step]) -> tuple[tuple[int, Step], ...]:
    """Give each step its place on the chart. With several slots, a keep can come after one with a higher id."""
    return tuple(zip(accumulate((step.id for step in steps), max), steps, strict=True))
