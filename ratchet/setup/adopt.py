"""Sets up a repository that exists. It writes the settings and a method, and overwrites nothing."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w
import yaml

from ratchet.config import Metric, Settings, validate
from ratchet.errors import SetupError
from ratchet.project import ASIDE, DATABASE, TEXT_LIMIT, Project, is_foreign
from ratchet.reading.listing import offered_numbers
from ratchet.reading.metrics import MetricReader, Unreadable
from ratchet.repo.files import SUBMODULE, below
from ratchet.repo.git import Repository
from ratchet.repo.scope import Scope
from ratchet.run.pitfalls import OF_WHOLE_COMMAND
from ratchet.setup import examples, karpathy, seed_patch
from ratchet.setup.answers import Answers, Ask, describe, working_folder
from ratchet.setup.draft import Draft, without_compiler
from ratchet.setup.folder import Folder
from ratchet.setup.rehearsal import Step
from ratchet.text import counted, duration, number, one_line, read_text, some


@dataclass(frozen=True)
class Request:
    """Holds what the person asked of `init`, and the ways to talk to them."""

    here: Path  # the folder in the checkout where it was started
    given: Mapping[str, Any]  # the flags, by the keys of `answers.QUESTIONS`
    rehearse: bool
    ask: Ask | None  # None without a terminal
    say: Callable[[str], None]
    task: str | None = None  # a goal in words, for which an agent writes the benchmark and the observer
    agent_command: str | None = None


@dataclass(frozen=True)
class Adopted:
    written: tuple[Path, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Proposal:
    table: dict[str, Any]
    notes: list[str]
    needed: Sequence[str] = ()  # files that have to be committed
    task: str = ""  # what the project itself says of its task
    timed: bool = False  # whether the metric is a time, which may show only in the unit that `run` printed


def adopt(project: Project, request: Request) -> Adopted:
    """Write the settings and the method, as far as they are missing."""
    if not (project.root / ".git").exists():
        raise SetupError(
            f"{project.root} is not in a git repository. Run `git init` and commit your files, "
            "or try an example: `ratchet init --example lm demo`."
        )
    with Repository(project.root) as repository:
        here = Folder.read(repository, request.here)
        given = {key: value for key, value in request.given.items() if value}
        files: dict[Path, str] = {}
        if request.task:
            if _has_settings(project):
                raise SetupError(
                    f"{project.settings_file} exists, and `init` overwrites nothing. Delete it first."
                )
            proposal = _propose_for_task(project, repository, Answers(here, given, None), request)
            here = Folder.read(repository, request.here)
        elif _has_settings(project):
            settings = _unchanged(project, here, given)
            proposal = _Proposal(
                {}, [f"{project.settings_file} holds the settings already, and stays as it is."]
            )
        else:
            proposal = _propose(project, repository, Answers(here, given, request.ask), request)
        if proposal.table:
            settings = validate(proposal.table, "The answers")
            files[project.config or project.root / "ratchet.toml"] = tomli_w.dumps(
                proposal.table, multiline_strings=True
            )
        notes = proposal.notes
        if not os.path.lexists(project.root / settings.program):
            files[project.root / settings.program] = _starter(settings, proposal.task)
            notes.append(
                f"Say in {settings.program} what the agent should try, and what it must leave alone."
            )
        editable = _editable(project, here, settings)
        notes += _about_commit(repository, settings, [*editable, *proposal.needed])
        notes += [] if proposal.timed else examples.how_to_write(settings)
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    return Adopted(tuple(files), tuple(notes))


def patch_for(project: Project) -> bytes:
    with Repository(project.root) as repository:
        editable = _editable(project, Folder.read(repository, project.root), project.settings())
    if patch := seed_patch.patch(project.root, editable):
        return patch
    raise SetupError(
        "No editable Python file has a hard-coded seed to patch. Read RATCHET_SEED where you seed."
    )


def _has_settings(project: Project) -> bool:
    path = project.config or project.root / "ratchet.toml"
    if project.config or os.path.lexists(path):
        return os.path.lexists(path)
    return project.settings_file.is_file() and "[tool.ratchet" in read_text(project.settings_file, TEXT_LIMIT)


def _unchanged(project: Project, here: Folder, given: Mapping[str, Any]) -> Settings:
    """Return the settings that exist, unless a flag asks for others."""
    settings, run = project.settings(), given.get("run", "")
    agrees = {
        "editable": here.patterns(given.get("editable", ()))
        == here.upwards()[-1].patterns(settings.editable),
        "run": settings.evaluate.run in (run, working_folder(here, given).command(without_compiler(run)[1])),
        "metric": given.get("metric") == settings.metric.name,
        "goal": given.get("goal") == settings.metric.goal,
    }
    if differing := [f"--{key}" for key in agrees if key in given and not agrees[key]]:
        raise SetupError(
            f"{project.settings_file} exists and differs from {', '.join(differing)}. "
            "`init` overwrites nothing: edit the file, or delete it first."
        )
    return settings


def _propose_for_task(
    project: Project, repository: Repository, answers: Answers, request: Request
) -> _Proposal:
    """Have the benchmark and the observer written and tested, put them into the checkout, and draft the rest."""
    from ratchet.setup import task

    written = task.write(project, answers, request.task or "", request.agent_command, request.say)
    shown = task.put(project.root, written)
    answers = Answers(Folder.read(repository, project.root), written.answers, None)
    found = _propose(project, repository, answers, request, [edit.path for edit in written.files])
    calls = {key: value for key, value in found.table.get("behaviour", {}).items() if key == "calls"}
    table = found.table | {"behaviour": {"observe": written.observe, **calls}}
    table |= {"agent": {"command": request.agent_command}} if request.agent_command else {}
    return _Proposal(table, [*shown, *found.notes], found.needed, request.task or "", found.timed)


def _propose(
    project: Project, repository: Repository, answers: Answers, request: Request, prepared: Sequence[str] = ()
) -> _Proposal:
    """Get the answers, draft the settings, try them, and say what was guessed."""
    answers.settle_command()
    folder, editable = answers.folder, _editable_files(project, repository, answers)
    draft = Draft(repository, answers, editable)
    draft.prepared += prepared
    is_karpathy = karpathy.matches(folder.path) and draft.run == karpathy.RUN
    if request.rehearse and not is_karpathy and repository.resolve("HEAD"):
        draft.try_out(request.say)
    offer = "\n".join(
        [*draft.notes, describe(offered_numbers(draft.ran.output))] if draft.ran else draft.notes
    )
    if request.ask and offer and "metric" not in answers.values:
        request.say(offer)
    answers.settle_metric(offer)

    metric = {"name": answers.values["metric"], "goal": answers.values["goal"]}
    table = draft.table(metric | {"combine": "geomean"} if "*" in metric["name"].split(".") else metric)
    if program := draft.guess("program"):
        table["program"] = folder.prefix + program
    if _runs_are_taken(repository) or any(below(name, ("runs",)) for name in draft.outputs):
        table["runs_dir"] = ASIDE
    if validate(table, "The answers").metric.looks_like_time and (profile := draft.guess("profile")):
        table["evaluate"]["profile"] = folder.command(profile)
    notes = [*_about_guesses(answers, draft, table, editable), *draft.notes, *_about_copies(draft, table)]
    if draft.ran and not draft.ran.failure:
        notes.append(_about_metric(validate(table, "The answers").metric, draft.ran))
    if (settings := draft.with_unit(metric)).compares_run:
        table |= {"behaviour": draft.sameness.table} if draft.sameness.table else {}
        notes += draft.sameness.notes if draft.sameness.table.get("calls") or not prepared else []
    if is_karpathy:
        notes[:0] = karpathy.adopt(folder, table)
    task = next((_task(folder, *kind.task) for kind in draft.kinds if kind.task), "")
    return _Proposal(table, notes, draft.needed, task, settings.is_timed)


def _editable_files(project: Project, repository: Repository, answers: Answers) -> list[str]:
    """List what the answers make editable. Raises SetupError if that is nothing."""
    table = {"editable": answers.editable, "evaluate": {"run": answers.values["run"]}}
    settings = validate(table | {"metric": {"name": "any", "goal": "minimize"}}, "The answers")
    submodules = _submodules(repository)
    if editable := [path for path in _editable(project, answers.here, settings) if path not in submodules]:
        return editable
    said = ", ".join(answers.values["editable"])
    if named := _editable_submodules(repository, settings):
        raise SetupError(
            f"--editable {said} is in the submodule {named[0]}, which an agent cannot edit. "
            "Run `ratchet init` inside the submodule."
        )
    raise SetupError(f"--editable {said} matches no file. Give paths from {answers.here.path}.")


def _editable(project: Project, folder: Folder, settings: Settings) -> list[str]:
    if project.config and not project.config.exists():  # it is about to be written
        project = Project(project.root)
    return list(filter(Scope(project, settings).may_edit, folder.repository_files))


def _submodules(repository: Repository) -> list[str]:
    staged = (line.partition("\t") for line in repository.names("ls-files", "-z", "--stage"))
    return [path for about, _, path in staged if about.startswith(f"{SUBMODULE:o} ")]


def _editable_submodules(repository: Repository, settings: Settings) -> list[str]:
    """List the submodules that a pattern covers, or reaches into."""
    scope, patterns = Scope(Project(repository.root), settings), [p.strip("/") for p in settings.editable]
    return [
        name
        for name in _submodules(repository)
        if scope.may_edit(f"{name}/x") or any(below(p, (name,)) for p in patterns)
    ]


def _runs_are_taken(repository: Repository) -> bool:
    """An ignored runs/ is taken even before it exists, since TensorBoard and others write there."""
    runs = repository.root / "runs"
    marked = (runs / ".gitignore").is_file() and (runs / ".gitignore").read_bytes() == b"*\n"
    if (runs / DATABASE).exists():
        return False
    if (repository.root / ASIDE / DATABASE).exists():
        return True
    if marked and not is_foreign(runs):
        return False
    return os.path.lexists(runs) or bool(repository.run("check-ignore", "runs/", ok=(0, 1)))


def _about_guesses(
    answers: Answers, draft: Draft, table: dict[str, Any], editable: list[str]
) -> Iterator[str]:
    steps = table["evaluate"]
    values = {
        "editable": table["editable"],
        "metric": table["metric"]["name"],
        "goal": table["metric"]["goal"],
        "combine": table["metric"].get("combine"),
        "program": table.get("program"),
        **steps,
    }
    guessed = [key for key in values if values[key] and (key in answers.guessed or key not in answers.values)]
    if guessed:
        telling = [kind for kind in draft.kinds if kind.run or kind.build] or draft.kinds
        kinds = " and ".join(kind.name for kind in telling)
        yield (
            f"This looks like {kinds}. These settings are guesses:"
            if kinds
            else "These settings are guesses:"
        )
    for key in guessed:
        value = [f"{name}={text}" for name, text in values[key].items()] if key == "env" else values[key]
        yield f"    {key:9}{one_line(value if isinstance(value, str) else ', '.join(value), 140)}"
    yield f"The agent may edit {counted(len(editable), 'file')}: {some(editable)}."
    if answers.measuring:
        yield f"Left out of `editable`, as part of the measuring: {some(answers.measuring)}."
    if answers.folder.prefix:
        yield f"The steps start at the repository's root, so their commands first change to {answers.folder.prefix}."


def _about_copies(draft: Draft, table: dict[str, Any]) -> Iterator[str]:
    if draft.link:
        yield f"The steps run in a copy of the commit, with read-only links to {some(table['link'])}."
    if draft.left_out:
        names = some(draft.left_out)
        yield f"The copies lack these untracked things; commit what they need, or add it to `link`: {names}."
        if not draft.ran or draft.ran.failure:
            yield "A link is read-only, so name in `evaluate.outputs` what the command writes."
    if "runs_dir" in table:
        yield f"runs/ is yours, so ratchet keeps its records in {ASIDE}/."


def _about_metric(metric: Metric, ran: Step) -> str:
    name = metric.name
    took = f"The command works, and took {duration(ran.seconds)}."
    if name in OF_WHOLE_COMMAND:
        return took
    (reader := MetricReader([name], None, metric.combine)).feed(ran.output.encode())
    try:
        reading = reader.read(name)
    except Unreadable as error:
        return f"Warning: {name} cannot be read: {error}.\n{describe(offered_numbers(ran.output))}"
    return f"{took} It gave {name}: {number(reading.value)} {reading.unit}".rstrip() + "."


def _about_commit(repository: Repository, settings: Settings, needed: Sequence[str]) -> Iterator[str]:
    head = repository.resolve("HEAD")
    if missing := sorted(set(needed) - (repository.load(head).files.keys() if head else set())):
        yield f"A run starts from HEAD, so commit your files first: {some(missing)}."
    if submodules := _editable_submodules(repository, settings):
        yield f"The agent cannot edit inside a submodule, whatever `editable` says: {some(submodules)}."


def _task(folder: Folder, file: str, *keys: str) -> str:
    """Return the text under these keys of a YAML file, or "" if there is none."""
    with suppress(yaml.YAMLError, LookupError, TypeError):
        found = yaml.safe_load(folder.text(file))
        for key in keys:
            found = found[key]
        return found.strip() if isinstance(found, str) else ""
    return ""


def _starter(settings: Settings, task: str) -> str:
    return (
        (Path(__file__).parent / "starter.md")
        .read_text("utf-8")
        .format(
            aim="Lower" if settings.metric.goal == "minimize" else "Raise",
            metric=settings.metric.name,
            run=settings.evaluate.run.replace("\n", "\n    "),
            editable=", ".join(f"`{pattern}`" for pattern in settings.editable),
            task=task
            or "<!-- Say what the code does, what the metric stands for, and what you have tried already. -->",
        )
    )
