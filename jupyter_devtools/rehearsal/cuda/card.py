"""Put the parts of the simulated card together."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor
from torch.nn import Module

from jupyter_devtools.frameworks.patching import Function, wrapped
from jupyter_devtools.frameworks.torch.operator_info import Operator
from jupyter_devtools.frameworks.torch.reading import unobserved
from jupyter_devtools.memory.profile.from_torch.tracker import StorageTracker
from jupyter_devtools.rehearsal.cuda.adoption import Adoption
from jupyter_devtools.rehearsal.cuda.frameworks.autocast import CudaAutocast
from jupyter_devtools.rehearsal.cuda.frameworks.calls import CudaCalls
from jupyter_devtools.rehearsal.cuda.frameworks.distributed import is_only_finding_shapes
from jupyter_devtools.rehearsal.cuda.frameworks.installation import CardInstallation
from jupyter_devtools.rehearsal.cuda.frameworks.places import is_wrapper, use_card
from jupyter_devtools.rehearsal.cuda.memory.card_memory import DEVICE, CardAllocator, CardMemory
from jupyter_devtools.rehearsal.cuda.notes import LibraryRemark
from jupyter_devtools.rehearsal.cuda.operators.kernels import MetaKernels
from jupyter_devtools.rehearsal.cuda.operators.runner import CardRunner
from jupyter_devtools.rehearsal.cuda.rules.registry import BranchContext
from jupyter_devtools.rehearsal.cuda.slot import CardSlot
from jupyter_devtools.rehearsal.cuda.trace import (
    CardTrace,
    HostWorked,
    ModuleCalled,
    ModuleReturned,
    TensorsAdopted,
)
from jupyter_devtools.rehearsal.cuda.twins import CardModel
from jupyter_devtools.rehearsal.plan import Budget
from jupyter_devtools.source.call_sites import CallSiteFinder


class CardTracker(StorageTracker):
    """The card's dispatch mode. It has a class here because `%modes` names a mode by the package of its class."""

    def __torch_dispatch__(self, func: Operator, types: Any, args: Any = (), kwargs: Any = None) -> object:
        __tracebackhide__ = True
        # The wrapper has its turn first, and comes back with operators on this rank's own tensors.
        if types and any(map(is_wrapper, types)):
            return NotImplemented
        if is_only_finding_shapes():
            return func(*args, **kwargs or {})
        return super().__torch_dispatch__(func, types, args, kwargs)


class SimulatedCard:
    """A CUDA device that is not there. Subscribe to its `trace`, and then run the user's code inside `running`.

    It changes torch for good, so it is only ever set up in a process that ends with the rehearsal.

    Args:
        budget: The model of card, and the bytes that the allocator may take.
        slot: Where `torch.cuda` looks for the card.
        own_file: A file that counts as the user's, wherever it lies.
        adopts_freely: Whether a model that an earlier cell left on the CPU counts as on the card as soon as it runs.
        assumes_least: Whether a mask of unknown values selects next to nothing, in place of everything.
        fills_meta: Whether the code gives memory to a model on meta by itself.
    """

    def __init__(
        self,
        budget: Budget,
        slot: CardSlot,
        own_file: str | None,
        adopts_freely: bool,
        assumes_least: bool = False,
        fills_meta: bool = False,
    ) -> None:
        self.model = CardModel(budget.gpu, [other.gpu for other in budget.others if slot.suits(other.gpu)])
        use_card(budget.rank.local_number if budget.rank else 0)
        self._slot = slot
        self.users_line = CallSiteFinder(own_file).users_line
        self.trace = CardTrace(self.users_line)

        allocator = CardAllocator(self.trace, budget.allocator_bytes)
        self._tracker = CardTracker(allocator, own_file)
        self.memory = CardMemory(self._tracker.ledger, allocator)

        kernels = MetaKernels(self.trace, assumes_least=assumes_least)
        self._autocast = CudaAutocast()
        context = BranchContext(self.model, self._autocast, self.trace)
        self._runner = CardRunner(context, self._tracker, kernels, self.memory)
        self._adoption = Adoption(self.trace, self._count_adopted, adopts_freely, fills_meta)
        calls = CudaCalls(kernels, self._adoption, self.trace)
        self._installation = CardInstallation(context, calls, self._tracker)
        self._module_depth = 0
        slot.insert(self.model, self.memory, self.trace)

    @property
    def has_used_autocast(self) -> bool:
        return self._autocast.was_used

    @contextmanager
    def running(self, variables: Callable[[], Mapping[str, object]]) -> Iterator[None]:
        """Make the card available to the block, and to the threads that it starts. `variables` name its tensors."""
        with self._tracker.tracking(self._runner, variables), ExitStack() as cleanup:
            self._installation.install(cleanup)
            cleanup.enter_context(wrapped(Module, "__call__", self._tracing_modules))
            # The report needs an account even if nothing is allocated.
            self._tracker.ledger.account(DEVICE)
            yield

    def start_cell(self) -> None:
        """From now on, all that exists is from an earlier cell."""
        self._adoption.start_cell()

    def interest(self) -> int:
        """Return a count that rises whenever the code uses the card, or asks whether there is one."""
        return self.memory.allocation_count + self._slot.question_count

    def show_interest(self) -> None:
        self._slot.question_count += 1

    def remark(self, kind: str, message: str) -> None:
        self.trace.note(LibraryRemark(kind, message))

    def count_host_time(self, seconds: float) -> None:
        self.trace.emit(HostWorked(seconds))

    def count_arrived(self, tensors: list[Tensor]) -> None:
        """Count tensors that were copied from this machine's own GPU."""
        if tensors:
            self.memory.count_moved(tensors)

    def adopt(self, tensor: Tensor) -> None:
        """Take a tensor from before the rehearsal to be on the card already."""
        with unobserved():
            self._adoption.take_tensor(tensor)

    def _count_adopted(self, owner: Module | Tensor | None, tensors: list[Tensor]) -> None:
        nbytes = self.memory.count_moved(tensors)
        owner_id = None if owner is None else id(owner)
        description = f"a {type(owner).__name__}" if isinstance(owner, Module) else "other tensors"
        self.trace.emit(TensorsAdopted(owner_id, description, nbytes))

    def _tracing_modules(self, call_module: Function) -> Function:
        def wrapper(module: Module, /, *args: object, **kwargs: object) -> object:
            __tracebackhide__ = True
            is_model = self._module_depth == 0 and _has_parameters(module)
            self.trace.emit(ModuleCalled(module, args, kwargs, is_model))
            self._module_depth += 1
            try:
                return call_module(module, *args, **kwargs)
            finally:
                self._module_depth -= 1
                self.trace.emit(ModuleReturned())

        return wrapper


def _has_parameters(module: Module) -> bool:
    return any(True for _ in module.parameters())
