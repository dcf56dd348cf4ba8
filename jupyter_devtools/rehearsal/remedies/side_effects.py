"""Find what a part of a split step changes besides the gradients. The split would repeat that for each part."""

import re
import weakref
from types import FrameType

from torch import nn

from jupyter_devtools.frameworks.torch.reading import unobserved
from jupyter_devtools.memory.profile.allocation import BACKWARD
from jupyter_devtools.rehearsal.cuda.card import SimulatedCard
from jupyter_devtools.rehearsal.cuda.trace import OperatorRan
from jupyter_devtools.rehearsal.loops.draws import random_state
from jupyter_devtools.rehearsal.loops.history import changes_between
from jupyter_devtools.rehearsal.loops.state import LoopState
from jupyter_devtools.rehearsal.remedies.step import SideEffects

_PREFIX = re.compile(r"^(:|__main__\.|globals\.)")


class SideEffectWatch:
    """Compares the state at one backward pass with that at the next. `frame` is the one that has the step."""

    def __init__(self, card: SimulatedCard, frame: FrameType, models: "weakref.WeakSet[nn.Module]") -> None:
        self._memory = card.memory
        self._models = models
        self._state = LoopState(frame, ()).snapshot()
        self._random_state = random_state()
        self._buffers = self._buffer_numbers()
        self._has_written = False
        self._is_watching = True
        card.trace.subscribe_to_some_operators(
            lambda info: self._is_watching and bool(info.written), self._read
        )

    def result(self, frame: FrameType) -> SideEffects:
        self._is_watching = False
        changes = changes_between(self._state, LoopState(frame, ()).snapshot())
        return SideEffects(
            variables=tuple(_PREFIX.sub("", path) for _, path in changes),
            changes_buffers=self._has_written or self._buffers != self._buffer_numbers(),
            draws_random=self._random_state != random_state(),
        )

    def _buffer_numbers(self) -> set[int | None]:
        with unobserved():
            return {
                self._memory.number_of_tensor(buffer) for model in self._models for buffer in model.buffers()
            }

    def _read(self, event: OperatorRan) -> None:
        if event.phase != BACKWARD:
            self._has_written |= any(form.allocation in self._buffers - {None} for form in event.results)
