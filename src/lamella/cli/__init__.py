"""The `lamella` command. Each subcommand is a function in a module of its name."""

import logging
import os
import sys
import time
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

import lamella
from lamella.cli import convert, evaluate, info, inspect, options, predict, profile, simulate, train
from lamella.core.errors import LamellaError
from lamella.core.notices import logging_each_once, printable_lines
from lamella.parallel import world

# The library's remedies name arguments of Python, for which the command line has options.
_AS_OPTIONS = {
    "resume=False": "--restart",
    "input_shape=": "--input-shape ",
    "overwrite=True": "--overwrite",
    "`per`": "--per",
    "`ignore`": "--ignore",
}
# Most errors happen on all ranks, and the first should be the one to tell.
_SECONDS_FOR_THE_FIRST_RANK = 0.5

app = typer.Typer(
    help="Train convolutional and sequence networks on scientific data.",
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
    simulate.simulate,
    info.info,
):
    # These say themselves what further words are likely to mean.
    _lenient = _command in (train.train, evaluate.evaluate)
    app.command(context_settings={"allow_extra_args": _lenient})(_command)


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
    words = list(options.spread_features(sys.argv[1:] if arguments is None else arguments))
    words = list(options.complete_balance(words))
    if world.rank():
        _discard_output()
        logging.getLogger("lamella").disabled = True
    try:
        try:
            with logging_each_once():
                app(words, prog_name="lamella")
        finally:
            sys.stdout.flush()  # Here, where a failure can still be handled.
    except SystemExit as end:
        if not end.code:  # A rank can join only once, and the script's next command may need to.
            world.skip_joining()
        raise
    except LamellaError as error:
        _fail(str(error))
    except MemoryError as error:
        _fail(f"out of memory: {error}")
    except OSError as error:
        # Python flushes again on exit, and would report the same failure a second time.
        _discard_output()
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        _fail(str(error))


def _discard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str) -> NoReturn:
    message = printable_lines(message)
    for argument, option in _AS_OPTIONS.items():
        message = message.replace(argument, option)
    if world.size() > 1:
        time.sleep(_SECONDS_FOR_THE_FIRST_RANK if world.rank() else 0)
        world.end_job(message)
    print(f"error: {message}", file=sys.stderr)
    sys.exit(1)
