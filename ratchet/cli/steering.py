"""Commands that steer the daemon: stop, pause, resume, suggest, approve and reject."""

import re
from typing import TYPE_CHECKING

import click

from ratchet.cli.group import main, run_option, with_repo

if TYPE_CHECKING:
    from ratchet.api import Repo

_ID = click.argument("id", type=click.IntRange(0, 10**18))


@main.command()
@click.option("--now", is_flag=True, help="Do not wait for the experiment in hand.")
@with_repo
def stop(repo: "Repo", now: bool) -> None:
    """End the daemon after the experiment in hand."""
    click.echo(repo.stop(now=now))


@main.command()
@with_repo
def pause(repo: "Repo") -> None:
    """Start nothing more until `resume`."""
    click.echo(repo.pause())


@main.command()
@with_repo
def resume(repo: "Repo") -> None:
    """Go on after `pause`."""
    click.echo(repo.resume())


@main.command()
@click.argument("text", nargs=-1, required=True)
@click.option(
    "--from",
    "builds_on",
    type=click.IntRange(0, 10**18),
    metavar="ID",
    help="Start with this experiment's change.",
)
@run_option
@with_repo
def suggest(repo: "Repo", text: tuple[str, ...], builds_on: int | None, run_name: str | None) -> None:
    """Queue an idea for the next proposal."""
    click.echo(repo.suggest(" ".join(text), builds_on=builds_on, run=run_name))


@main.command()
@_ID
@click.argument("text", nargs=-1)
@run_option
@with_repo
def approve(repo: "Repo", id: int, text: tuple[str, ...], run_name: str | None) -> None:
    """Let an experiment in the inbox go on, or answer its question."""
    click.echo(repo.approve(id, " ".join(text), run=run_name))


@main.command()
@click.argument("id")
@click.argument("text", nargs=-1)
@run_option
@with_repo
def reject(repo: "Repo", id: str, text: tuple[str, ...], run_name: str | None) -> None:
    """Turn down an experiment in the inbox, or remove a suggestion. The agent gets TEXT as a correction."""
    if not re.fullmatch(r"s?[0-9]{1,18}", id):
        raise click.BadParameter(
            "give an experiment's number, or a suggestion's such as s3.", param_hint="ID"
        )
    which = int(id) if id.isdigit() else id
    click.echo(repo.reject(which, " ".join(text), run=run_name))
