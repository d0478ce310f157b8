"""The `tomrt` command. It only translates between the shell and the library."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated, Any

import typer

from tomrt.base.errors import TomrtError
from tomrt.cli import bench, demo, export, inspect, predict, serve, train
from tomrt.cli.options import fill_bare_flags, note

app = typer.Typer(
    help="One model for all your tables, compiled to microseconds.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    train.train,
    train.add,
    train.remove,
    predict.predict,
    predict.evaluate,
    serve.serve,
    export.export,
    inspect.inspect,
    bench.bench,
    demo.demo,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"tomrt {version('tomrt')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Holds the options that stand before a command."""


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    note(f"warning: {message}")


def main(arguments: Sequence[str] | None = None) -> None:
    given = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal may lack a user's letters.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(fill_bare_flags(given), prog_name="tomrt")
    except TomrtError as error:
        note(f"error: {error}")
        sys.exit(1)
    except MemoryError:
        note("error: out of memory. Split the input into smaller files.")
        sys.exit(1)
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
