"""End a rehearsal at its time limit, in a way that leaves its figures fit to report."""

import _thread
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn

from jupyter_devtools.errors import UnavailableError
from jupyter_devtools.source.location import TOOLKIT_FOLDER

# The code may catch the error, so it comes again and again.
_REPEAT_SECONDS = 0.02
# Native code cannot be interrupted.
_GRACE_SECONDS = 20.0
_SIGNAL = getattr(signal, "SIGUSR1", signal.SIGINT)


class TimeIsUp(BaseException):
    """Raised in the user's code. It is no `Exception`, so that the code's own handlers let it pass."""


@contextmanager
def time_limit(seconds: float, abort: Callable[[BaseException], NoReturn]) -> Iterator[None]:
    """Raise `TimeIsUp` in the block after so many seconds. Use it on the main thread."""
    thread = threading.get_ident()
    deadline = time.monotonic() + seconds
    running = _thread.allocate_lock()
    running.acquire()

    def interrupt(number: int, frame: FrameType | None) -> None:
        # In the toolkit's own code, an account may be half updated. Its named tuples are made in "<string>".
        is_safe = frame is not None and not frame.f_code.co_filename.startswith((TOOLKIT_FOLDER, "<string>"))
        if running.locked() and is_safe:
            raise TimeIsUp

    def watch() -> None:
        timer = _thread.allocate_lock()
        timer.acquire()
        timer.acquire(timeout=min(max(seconds, 0), _thread.TIMEOUT_MAX))
        while running.locked():
            if time.monotonic() > deadline + _GRACE_SECONDS:
                abort(UnavailableError("The rehearsal was still in native code long after its time limit."))
            if hasattr(signal, "pthread_kill"):
                # This ends a sleep too.
                signal.pthread_kill(thread, _SIGNAL)
            else:
                _thread.interrupt_main(_SIGNAL)
            timer.acquire(timeout=_REPEAT_SECONDS)

    signal.signal(_SIGNAL, interrupt)
    _thread.start_new_thread(watch, ())
    try:
        yield
    finally:
        running.release()
