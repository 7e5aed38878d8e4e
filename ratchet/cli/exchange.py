"""Commands that move results in and out: export, import and apply."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from ratchet.cli.group import main, run_option, with_project
from ratchet.errors import SetupError

if TYPE_CHECKING:
    from ratchet.exchange.apply import Applied
    from ratchet.project import Project

FORMATS = ("tsv", "csv", "json", "bundle")


@main.command()
@click.option(
    "--format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="By default FILE's extension, else tsv: karpathy/autoresearch's results.tsv.",
)
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False), metavar="FILE", default="-", help="Write to this file."
)
@run_option
@with_project
def export(project: "Project", format: str | None, output: str, run_name: str | None) -> None:
    """Write the experiments as a table, or the whole run as a bundle."""
    if not format and output.lower().endswith((".html", ".png", ".md")):
        raise SetupError(f"`export` writes tables and bundles. Use `ratchet report -o {output}`.")
    format = format or next((name for name in FORMATS if output.lower().endswith(f".{name}")), "tsv")
    with _writing(output) as file:
        if format != "bundle":
            from ratchet.views.export import export

            file.write(export(project, run_name, format).encode())
        elif file.isatty():
            raise SetupError("A bundle is not for a terminal. Pass -o FILE, or pipe it.")
        else:
            from ratchet.exchange.bundle import write_bundle

            write_bundle(project, run_name, file)


@contextmanager
def _writing(output: str) -> Iterator[IO[bytes]]:
    """A file is replaced only by a whole export."""
    if output == "-" or (Path(output).exists() and not Path(output).is_file()):
        with click.open_file(output, "wb") as stream:
            yield stream
            stream.flush()
        return
    path = Path(output).resolve()
    if not path.parent.is_dir():
        raise SetupError(f"There is no folder {path.parent}. Make it, or choose another place with -o.")
    part = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with part.open("wb") as file:
            yield file
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)


@main.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--name", metavar="RUN", help="Name the run. By default a log's comes from its file.")
@click.option(
    "--metric", metavar="COLUMN", help="The log's column that holds the metric: its name or position."
)
@click.option(
    "--goal", type=click.Choice(("minimize", "maximize")), help="Which way the log's metric is better."
)
@click.option("--decimal", type=click.Choice(("point", "comma")), help="The log's decimal mark.")
@with_project
def import_(
    project: "Project",
    file: Path,
    name: str | None,
    metric: str | None,
    goal: str | None,
    decimal: str | None,
) -> None:
    """Read a log of experiments as a finished run, or restore a bundle."""
    from ratchet.exchange.arrival import import_log
    from ratchet.exchange.bundle import import_bundle, is_bundle
    from ratchet.exchange.logs import Log, read_tables

    if not is_bundle(file):
        _say(import_log(project, [Log(table, metric, goal, decimal) for table in read_tables(file)], name))
    elif metric or goal or decimal:
        raise SetupError(
            f"{file} is a bundle, which has its own metric. Leave out --metric, --goal and --decimal."
        )
    else:
        _say(import_bundle(project, file, name))


def _ids(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[int]:
    if not all(re.fullmatch(r"[, ]*(\d{1,18}\b[, ]*)+", ids) for ids in given):
        raise click.BadParameter("give the ids of keeps, such as 3,7,12.")
    return [int(id) for id in re.findall(r"\d+", " ".join(given))]


@main.command()
@click.option("--squash", is_flag=True, help="Make one commit of them all.")
@click.option("--only", metavar="IDS", multiple=True, callback=_ids, help="Only these keeps, such as 3,7,12.")
@click.option("--branch", metavar="NAME", help="Name the new branch. By default ratchet-applied/RUN.")
@click.option(
    "--verify/--no-verify", default=None, help="Measure the branch against HEAD. By default it asks."
)
@run_option
@with_project
def apply(
    project: "Project",
    squash: bool,
    only: list[int],
    branch: str | None,
    verify: bool | None,
    run_name: str | None,
) -> None:
    """Put the keeps on a new branch from today's HEAD."""
    from ratchet.exchange.apply import apply
    from ratchet.views.status import doubts, read_status

    applied = apply(project, run_name, only, squash, branch)
    _say(applied)
    if applied.branch is None:
        return
    for doubt in doubts(read_status(project, applied.run.name)):
        click.echo(f"Warning, from the run's verification: {doubt}", err=True)
    if verify is None and sys.stdin.isatty() and sys.stderr.isatty():
        verify = click.confirm("Measure the branch against HEAD now?", default=True, err=True)
    if verify:
        _verify(project, applied)
        return
    flags = ["--squash"] * squash + ["--only", ",".join(map(str, only))] * bool(only)
    flags += ["--config", str(project.config)] * bool(project.config)
    again = ["ratchet", "apply", "--run", applied.run.name, "--branch", applied.branch, *flags, "--verify"]
    _say(f"To measure it against HEAD: {shlex.join(again)}")


def _verify(project: "Project", applied: "Applied") -> None:
    from ratchet.run.verify import compare
    from ratchet.views.live import Live
    from ratchet.views.status import verified

    with Live() as listener:
        verifications = compare(project, applied.run, applied.head, applied.tip, listener)
    for verification in verifications:
        _say(verified(verification).words)
    if not all(verification.holds for verification in verifications):
        sys.exit(1)


def _say(words: object) -> None:
    click.echo(str(words).encode(sys.stdout.encoding or "utf-8", "replace"))
