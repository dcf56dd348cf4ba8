"""What the user's process and the worker send each other, as pickles on the worker's standard input and output."""

from dataclasses import dataclass
from typing import NamedTuple

from jupyter_devtools.rehearsal.plan import Budget
from jupyter_devtools.rehearsal.script import Script


class WorkerSettings(NamedTuple):
    """The first message.

    Attributes:
        scratch: The one folder that the worker may write to.
        can_fork: Whether it forks for each job. Otherwise it does one job itself, and ends.
        uses_landlock: Whether it asks the kernel to refuse other writes.
    """

    scratch: str
    can_fork: bool
    uses_landlock: bool


@dataclass(frozen=True)
class Job:
    """One rehearsal, with the state of the user's process that it starts from.

    Attributes:
        seconds: For how long the code may run. The worker's own imports do not count.
        may_preload: Whether libraries may be imported ahead of the code.
    """

    script: Script
    budget: Budget
    environment: dict[str, str]
    import_path: tuple[str, ...]
    folder: str
    seconds: float
    may_preload: bool = True


class JobEnded(NamedTuple):
    """The answer to a job.

    Attributes:
        answer: A pickled outcome or error, or nothing if the job's process has crashed.
        seconds: How long it took, without the worker's own imports.
    """

    answer: bytes
    exit_code: int
    seconds: float = 0


class StaleWorkerError(Exception):
    """The worker has imported a library under other conditions than the job has, so the job needs a new worker.

    Args:
        environment: The variables that the code has set before its imports, and that a library reads as it is imported.
        import_path: The path that the code has set, if that is the cause.
    """

    def __init__(self, environment: dict[str, str], import_path: tuple[str, ...] | None) -> None:
        super().__init__(environment, import_path)
        self.environment = environment
        self.import_path = import_path
