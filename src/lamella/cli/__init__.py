"""The `lamella` command. Each subcommand is a function in a module of its name."""

import os
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

import lamella
from lamella.cli import convert, evaluate, info, inspect, predict, profile, train
from lamella.core.errors import LamellaError

app = typer.Typer(
    help="Train convolutional networks on scientific data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    train.train,
    predict.predict,
    evaluate.evaluate,
    inspect.inspect,
    convert.convert,
    profile.profile,
    info.info,
):
    app.command()(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"lamella {lamella.__version__}")
        raise typer.Exit


@app.callback()
def _common_options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Declares the options that come before a subcommand."""


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        try:
            app(arguments, prog_name="lamella")
        finally:
            sys.stdout.flush()  # Here, where a failure can still be handled.
    except LamellaError as error:
        _fail(str(error))
    except MemoryError as error:
        _fail(f"out of memory: {error}")
    except OSError as error:
        # Python flushes again on exit, and would report the same failure a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        _fail(str(error))


def _fail(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(1)
