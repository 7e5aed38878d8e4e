"""Commands for the first five minutes: init and doctor."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ratchet.cli.group import main, with_project
from ratchet.errors import SetupError

if TYPE_CHECKING:
    from ratchet.project import Project
    from ratchet.setup.adopt import Adopted

_GOALS = click.Choice(("minimize", "maximize"))


@main.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--example",
    type=click.Choice(("lm", "speed", "classify")),
    help="Make a new repository: a small language model, a slow function, or a classifier.",
)
@click.option(
    "--editable", multiple=True, metavar="PATH", help="What the agent may edit. It can be repeated."
)
@click.option("--run", metavar="COMMAND", help="The shell command that measures the code.")
@click.option(
    "--metric", metavar="NAME", help="The number that it prints, or wall_seconds or peak_memory_mb."
)
@click.option("--goal", type=_GOALS, help="Which way is better.")
@click.option(
    "--task", metavar="TEXT", help="A goal in words. An agent writes the benchmark and the observer."
)
@click.option("--agent-command", metavar="COMMAND", help="With --task: the agent, as in `agent.command`.")
@click.option("--no-rehearsal", is_flag=True, help="Write the settings without running the command once.")
@click.option(
    "--seed-patch", is_flag=True, help="Only print a patch that makes the code honour RATCHET_SEED."
)
@click.option(
    "--skill", is_flag=True, help="Write the skill that teaches Claude Code and Codex to use ratchet."
)
@with_project
def init(
    project: "Project",
    folder: Path | None,
    example: str | None,
    seed_patch: bool,
    no_rehearsal: bool,
    skill: bool,
    task: str | None,
    agent_command: str | None,
    **answers: Any,
) -> None:
    """Set up an existing repository, or make a new one from an example."""
    from ratchet.setup import adopt, examples
    from ratchet.setup.skill import write_skill

    if (task is not None or agent_command) and not (task or "").strip():
        raise click.UsageError('Say what is to be improved, as in --task "make the parser faster".')
    if example and (seed_patch or skill or task or any(answers.values())):
        raise click.UsageError("An example brings its own settings, so --example takes no other option.")
    if example:
        examples.create(example, (folder or Path()).absolute())
        click.echo(f"Made a repository from the {example} example. The method is in program.md.")
        return _next(folder, "ratchet run --agent tuner --experiments 10")
    if folder and not folder.is_dir():
        raise SetupError(f"{folder} does not exist. To make it from an example, add --example lm.")
    project = project.find(project.config, folder)
    if skill and seed_patch:
        raise click.UsageError("--seed-patch only prints a patch, so run `ratchet init --skill` by itself.")
    if skill:
        click.echo("\n".join(write_skill(project)))
        if not task and not any(answers.values()):
            return None
    if seed_patch:
        return click.echo(adopt.patch_for(project), nl=False)
    here, ask = (folder or Path()).resolve(), _ask if _at_terminal() else None
    _describe(
        adopt.adopt(project, adopt.Request(here, answers, not no_rehearsal, ask, _say, task, agent_command))
    )
    return _next(folder, "ratchet doctor", "ratchet run --for 8h", config=project.config)


def _at_terminal() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def _say(text: str) -> None:
    from ratchet.text import plain

    click.echo(plain(text), err=True)


def _ask(key: str, guess: str | None) -> str:
    from ratchet.setup.answers import QUESTIONS

    return str(click.prompt(QUESTIONS[key], guess, type=_GOALS if key == "goal" else str, err=True))


def _describe(adopted: "Adopted") -> None:
    from ratchet.text import plain

    for line in (*(f"Wrote {path}." for path in adopted.written), *adopted.notes):
        click.echo(plain(line))


def _next(folder: Path | None, *commands: str, config: Path | None = None) -> None:
    flag = f" --config {shlex.quote(str(config))}" if config else ""
    move = [f"cd {shlex.quote(str(folder))}"] if folder and folder.resolve() != Path.cwd() else []
    click.echo("\n    ".join(["\nNext:", *move, *(command + flag for command in commands)]))


@main.command()
@click.option(
    "--agent", type=click.Choice(("claude", "openai", "command", "tuner")), help="Try this kind of agent."
)
@with_project
def doctor(project: "Project", agent: str | None) -> None:
    """Check the whole set-up before the night is spent on it."""
    from ratchet.setup.doctor import Doctor
    from ratchet.setup.screen import Screen

    with Screen() as screen:
        failed = Doctor(project, agent, screen).examine()
    if failed:
        names = ", ".join(dict.fromkeys(check.name for check in failed))
        click.echo(f"ratchet: Not ready ({names}). Mend that, and run `ratchet doctor` again.", err=True)
        sys.exit(failed[0].exit_code)
    _next(None, "ratchet run --for 8h" + f" --agent {agent}" * bool(agent), config=project.config)
