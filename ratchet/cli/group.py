"""The `ratchet` command itself, and the options that its commands share."""

import functools
import gc
import os
import signal
import sys
import threading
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
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Run as a program, which a Ctrl-C ends without a traceback even in a destructor or at its exit."""
        sys.unraisablehook = _repeat_ctrl_c
        try:
            return super().__call__(*arguments, **options)
        finally:
            signal.signal(signal.SIGINT, signal.SIG_DFL)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (RatchetError, OSError) as error:
            click.echo(f"ratchet: {error}", err=True)
            ctx.exit(error.exit_code if isinstance(error, RatchetError) else 1)


def _repeat_ctrl_c(unraisable: "sys.UnraisableHookArgs") -> None:
    """Send a Ctrl-C again that came during a destructor, where Python would print it and go on."""
    if unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
    else:
        sys.__unraisablehook__(unraisable)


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
    """Keep the garbage collector away from what the block imports, which lives to the end and is slow to search.

    Meanwhile a Ctrl-C ends the program at once, since libraries turn it into other errors as they load.
    """
    in_main = threading.current_thread() is threading.main_thread()
    hears = in_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if hears:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        if hears:
            signal.signal(signal.SIGINT, signal.default_int_handler)
