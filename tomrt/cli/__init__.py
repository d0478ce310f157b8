"""The `tomrt` command. It only translates between the shell and the library."""

import io
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Annotated, Any

import typer

from tomrt.base.display import silence
from tomrt.base.errors import TomrtError
from tomrt.base.paths import failed, remove_drafts
from tomrt.base.system import TERMINAL_SIGNAL, as_posix_error
from tomrt.cli import bench, demo, export, forecast, inspect, learn, predict, serve, train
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
    forecast.forecast,
    learn.learn,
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
        with warnings.catch_warnings(), _tidy_on_termination():
            warnings.showwarning = _show_warning
            try:
                app(fill_bare_flags(given), prog_name="tomrt")
            finally:
                if sys.stdout is not None:
                    sys.stdout.flush()
    except TomrtError as error:
        note(f"error: {error}")
        sys.exit(1)
    except MemoryError:
        note("error: out of memory. Split the input into smaller files.")
        sys.exit(1)
    except OSError as error:
        silence(sys.stdout)
        # A broken pipe means that the reader has gone, as `head` does.
        if not isinstance(as_posix_error(error), BrokenPipeError):
            note(f"error: {failed(error.filename or 'standard output', 'write', error)}")
        sys.exit(1)


@contextmanager
def _tidy_on_termination() -> Iterator[None]:
    """Within it, a signal that ends Python first removes any draft of the output."""
    ending = signal.SIGTERM, TERMINAL_SIGNAL
    numbers = [n for n in ending if signal.getsignal(n) == signal.SIG_DFL]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    for number in numbers:
        signal.signal(number, _end)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _end(number: int, _: object) -> None:
    remove_drafts()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
