"""Sets up a repository that exists. It writes the settings and a method, and overwrites nothing."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from ratchet.config import Settings, validate
from ratchet.errors import SetupError
from ratchet.project import ASIDE, DATABASE, TEXT_LIMIT, Project, is_foreign
from ratchet.repo.git import Repository
from ratchet.repo.scope import Scope, inside
from ratchet.starting import karpathy, links, seed_patch
from ratchet.text import read_text

QUESTIONS = {
    "editable": "Which files or folders may the agent edit? Separate them with commas",
    "run": "Which command measures the code?",
    "metric": "Which number counts? Give the name that the command prints, or wall_seconds or peak_memory_mb",
    "goal": "Should it go down or up?",
}

Answers = Mapping[str, Any]  # by the keys of QUESTIONS
Ask = Callable[[str], str]


@dataclass(frozen=True)
class Adopted:
    written: tuple[Path, ...]
    notes: tuple[str, ...]
    seed_patch: bytes


def adopt(project: Project, given: Answers, ask: Ask | None) -> Adopted:
    """Without `ask`, a missing answer is an error."""
    if not (project.root / ".git").exists():
        raise SetupError(
            f"{project.root} is not in a git repository. Run `git init` and commit your files, "
            "or try an example: `ratchet init --example lm demo`."
        )
    with Repository(project.root) as repository:
        given = {**given, "editable": _patterns(project.root, given.get("editable", ()))}
        given = {key: value for key, value in given.items() if value}
        files: dict[Path, str] = {}
        if _has_settings(project):
            settings = _unchanged(project, given)
            notes = [f"{project.settings_file} holds the settings already, and stays as it is."]
        else:
            table, notes = _work_out(project, repository, given, ask)
            settings = validate(table, "The answers")
            files[project.config or project.root / "ratchet.toml"] = tomli_w.dumps(table)
        if not os.path.lexists(project.root / settings.program):
            files[project.root / settings.program] = _starter(settings)
            notes.append(
                f"Say in {settings.program} what the agent should try, and what it must leave alone."
            )
        editable = _editable(project, repository, settings)
        notes += _uncommitted(repository, editable)
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    return Adopted(tuple(files), tuple(notes), seed_patch.patch(project.root, editable))


def patch_for(project: Project) -> bytes:
    with Repository(project.root) as repository:
        if patch := seed_patch.patch(project.root, _editable(project, repository, project.settings())):
            return patch
    raise SetupError(
        "No editable Python file has a hard-coded seed to patch. Read RATCHET_SEED where you seed."
    )


def _has_settings(project: Project) -> bool:
    path = project.config or project.root / "ratchet.toml"
    if project.config or os.path.lexists(path):
        return os.path.lexists(path)
    return project.settings_file.is_file() and "[tool.ratchet" in read_text(project.settings_file, TEXT_LIMIT)


def _unchanged(project: Project, given: Answers) -> Settings:
    settings = project.settings()
    values = (settings.editable, settings.evaluate.run, settings.metric.name, settings.metric.goal)
    if differing := [
        f"--{key}" for key, value in zip(QUESTIONS, values, strict=True) if given.get(key, value) != value
    ]:
        raise SetupError(
            f"{project.settings_file} exists and differs from {', '.join(differing)}. "
            "`init` overwrites nothing: edit the file, or delete it first."
        )
    return settings


def _work_out(
    project: Project, repository: Repository, given: Answers, ask: Ask | None
) -> tuple[dict[str, Any], list[str]]:
    known = karpathy.matches(project.root)
    answers = _complete(project.root, {**(karpathy.ANSWERS if known else {}), **given}, ask)
    table: dict[str, Any] = {
        "editable": answers["editable"],
        "metric": {"name": answers["metric"], "goal": answers["goal"]},
        "evaluate": {"run": answers["run"]},
    }
    editable = _editable(project, repository, validate(table, "The answers"))
    if not editable:
        raise SetupError(
            f"--editable {', '.join(answers['editable'])} matches no file. Give paths from {project.root}."
        )
    notes = []
    linked, others = links.find(repository, editable, answers["run"])
    if linked:
        table["link"] = linked
        notes.append(f"The steps run in a copy of the commit, with read-only links to {_some(linked)}.")
    if others:
        notes.append(
            f"The copies lack these untracked things; commit what they need, or add it to `link`: {_some(others)}."
        )
    if _runs_are_taken(repository):
        table["runs_dir"] = ASIDE
        notes.append(f"runs/ is yours, so ratchet keeps its records in {ASIDE}/.")
    if known and answers["run"] == karpathy.RUN:
        karpathy.add_settings(project.root, table)
        notes[:0] = _about_karpathy(project.root)
    return table, notes


def _complete(root: Path, answers: dict[str, Any], ask: Ask | None) -> Answers:
    missing = [key for key in QUESTIONS if key not in answers]
    if missing and ask is None:
        raise SetupError(
            f"There is no terminal to ask on, so give {', '.join(f'--{key}' for key in missing)}. For example: "
            "ratchet init --editable train.py --run 'python train.py' --metric val_loss --goal minimize"
        )
    asked = {key: ask(key).strip() for key in missing} if ask else {}
    return answers | {
        key: _patterns(root, [text]) if key == "editable" else text for key, text in asked.items()
    }


def _patterns(root: Path, texts: Sequence[str]) -> list[str]:
    split = (
        part.strip()
        for text in texts
        for part in ([text] if os.path.lexists(root / text) else text.split(","))
    )
    return [_pattern(root, text) for text in split if text]


def _pattern(root: Path, text: str) -> str:
    if Path(os.path.normpath(root / text)) == root:
        return "*"
    name = inside(root, Path(text)) if os.path.isabs(text) else None
    return f"/{name}" if name else text


def _editable(project: Project, repository: Repository, settings: Settings) -> list[str]:
    names = repository.names("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if project.config and not project.config.exists():  # it is about to be written
        project = Project(project.root)
    return list(filter(Scope(project, settings).may_edit, names))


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


def _about_karpathy(root: Path) -> Iterator[str]:
    yield "This is laid out like karpathy/autoresearch: the agent edits train.py, and val_bpb should go down."
    if not shutil.which("uv"):
        yield "uv is not on PATH. Install it before you run."
    if (root / "results.tsv").is_file():
        yield "`ratchet import results.tsv` lets the agent learn from your earlier experiments."


def _uncommitted(repository: Repository, editable: Sequence[str]) -> Iterator[str]:
    head = repository.resolve("HEAD")
    if missing := sorted(set(editable) - (repository.load(head).files.keys() if head else set())):
        yield f"A run starts from HEAD, so commit your files first: {_some(missing)}."


def _starter(settings: Settings) -> str:
    return (
        (Path(__file__).parent / "starter.md")
        .read_text("utf-8")
        .format(
            aim="Lower" if settings.metric.goal == "minimize" else "Raise",
            metric=settings.metric.name,
            run=settings.evaluate.run.replace("\n", "\n    "),
            editable=", ".join(f"`{pattern}`" for pattern in settings.editable),
        )
    )


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + f" and {len(names) - 8} more" * (len(names) > 8)
