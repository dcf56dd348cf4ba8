"""What a rehearsal is asked, and what it answers. Both cross between processes, so nothing here imports torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from jupyter_devtools.frameworks.introspection import Place
from jupyter_devtools.hardware.table import MIB, Gpu
from jupyter_devtools.rehearsal.cuda.memory.replay import AllocationLog
from jupyter_devtools.rehearsal.cuda.sizes import resident_threads
from jupyter_devtools.rehearsal.model import PredictedMemory, Unseen
from jupyter_devtools.rehearsal.ranks.launch import Rank
from jupyter_devtools.rehearsal.remedies.step import TrainingStep
from jupyter_devtools.rehearsal.timing.model import CountedWork

# A context sets aside a stack for each thread that the card can run. Both figures are read off torch's
# out-of-memory messages for the T4, A100, H100 and RTX 4090, which scatter by about the third.
_CONTEXT_BASE_BYTES = 40 * MIB
_CONTEXT_BYTES_PER_THREAD = 2304
_CONTEXT_ERROR_BYTES = 128 * MIB
_RELATIVE_ERROR = 0.02

# Tells the waiting user what is being done.
ShowStatus: TypeAlias = Callable[[str], None]
# A collective's kind, with the file and the line of each of the user's frames, innermost first.
CallStack: TypeAlias = tuple[str, tuple[tuple[str, int], ...]]


@dataclass(frozen=True)
class Budget:
    """The card to rehearse for, and the memory that the run has to fit in."""

    gpu: Gpu
    # What torch may take, if the user has said so. The CUDA context then comes on top.
    given_bytes: int | None = None
    # The cards that the same rehearsal is to answer for too, if they run the same kernels.
    others: tuple["Budget", ...] = ()
    # None for code that is started by itself, and not by torchrun.
    rank: Rank | None = None
    # What NCCL takes beside the context. That is known only once the code has run.
    nccl_bytes: int = 0

    @property
    def name(self) -> str:
        """As `--on` names it."""
        return self.gpu.name if self.rank is None else f"{self.gpu.name}:{self.rank.world_size}"

    @property
    def capacity_bytes(self) -> int:
        return self.given_bytes or self.gpu.capacity_bytes

    @property
    def context_bytes(self) -> int:
        """What the CUDA context and NCCL take of the capacity."""
        if self.given_bytes:
            return 0
        return _CONTEXT_BASE_BYTES + _CONTEXT_BYTES_PER_THREAD * resident_threads(self.gpu) + self.nccl_bytes

    @property
    def allocator_bytes(self) -> int:
        """What is left for torch's allocator."""
        return self.capacity_bytes - self.context_bytes

    def error_bytes(self, needed: int) -> int:
        """Return by how much a real run may differ, where the allocator is predicted to need `needed` bytes."""
        context_error = 0 if self.given_bytes else _CONTEXT_ERROR_BYTES + self.nccl_bytes // 2
        return int(_RELATIVE_ERROR * needed) + context_error


class RehearsalOutcome(NamedTuple):
    """All that one rehearsal sends back: the report, and what the remedies and `--fit` go on from."""

    report: PredictedMemory
    # The cell that `step` describes: the script's entry or, if it has none, the cell of the peak.
    entry_file: str
    step: TrainingStep
    allocations: AllocationLog
    # The number of samples, if a DataLoader's batch was as large as its data set.
    whole_data_set: int | None
    # What may have made the rehearsal take more than a real run would.
    overestimates: tuple[Unseen, ...]
    work: CountedWork
    # By name, the outcomes for those of the budget's `others`.
    twins: Mapping[str, Any] = {}
    # The ranks that the code may treat differently from rank 0.
    other_ranks: tuple[int, ...] = ()
    collective_stacks: frozenset[CallStack] = frozenset()
    # The lines of the tests that rest on a loss, the clock or chance, and so may come out otherwise on another rank.
    unforeseeable_tests: frozenset[Place] = frozenset()
    # What this rank has broadcast, for those.
    sent_objects: Mapping[str, Sequence[bytes]] = {}
