"""Says what is in the user's checkout but not in the commit that is measured."""

from collections.abc import Iterator, Sequence

from ratchet import changes
from ratchet.config import Settings
from ratchet.evaluation import outputs
from ratchet.evaluation.outputs import PRODUCT
from ratchet.experiment.pieces import Piece, effect, held
from ratchet.project import SKILLS, Project
from ratchet.records import File
from ratchet.repo.files import below
from ratchet.repo.git import Repository
from ratchet.repo.scope import Scope, inside
from ratchet.store.rows import ExperimentRow, RunRow
from ratchet.text import some

_LITTER = {"__pycache__", ".DS_Store", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".ipynb_checkpoints"}


def left_out(project: Project, settings: Settings, repository: Repository, base: str | None) -> Iterator[str]:
    """Yield a warning for each way in which the checkout differs from what the run measures."""
    scope, found = Scope(project, settings), _status(project, settings, repository, "normal")
    if base and base != repository.head():
        yield f"HEAD is not the run's base ({base[:7]}). To start from HEAD, use `ratchet run --new`."
    if edited := [path for state, path in found if state != "!!"]:
        yield f"Uncommitted changes are not part of the run: {some(edited)}."
    ignored = [p for state, p in found if state == "!!" and scope.may_edit(f"{p}x" if p.endswith("/") else p)]
    binaries = [path for path in ignored if PRODUCT.search(path)]
    lacking = "Ignored files under `editable` are not in the copies"
    made = (*binaries, *settings.evaluate.cache)
    if others := [path for path in ignored if not below(path, made) and ".egg-info" not in path]:
        yield f"{lacking}: {some(others)}. `link` can add them."
    if binaries and not settings.evaluate.build:
        yield (
            f"{lacking}: {some(binaries)}. Put the command that compiles them in `evaluate.build`. "
            "With a `link` to them, edits to their sources would have no effect."
        )


def uncommitted(project: Project, settings: Settings, repository: Repository) -> list[str]:
    """Name the files that differ from HEAD, new ones too. Those that ratchet reads in place are left out."""
    found = _status(project, settings, repository, "all")
    return list(dict.fromkeys(path.rstrip("/") for state, path in found if state != "!!"))


def not_in_run(
    project: Project,
    settings: Settings,
    repository: Repository,
    run: RunRow,
    keeps: Sequence[ExperimentRow],
    commit: str,
) -> Iterator[str]:
    """Yield a warning if a commit changes files since the run's base in ways that no keep has."""
    own, base, head = (
        _read_in_place(project, settings),
        repository.load(run.base or ""),
        repository.load(commit),
    )
    changed = repository.names("diff-tree", "-r", "-z", "--name-only", base.sha, commit)
    paths = {path for path in changed if not below(path, own)}
    pieces = [Piece(keep, repository.change(keep.commit or "")) for keep in keeps if paths]
    had, read = held(repository, head, run, pieces), changes.Tree(head.files, repository.read).read
    with_keeps: dict[str, File | None] = {}
    for piece in pieces:
        for edit in piece.change if piece.row.id in had or effect(piece.change, read) == () else ():
            before = with_keeps.get(edit.path, repository.read(base.files.get(edit.path)))
            with_keeps[edit.path] = changes.overrule(edit, before)
    paths -= {path for path, file in with_keeps.items() if file == read(path)}
    if paths:
        yield (
            f"Your commits since the run began change {some(sorted(paths))}, which it does not have. "
            "`ratchet try --new` starts a run from HEAD."
        )


def _status(
    project: Project, settings: Settings, repository: Repository, untracked: str
) -> list[tuple[str, str]]:
    """Return git's two letters and the path for all that is changed, new or ignored, and is not litter."""
    scope, own = Scope(project, settings), _read_in_place(project, settings)
    is_output = outputs.spec(settings.evaluate.outputs).match_file
    flags = ("--porcelain", "-z", "--no-renames", "--ignored=matching", f"--untracked-files={untracked}")
    return [
        (state, path)
        for state, path in ((line[:2], line[3:]) for line in repository.names("status", *flags))
        if not below(path, own) and not _LITTER & set(path.split("/"))
        if not (state in ("??", "!!") and (scope.is_hidden(path) or is_output(path)))
    ]


def _read_in_place(project: Project, settings: Settings) -> tuple[str, ...]:
    """Name the files and folders that count as they are in the checkout, committed or not."""
    read_live = (settings.program, *settings.team.prompts, *SKILLS.values())
    own = (project.settings_file, project.runs, *(project.root / path for path in read_live))
    return (*settings.link, *filter(None, (inside(project.root, path) for path in own)))
