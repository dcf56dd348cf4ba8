"""Find out whether the code still holds weights that `fully_shard` has replaced, as in a list that it made before."""

import gc
from importlib import import_module

from torch import nn

from jupyter_devtools.frameworks.patching import Function, wrapped
from jupyter_devtools.frameworks.torch.reading import unobserved
from jupyter_devtools.rehearsal.cuda.card import SimulatedCard
from jupyter_devtools.rehearsal.cuda.frameworks.places import is_wrapper
from jupyter_devtools.rehearsal.cuda.trace import Freed
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit
from jupyter_devtools.source.call_sites import frame_at
from jupyter_devtools.source.location import is_users_file


class ReplacedWeights:
    """Follows the allocations of the weights that the user's own calls of `fully_shard` are given."""

    def __init__(self, card: SimulatedCard) -> None:
        self._memory = card.memory
        self._numbers: set[int | None] = set()
        card.trace.subscribe(Freed, lambda event: self._numbers.discard(event.number))
        keep_until_exit(wrapped(import_module("torch.distributed.fsdp"), "fully_shard", self._noting))

    def are_held(self) -> bool:
        if self._numbers:
            gc.collect()
            self._memory.count_frees()
        return bool(self._numbers)

    def _noting(self, fully_shard: Function) -> Function:
        def wrapper(module: object, *args: object, **kwargs: object) -> object:
            __tracebackhide__ = True
            if isinstance(module, nn.Module) and is_users_file(frame_at(1).f_code.co_filename):
                self._note(module)
            return fully_shard(module, *args, **kwargs)

        return wrapper

    def _note(self, module: nn.Module) -> None:
        with unobserved():
            whole = [weight for weight in module.parameters() if not is_wrapper(type(weight))]
            self._numbers |= set(map(self._memory.number_of_tensor, whole)) - {None}
