"""The reader of the card's trace for the remedies: it fills in a `TrainingStep` while the script runs."""

import inspect
import weakref
from collections.abc import Mapping
from contextlib import suppress
from textwrap import dedent
from types import FrameType, FunctionType
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from jupyter_devtools.frameworks.torch.reading import unobserved
from jupyter_devtools.rehearsal.cuda.card import SimulatedCard
from jupyter_devtools.rehearsal.cuda.frameworks.places import is_wrapper
from jupyter_devtools.rehearsal.cuda.trace import Allocated, BackwardStarted, ModuleCalled, OptimizerStepped
from jupyter_devtools.rehearsal.libraries.calls import note_calls, noted_calls
from jupyter_devtools.rehearsal.remedies.frameworks.losses import ignores_targets
from jupyter_devtools.rehearsal.remedies.models import describe_model, lists_to_shard, parameter_count
from jupyter_devtools.rehearsal.remedies.operator_log import OperatorLog
from jupyter_devtools.rehearsal.remedies.shard_watch import ShardWatch
from jupyter_devtools.rehearsal.remedies.side_effects import SideEffectWatch
from jupyter_devtools.rehearsal.remedies.step import (
    FrameVariable,
    LoggedTensor,
    SteppedOptimizer,
    TrainingStep,
)
from jupyter_devtools.rehearsal.script import Script
from jupyter_devtools.source.call_sites import frame_at, place_of
from jupyter_devtools.source.cells import UsersCode, read_code
from jupyter_devtools.source.location import is_users_file
from jupyter_devtools.source.variables import users_variables, variables_of

# A mapping with more entries is a data set or a state dict, and no batch.
_MAX_FIELDS_OF_BATCH = 19


class StepRecorder:
    """Records a step for each cell. Tell it when one starts."""

    def __init__(self, script: Script, card: SimulatedCard) -> None:
        trace = card.trace
        self._card = card
        self._memory = card.memory
        self._is_split = script.is_split
        self._models: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self._trained_models: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self._side_effects: SideEffectWatch | None = None
        self.step = TrainingStep()
        self._steps: dict[str, TrainingStep] = {}
        self._entry = script.entry
        self._variables: Mapping[str, object] = {}
        # `remedy.apply(f)` gives one function, so the remedies for a call have to stay inside that.
        self._may_edit_earlier_code = script.kind != "call"
        # Only the remedy that shards sets the number of cards.
        self._shards = None if script.world_size is None else ShardWatch(card)
        self._log = OperatorLog()
        self._is_evaluating = False
        self._is_within_step = False
        self._peak_bytes = 0
        self._code_by_file: dict[str, UsersCode | None] = {code.file: code for code in script.code}
        trace.subscribe(ModuleCalled, self._read_call)
        trace.subscribe(BackwardStarted, self._read_backward)
        trace.subscribe(OptimizerStepped, self._read_step)
        trace.subscribe(Allocated, self._read_allocation)
        trace.subscribe_to_some_operators(self._is_logging, self._log.add)
        note_calls(DataLoader, "__init__", lambda loader: {"batch_size": loader.batch_size})
        note_calls(DistributedDataParallel, "__init__", _settings_of_ddp)

    def start_cell(self, code: UsersCode, variables: Mapping[str, object]) -> None:
        self._note_graph_holders()
        self._entry = code
        self._variables = variables
        self._log.clear()
        self._side_effects = None
        self._peak_bytes = 0
        self.step = self._steps[code.file] = TrainingStep(earlier_names=frozenset(variables))

    def step_of(self, file: str) -> TrainingStep:
        """Return a cell's step, once all cells have run."""
        self._note_graph_holders()
        step = self._steps.get(file) or TrainingStep()
        if self._shards is not None:
            step.saves_shards_at = self._shards.saved_at
        calls = {(call.kind, call.file, call.end): call for call in reversed(noted_calls)}
        step.calls = tuple(reversed(calls.values()))
        for call in step.calls:
            is_module = self._may_edit_earlier_code and call.file.endswith(".py") and is_users_file(call.file)
            code = read_code(call.file) if is_module and call.file not in self._code_by_file else None
            if code is not None:
                step.earlier_code[code.file] = code
        return step

    def _note_graph_holders(self) -> None:
        variables = users_variables(self._variables).items()
        with unobserved():
            names = [name for name, value in variables if type(value) is torch.Tensor and value.grad_fn]
        self.step.graph_holders = tuple(names)

    def _is_logging(self, operator: object) -> bool:
        return not self.step.has_backward and not self._is_evaluating

    def _read_allocation(self, event: Allocated) -> None:
        if event.nbytes and self._memory.allocator.allocated > self._peak_bytes:
            self._peak_bytes = self._memory.allocator.allocated
            self.step.peaks_in_evaluation = self._is_evaluating

    def _note_class(self, module_class: type[nn.Module]) -> None:
        """Keep the text of a `forward` of an earlier cell, whose class the entry can name."""
        name = module_class.__name__
        if name in self.step.module_classes:
            return
        self.step.module_classes.add(name)
        # The class of a TorchScript module has none.
        forward = getattr(module_class, "forward", None)
        is_earlier = name in self.step.earlier_names and self._variables.get(name) is module_class
        if is_earlier and isinstance(forward, FunctionType) and forward.__module__ == "__main__":
            with suppress(OSError):
                self.step.earlier_forwards[name] = dedent(inspect.getsource(forward.__code__))

    def _read_call(self, event: ModuleCalled) -> None:
        if event.is_model:
            self._models.add(event.module)
            self._is_evaluating = not torch.is_grad_enabled()
            self._read_mode(event)
        if self.step.has_backward:
            return
        if event.is_model:
            self._read_model_call(event)
        self._note_class(type(event.module))
        length = _sequence_length(event)
        if length is not None:
            self.step.sequence_lengths.add(length)

    def _read_mode(self, call: ModuleCalled) -> None:
        """Note an evaluation with gradients. A call within a step, or on another's result, may be part of the loss."""
        step = self.step
        if not torch.is_grad_enabled() or step.evaluation_with_gradients:
            return
        if call.module.training:
            self._trained_models.add(call.module)
            self._is_within_step = True
            return
        tensors = [value for value in (*call.args, *call.kwargs.values()) if isinstance(value, torch.Tensor)]
        is_part_of_loss = self._is_within_step or any(tensor.requires_grad for tensor in tensors)
        if step.has_backward and call.module in self._trained_models and not is_part_of_loss:
            step.evaluation_with_gradients = tuple(map(place_of, self._editable_frames()))

    def _read_model_call(self, event: ModuleCalled) -> None:
        has_gradients = torch.is_grad_enabled()
        if self.step.has_gradients and not has_gradients:
            return
        frames = self._editable_frames()
        if not frames:
            return
        if has_gradients and not self.step.has_gradients:
            # What ran without gradients before was no part of the training step.
            self.step = TrainingStep(
                earlier_code=self.step.earlier_code,
                earlier_names=self.step.earlier_names,
                peaks_in_evaluation=self.step.peaks_in_evaluation,
            )
            self._steps[self._entry.file] = self.step
            self.step.has_gradients = True
        step = self.step
        count = parameter_count(event.module)
        if not count:
            return
        if not step.forward:
            step.forward = tuple(map(place_of, frames))
            step.running_modules = frozenset(
                frame.f_globals.get("__name__", "") for frame in _running_frames()
            )
        if not step.batch_size:
            self._read_batch(event, frames)
        if count > step.model.parameter_count:
            step.model = describe_model(event.module, self._variables_for(event.module, frames))

    def _read_batch(self, event: ModuleCalled, frames: list[FrameType]) -> None:
        for value in (*event.args, *event.kwargs.values()):
            if isinstance(value, torch.Tensor) and value.dim():
                self.step.batch_size = len(value)
                for frame in frames:
                    self.step.batched[place_of(frame)] = _find_batches(_variables(frame), len(value))
                return

    def _read_backward(self, event: BackwardStarted) -> None:
        step = self.step
        self._is_evaluating = False
        self._is_within_step = False
        step.ignores_targets = step.ignores_targets or ignores_targets(event.loss)
        if self._side_effects is not None:
            step.side_effects = self._side_effects.result(self._editable_frames()[-1])
            self._side_effects = None
        if step.has_backward:
            return
        frames = self._editable_frames()
        if self._is_split and frames:
            self._side_effects = SideEffectWatch(self._card, frames[-1], self._models)
        step.has_backward = True
        step.backward = tuple(map(place_of, frames))
        step.operators = self._log.uses
        step.loss = self._operand(event.loss)
        for frame in frames:
            step.results[place_of(frame)] = self._tensors_among(_variables(frame))
        self._log.clear()

    def _operand(self, value: Any) -> LoggedTensor | None:
        if not issubclass(type(value), torch.Tensor):
            return None
        with unobserved():
            is_plain = not value.is_nested and not nn.parameter.is_lazy(value)
            return self._log.operand(value.shape, self._memory.number_of_tensor(value)) if is_plain else None

    def _tensors_among(self, variables: Mapping[str, Any]) -> dict[str, LoggedTensor]:
        values = dict(variables)
        for name, value in variables.items():
            if issubclass(type(value), dict) and len(value) <= _MAX_FIELDS_OF_BATCH:
                values |= {f"{name}.{key}": item for key, item in value.items()}
        operands = {name: self._operand(value) for name, value in values.items()}
        return {name: operand for name, operand in operands.items() if operand is not None}

    def _read_step(self, event: OptimizerStepped) -> None:
        if self.step.optimizer is not None:
            return
        frames = self._editable_frames()
        if frames:
            optimizer = event.optimizer
            is_lean = all(map(_is_lean, optimizer.param_groups))
            variables = self._variables_for(optimizer, frames)
            has_shards = all(
                is_wrapper(type(weight)) for group in optimizer.param_groups for weight in group["params"]
            )
            has_stale_weights = self._shards is not None and self._shards.holds_old_weights()
            self.step.optimizer = SteppedOptimizer(
                type(optimizer).__name__,
                variables,
                is_lean,
                has_shards,
                has_stale_weights,
                _group_sizes(optimizer),
                tuple(map(place_of, frames)),
            )

    def _editable_frames(self) -> list[FrameType]:
        """List the running frames whose text a remedy could edit, from the entry's outermost one inwards."""
        editable: list[FrameType] = []
        for frame in _running_frames():
            if self._is_in_entry(frame):
                editable.append(frame)
            elif editable:
                code = self._earlier_code_of(frame)
                if code is not None:
                    self.step.earlier_code[code.file] = code
                    editable.append(frame)
        return editable

    def _is_in_entry(self, frame: FrameType) -> bool:
        return self._entry.has_line(*place_of(frame))

    def _earlier_code_of(self, frame: FrameType) -> UsersCode | None:
        """Return the earlier cell or the file of the user's whose function a frame runs, if it can be edited."""
        file = frame.f_code.co_filename
        is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
        if not self._may_edit_earlier_code or not is_function:
            return None
        if file == self._entry.file or not is_users_file(file):
            return None
        # A function that was copied has the file name of a cell that does not run here.
        if file not in self._code_by_file:
            is_module = frame.f_globals.get("__file__") == file
            self._code_by_file[file] = read_code(file) if is_module else None
        return self._code_by_file[file]

    def _variables_for(self, value: object, frames: list[FrameType]) -> tuple[FrameVariable, ...]:
        """Find an object's name in each frame that has one."""
        variables = []
        for frame in frames:
            names = [name for name, held in _variables(frame).items() if held is value]
            # A function's code uses its own name for it, and not that of the global variable that it was given.
            names.sort(key=lambda name: name not in frame.f_code.co_varnames)
            if names:
                variables.append(FrameVariable(names[0], place_of(frame)))
        return tuple(variables)


def _running_frames() -> list[FrameType]:
    """List the frames around the caller's, outermost first."""
    running = []
    # A list that held the frame that has it would be a cycle, and keep the tensors of all frames alive.
    frame: FrameType | None = frame_at(2)
    while frame is not None:
        running.append(frame)
        frame = frame.f_back
    return running[::-1]


def _variables(frame: FrameType) -> dict[str, Any]:
    return users_variables(variables_of(frame))


def _sequence_length(call: ModuleCalled) -> int | None:
    """Return the length of the sequences that attention or an RNN is given. Only those have `batch_first`."""
    is_batch_first = vars(call.module).get("batch_first")
    if is_batch_first is None or not call.args:
        return None
    sequences = call.args[0]
    if not isinstance(sequences, torch.Tensor) or sequences.dim() != 3:
        return None
    return sequences.size(1 if is_batch_first else 0)


def _find_batches(variables: Mapping[str, Any], size: int) -> dict[str, bool]:
    """Find the variables that hold inputs of this length, each with whether it is a mapping of such."""

    def is_batch(value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.shape[:1] == (size,) and not value.requires_grad

    batches = {}
    for name, value in variables.items():
        if is_batch(value):
            batches[name] = False
        elif issubclass(type(value), Mapping):
            is_small = 0 < len(value) <= _MAX_FIELDS_OF_BATCH
            if is_small and all(map(is_batch, value.values())):
                batches[name] = True
    return batches


def _settings_of_ddp(ddp: DistributedDataParallel) -> dict[str, object]:
    return {
        "block_lists": lists_to_shard(ddp.module),
        "find_unused_parameters": ddp.find_unused_parameters,
        "gradient_as_bucket_view": ddp.gradient_as_bucket_view,
    }


def _group_sizes(optimizer: torch.optim.Optimizer) -> tuple[int, ...]:
    return tuple(
        sum(weight.numel() for weight in group["params"] if weight.requires_grad)
        for group in optimizer.param_groups
    )


def _is_lean(group: Mapping[str, object]) -> bool:
    """On a GPU, `foreach=None` means True. An optimizer without that option goes tensor by tensor."""
    return bool(group.get("fused")) or group.get("foreach", False) is False
