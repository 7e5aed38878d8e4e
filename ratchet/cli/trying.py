"""Commands that put a person's own change to the judge: try, retry and undo."""

from importlib import import_module
from typing import TYPE_CHECKING

import click

from ratchet.cli.group import importing, json_option, main, run_option, with_repo

if TYPE_CHECKING:
    from ratchet.api import Repo
    from ratchet.views.show import Detail

_ID = click.argument("id", type=click.IntRange(0, 10**18))


def _load() -> None:
    with importing():
        for module in ("run.submitting", "views.live", "views.verdict"):
            import_module(f"ratchet.{module}")


def _print(repo: "Repo", verdict: "Detail", as_json: bool) -> None:
    from ratchet.run.submitting import why_not_on_branch
    from ratchet.views.terminal import to_json
    from ratchet.views.verdict import as_in_log, write_verdict

    if as_json:
        click.echo(to_json(as_in_log(verdict)))
    else:
        kept = verdict.outcome == "kept"
        write_verdict(
            verdict, why_not_on_branch(repo.project, verdict.run, verdict.id) if kept else None
        ).print()


@main.command("try")
@click.argument("rev", required=False)
@click.option("-m", "--message", metavar="TEXT", default="", help="Say what the change does.")
@click.option("--new", is_flag=True, help="Start another run from HEAD for it.")
@run_option
@json_option
@with_repo
def try_(repo: "Repo", rev: str | None, message: str, new: bool, run_name: str | None, as_json: bool) -> None:
    """Have your uncommitted changes, or the commit REV, judged against the best."""
    _load()
    _print(repo, repo.submit(message, rev=rev, new=new, run=run_name, progress=True), as_json)


@main.command()
@_ID
@run_option
@json_option
@with_repo
def retry(repo: "Repo", id: int, run_name: str | None, as_json: bool) -> None:
    """Measure an experiment's change again, as a new experiment."""
    _load()
    _print(repo, repo.retry(id, run=run_name, progress=True), as_json)


@main.command()
@_ID
@click.argument("text", nargs=-1)
@run_option
@json_option
@with_repo
def undo(repo: "Repo", id: int, text: tuple[str, ...], run_name: str | None, as_json: bool) -> None:
    """Take a keep out with a new commit. The agent gets TEXT as the reason."""
    _load()
    _print(repo, repo.undo(id, " ".join(text), run=run_name, progress=True), as_json)
