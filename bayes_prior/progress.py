"""Progress display for terminals and notebooks. Redirected standard error gets no output."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

DISPLAY_DELAY_SECONDS = 0.5
"""The delay before a bar appears, so that short tasks display nothing."""

NOTEBOOK_DELAY_SECONDS = 10.0
"""The delay in a notebook, which is longer because notebooks store their output."""

_display_lock = threading.Lock()

type ProgressCallback = Callable[[float], None]
"""Receives the amount of work completed since the previous call."""


def is_interactive() -> bool:
    """Return whether standard error is a terminal or a notebook."""
    return _is_notebook() or bool(sys.stderr and sys.stderr.isatty())


@contextmanager
def show_progress(description: str, total: float | None = None) -> Iterator[ProgressCallback]:
    """Show a task's progress, and yield the function that advances it.

    A terminal shows a bar, or only a spinner if `total` is None. A notebook shows a percentage, or
    nothing if `total` is None. If calls are nested or concurrent, only the first is shown.
    """
    if not (is_interactive() and _display_lock.acquire(blocking=False)):
        yield lambda _: None
        return
    try:
        with (_show_text if _is_notebook() else _show_bar)(description, total) as advance:
            yield advance
    finally:
        _display_lock.release()


def _is_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


@contextmanager
def _show_bar(description: str, total: float | None) -> Iterator[ProgressCallback]:
    from rich import console
    from rich import progress as bars

    display = bars.Progress(
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        *([bars.BarColumn(), bars.TaskProgressColumn()] if total else []),
        bars.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = display.add_task(description, total=total)
    timer = threading.Timer(DISPLAY_DELAY_SECONDS, display.start)
    timer.start()
    try:
        yield lambda amount: display.advance(task, amount)
    finally:
        timer.cancel()
        timer.join()
        if display.live.is_started:
            display.stop()


@contextmanager
def _show_text(description: str, total: float | None) -> Iterator[ProgressCallback]:
    """Show progress as plain text, because rich needs ipywidgets in a notebook."""
    start_time, completed, last_message = time.monotonic(), 0.0, ""
    # nutpie may report progress after the block has ended.
    is_closed, write_lock = False, threading.Lock()

    def advance(amount: float) -> None:
        nonlocal completed, last_message
        completed += amount
        with write_lock:
            if total and not is_closed and time.monotonic() - start_time >= NOTEBOOK_DELAY_SECONDS:
                last_message = f"{description} {completed / total:.0%}"
                print(f"\r{last_message}", end="", file=sys.stderr, flush=True)

    try:
        yield advance
    finally:
        with write_lock:
            is_closed = True
        if last_message:
            print(f"\r{' ' * len(last_message)}\r", end="", file=sys.stderr, flush=True)
