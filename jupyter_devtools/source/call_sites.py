"""Find the user's line on the stack, or in a traceback.

Recorders do this for every operator, so the walk is a single loop that remembers whose each file is.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from traceback import walk_tb
from types import CodeType, FrameType, TracebackType

from jupyter_devtools.frameworks.introspection import Place
from jupyter_devtools.source.location import Source, is_users_file, source_at

# `frame_at(0)` is the running frame and `frame_at(1)` its caller's. `inspect.currentframe` cannot skip frames.
frame_at = sys._getframe  # noqa: SLF001
_frames_by_thread = sys._current_frames  # noqa: SLF001

# A mode's handler only passes on a call that some other line made.
MODE_HANDLERS = frozenset({"__torch_dispatch__", "__torch_function__"})
# The file of code that `exec` was given as text.
_EXEC_FILE = "<string>"


class _Owner(Enum):
    USER = auto()
    NOTABLE_LIBRARY = auto()
    # The user's, unless Python wrote it for a dataclass.
    EXEC = auto()


# Reading an enum's member takes longer than the rest of a step of the walk.
_USER = _Owner.USER
_NOTABLE_LIBRARY = _Owner.NOTABLE_LIBRARY


class CallSiteFinder:
    """Finds the user's frames on a stack. Make one for each recording, on the thread that it records.

    Args:
        own_file: A file that counts as the user's wherever it lies, such as that of the recorded block.
        is_notable_library: Picks the library files whose line is worth naming beside the user's.
    """

    def __init__(
        self, own_file: str | None = None, is_notable_library: Callable[[str], bool] | None = None
    ) -> None:
        self._is_notable_library = is_notable_library
        self._thread = threading.get_ident()
        # None for a file that is neither the user's nor notable.
        self._owners: dict[str, _Owner | None] = {}
        if own_file is not None:
            self._owners[own_file] = _USER
        self._owners[_EXEC_FILE] = _Owner.EXEC

    def walk(
        self, frame: FrameType | None, landmark: CodeType | None = None
    ) -> tuple[FrameType | None, FrameType | None, FrameType | None]:
        """Walk outwards from a frame, as far as the user's code.

        Returns:
            Three frames, each of which may be None: the user's innermost one, the innermost one of a notable
            library on the way there, and the outermost one on the way that runs the code `landmark`.
        """
        owners = self._owners
        library_frame = None
        landmark_frame = None
        while frame is not None:
            # Reading `f_code` calls every audit hook, of which a rehearsal has several. The globals are cheaper.
            if landmark is None and owners.get(frame.f_globals.get("__file__", ""), _USER) is None:
                frame = frame.f_back
                continue
            code = frame.f_code
            try:
                owner = owners[code.co_filename]
            except KeyError:
                owner = self._learn_owner(code.co_filename)
            if code is landmark:
                landmark_frame = frame
            elif owner is not None and code.co_name not in MODE_HANDLERS:
                if owner is _NOTABLE_LIBRARY:
                    library_frame = library_frame or frame
                elif owner is _USER or not code.co_qualname.startswith("__create_fn__"):
                    return frame, library_frame, landmark_frame
            frame = frame.f_back
        return None, library_frame, landmark_frame

    def waiting_frame(self) -> FrameType | None:
        """Return the innermost frame of the recorded thread, or None if that is the thread that asks.

        On an accelerator, torch runs the backward pass on a thread of its own, which has none of the user's
        code on its stack. The user's line is then the one on which the recorded thread waits in `backward()`.
        """
        if threading.get_ident() == self._thread:
            return None
        return _frames_by_thread().get(self._thread)

    def users_frame(self, frame: FrameType | None) -> FrameType | None:
        """Return the user's innermost frame at or around `frame`, or else the one that waits for this thread."""
        return self.walk(frame)[0] or self.walk(self.waiting_frame())[0]

    def users_frames(self, frame: FrameType | None) -> Iterator[FrameType]:
        """List all of the user's frames at or around `frame`, innermost first."""
        found = self.walk(frame)[0]
        while found is not None:
            yield found
            found = self.walk(found.f_back)[0]

    def users_line(self) -> Source | None:
        """Return the user's line that is running now."""
        frame = self.users_frame(frame_at(0))
        if frame is None:
            return None
        return source_at(*place_of(frame))

    def users_places(self, traceback: TracebackType | None) -> list[Place]:
        """List the user's lines in a traceback, outermost first."""
        places = []
        for frame, line in walk_tb(traceback):
            if self.walk(frame)[0] is frame:
                places.append((frame.f_code.co_filename, line))
        return places

    def _learn_owner(self, file: str) -> _Owner | None:
        owner = None
        if is_users_file(file):
            owner = _USER
        elif self._is_notable_library is not None and self._is_notable_library(file):
            owner = _NOTABLE_LIBRARY
        self._owners[file] = owner
        return owner


def is_importing(thread: int) -> bool:
    """Tell whether a thread is in the middle of an import."""
    frame = _frames_by_thread().get(thread)
    while frame is not None:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


def place_of(frame: FrameType) -> Place:
    """Return the file and the line that a frame is at."""
    return frame.f_code.co_filename, frame.f_lineno or 0


def users_line_in(stack: Iterable[Place]) -> Source | None:
    """Return the first of the user's lines in a stack that was recorded earlier, as JAX does while it traces."""
    for file, line in stack:
        if is_users_file(file):
            return source_at(file, line)
    return None


def users_frame() -> FrameType:
    """Return the user's innermost frame, or the caller's own if no code of the user's is running."""
    caller = frame_at(1)
    return CallSiteFinder().users_frame(caller) or caller


def users_line_of(error: BaseException) -> Source | None:
    """Return the innermost line of the user's in an error's traceback."""
    places = CallSiteFinder().users_places(error.__traceback__)
    return source_at(*places[-1]) if places else None
