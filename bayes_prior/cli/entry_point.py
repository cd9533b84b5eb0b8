"""The entry point, which converts exceptions and signals to messages and exit statuses."""

import atexit
import gc
import logging
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

from bayes_prior.cli.messages import format_error
from bayes_prior.cli.options import parse_options
from bayes_prior.errors import InputError

EXIT_INVALID_INPUT, EXIT_INTERNAL_ERROR, EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 2, 3, 130, 141
MAX_MESSAGE_LENGTH = 1200


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `bayes-prior` with `arguments` (default: `sys.argv[1:]`) and return the exit status."""
    command_line = list(sys.argv[1:] if arguments is None else arguments)
    if arguments is None:
        # In its own process, the command need not search all imported objects for cycles.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    try:
        with _handle_termination():
            status = _parse_and_run(command_line)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _report_error("Interrupted.", EXIT_INTERRUPTED)
    except BrokenPipeError:
        _discard_stdout()
        return EXIT_BROKEN_PIPE
    except OSError as error:
        _discard_stdout()
        location = f" ({error.filename})" if error.filename else ""
        return _report_error(
            f"{error.strerror or error}{location}. Check the disk and the path.", EXIT_INVALID_INPUT
        )
    except MemoryError:
        return _report_error(
            "Out of memory. Free some, or give a smaller file.", EXIT_INVALID_INPUT
        )
    except Exception as error:
        if "--traceback" in command_line:
            traceback.print_exception(error)
        hint = "" if "--traceback" in command_line else ". Add --traceback for details."
        cause = f"{type(error).__name__}: {error!s:.300}"
        return _report_error(f"Internal error: {cause}{hint}", EXIT_INTERNAL_ERROR)
    return status


def _parse_and_run(command_line: list[str]) -> int:
    try:
        options = parse_options(command_line)
    except SystemExit as stop:
        return int(stop.code or 0)
    with _suppress_diagnostics():
        from bayes_prior.cli.commands import run_command

        try:
            return run_command(options, command_line)
        except InputError as error:
            return _report_error(format_error(error, options.option_names), EXIT_INVALID_INPUT)


@contextmanager
def _handle_termination() -> Iterator[None]:
    """On SIGTERM or SIGHUP, unwind as for Ctrl-C to delete temporary files, then terminate."""
    received: list[int] = []

    def raise_interrupt(signal_number: int, frame: FrameType | None) -> None:
        received.append(signal_number)
        handler = signal.getsignal(signal.SIGINT)
        (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)

    # Only the main thread may install handlers, and a caller's handlers take precedence.
    handled = [
        number
        for number in signal.Signals
        if number.name in ("SIGTERM", "SIGHUP")
        and signal.getsignal(number) == signal.SIG_DFL
        and threading.current_thread() is threading.main_thread()
    ]
    try:
        for number in handled:
            signal.signal(number, raise_interrupt)
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def _suppress_diagnostics() -> Iterator[None]:
    """Suppress libraries' warnings and logs. The result's checks report problems instead."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)


def _report_error(message: str, status: int) -> int:
    if len(message) > MAX_MESSAGE_LENGTH:  # The cause is at the start, and the remedy at the end.
        message = f"{message[: MAX_MESSAGE_LENGTH // 2]} ... {message[-MAX_MESSAGE_LENGTH // 2 :]}"
    print(f"bayes-prior: {message}", file=sys.stderr)
    return status


def _discard_stdout() -> None:
    """Redirect an unwritable stdout to the null device, so that the flush at exit succeeds."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
