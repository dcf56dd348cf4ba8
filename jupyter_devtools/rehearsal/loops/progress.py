"""The reader of the card's trace for the loops: it counts the run's work, and the bytes that it has asked for."""

from array import array
from typing import NamedTuple
from weakref import WeakSet

from jupyter_devtools.frameworks.torch.dispatch_stack import backward_node
from jupyter_devtools.rehearsal.cuda.trace import (
    Allocated,
    BackwardStarted,
    CardTrace,
    Freed,
    ModuleCalled,
    ModuleReturned,
    OptimizerStepped,
)
from jupyter_devtools.rehearsal.timing.clock import Clock


class WorkDone(NamedTuple):
    """How much a run, or a stretch of it, has done, with its skipped iterations. Those alike have equal counts."""

    allocations: int
    backward_passes: int
    optimizer_steps: int
    model_calls: int
    # The sum of the ids of the models that were called. It tells a loop over layers from one over batches.
    model_checksum: int
    # Those that have made their first step, as one does in each trial of a search.
    new_optimizers: int

    def since(self, earlier: "WorkDone") -> "WorkDone":
        return WorkDone(*(now - before for now, before in zip(self, earlier, strict=True)))


class RunProgress:
    """Running totals for the whole rehearsal. A loop compares them before and after an iteration.

    Attributes:
        requested_bytes: The bytes asked for. Unlike the blocks' sizes, they repeat exactly.
        peak_bytes: The most of those so far.
        volume: All that have been asked for, freed or not.
        levels: Those after each allocation, by its number.
        alive: The bytes of each allocation that is alive, by its number, oldest first.
        module_depth: How many modules are being called.
    """

    def __init__(self, trace: CardTrace) -> None:
        self.clock = Clock(trace)
        self.requested_bytes = 0
        self.peak_bytes = 0
        self.volume = 0
        self.levels = array("q")
        self.alive: dict[int, int] = {}
        self.module_depth = 0
        self._stepped: WeakSet[object] = WeakSet()
        self._ever_stepped: WeakSet[object] = WeakSet()
        self._counts = dict.fromkeys(WorkDone._fields, 0)
        trace.subscribe(Allocated, self._read_allocation)
        trace.subscribe(Freed, self._read_free)
        trace.subscribe(BackwardStarted, self._read_backward)
        trace.subscribe(OptimizerStepped, self._read_step)
        trace.subscribe(ModuleCalled, self._read_call)
        trace.subscribe(ModuleReturned, self._read_return)

    def work(self) -> WorkDone:
        return WorkDone(*self._counts.values())

    def set_work(self, work: WorkDone) -> None:
        self._counts = work._asdict()

    def survivors(self, numbers: range) -> dict[int, int]:
        """Return those of some allocations that are still alive, with their bytes."""
        if len(numbers) < len(self.alive):
            return {number: self.alive[number] for number in numbers if number in self.alive}
        return {number: nbytes for number, nbytes in self.alive.items() if number in numbers}

    def _read_allocation(self, event: Allocated) -> None:
        self.requested_bytes += event.nbytes
        self.volume += event.nbytes
        self.levels.append(self.requested_bytes)
        self.peak_bytes = max(self.peak_bytes, self.requested_bytes)
        if event.nbytes:
            self._counts["allocations"] += 1
            self.alive[event.number] = event.nbytes

    def _read_free(self, event: Freed) -> None:
        self.requested_bytes -= self.alive.pop(event.number, 0)

    def _read_backward(self, event: BackwardStarted) -> None:
        self._counts["backward_passes"] += 1

    def _read_step(self, event: OptimizerStepped) -> None:
        # Several optimizers, as a GAN has, share one iteration. The next starts when one of them steps again.
        if event.optimizer in self._stepped or not self._stepped:
            self._counts["optimizer_steps"] += 1
            self._stepped.clear()
        self._stepped.add(event.optimizer)
        self._counts["new_optimizers"] += event.optimizer not in self._ever_stepped
        self._ever_stepped.add(event.optimizer)

    def _read_call(self, event: ModuleCalled) -> None:
        self.module_depth += 1
        # A checkpointed block that runs again is part of the backward pass.
        if event.is_model and backward_node() is None:
            self._counts["model_calls"] += 1
            self._counts["model_checksum"] += id(event.module)

    def _read_return(self, event: ModuleReturned) -> None:
        self.module_depth -= 1
