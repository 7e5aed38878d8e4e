"""The `ratchet` command itself, and the options that its commands share."""

import functools
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ratchet.errors import RatchetError

if TYPE_CHECKING:
    from ratchet.project import Project

_CONFIG = click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Read the settings from this file.",
)
run_option = click.option("--run", "run_name", metavar="RUN", help="Use this run, not the current one.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (RatchetError, OSError) as error:
            click.echo(f"ratchet: {error}", err=True)
            ctx.exit(error.exit_code if isinstance(error, RatchetError) else 1)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ratchet")
@_CONFIG
@click.pass_context
def main(context: click.Context, config: Path | None) -> None:
    """Let an agent try ideas on your repository, and keep only the ones that are proven better."""
    context.obj = config


def with_project(command: Callable[..., None]) -> Callable[..., None]:
    """Passes the Project as the first argument. `--config` may stand before or after the command's name."""

    @_CONFIG
    @functools.wraps(command)
    def wrapper(config: Path | None, **options: Any) -> None:
        from ratchet.project import Project

        command(Project.find(config or click.get_current_context().obj), **options)

    return wrapper


def with_repo(command: Callable[..., None]) -> Callable[..., None]:
    """Passes the API's Repo as the first argument, for the commands that the API has."""

    @with_project
    @functools.wraps(command)
    def wrapper(project: "Project", **options: Any) -> None:
        from ratchet.api import Repo

        command(Repo(project), **options)

    return wrapper


@contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector away from what the block imports, which lives to the end and is slow to search."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
