"""Run a deep model with only the first of its repeated blocks, where that call cannot be the peak.

Many iterations have to run only to show the loop's course, and a step of a large model takes seconds. A call is
*light* if a full one has had inputs at least as large, with at least as much on the card. The other blocks then pass
their input on, and get their gradients at the end, so all that outlasts the step is as it would be.

What those blocks would keep for the backward pass is missing meanwhile. Should that and some other work together
exceed the peak so far, the rehearsal starts again without light calls. So the peak always comes from a full one.
"""

import weakref
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from jupyter_devtools.frameworks.patching import Function, wrapped
from jupyter_devtools.frameworks.torch.dispatch_stack import backward_node
from jupyter_devtools.frameworks.torch.reading import unobserved
from jupyter_devtools.rehearsal.cuda.card import SimulatedCard
from jupyter_devtools.rehearsal.cuda.trace import Allocated
from jupyter_devtools.rehearsal.loops.block_runs import CallForm, OpaqueArgumentError, block_runs, form_of
from jupyter_devtools.rehearsal.loops.frameworks.modules import after_backward
from jupyter_devtools.rehearsal.loops.progress import RunProgress

# The allocator's segments take three steps to settle. The first call without gradients leaves none of its own.
_FULL_CALLS = {True: 3, False: 1}
# Fewer allocations in the blocks are not worth it.
_LEAST_ALLOCATIONS = 150
# The batches that wait on the card differ a little from step to step.
_TOLERANCE = 0.001


@dataclass
class _FullCall:
    """What a call with all blocks has shown.

    Attributes:
        start_bytes: What was on the card before it.
        inner: The numbers of the allocations that the blocks between the first and the last of each run have made.
        kept_bytes: What all but the first blocks have kept beyond the call.
    """

    form: CallForm
    start_bytes: int
    inner: list[range] = field(default_factory=list)
    kept_bytes: int = 0


@dataclass
class _History:
    """The full calls of one model in one mode. `is_suited` is False once its blocks have shown that they must run."""

    calls: list[_FullCall] = field(default_factory=list)
    is_suited: bool = True
    # Whether a first block returns another type than it gets, as one in bfloat16 does under float16 autocast.
    changes_type: bool = False


@dataclass(eq=False)
class _Run:
    """A run of blocks during one call of the model.

    Attributes:
        starts: How many allocations there had been when each block was called.
        real_count: How many blocks run in a light call. The last of those stands for the rest.
        result: What that one has returned.
    """

    blocks: list[nn.Module]
    weights: list[list[nn.Parameter]]
    starts: list[int] = field(default_factory=list)
    end: int = 0
    is_chain: bool = True
    changes_type: bool = False
    real_count: int = 1
    result: Any = None


class _Missing:
    """Bytes that the skipped blocks would keep. It lives as long as the graph that they would be in."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes


class LightCalls:
    """Decides for each call of a model.

    Args:
        start_again: Ends the rehearsal, for one without light calls.

    Attributes:
        count: How many calls were light.
    """

    def __init__(
        self, card: SimulatedCard, progress: RunProgress, start_again: Callable[[], NoReturn]
    ) -> None:
        self.count = 0
        self._clock = progress.clock
        self._memory = card.memory
        self._progress = progress
        self._start_again = start_again
        self._histories: weakref.WeakKeyDictionary[nn.Module, dict[Hashable, _History]] = (
            weakref.WeakKeyDictionary()
        )
        # By the id of each of their blocks.
        self._runs: dict[int, _Run] = {}
        self._is_light = False
        self._missing: weakref.WeakSet[_Missing] = weakref.WeakSet()
        card.trace.subscribe(Allocated, self._read_allocation)

    def watching(self, is_allowed: Callable[[], bool]) -> AbstractContextManager[None]:
        def wrap(call_module: Function) -> Function:
            def wrapper(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
                __tracebackhide__ = True
                if id(module) in self._runs:
                    return self._call_block(call_module, module, args, kwargs)
                if self._progress.module_depth or not is_allowed() or backward_node() is not None:
                    return call_module(module, *args, **kwargs)
                return self._call_model(call_module, module, args, kwargs)

            return wrapper

        return wrapped(nn.Module, "__call__", wrap)

    def _call_model(self, call_module: Function, model: nn.Module, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        runs, history, call = self._look_at(model, args, kwargs)
        if not runs or not history.is_suited:
            return call_module(model, *args, **kwargs)
        for run in runs:
            run.real_count += history.changes_type
        larger = self._larger_call(history, call)
        self._is_light = larger is not None
        self.count += self._is_light
        self._runs = {id(block): run for run in runs for block in run.blocks}
        try:
            result = call_module(model, *args, **kwargs)
        finally:
            self._runs = {}
        if larger is None:
            self._learn(history, call, runs)
        else:
            self._stand_in_for_skipped(runs, larger.kept_bytes)
        return result

    def _look_at(self, model: nn.Module, args: Any, kwargs: Any) -> tuple[list[_Run], _History, _FullCall]:
        self._memory.count_frees()
        try:
            with unobserved():
                runs = [_Run(*run) for run in block_runs(model)]
                form = form_of(args, kwargs) if runs else CallForm(None, ())
                trained = tuple(weight.requires_grad for run in runs for weight in run.weights[0])
        # A lazy layer has no shape yet.
        except (OpaqueArgumentError, RuntimeError):
            return [], _History(), _FullCall(CallForm(None, ()), 0)
        mode = (form.kind, model.training, trained, tuple(len(run.blocks) for run in runs))
        history = self._histories.setdefault(model, {}).setdefault(mode, _History())
        # What outlives the step, as hidden states and a cache may, has to be made by each block.
        if history.calls and any(map(self._progress.survivors, history.calls[-1].inner)):
            history.is_suited = False
        return runs, history, _FullCall(form, self._progress.requested_bytes)

    def _larger_call(self, history: _History, call: _FullCall) -> _FullCall | None:
        if len(history.calls) < _FULL_CALLS[torch.is_grad_enabled()] or self._missing_bytes():
            return None
        least_bytes = call.start_bytes - _TOLERANCE * self._progress.peak_bytes
        larger = [
            full
            for full in history.calls
            if call.form.is_within(full.form) and full.start_bytes >= least_bytes
        ]
        return min(larger, key=lambda full: full.kept_bytes, default=None)

    def _call_block(self, call_module: Function, block: nn.Module, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        run = self._runs[id(block)]
        given = _first_tensor((*args, *kwargs.values()))
        position = len(run.starts)
        run.is_chain &= position < len(run.blocks) and run.blocks[position] is block
        run.starts.append(len(self._progress.levels))
        # A block whose input needs no gradient has a shorter backward pass than those after it.
        if position == 0 and torch.is_grad_enabled() and given is not None and not given.requires_grad:
            run.real_count = 2
        if self._is_light and position >= run.real_count:
            return given if isinstance(run.result, Tensor) else type(run.result)([given, *run.result[1:]])
        stands_for_rest = self._is_light and position == run.real_count - 1
        self._clock.copies = len(run.blocks) - position if stands_for_rest else 1
        if position < run.real_count:
            self._clock.copies_of_weight |= dict.fromkeys(map(id, run.weights[position]), self._clock.copies)
        try:
            result = call_module(block, *args, **kwargs)
        finally:
            self._clock.copies = 1
        made = _first_tensor(result if type(result) in (tuple, list) else [result])
        if given is None or made is None or given.shape != made.shape:
            run.is_chain = False
        elif given.dtype != made.dtype:
            run.changes_type = True
            run.is_chain &= position == 0
        run.end = len(self._progress.levels)
        run.result = result if self._is_light else None
        return result

    def _learn(self, history: _History, call: _FullCall, runs: list[_Run]) -> None:
        self._memory.count_frees()
        if not all(run.is_chain and len(run.starts) == len(run.blocks) for run in runs):
            history.is_suited = False
            return
        call.inner = [range(run.starts[1], run.starts[-1]) for run in runs]
        for run in runs:
            call.kept_bytes += sum(self._progress.survivors(range(run.starts[1], run.end)).values())
        history.calls.append(call)
        history.changes_type |= any(run.changes_type for run in runs)
        history.is_suited = sum(map(len, call.inner)) >= _LEAST_ALLOCATIONS

    def _stand_in_for_skipped(self, runs: list[_Run], kept_bytes: int) -> None:
        if not all(run.is_chain and len(run.starts) == len(run.blocks) for run in runs):
            self._start_again()
        skipped_count = sum(len(run.blocks) - run.real_count for run in runs)
        missing = _Missing(kept_bytes * skipped_count // sum(len(run.blocks) - 1 for run in runs))
        for run in runs:
            made = _first_tensor(run.result if type(run.result) in (tuple, list) else [run.result])
            if made is not None and made.requires_grad:
                self._missing.add(missing)
                made.register_hook(partial(self._on_backward, missing, run.weights))

    def _on_backward(self, missing: _Missing, weights: list[list[nn.Parameter]], gradient: Tensor) -> None:
        self._missing.discard(missing)
        after_backward(partial(_give_gradients, weights))

    def _missing_bytes(self) -> int:
        return sum(missing.nbytes for missing in self._missing)

    def _read_allocation(self, event: Allocated) -> None:
        level = self._progress.requested_bytes
        is_incomplete = self._missing and backward_node() is None
        if is_incomplete and level + self._missing_bytes() > (1 + 2 * _TOLERANCE) * self._progress.peak_bytes:
            self._start_again()


def _first_tensor(values: Any) -> Tensor | None:
    return values[0] if values and isinstance(values[0], Tensor) else None


def _give_gradients(weights: list[list[nn.Parameter]]) -> None:
    """Give the skipped blocks a gradient wherever the first has got one."""
    for first, *others in zip(*weights, strict=True):
        if first.grad is not None:
            for weight in others:
                if weight.grad is None:
                    weight.grad = torch.empty_like(weight)
