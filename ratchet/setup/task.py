"""Has an agent write a benchmark and an observer for a goal in words, and tests them until they can be trusted."""

import tempfile
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from ratchet.agents.base import Task, Tool
from ratchet.agents.choice import Choice, choose
from ratchet.behaviour.commands import Command
from ratchet.behaviour.comparer import Comparer
from ratchet.behaviour.sides import Agreement
from ratchet.config import WALL_SECONDS, Settings, validate
from ratchet.errors import Cancelled, RatchetError, SetupError
from ratchet.project import Project
from ratchet.records import Brief, Change
from ratchet.repo.git import Repository
from ratchet.repo.scope import editable_spec
from ratchet.run import baseline
from ratchet.run.repo_lock import lock_repository
from ratchet.run.weaknesses import SEED
from ratchet.run.wiring import Runtime, make_agents, open_scratch_runtime
from ratchet.services.activity import Activity
from ratchet.services.evaluator import new_seed
from ratchet.setup import links
from ratchet.setup.answers import Answers
from ratchet.setup.checks import Check
from ratchet.setup.planted import Planter
from ratchet.setup.screen import Screen
from ratchet.store.rows import ExperimentRow
from ratchet.team.markdown import bullets, data_section
from ratchet.text import decode, one_line
from ratchet.views.wording import dollars

FOLDER, _STEPS = "prepare", "prepare/steps.toml"
_ROUNDS, _AGENT_STEPS, _TIMEOUT, _SHOWN_LINES = 4, 40, "2m", 80


@dataclass(frozen=True)
class Written:
    """A benchmark and an observer that have passed their tests."""

    files: Change
    answers: dict[str, Any]  # as if they were given by flags
    observe: str


def write(
    project: Project, answers: Answers, goal: str, command: str | None, say: Callable[[str], None]
) -> Written:
    """Ask the agent, or `command`, up to _ROUNDS times. Raises RatchetError if its work never passes."""
    agent = {"command": command} if command else {}
    metric = {
        "name": answers.values.get("metric", WALL_SECONDS),
        "goal": answers.values.get("goal", "minimize"),
    }
    table = {
        "editable": ["*"],
        "metric": metric,
        "evaluate": {"run": "true", "timeout": _TIMEOUT},
        "agent": agent,
    }
    given = {"editable": answers.editable} if "editable" in answers.values else {}
    given |= {"run": answers.values["run"]} if "run" in answers.values else {}
    if (choice := choose(validate(table, "The answers"))).kind == "tuner":
        raise SetupError(
            "--task needs a model. Set ANTHROPIC_API_KEY, install a coding CLI, or name a command with --agent-command."
        )
    say(f"{choice.explanation} It gets up to {_ROUNDS} tries to write {FOLDER}/.")
    prompt = (Path(__file__).parent / "task.md").read_text("utf-8")
    prompt = prompt.format(
        goal=goal,
        metric=metric["name"],
        python=f"This project's Python, if you need one, is `{answers.known['python']}`.",
        given=f"The person has fixed these keys:\n\n{tomli_w.dumps(given)}\n" if given else "",
    )
    with Screen() as screen, _scratch(project, table, screen) as (runtime, activity):
        files: Change = ()
        failures: list[Check] = []
        for number in range(1, _ROUNDS + 1):
            activity.show(f"the agent is writing {FOLDER}/, try {number}")
            back = data_section(
                "Your files are there, and failed these tests", bullets(one.text for one in failures)
            )
            files = _ask(runtime, activity, choice, f"{prompt}\n{back}", files)
            steps, found = _test(runtime, activity, files, given)
            for check in found:
                screen.show(check)
            if not (failures := [check for check in found if check.verdict != "ok"]):
                usd = runtime.journal.row(1).usd
                say("They have passed." + (f" That cost {dollars(usd)}." if usd else ""))
                written = tuple(edit for edit in files if edit.path != _STEPS)
                values = {
                    "editable": steps["editable"],
                    "run": steps["run"],
                    "metric": metric["name"],
                    "goal": metric["goal"],
                }
                return Written(written, values | {"build": steps.get("build")}, steps["observe"])
            say("That goes back to the agent." if number < _ROUNDS else "That was its last try.")
    raise RatchetError(
        f"The agent's benchmark and observer failed their tests {_ROUNDS} times, so nothing was written. "
        "Say more in --task, such as which function matters and what its inputs look like."
    )


def put(root: Path, written: Written) -> list[str]:
    """Write the files into the checkout, and return lines that show them."""
    shown = []
    for path, file in ((root / edit.path, edit.after) for edit in written.files if edit.after):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as opened:
            opened.write(file.data)
        path.chmod(file.mode & 0o777)
        lines = decode(file.data).text.splitlines()
        shown += [f"The agent wrote {path}:", *(f"    {line}" for line in lines[:_SHOWN_LINES])]
        shown += [f"    [{len(lines) - _SHOWN_LINES} more lines]"] * (len(lines) > _SHOWN_LINES)
    return [
        *shown,
        f"Read {FOLDER}/ before you commit it. It is outside `editable`, so no candidate can change it.",
    ]


@contextmanager
def _scratch(project: Project, table: dict[str, Any], screen: Screen) -> Iterator[tuple[Runtime, Activity]]:
    """Make a throwaway run from HEAD, whose files all lie outside the checkout."""
    with (
        Repository(project.root) as repository,
        tempfile.TemporaryDirectory(prefix="ratchet-init-") as folder,
    ):
        if repository.names("ls-files", "-z", "--others", "--", FOLDER):
            raise SetupError(
                f"{FOLDER}/ has untracked files, and `init` overwrites nothing. Commit or move them."
            )
        head, (linked, _) = repository.head(), links.find(repository, [], "")
        (config := Path(folder, "settings.toml")).write_text(
            tomli_w.dumps({"runs_dir": f"{folder}/runs"}), "utf-8"
        )
        settings = validate(table | {"link": linked}, "The answers")
        with (
            lock_repository(Project(project.root, config), "init") as lock,
            open_scratch_runtime(lock, head, settings, screen, waits_out_outages=False) as runtime,
        ):
            try:
                baseline.build_pool(runtime)
                runtime.journal.begin(ExperimentRow(run=runtime.journal.run.name, id=1))
                with runtime.activities.start(1, runtime.control.stop, background=True) as activity:
                    yield runtime, activity
            except Cancelled as error:
                raise RatchetError("Stopped, and nothing was written.") from error


def _ask(runtime: Runtime, activity: Activity, choice: Choice, prompt: str, start: Change) -> Change:
    metric, context = (
        runtime.settings.value.metric,
        make_agents(runtime, choice, "").context(activity, runtime.branch.base),
    )
    brief = Brief(activity.experiment, "", metric.name, metric.goal, 0.0, 0.0)
    tools = frozenset[Tool](("view", "search", "edit"))
    task = Task("preparer", brief, prompt=prompt, tools=tools, paths=(FOLDER,), steps=_AGENT_STEPS)
    with context.workspace(start) as workspace:
        choice.agent.work(task, workspace, context)
        new = (
            edit
            for edit in workspace.final_change()
            if edit.path.startswith(f"{FOLDER}/") and not edit.before
        )
        return tuple(edit for edit in new if not runtime.pool.value.layout.scope.violation((edit,)))


def _test(
    runtime: Runtime, activity: Activity, files: Change, given: Mapping[str, Any]
) -> tuple[dict[str, Any], list[Check]]:
    """Return the steps that the agent has named, and what their tests showed."""
    try:
        steps = {**_steps(files), **given}
        settings = _settings(runtime.settings.value, steps, files)
        planter = Planter(runtime, activity, settings, files)
        may_edit = editable_spec(settings.editable).match_file
        if not (texts := planter.texts([path for path in steps["hot"] if may_edit(path)])):
            raise SetupError(
                f"`hot` in {_STEPS} names no source file of the repository that is inside `editable`."
            )
        if failure := planter.measure({}, new_seed()).failure:
            raise SetupError(f"The benchmark fails: {failure.reason}\n{failure.log}")
    except SetupError as error:
        return {}, [Check("steps", "failed", str(error))]
    found = list(filter(None, [planter.slowdown(texts)]))
    if "run" not in given and not _reads_seed(files, steps):
        found.append(Check("seed", "failed", "The benchmark does not draw its inputs from RATCHET_SEED."))
    try:
        activity.show("comparing the base with itself")
        base = planter.side()
        comparer = Comparer(settings, base)
        (observer := Command("observe", steps["observe"], settings)).learn(base, 1)
        itself = observer.compare(base, base, [new_seed(), new_seed()], float("inf"))
    except SetupError as error:
        return steps, [*found, Check("same", "failed", str(error))]
    if not isinstance(itself, Agreement):
        return steps, [
            *found,
            Check("same", "failed", f"The base differs from itself on {itself.words(200)}."),
        ]
    if itself.inputs < 2:
        text = "The observer prints the same on every seed. It must draw inputs from RATCHET_SEED, and print results."
        return steps, [*found, Check("same", "failed", text)]
    found.append(Check("same", "ok", f"The base agrees with itself on {' and '.join(comparer.covers)}."))
    if all(check.verdict == "ok" for check in found):
        found += filter(None, [planter.bugs(comparer, texts)])
    return steps, found


def _reads_seed(files: Change, steps: Mapping[str, Any]) -> bool:
    """Check whether the seed is named in a file that is not the observer's alone."""
    own = (edit for edit in files if edit.path in steps["run"] or edit.path not in steps["observe"])
    return SEED in steps["run"] or any(edit.after and SEED.encode() in edit.after.data for edit in own)


def _steps(files: Change) -> dict[str, Any]:
    if not (file := next((edit.after for edit in files if edit.path == _STEPS), None)):
        raise SetupError(f"There is no {_STEPS}. Only new files under {FOLDER}/ count.")
    try:
        return tomllib.loads(decode(file.data).text)
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{_STEPS} is not valid TOML: {one_line(str(error))}") from error


def _settings(scratch: Settings, steps: dict[str, Any], files: Change) -> Settings:
    """Return the settings that these steps make. The agent's own folder is taken out of `editable`."""
    hot = steps.get("hot")
    if (
        not isinstance(hot, list)
        or not all(isinstance(path, str) for path in hot)
        or not steps.get("observe")
    ):
        raise SetupError(f"{_STEPS} needs `observe`, and a list of paths as `hot`.")
    evaluate = {"run": steps.get("run"), "build": steps.get("build"), "timeout": _TIMEOUT}
    table = {"editable": steps.get("editable"), "metric": scratch.metric.model_dump(), "link": scratch.link}
    settings = validate(table | {"evaluate": evaluate, "behaviour": {"observe": steps["observe"]}}, _STEPS)
    reaches = any(editable_spec(settings.editable).match_file(edit.path) for edit in files)
    steps["editable"] = [*settings.editable, *[f"!/{FOLDER}/**"] * reaches]
    return settings.model_copy(update={"editable": steps["editable"]})
