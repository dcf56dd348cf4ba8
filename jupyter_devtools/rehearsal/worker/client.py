"""The user's side of the worker: start it, give it jobs, and end it."""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jupyter_devtools.errors import UnavailableError
from jupyter_devtools.rehearsal.libraries.hub_files import HubFiles
from jupyter_devtools.rehearsal.plan import Budget, RehearsalOutcome
from jupyter_devtools.rehearsal.script import Script
from jupyter_devtools.rehearsal.worker import relay, warden
from jupyter_devtools.rehearsal.worker.messages import Job, JobEnded, StaleWorkerError, WorkerSettings
from jupyter_devtools.source.location import TOOLKIT_FOLDER

# Set in the worker, where a further rehearsal cannot start.
IN_WORKER = "JUPYTER_DEVTOOLS_REHEARSAL"
# It finds this very copy of the toolkit, whatever else is installed.
_PROGRAM = (
    "import sys; sys.path.insert(0, sys.argv[1]); import jupyter_devtools; del sys.path[0]; "
    "from jupyter_devtools.rehearsal.worker.server import serve; serve()"
)
_MAX_LAST_WORDS = 300


class Worker:
    """The worker of this process. It starts with the first job, and stays for the next, with its libraries imported.

    Attributes:
        can_fork: Whether one process serves many jobs. Only on Linux is it safe to fork once torch is imported.
        uses_landlock: Whether the kernel is asked to refuse writes, if it can.
        busy_seconds: How long all its jobs have taken, also those that ended in an error.
    """

    def __init__(self) -> None:
        self.can_fork = sys.platform == "linux"
        self.uses_landlock = True
        self.busy_seconds = 0.0
        self._owner = os.getpid()
        self._lock = threading.RLock()
        self._warden: subprocess.Popen[bytes] | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._folder = Path()
        self._hub = HubFiles()

    @contextmanager
    def session(self) -> Iterator["WorkerSession"]:
        """Have the worker for all the rehearsals of one question."""
        __tracebackhide__ = True
        if IN_WORKER in os.environ:
            raise UnavailableError(
                "This code is being rehearsed already, so it cannot start a rehearsal itself."
            )
        with self._lock:
            self._start_warden()
            with tempfile.TemporaryDirectory(dir=self._folder) as folder:
                yield WorkerSession(self, Path(folder))

    def run(self, job: Job) -> RehearsalOutcome:
        """Return a job's outcome, or raise its error."""
        __tracebackhide__ = True
        is_new = self._process is None
        process = self._process or self._start_process(job)
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            process.stdin.write(pickle.dumps(job))
            process.stdin.flush()
            while isinstance(message := pickle.load(process.stdout), relay.FileWanted):
                relay.answer(message, self._hub, job.environment)
            ended: JobEnded = message
        except (BrokenPipeError, EOFError):
            ended = JobEnded(b"", process.wait())
            self._stop_process()
            # It ends by itself when it has been idle for long.
            if not is_new and ended.exit_code == 0:
                return self.run(job)
        except BaseException:
            self._stop_process()
            raise

        self.busy_seconds += ended.seconds
        if not ended.answer:
            raise self._crash_error(ended.exit_code)
        answer = pickle.loads(ended.answer)
        if not self.can_fork or isinstance(answer, StaleWorkerError):
            self._stop_process()
        if isinstance(answer, BaseException):
            raise answer
        assert isinstance(answer, RehearsalOutcome)
        return answer

    def close(self) -> None:
        """End the worker and remove its folder. The next job starts another."""
        with self._lock:
            if self._warden is None or self._owner != os.getpid():
                return
            self._stop_process()
            self._warden.communicate(b"\n")
            self._warden = None

    def _start_warden(self) -> None:
        # A fork of the user's process has to leave its parent's worker alone.
        if self._owner != os.getpid():
            self._owner = os.getpid()
            self._warden = None
            self._process = None
        if self._warden is not None and self._warden.poll() is None and self._folder.exists():
            return
        self.close()
        self._warden = _spawn(
            ["-I", "-S", warden.__file__, str(os.getpid()), tempfile.gettempdir()], Path(os.sep)
        )
        assert self._warden.stdout is not None
        self._folder = Path(os.fsdecode(bytes.fromhex(self._warden.stdout.readline().decode())))

    def _start_process(self, job: Job) -> subprocess.Popen[bytes]:
        scratch = self._folder / "scratch"
        scratch.mkdir()
        # With "-B" it writes no bytecode, and with "-P" it imports nothing from the user's folder by accident.
        arguments = ["-B", "-P", "-c", _PROGRAM, str(Path(TOOLKIT_FOLDER).parent)]
        with (self._folder / "log").open("wb") as log:
            process = _spawn(arguments, self._folder, job.environment, log.fileno())
        self._process = process
        self._tell_warden(process.pid)
        assert process.stdin is not None
        process.stdin.write(pickle.dumps(WorkerSettings(str(scratch), self.can_fork, self.uses_landlock)))
        return process

    def _stop_process(self) -> None:
        process = self._process
        if process is None:
            return
        self._process = None
        if process.returncode is None:
            warden.kill_worker(process.pid)
        # The output ends when the rehearsal's own process has gone too.
        process.communicate()
        self._tell_warden(0)
        warden.remove_folder(str(self._folder / "scratch"))

    def _tell_warden(self, worker_id: int) -> None:
        if self._warden is not None and self._warden.stdin is not None:
            with suppress(OSError):
                self._warden.stdin.write(f"{worker_id}\n".encode())
                self._warden.stdin.flush()

    def _crash_error(self, exit_code: int) -> UnavailableError:
        cause = signal.Signals(-exit_code).name if exit_code < 0 else f"status {exit_code}"
        message = f"The rehearsal's process ended with {cause}, and has changed nothing."
        if exit_code < 0:
            message += " It ran out of host memory, or native code read a tensor that has no data."
        lines = (self._folder / "log").read_text(errors="replace").strip().splitlines()
        if lines:
            message += f" Its last words: {lines[-1][:_MAX_LAST_WORDS]}"
        return UnavailableError(message)


class WorkerSession:
    """Runs the rehearsals of one question, from the state that the user's process has now.

    Attributes:
        folder: For the files that those rehearsals read. It goes when the session ends.
    """

    def __init__(self, worker: Worker, folder: Path) -> None:
        self.folder = folder
        self._worker = worker
        self._environment = dict(os.environ)
        self._set_by_code: dict[str, str] = {}
        self._import_path = tuple(map(str, sys.path))
        self._may_preload = True
        self._has_changed_conditions = False

    def rehearse(self, script: Script, budget: Budget, seconds: float) -> RehearsalOutcome:
        __tracebackhide__ = True
        launched_with = {} if budget.rank is None else budget.rank.environment()
        while True:
            environment = self._environment | launched_with | self._set_by_code
            job = Job(
                script, budget, environment, self._import_path, str(Path.cwd()), seconds, self._may_preload
            )
            try:
                return self._worker.run(job)
            except StaleWorkerError as stale:
                self._follow(stale)

    def _follow(self, stale: StaleWorkerError) -> None:
        """Start the next worker as the code sets itself up. If that keeps changing, import nothing early."""
        if not stale.environment and stale.import_path is None:
            return
        self._may_preload = not self._has_changed_conditions
        self._has_changed_conditions = True
        self._set_by_code |= stale.environment
        self._import_path = stale.import_path or self._import_path


def _spawn(
    arguments: list[str],
    folder: Path,
    environment: dict[str, str] | None = None,
    log: int = subprocess.DEVNULL,
) -> subprocess.Popen[bytes]:
    """Start a Python in a session of its own, which the notebook's interrupt does not reach."""
    return subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        start_new_session=True,
    )


worker = Worker()
atexit.register(worker.close)
