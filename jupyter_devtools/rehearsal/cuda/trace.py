"""The trace of the simulated card: the events that it emits, and the stream that hands them to their readers.

The stream keeps nothing. Each reader keeps what it needs, so memory does not grow with the number of operators.
The events are named tuples, which are made and pickled several times as fast as frozen dataclasses. This file does
not import torch, since `--fit` reads events in a process that may not have it loaded.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from jupyter_devtools.memory.profile.allocation import CallSite
from jupyter_devtools.source.location import Source

if TYPE_CHECKING:
    import torch

    from jupyter_devtools.frameworks.torch.operator_info import OperatorInfo
    from jupyter_devtools.rehearsal.cuda.notes import AttentionKernel, CardNote

DEFAULT_STREAM = 0


class AllocatorStarted(NamedTuple):
    """torch has read the allocator's options. This comes once, before the first byte is allocated."""

    is_expandable: bool
    # Whether, of equal free blocks, it takes that of the oldest segment.
    prefers_oldest: bool = False


class Allocated(NamedTuple):
    """A storage or a workspace has asked for memory."""

    # Allocations are numbered from 0, and other events refer to them by that number.
    number: int
    # What was asked for, before any rounding. An empty tensor asks for 0 bytes, and gets no block.
    nbytes: int
    site: CallSite
    # What memory that is no tensor is for, such as "cuBLAS workspace".
    label: str | None
    # Whether the kernel does without it if there is no room.
    is_optional: bool
    stream: int


class Freed(NamedTuple):
    """An allocation has been given back to the allocator."""

    number: int
    nbytes: int
    # That of its allocation, to whose pool it returns.
    stream: int


class ScratchDiffers(NamedTuple):
    """The twins' kernels would have taken other scratch memory than the allocations that were just made."""

    numbers: range
    site: CallSite
    stream: int
    # By each twin's name: the bytes, the label, and whether it is optional.
    of_twins: Mapping[str, Sequence[tuple[int, str, bool]]]


class CacheEmptied(NamedTuple):
    """The code has called `torch.cuda.empty_cache`."""


class TensorForm(NamedTuple):
    """A tensor as an operator saw it. It keeps no memory alive."""

    shape: tuple[int, ...]
    # None for a sparse or nested tensor.
    strides: tuple[int, ...] | None
    dtype: "torch.dtype"
    # The number of the allocation that holds it, or None if it is not on the card.
    allocation: int | None

    @property
    def numel(self) -> int:
        return prod(self.shape)


class OperatorRan(NamedTuple):
    """An operator has run on the card. This follows the allocations of its results and its workspace.

    A view launches no kernel, and has no event. Nor has a composite operator, such as `linear`, but its parts have.
    """

    operator: "OperatorInfo"
    # As the operator got them, with a `TensorForm` in place of each tensor.
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    results: tuple[TensorForm, ...]
    site: CallSite
    phase: str
    stream: int


class KernelLaunched(NamedTuple):
    """The same, for a reader of every operator. It is quick to make, since a run repeats the same few forms.

    Attributes:
        form: Is equal for calls of one operator with the same shapes, strides, types and numbers. For a copy,
            the places are the same too.
        describe: Gives the whole event. Call it at once, and do not keep it.
    """

    form: Hashable
    site: CallSite
    phase: str
    describe: Callable[[], OperatorRan]


class Exchange(NamedTuple):
    """What one collective moves."""

    # As in HLO, such as "all-gather".
    kind: str
    # Of its result on this rank.
    nbytes: int
    group_size: int
    host_count: int
    # Whether the card goes on with other work meanwhile.
    is_overlapped: bool


class CollectiveRan(NamedTuple):
    """The card has exchanged tensors with those of other ranks."""

    exchange: Exchange
    # The name of the process group.
    group: str
    uses_nccl: bool
    # Whether it is one of the functional collectives, by which a DTensor's operator gets its operands.
    is_of_dtensor: bool
    # Whether it is known not to come again, though it stands in a loop.
    comes_once: bool
    site: CallSite
    phase: str


class HostWorked(NamedTuple):
    """A library has run Python of its own between two batches, during which the card gets no work."""

    seconds: float


class BackwardStarted(NamedTuple):
    """A backward pass is about to run. A reader must not keep the loss, which would keep its graph on the card."""

    loss: object


class OptimizerStepped(NamedTuple):
    """An optimizer has made a step. A reader must not keep it."""

    optimizer: "torch.optim.Optimizer"


class ModuleCalled(NamedTuple):
    """A module is about to run. A reader must not keep it or its arguments."""

    module: "torch.nn.Module"
    args: tuple[object, ...]
    kwargs: dict[str, object]
    # Whether it has parameters and no other module has called it.
    is_model: bool


class ModuleReturned(NamedTuple):
    """The innermost module that was running has returned, or raised an error."""


class AttentionChosen(NamedTuple):
    """A call of `scaled_dot_product_attention` has been given a kernel."""

    kernel: "AttentionKernel"


class TensorsAdopted(NamedTuple):
    """Tensors from before the rehearsal have been taken to be on the card already."""

    # The id of the model or tensor that they go with, by which the report finds its variable.
    owner_id: int | None
    # What to call them if no variable holds that: "a ResNet".
    description: str
    nbytes: int


class Noted(NamedTuple):
    """Something has happened at a line of the user's that the report should mention."""

    note: "CardNote"
    source: Source | None


# These alone decide what the allocator does.
AllocatorEvent: TypeAlias = AllocatorStarted | Allocated | Freed | CacheEmptied
CardEvent: TypeAlias = (
    AllocatorEvent
    | OperatorRan
    | KernelLaunched
    | CollectiveRan
    | HostWorked
    | ScratchDiffers
    | BackwardStarted
    | OptimizerStepped
    | ModuleCalled
    | ModuleReturned
    | AttentionChosen
    | TensorsAdopted
    | Noted
)

AnyEvent = TypeVar("AnyEvent", bound=CardEvent)
_OperatorTest: TypeAlias = Callable[["OperatorInfo"], bool]


class CardTrace:
    """Hands each event to the readers of its type as it happens, in the order in which they subscribed.

    A reader that allocates or frees on the card causes further events at once. So it has to subscribe after the
    other readers of its type, which would otherwise get the effect before the cause.

    Args:
        users_line: Returns the line of the user's that is running.
    """

    def __init__(self, users_line: Callable[[], Source | None]) -> None:
        self._users_line = users_line
        self._readers: dict[type, list[Callable[[Any], None]]] = {}
        self._operator_tests: list[_OperatorTest] = []

    def subscribe(self, kind: type[AnyEvent], reader: Callable[[AnyEvent], None]) -> None:
        self._readers.setdefault(kind, []).append(reader)
        if kind is OperatorRan:
            self._operator_tests.append(lambda operator: True)

    def subscribe_to_some_operators(
        self, is_wanted: _OperatorTest, reader: Callable[[OperatorRan], None]
    ) -> None:
        """Read `OperatorRan` only for the operators that pass a test, and spare the others the cost of an event."""

        def read_if_wanted(event: OperatorRan) -> None:
            if is_wanted(event.operator):
                reader(event)

        self._readers.setdefault(OperatorRan, []).append(read_if_wanted)
        self._operator_tests.append(is_wanted)

    def has_readers(self, kind: type[CardEvent]) -> bool:
        return kind in self._readers

    def is_wanted(self, operator: "OperatorInfo") -> bool:
        """Tell whether anyone would read an `OperatorRan` for this operator."""
        for test in self._operator_tests:
            if test(operator):
                return True
        return False

    def emit(self, event: CardEvent) -> None:
        for reader in self._readers.get(type(event), ()):
            reader(event)

    def note(self, note: "CardNote") -> None:
        """Emit a note, with the line of the user's that is running."""
        self.emit(Noted(note, self._users_line()))
