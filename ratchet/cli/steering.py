"""Commands that steer the daemon: stop, pause, resume, suggest, approve and reject."""

from typing import TYPE_CHECKING

import click

from ratchet.cli.group import main, run_option, with_project

if TYPE_CHECKING:
    from ratchet.project import Project

_ID = click.argument("id", type=click.IntRange(0, 10**18))


@main.command()
@click.option("--now", is_flag=True, help="Do not wait for the experiment in hand.")
@with_project
def stop(project: "Project", now: bool) -> None:
    """End the daemon after the experiment in hand."""
    from ratchet.daemon import steering

    click.echo(steering.stop(project, now=now))


@main.command()
@with_project
def pause(project: "Project") -> None:
    """Start nothing more until `resume`."""
    from ratchet.daemon import steering

    click.echo(steering.pause(project, paused=True))


@main.command()
@with_project
def resume(project: "Project") -> None:
    """Go on after `pause`."""
    from ratchet.daemon import steering

    click.echo(steering.pause(project, paused=False))


@main.command()
@click.argument("text", nargs=-1, required=True)
@run_option
@with_project
def suggest(project: "Project", text: tuple[str, ...], run_name: str | None) -> None:
    """Queue an idea for the next proposal."""
    from ratchet.daemon import steering

    click.echo(steering.suggest(project, run_name, " ".join(text)))


@main.command()
@_ID
@click.argument("text", nargs=-1)
@run_option
@with_project
def approve(project: "Project", id: int, text: tuple[str, ...], run_name: str | None) -> None:
    """Let an experiment in the inbox go on, or answer its question."""
    from ratchet.daemon import steering

    click.echo(steering.answer(project, run_name, id, "approved", " ".join(text)))


@main.command()
@_ID
@click.argument("text", nargs=-1)
@run_option
@with_project
def reject(project: "Project", id: int, text: tuple[str, ...], run_name: str | None) -> None:
    """Turn down an experiment in the inbox. The agent gets TEXT as a correction."""
    from ratchet.daemon import steering

    click.echo(steering.answer(project, run_name, id, "rejected", " ".join(text)))
