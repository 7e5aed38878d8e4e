"""Commands that take the repository's lock: run, verify and gc."""

import math
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from ratchet.cli.group import importing, json_option, main, run_option, with_project
from ratchet.errors import Blocked, RatchetError

if TYPE_CHECKING:
    from ratchet.project import Project


def _duration(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    from ratchet.text import parse_duration

    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from error


def _dollars(context: click.Context, option: click.Parameter, usd: float | None) -> float | None:
    if usd is not None and not 0 <= usd < math.inf:
        raise click.BadParameter("give an amount such as 20 or 2.50.")
    return usd


@main.command()
@click.option(
    "--experiments", type=click.IntRange(0, 10**9), metavar="N", help="End after this many experiments."
)
@click.option(
    "--for", "seconds", callback=_duration, metavar="TIME", help="End within this time, such as 8h."
)
@click.option("--until", metavar="HH:MM", help="End by this local time.")
@click.option("--usd", type=float, callback=_dollars, metavar="X", help="Spend at most this many dollars.")
@click.option("--no-limit", is_flag=True, help="Let an agent that costs money run without a limit.")
@click.option(
    "--agent", type=click.Choice(("claude", "openai", "command", "tuner")), help="Use this kind of agent."
)
@click.option("--new", is_flag=True, help="Start another run from HEAD.")
@click.option("--name", metavar="RUN", help="Name the new run, or continue the run of this name.")
@click.option("--detach", is_flag=True, help="Go on in the background.")
@with_project
def run(
    project: "Project",
    experiments: int | None,
    seconds: float | None,
    until: str | None,
    usd: float | None,
    no_limit: bool,
    agent: str | None,
    new: bool,
    name: str | None,
    detach: bool,
) -> None:
    """Continue the current run, or start one from HEAD."""
    from ratchet.run import detach as detaching

    began = time.monotonic()
    started = detaching.detach(lambda: project.daemon_log) if detach else lambda: None

    with importing():
        from ratchet.run import daemon as running
        from ratchet.run.options import RunOptions
        from ratchet.services.budget import Limits
        from ratchet.views.closing import write_ending
        from ratchet.views.live import Live
        from ratchet.views.status import read_status

    options = RunOptions(Limits(experiments, seconds, until, usd), no_limit, agent, new, name)
    with Live(animated=not detach) as listener:
        run_name, ending = running.run(project, options, listener, started, began)
    with suppress(OSError, RatchetError):  # the terminal or the folder of runs may be gone
        write_ending(read_status(project, run_name)).print()
    if ending.state == "blocked":
        raise Blocked(ending.why)
    if ending.doubt:
        sys.exit(Blocked.exit_code)


@main.command()
@click.option("--each", is_flag=True, help="Also measure every keep against the one before it.")
@click.option(
    "--repeats", type=click.IntRange(1, 10**6), metavar="N", help="Measure each side this many times."
)
@run_option
@json_option
@with_project
def verify(project: "Project", each: bool, repeats: int | None, run_name: str | None, as_json: bool) -> None:
    """Measure base and best afresh, and on the holdout."""
    from ratchet.run.verify import verify
    from ratchet.views.closing import verdict_of, write_verdict
    from ratchet.views.live import Live
    from ratchet.views.terminal import to_json

    with Live() as listener:
        run, rows = verify(project, run_name, each, listener, repeats)
    verdict = verdict_of(run.name, rows)
    if as_json:
        click.echo(to_json(verdict))
    else:
        write_verdict(verdict).print()
    if verdict.holds is False:
        sys.exit(1)


@main.command()
@with_project
def gc(project: "Project") -> None:
    """Free caches, copies and the logs of experiments that were not kept."""
    from ratchet.run.tidy import collect

    click.echo(
        f"Freed {collect(project) / 2**20:.1f} MB. Records, commits and the best's outputs are all there."
    )
