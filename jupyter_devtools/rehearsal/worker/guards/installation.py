"""Install all guards in a process, and steer them from one rehearsal to the next."""

import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from jupyter_devtools.frameworks.import_watch import ImportWatch
from jupyter_devtools.frameworks.patching import replaced
from jupyter_devtools.rehearsal import libraries
from jupyter_devtools.rehearsal.libraries.interface import Guards
from jupyter_devtools.rehearsal.worker.guards import deadlock, landlock, processes
from jupyter_devtools.rehearsal.worker.guards.audit import audit
from jupyter_devtools.rehearsal.worker.guards.commands import CommandGuard
from jupyter_devtools.rehearsal.worker.guards.file_calls import FileCalls
from jupyter_devtools.rehearsal.worker.guards.mirror import WorkingDirectory
from jupyter_devtools.rehearsal.worker.guards.native_paths import NativePaths
from jupyter_devtools.rehearsal.worker.guards.overlay import FileOverlay
from jupyter_devtools.rehearsal.worker.guards.rebinding import rebind
from jupyter_devtools.rehearsal.worker.guards.skipped import SkippedLog
from jupyter_devtools.rehearsal.worker.guards.system import real_os, remove_tree
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit
from jupyter_devtools.rehearsal.worker.link import RehearsalLink
from jupyter_devtools.source.location import Source

if TYPE_CHECKING:
    from jupyter_devtools.rehearsal.worker.frameworks.checkpoints import Checkpoints


class ProcessGuards:
    """Guards this process for the rest of its life. Make it before any library is imported or any thread started.

    Args:
        scratch: An existing folder, the only one in which anything really changes.
        uses_landlock: False leaves native code as free as it is on a system without Landlock.
    """

    def __init__(self, scratch: Path, *, uses_landlock: bool = True) -> None:
        root = os.path.realpath(scratch)
        start = _current_folder() or root
        self.log = SkippedLog()
        self.link = RehearsalLink()
        self._landlock = landlock.confine_to(root) if uses_landlock else 0
        imports = tempfile.mkdtemp(prefix="imports-", dir=root)
        self._overlay = FileOverlay(root, imports, has_windows=self.is_fully_protected)
        self._working_directory = WorkingDirectory(self._overlay)
        self._commands = CommandGuard(self.log)
        calls = FileCalls(self._overlay, self._working_directory, self.log)
        self._paths = NativePaths(self._overlay, calls)

        keep_until_exit(replaced(sys, "dont_write_bytecode", True))
        processes.guard_processes()
        self._commands.install()
        rebind(calls.replacements() | self._commands.replacements() | processes.refused_forks())
        sys.addaudithook(partial(audit, root, self._commands, self.log))
        self._move_temporary_folder()
        self.change_folder(start)

        libraries.configure()
        libraries.install_hooks(
            Guards(
                self._paths,
                lambda: self._checkpoints,
                processes.keep_in_this_process,
                self.link.fetch,
                self.log.paused,
                self.link.turn_to_card,
                self.link.remark,
                self.link.give_role,
                self.link.count_host_time,
            )
        )
        if "torch" in sys.modules:
            self._guard_torch()
        else:
            ImportWatch("torch", self._guard_torch)

    @cached_property
    def _checkpoints(self) -> "Checkpoints":
        from jupyter_devtools.rehearsal.worker.frameworks.checkpoints import Checkpoints

        return Checkpoints(self._paths)

    def _guard_torch(self) -> None:
        self._checkpoints.install()

    def _move_temporary_folder(self) -> None:
        folder = self._overlay.temporary
        keep_until_exit(replaced(tempfile, "tempdir", folder))
        os.environ["TMPDIR"] = folder
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.join(folder, "torchinductor_cache")

    def fork(self) -> int:
        """Really fork, which the guarded code cannot. This process may send signals to the child."""
        # Python warns of the threads that libraries have started. A rehearsal uses none of them.
        with warnings.catch_warnings(action="ignore"):
            child: int = real_os.fork()
        if child:
            self._commands.children.add(child)
        return child

    def begin(self, folder: Path, users_line: Callable[[], Source | None]) -> None:
        """Start a rehearsal, which writes to an empty folder inside the scratch folder.

        It sees what libraries have written so far. `users_line` returns the user's line that is running.
        """
        start = self._working_directory.path
        self._overlay.continue_in(os.path.realpath(folder))
        self._move_temporary_folder()
        self.log.begin(users_line)
        self._working_directory.shows_real_files = True
        self.change_folder(start)

    def change_folder(self, path: str) -> None:
        """Make a folder of the user's the working directory, as far as the code can tell."""
        os.chdir(path)

    def remove(self, folder: Path) -> None:
        """Really delete the folder of a rehearsal that has ended."""
        remove_tree(os.path.realpath(folder))

    def forget_changes_to_real_files(self) -> None:
        """Show the real state again of every path that really exists and is not open. Other paths stay."""
        if self._overlay.forget_changes_to_real_files() and not self._overlay.has_windows:
            with self._overlay.lock, suppress(OSError):
                self._working_directory.fill()

    def watch_for_deadlock(self, abort: Callable[[BaseException], NoReturn]) -> None:
        """Call `abort` from another thread, with an error that names the line, if this thread would wait for ever."""
        deadlock.watch_for_deadlock(abort)

    @property
    def is_fully_protected(self) -> bool:
        """Whether the kernel keeps native code from changing what any file outside the scratch folder holds."""
        return self._landlock >= landlock.STOPS_TRUNCATION

    @property
    def protection(self) -> str:
        """A sentence for the report."""
        guarded = "Python's file functions and known libraries were guarded"
        if not self._landlock:
            return (
                f"{guarded}, but without Landlock nothing stops other native code that writes to an absolute path "
                "or uses the network."
            )
        gaps = {
            landlock.STOPS_TRUNCATION: "truncating a file by its absolute path",
            landlock.STOPS_CONNECTIONS: "using the network",
        }
        left = " or ".join(gap for version, gap in gaps.items() if self._landlock < version)
        sentence = f"{guarded}, and Landlock (ABI {self._landlock}) refused the writes of other native code"
        return f"{sentence}, but does not keep that from {left}." if left else f"{sentence}."


def _current_folder() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:  # It has been deleted.
        return None
