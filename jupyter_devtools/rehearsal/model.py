"""The report of a rehearsal, and the records in it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, TypeAlias

from jupyter_devtools.hardware.table import GPUS, Gpu
from jupyter_devtools.memory.profile.model import RecordedMemory
from jupyter_devtools.rehearsal.timing.model import PredictedTime
from jupyter_devtools.source.cells import UsersCode
from jupyter_devtools.source.location import Source
from jupyter_devtools.xla.report.model import Collective

# What a loop's memory did from one iteration to the next.
LoopCourse: TypeAlias = Literal["repeats", "grows"]
# What the code would have done outside its process.
Action: TypeAlias = Literal["write", "delete", "rename", "change", "run", "connect"]


class SkippedEffect(NamedTuple):
    """Something that the code would have done outside its process."""

    action: Action
    # A path, a command or an address.
    target: str
    source: Source | None


class Assumption(NamedTuple):
    """A value that a line needed and that does not exist without the GPU."""

    source: Source | None
    value: str


class ShortenedLoop(NamedTuple):
    """A loop of which only the iterations that differ were run."""

    source: Source
    iterations_run: int
    # How many it would have run, or None where the loop does not tell.
    iterations: int | None
    course: LoopCourse
    # For one that grows.
    bytes_per_iteration: int = 0
    # About how much its peak has risen over the skipped iterations.
    skipped_growth_bytes: int = 0


class Unseen(NamedTuple):
    """Something that a verdict does not cover.

    Attributes:
        what: Words to follow "did not see".
        extra_bytes: The most that it can add to the need, if that is known.
        bytes_per_iteration: For a loop whose end is not known, what each further iteration adds.
        cause: "time-limit" or "early-stop" if it is one of those.
    """

    source: Source | None
    what: str
    extra_bytes: int | None = None
    bytes_per_iteration: int = 0
    cause: Literal["", "time-limit", "early-stop"] = ""


class FailedRequest(NamedTuple):
    """The request at which the real run would raise its out-of-memory error.

    Attributes:
        nbytes: What it asks for, which torch's message calls "Tried to allocate".
        allocated_bytes: What is allocated by then.
    """

    nbytes: int
    source: Source | None
    allocated_bytes: int


class CellMemory(NamedTuple):
    """What one cell does to the card's memory.

    Attributes:
        label: Such as "cell 7" or "train.py".
        number: The cell's execution count. For a saved notebook, it is the one that Run All would give.
        identity: The cell's id in its notebook, if it has one.
        peak_bytes: The most that was allocated while it ran, with what earlier cells had left.
        end_bytes: What is allocated when it ends.
        uses_card: Whether it allocates anything itself.
        fits: Whether all fits up to its end. None if it may not, and the verdict is "Not sure".
        seconds: How long its work on the card takes. 0 if the run's end is not known.
    """

    label: str
    number: int | None
    identity: str | None
    peak_bytes: int
    end_bytes: int
    uses_card: bool
    fits: bool | None
    seconds: float = 0


class CodeEdit(NamedTuple):
    """The change that a remedy makes to one cell or file.

    Attributes:
        label: Such as "cell 7" or "train.py".
        path: That of a file, from the working directory. None for a cell.
        before: The whole text, as it was typed.
        is_rehearsed: Whether it is the cell or the function that was rehearsed.
    """

    label: str
    path: str | None
    before: str
    after: str
    is_rehearsed: bool


class Trial(NamedTuple):
    """One or more remedies, rehearsed together."""

    # Of each remedy, the kind of its finding and what it changes.
    kinds: tuple[str, ...]
    titles: tuple[str, ...]
    # The whole cell or function, with the changes. If they lie in earlier cells or in files, it is the whole of
    # each that has changed, under a comment that says what it replaces.
    code: str
    peak_bytes: int
    needed_bytes: int
    fits: bool | None
    is_borderline: bool
    # The earlier cells and the files that have changed, each with its new text.
    earlier_code: tuple[UsersCode, ...] = ()
    edits: tuple[CodeEdit, ...] = ()
    # Whether it trains another model, as a smaller batch or LoRA does.
    changes_training: bool = False
    # The time of the whole run, or of a step if the run's end is not known, as a multiple of that without it.
    relative_time: float | None = None
    step_seconds: float | None = None
    total_seconds: float | None = None
    # The cards that it was rehearsed for, as in "t4:4". Sharding may take more than were asked about.
    target: str = ""
    device_count: int = 1


@dataclass(frozen=True, repr=False, kw_only=True)
class PredictedMemory(RecordedMemory):
    """What a cell or a call would do to a GPU's memory, as `predict_memory` and `%%memory --on` give it.

    It has all members of a `RecordedMemory`. `peak_bytes` and `reserved_bytes` stand for torch's
    `max_memory_allocated` and `max_memory_reserved`, and `fits` and `is_borderline` are the verdict. `fits` is None
    where that is "Not sure".

    Attributes:
        context_bytes: What the CUDA context and NCCL take from the card. 0 if a capacity was given.
        nccl_bytes: NCCL's part of that.
        rank: With a count of cards, the rank that the figures are of.
        needs_by_rank: The `needed_bytes` of each rank that was rehearsed, if others than rank 0 were.
        collectives: What the rank exchanges with the others in the whole run, each with its bytes and its line.
        step_collectives: The same for one step.
        pinned_bytes: The most that the allocator held and could not have given back.
        attention_kernels: What `scaled_dot_product_attention` ran as: "flash", "cuDNN", "memory-efficient" or "math".
        skipped: The writes and commands that were left out, each with its line.
        assumptions: The values that the code read and that had to be made up, each with its line.
        loops: The loops that skipped iterations.
        unseen: What the verdict does not cover, each with its line.
        first_failure: The first request that would fail, if one would.
        need_range: If the verdict is "Not sure", the least and the most that it needs. The latter may be None.
        step_time: The time of one iteration of the main loop or, without a loop, of the last pass of a model.
        total_time: That of the whole run. None if its end is not known.
        early_exit: A line that may end a loop sooner than `total_time` takes it to, as early stopping does.
        step_count: How often the main loop goes round. It is 0 if there is none, and None if that is not known.
        batches_per_step: How many batches a step accumulates.
        data_parallel_size: How many ranks are taken to have batches of their own.
        batch_size: The length of the model's first input.
        trials: The remedies that were rehearsed, if the code does not fit.
        best_trial: The fewest remedies that fit together or, if none do, all that help.
        cells: The figures of each cell: of all in a notebook, or of the rehearsed one and those that ran again for it.
        is_whole_file: Whether a notebook or a script was rehearsed from its start.
        copied: The variables that were copied from the kernel, and not made again.
        protection: What kept the rehearsal from changing files.
        printed: What the code printed. Of a long text, only both ends are kept.

    Example:
        import torch

        x = torch.empty(2**30, device="meta")
        report = jdt.predict_memory(lambda x: x + 1, "t4")(x)
        print(report.fits, report.peak_bytes, report.needed_bytes)
    """

    time_caveat: ClassVar[str] = "Loading the data is not counted."

    context_bytes: int = 0
    nccl_bytes: int = 0
    rank: int | None = None
    needs_by_rank: Mapping[int, int] = field(default_factory=dict)
    collectives: tuple[Collective, ...] = ()
    step_collectives: tuple[Collective, ...] = ()
    pinned_bytes: int = 0
    attention_kernels: tuple[str, ...] = ()
    skipped: tuple[SkippedEffect, ...] = ()
    assumptions: tuple[Assumption, ...] = ()
    loops: tuple[ShortenedLoop, ...] = ()
    unseen: tuple[Unseen, ...] = ()
    first_failure: FailedRequest | None = None
    need_range: tuple[int, int | None] | None = None
    step_time: PredictedTime | None = None
    total_time: PredictedTime | None = None
    early_exit: Source | None = None
    step_count: int | None = None
    batches_per_step: int = 1
    data_parallel_size: int = 1
    batch_size: int = 0
    trials: tuple[Trial, ...] = ()
    best_trial: Trial | None = None
    cells: tuple[CellMemory, ...] = ()
    is_whole_file: bool = False
    copied: tuple[str, ...] = ()
    protection: str = ""
    printed: str = ""

    @property
    def gpu(self) -> Gpu:
        """The row of the table of cards."""
        return GPUS[str(self.target).partition(":")[0]]

    @property
    def needed_bytes(self) -> int:
        """What has to fit: the context, and the allocator's segments that are in use."""
        return self.context_bytes + self.pinned_bytes

    @property
    def step_seconds(self) -> float | None:
        return None if self.step_time is None else self.step_time.seconds

    @property
    def total_seconds(self) -> float | None:
        return None if self.total_time is None else self.total_time.seconds

    @property
    def is_over_capacity(self) -> bool:
        """Whether the rehearsal itself ran out of memory, even if a real run might not."""
        return self.first_failure is not None

    @property
    def samples_per_second(self) -> float | None:
        """With `--fit` of a batch size, how many samples the value that it found gets through."""
        if self.fit is None or not self.fit.value or not self.step_seconds:
            return None
        is_batch = self.fit.value == self.batch_size or re.search(
            r"batch|\bbs\b", self.fit.name, re.IGNORECASE
        )
        samples = self.fit.value * self.batches_per_step * self.data_parallel_size
        return samples / self.step_seconds if is_batch else None
