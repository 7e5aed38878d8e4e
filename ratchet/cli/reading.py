"""Commands that only read: status, log, show, runs, stats, inbox, report and ui."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from ratchet.cli.group import importing, json_option, main, run_option, with_repo

if TYPE_CHECKING:
    from ratchet.api import Repo
    from ratchet.views.terminal import Sheet

Value = TypeVar("Value")

# Spelled out so that `--help` need not import the records.
OUTCOMES = (
    "baseline",
    "kept",
    "promising",
    "dropped",
    "discarded",
    "crashed",
    "rejected",
    "interrupted",
    "running",
    "waiting",
)


def _print(value: Value, write: Callable[[Value], "Sheet"], as_json: bool) -> None:
    from ratchet.views.terminal import to_json

    if as_json:
        click.echo(to_json(value))
    else:
        write(value).print()


@main.command()
@click.option("--watch", is_flag=True, help="Keep it up to date, until Ctrl-C.")
@run_option
@json_option
@with_repo
def status(repo: "Repo", watch: bool, run_name: str | None, as_json: bool) -> None:
    """Show how the run stands, and whether it needs you."""
    with importing():
        from ratchet.run.catching_up import catch_up
        from ratchet.views import screen

    if watch and as_json:
        raise click.UsageError("--watch draws on a terminal. For JSON, call `ratchet status --json` again.")
    catch_up(repo.project, run_name)
    if watch and sys.stdout.isatty():
        with suppress(KeyboardInterrupt):
            screen.watch(lambda: repo.status(run=run_name))
    else:
        _print(repo.status(run=run_name), screen.write_status, as_json)


@main.command()
@click.option(
    "--outcome",
    "outcomes",
    type=click.Choice(OUTCOMES, case_sensitive=False),
    multiple=True,
    help="Only experiments with this outcome. May be repeated.",
)
@run_option
@json_option
@with_repo
def log(repo: "Repo", outcomes: tuple[str, ...], run_name: str | None, as_json: bool) -> None:
    """List the experiments."""
    from ratchet.views.log import write_log

    _print(repo.log(*outcomes, run=run_name), write_log, as_json)


@main.command()
@click.argument("id", type=click.IntRange(0))
@click.option("--trace", is_flag=True, help="Add each role's prompt, tool calls, answer and cost.")
@run_option
@json_option
@with_repo
def show(repo: "Repo", id: int, trace: bool, run_name: str | None, as_json: bool) -> None:
    """Show one experiment, with its evidence, diff and log."""
    from ratchet.views.show import write_detail

    _print(repo.show(id, trace=trace, run=run_name), write_detail, as_json)


@main.command()
@json_option
@with_repo
def runs(repo: "Repo", as_json: bool) -> None:
    """List the runs. The last is the current one."""
    from ratchet.views.runs import write_runs

    _print(repo.runs(), write_runs, as_json)


@main.command()
@run_option
@json_option
@with_repo
def stats(repo: "Repo", run_name: str | None, as_json: bool) -> None:
    """Show what each route and role yielded, and what to switch off."""
    from ratchet.views.stats import write_stats

    _print(repo.stats(run=run_name), write_stats, as_json)


@main.command()
@run_option
@json_option
@with_repo
def inbox(repo: "Repo", run_name: str | None, as_json: bool) -> None:
    """Show the questions that wait for you, and the queued suggestions."""
    from ratchet.views.inbox import write_inbox

    _print(repo.inbox(run=run_name), write_inbox, as_json)


@main.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="A page (.html), the chart (.png) or a pull request's description (.md). "
    "By default report.html in the run's folder.",
)
@run_option
@with_repo
def report(repo: "Repo", output: Path | None, run_name: str | None) -> None:
    """Write a review of the run, and print its path."""
    click.echo(bytes(repo.write_report(output, run=run_name)))


@main.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="Listen on this port; 0 picks a free one."
)
@with_repo
def ui(repo: "Repo", port: int | None) -> None:
    """Serve a live page about the runs, on this machine only."""
    from ratchet.web.server import serve

    def announce(url: str) -> None:
        click.echo(f"{url}\nOpen that URL in a browser. It only reads. Ctrl-C ends it.")

    serve(repo, port, announce)
