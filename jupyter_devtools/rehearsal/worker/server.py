"""The worker's main program. First come the guards, then the card, and only then anything of the user's."""

import gc
import os
import pickle
import select
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, NoReturn

from jupyter_devtools.rehearsal.worker import relay
from jupyter_devtools.rehearsal.worker.client import IN_WORKER
from jupyter_devtools.rehearsal.worker.errors import portable
from jupyter_devtools.rehearsal.worker.guards import ProcessGuards
from jupyter_devtools.rehearsal.worker.messages import Job, JobEnded, StaleWorkerError, WorkerSettings
from jupyter_devtools.rehearsal.worker.preloading import Preloader

if TYPE_CHECKING:
    from jupyter_devtools.rehearsal.cuda.slot import CardSlot

_STDIN = 0
_STDOUT = 1
_STDERR = 2
_IDLE_SECONDS = 600
# An empty value is reported to hide nothing on Windows, and on ROCm the second overrides the first.
_HIDDEN_GPUS = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}

_Reply = Callable[[object], NoReturn]


def serve() -> NoReturn:
    """Answer jobs until the input ends."""
    jobs, answers = _take_standard_streams()
    settings: WorkerSettings = pickle.load(jobs)
    given_environment = dict(os.environ)
    os.environ.update(_HIDDEN_GPUS | {IN_WORKER: "1"})
    guards = ProcessGuards(Path(settings.scratch), uses_landlock=settings.uses_landlock)
    preloader = Preloader(given_environment)

    job: Job = pickle.load(jobs)
    slot = preloader.import_torch(job)
    while True:
        folder = Path(tempfile.mkdtemp(prefix="rehearsal-", dir=settings.scratch))
        work = partial(_work, job, guards, preloader, slot, folder, answers)
        if not preloader.suits(job):
            _send(answers, JobEnded(pickle.dumps(StaleWorkerError({}, None)), 0))
            os._exit(0)
        preloader.import_libraries_of(job)
        started = time.monotonic()
        if not settings.can_fork:
            work(partial(_reply_and_exit, answers, started))

        ended, imported = _in_fork(work, guards, preloader, jobs)
        guards.remove(folder)
        _send(answers, ended._replace(seconds=time.monotonic() - started))
        # While the user reads the report.
        preloader.import_modules(imported, job)
        if not select.select([jobs], [], [], _IDLE_SECONDS)[0]:
            os._exit(0)
        try:
            job = pickle.load(jobs)
        except EOFError:
            os._exit(0)


def _take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Keep them for the messages, where no library reads or prints."""
    jobs = os.fdopen(os.dup(_STDIN), "rb")
    answers = os.fdopen(os.dup(_STDOUT), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN)
    os.dup2(_STDERR, _STDOUT)
    return jobs, answers


def _send(answers: IO[bytes], message: JobEnded | relay.FileWanted) -> None:
    answers.write(pickle.dumps(message))
    answers.flush()


def _reply_and_exit(answers: IO[bytes], started: float, answer: object) -> NoReturn:
    _send(answers, JobEnded(pickle.dumps(answer), 0, time.monotonic() - started))
    os._exit(0)


def _in_fork(
    work: Callable[[_Reply], NoReturn], guards: ProcessGuards, preloader: Preloader, jobs: IO[bytes]
) -> tuple[JobEnded, list[str]]:
    """Do the work in a fork, and return its answer and the modules of libraries that it had to import."""
    reader, writer = os.pipe()

    def reply(answer: object) -> NoReturn:
        with os.fdopen(writer, "wb") as pipe:
            pipe.write(pickle.dumps((pickle.dumps(answer), preloader.newly_imported())))
        os._exit(0)

    # The fork then neither copies nor searches the objects of the libraries.
    gc.freeze()
    child = guards.fork()
    if child == 0:
        jobs.close()
        work(reply)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        message = pipe.read()
    exit_code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if exit_code or not message:
        return JobEnded(b"", exit_code), []
    answer, imported = pickle.loads(message)
    return JobEnded(answer, 0), imported


def _work(
    job: Job,
    guards: ProcessGuards,
    preloader: Preloader,
    slot: "CardSlot",
    folder: Path,
    answers: IO[bytes],
    reply: _Reply,
) -> NoReturn:
    """Rehearse and reply, without ever returning or running the exit handlers of the user's code."""
    from jupyter_devtools.rehearsal.run import rehearse
    from jupyter_devtools.rehearsal.worker.surroundings import Surroundings

    def abort(error: BaseException) -> NoReturn:
        reply(portable(error))

    try:
        try:
            preloader.enter(job)
            fetch = partial(relay.ask, partial(_send, answers))
            surroundings = Surroundings(
                guards, slot, folder, partial(preloader.check_before_import, job), abort, fetch
            )
            reply(rehearse(job.script, job.budget, job.folder, job.seconds, surroundings))
        except BaseException as error:
            abort(error)
    finally:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
