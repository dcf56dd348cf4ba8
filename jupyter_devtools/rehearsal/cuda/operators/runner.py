"""Run each operator that the tracker hands over, add what its CUDA kernel allocates inside, and emit its event."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from jupyter_devtools.frameworks.torch import dispatch_stack
from jupyter_devtools.frameworks.torch.operator_info import tensors_in
from jupyter_devtools.frameworks.torch.reading import unobserved
from jupyter_devtools.hardware.table import Gpu
from jupyter_devtools.memory.profile.from_torch.tracker import DispatchedCall, OperatorRunner, StorageTracker
from jupyter_devtools.rehearsal.cuda import streams
from jupyter_devtools.rehearsal.cuda.arguments import map_tensors
from jupyter_devtools.rehearsal.cuda.frameworks.aten import all_arguments
from jupyter_devtools.rehearsal.cuda.frameworks.composites import run_composite, run_under_mode
from jupyter_devtools.rehearsal.cuda.frameworks.gradient_reuse import GradientReuse
from jupyter_devtools.rehearsal.cuda.frameworks.places import GPU, place_of
from jupyter_devtools.rehearsal.cuda.memory.card_memory import CardMemory
from jupyter_devtools.rehearsal.cuda.operators.collectives import Collectives
from jupyter_devtools.rehearsal.cuda.operators.kernels import MetaKernels
from jupyter_devtools.rehearsal.cuda.rules import rule_for_call
from jupyter_devtools.rehearsal.cuda.rules.registry import BranchContext, Scratch
from jupyter_devtools.rehearsal.cuda.sizes import CUBLAS_WORKSPACE, cublas_workspace_bytes
from jupyter_devtools.rehearsal.cuda.trace import (
    KernelLaunched,
    OperatorRan,
    OptimizerStepped,
    ScratchDiffers,
    TensorForm,
)

# These may copy between the host and the card, which takes far longer than a copy on the card.
_MAY_TRANSFER = frozenset({"copy_", "_to_copy"})


class CardRunner(OperatorRunner):
    """Runs operators as the card would, by their rules."""

    def __init__(
        self, context: BranchContext, tracker: StorageTracker, kernels: MetaKernels, memory: CardMemory
    ) -> None:
        self._context = context
        self._trace = context.trace
        self._tracker = tracker
        self._kernels = kernels
        self._memory = memory
        self._collectives = Collectives(context.trace, tracker, kernels, memory)
        self._gradient_reuse = GradientReuse()
        self._scratch_of_twins: dict[Hashable, Any] = {}
        # On a card the backward pass has a thread of its own, and cuBLAS has a workspace for each thread and stream.
        self._cublas_users: set[tuple[str, int]] = set()

    def run(self, call: DispatchedCall) -> object:
        __tracebackhide__ = True
        operator = call.operator
        if not operator.is_overload:
            raise NotImplementedError(f"A rehearsal cannot run {operator.name}, which needs the compiler.")
        with unobserved():
            rule = rule_for_call(call)
            # Autograd breaks up a composite operator, so only in inference mode does one arrive whole.
            if rule.is_composite:
                run_parts = partial(run_composite, operator.op, rule.branch, self._context)
                return run_under_mode(self._tracker, run_parts, call.args, call.kwargs)
            if rule.collective:
                return self._collectives.run(call, rule)
            self._collectives.check_gathered(call, rule)
            if self._gradient_reuse.writes_in_place(call, rule):
                return call.args[0]
            result = self._kernels.run(call, rule)
            # The kernel makes these copies before its results, which are counted once this returns.
            if rule.copies is not None and _is_on_card(result):
                for tensor in rule.copies(call.args):
                    self._memory.add_scratch(tensor.numel() * tensor.element_size(), "copy inside the kernel")
            return result

    def after_operator(self, call: DispatchedCall, result: object) -> None:
        rule = rule_for_call(call)
        if rule.is_composite or rule.is_view or rule.collective:
            return
        if rule.uses_cublas and _is_on_card(result):
            self._add_cublas_workspace()
        if rule.workspace is not None and _is_on_card(result):
            args = all_arguments(call.operator.op, call.args, call.kwargs)
            self._add_workspace(call, partial(_listed, rule.workspace, args, result))
        if not _is_on_card(result) and not _is_on_card(call.inputs):
            return
        if self._trace.has_readers(KernelLaunched):
            moment = self._tracker.moment_of(call)
            form = self._kernels.form_of(call)
            if call.operator.short_name in _MAY_TRANSFER:
                form = form, *map(place_of, tensors_in(call.inputs, result))
            self._trace.emit(
                KernelLaunched(form, moment.site, moment.phase, partial(self._event_of, call, result))
            )
        if self._trace.is_wanted(call.operator):
            self._trace.emit(self._event_of(call, result))

    def after_optimizer_step(self, optimizer: Optimizer) -> None:
        self._trace.emit(OptimizerStepped(optimizer))

    def _add_workspace(self, call: DispatchedCall, workspace_on: Callable[[Gpu], list[Scratch]]) -> None:
        model = self._context.model
        own = workspace_on(model.gpu)
        first_number = self._memory.allocation_count
        for scratch in own:
            self._memory.add_scratch(scratch.nbytes, scratch.label, scratch.is_optional)
        if not model.twins:
            return
        form = self._kernels.form_of(call)
        if form not in self._scratch_of_twins:
            of_twins = {twin.name: workspace_on(twin) for twin in model.twins}
            # Whether there is room for what is optional depends on the card too.
            differs = any(sizes != own for sizes in of_twins.values()) or any(
                scratch.is_optional for scratch in own
            )
            self._scratch_of_twins[form] = of_twins if differs else None
        if (of_twins := self._scratch_of_twins[form]) is not None:
            numbers = range(first_number, self._memory.allocation_count)
            site = self._tracker.moment_of(call).site
            self._trace.emit(ScratchDiffers(numbers, site, streams.current.stream.stream_id, of_twins))

    def _add_cublas_workspace(self) -> None:
        thread = "main" if dispatch_stack.backward_node() is None else "backward"
        user = (thread, streams.current.stream.stream_id)
        if user not in self._cublas_users:
            self._cublas_users.add(user)
            self._memory.hold(cublas_workspace_bytes(self._context.model.gpu), CUBLAS_WORKSPACE)

    def _event_of(self, call: DispatchedCall, result: object) -> OperatorRan:
        moment = self._tracker.moment_of(call)
        args = map_tensors(self._form_of, call.args)
        kwargs = map_tensors(self._form_of, call.kwargs)
        results = tuple(map(self._form_of, tensors_in(result)))
        stream = streams.current.stream.stream_id
        return OperatorRan(call.operator, args, kwargs, results, moment.site, moment.phase, stream)

    def _form_of(self, tensor: Tensor) -> TensorForm:
        number = self._memory.number_of_tensor(tensor)
        if tensor.is_nested:  # It has no sizes.
            return TensorForm((), None, tensor.dtype, number)
        strides = tensor.stride() if tensor.layout is torch.strided else None
        return TensorForm(tensor.shape, strides, tensor.dtype, number)


def _listed(workspace: Any, args: object, result: object, gpu: Gpu) -> list[Scratch]:
    return list(workspace(gpu, args, result))


def _is_on_card(values: object) -> bool:
    return any(place_of(tensor) == GPU for tensor in tensors_in(values))
