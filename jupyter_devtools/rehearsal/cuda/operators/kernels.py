"""Make an operator's results as CUDA's kernel would, but without data, and tag each with its place and its recipe."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from jupyter_devtools.frameworks.torch import op_registry
from jupyter_devtools.frameworks.torch.operator_info import tensors_in
from jupyter_devtools.memory.profile.from_torch.tracker import DispatchedCall
from jupyter_devtools.rehearsal.cuda.arguments import map_tensors
from jupyter_devtools.rehearsal.cuda.frameworks.places import (
    DEVICES,
    GPU,
    HOST,
    META,
    Tag,
    meta_like,
    place_of,
    set_tag,
    tag_of,
)
from jupyter_devtools.rehearsal.cuda.frameworks.samplers import RejectionLoops
from jupyter_devtools.rehearsal.cuda.frameworks.selections import is_selecting_results
from jupyter_devtools.rehearsal.cuda.notes import SizeAssumed, ValueAssumed
from jupyter_devtools.rehearsal.cuda.operators.result_cache import ResultCache
from jupyter_devtools.rehearsal.cuda.rules import rule_for
from jupyter_devtools.rehearsal.cuda.rules.registry import OperatorRule
from jupyter_devtools.rehearsal.cuda.stand_ins import check_generator
from jupyter_devtools.rehearsal.cuda.trace import CardTrace
from jupyter_devtools.rehearsal.cuda.values import recipes, recording


class MetaKernels:
    """Stands in for CUDA's kernels. The public methods besides `run` are for the rules that have a `kernel`."""

    def __init__(self, trace: CardTrace, *, assumes_least: bool) -> None:
        self._trace = trace
        # Whether a mask that could be anything selects a single element, and not all.
        self.assumes_least = assumes_least
        # Where the Python call that is running wants its new tensors, since to operators all is "meta".
        self.wanted_place: str | None = None
        self.rejection_loops = RejectionLoops()
        self._cache = ResultCache()

    def run(self, call: DispatchedCall, rule: OperatorRule) -> Any:
        __tracebackhide__ = True
        if rule.view_of is not None:
            return rule.view_of(call.args[0])
        if rule.is_view:
            result = call.operator.run(*call.args, **call.kwargs)
            if rule.wraps_new_data and tag_of(result) is None:
                set_tag(result, Tag(place_of(result)))
            return result
        place = self._place_of_results(call)
        check_generator(call.kwargs.get("generator"), place)
        if call.kwargs.get("pin_memory"):
            call = replace(call, kwargs=call.kwargs | {"pin_memory": False})
        if place == HOST and self._should_compute(call, rule):
            return _compute_on_host(call)
        if call.operator.written and not rule.kernel_writes:
            return self._write(call, rule)
        if rule.kernel is not None:
            return rule.kernel(self, call, place)
        return self.run_without_data(call, place)

    def run_without_data(self, call: DispatchedCall, place: str) -> Any:
        """Run an operator that writes to no argument in the usual way: by its meta kernel."""
        __tracebackhide__ = True
        rule = rule_for(call.operator)
        try:
            result = self._run_meta_kernel(call, rule)
        except RuntimeError as error:
            # Many operators outside torch's core, such as a detector's `nms`, have no meta kernel that works.
            is_torchs_own = call.operator.namespace == "aten"
            if is_torchs_own and not isinstance(error, NotImplementedError):
                raise
            return self.run_on_values(call, place, is_quiet=is_torchs_own)
        results = tensors_in(result)
        if rule.follows_values and place != META:
            result_recipes = recording.recipes_of_results(call, rule, results)
        else:
            result_recipes = [None] * len(results)
        for tensor, recipe in zip(results, result_recipes, strict=True):
            if tag_of(tensor) is None:
                set_tag(tensor, Tag(place, recipe))
        return result

    def run_on_values(
        self, call: DispatchedCall, place: str, *, is_quiet: bool = False, takes_any_mask: bool = False
    ) -> Any:
        """Run an operator on the CPU, since only values tell the size of its result.

        A mask that could be anything selects everything, which takes the most memory. Only a router's is taken as
        it is assumed, which spreads the tokens evenly.

        Args:
            call: The call.
            place: Where its results are to be.
            is_quiet: Whether to leave out the note that the size rests on assumed values.
            takes_any_mask: Whether the operator treats a tensor of numbers as a mask too.
        """
        is_assumed = False

        def with_data(tensor: Tensor) -> Tensor:
            nonlocal is_assumed
            known = recipes.value_of(tensor)
            is_assumed |= known.is_assumed
            is_mask = tensor.dtype is torch.bool or takes_any_mask
            if is_mask and (known.is_arbitrary or (known.is_assumed and is_selecting_results())):
                return self._assumed_mask(tensor)
            return known.tensor.contiguous()

        def without_data(real: Tensor) -> Tensor:
            tensor = meta_like(real)
            set_tag(tensor, Tag(place, recipes.constant(real, is_assumed=is_assumed)))
            return tensor

        args, kwargs = map_tensors(with_data, (call.args, call.kwargs))
        result = map_tensors(without_data, call.operator.run(*args, **kwargs))
        results = tensors_in(result)
        if is_assumed and not is_quiet and results:
            self.note_assumed_length(call, results[0])
        return result

    def _assumed_mask(self, like: Tensor) -> Tensor:
        if not self.assumes_least:
            return torch.ones((), dtype=like.dtype, device=HOST).expand(like.shape)
        mask = torch.zeros(like.shape, dtype=like.dtype, device=HOST)
        mask.view(-1)[:1] = 1
        return mask

    def form_of(self, call: DispatchedCall) -> Hashable:
        """Sum up all that a call's results depend on."""
        if call.form is None:
            call.form = self._cache.key_of(call)
        return call.form

    def note_assumed(self, value: str) -> None:
        self._trace.note(ValueAssumed(value))

    def note_assumed_length(self, call: DispatchedCall, result: Tensor) -> None:
        length = len(result) if result.dim() else 1
        self.note_assumed(f"that {call.operator.short_name} gives {length:,} entries")
        self._trace.note(SizeAssumed())

    def _place_of_results(self, call: DispatchedCall) -> str:
        device = call.kwargs.get("device")
        if device is not None:
            if device.type != META:
                return str(device.type)
            if self.wanted_place is not None:
                return self.wanted_place
            # No Python call is running, so torch's own code asks for the device of a tensor on the card.
            if not any(tensor.is_meta for tensor in call.inputs):
                return GPU
        places = set(map(place_of, call.inputs))
        if GPU in places:
            return GPU
        return META if META in places else HOST

    def _should_compute(self, call: DispatchedCall, rule: OperatorRule) -> bool:
        """Decide whether a result on the host gets real data. A large new tensor does not, nor does work on one."""
        if any(tensor.is_meta for tensor in call.inputs):
            return False
        # A stand-in that a composite operator makes for itself has to stay one.
        device = call.kwargs.get("device")
        if device is not None and device.type == META:
            return False
        if rule.computes_on_host is not None:
            return rule.computes_on_host(call.inputs)
        is_factory = not call.inputs and "device" in call.operator.parameters
        return not is_factory or recipes.is_worth_keeping(self._run_meta_kernel(call, rule))

    def _run_meta_kernel(self, call: DispatchedCall, rule: OperatorRule) -> Any:
        __tracebackhide__ = True
        key = self.form_of(call)
        plan = self._cache.find(key)
        if plan is not None:
            return plan.make(call.inputs)

        args = call.args
        kwargs = call.kwargs
        if "device" in call.operator.parameters:
            kwargs = kwargs | {"device": DEVICES[META], "pin_memory": None}
        if kwargs.get("generator") is not None:
            kwargs = kwargs | {"generator": None}
        if not all(tensor.is_meta for tensor in call.inputs):
            args, kwargs = map_tensors(_meta_stand_in, (args, kwargs))
        shapes_before = [tensor.shape for tensor in call.inputs]
        result = call.operator.run(*args, **kwargs)
        if rule.result_layout is not None:
            result = rule.result_layout(call.args, result)
        # A plan would not resize an argument, as the kernel does an `out=`.
        if shapes_before == [tensor.shape for tensor in call.inputs]:
            self._cache.remember(key, result, call.inputs)
        return result

    def _write(self, call: DispatchedCall, rule: OperatorRule) -> Any:
        """Run an operator that writes to some of its arguments, and give those their new recipe."""
        __tracebackhide__ = True
        targets = _written_tensors(call)
        if not any(target.is_meta for target in targets):
            args, kwargs = map_tensors(
                lambda tensor: recipes.value_of(tensor).tensor, (call.args, call.kwargs)
            )
            return call.operator.run(*args, **kwargs)
        if rule.changes_nothing:
            return _result_without_kernel(call, targets)

        recipe = None
        if rule.follows_values and len(targets) == 1 and "out" not in call.kwargs:
            recipe = recording.recipe_after_write(call, rule, targets[0])
        if rule.skips_meta_kernel:
            _set_recipe(targets, recipe)
            return _result_without_kernel(call, targets)
        result = self._run_meta_kernel(call, rule)
        _set_recipe(targets, recipe)
        # It may also return new tensors, as batch norm does beside updating its statistics.
        for tensor in tensors_in(result):
            if tensor.is_meta and tag_of(tensor) is None and not any(tensor is target for target in targets):
                set_tag(tensor, Tag(place_of(targets[0])))
        return result


def _compute_on_host(call: DispatchedCall) -> Any:
    __tracebackhide__ = True
    kwargs = call.kwargs
    if "device" in kwargs:
        kwargs = kwargs | {"device": DEVICES[HOST]}
    result = call.operator.run(*call.args, **kwargs)
    if not call.operator.written:
        # The tag tells them from the tensors of earlier cells.
        for tensor in tensors_in(result):
            set_tag(tensor, Tag(HOST))
    return result


def _meta_stand_in(tensor: Tensor) -> Tensor:
    # Every kernel takes a single number from the host.
    return meta_like(tensor) if tensor.dim() else tensor


def _written_tensors(call: DispatchedCall) -> list[Tensor]:
    written = []
    for position, name in call.operator.written:
        if position < len(call.args):
            written.append(call.args[position])
        else:
            written.append(call.kwargs.get(name))
    return tensors_in(written)


def _set_recipe(targets: list[Tensor], recipe: recipes.Recipe | None) -> None:
    for target in targets:
        tag = tag_of(target)
        if tag is not None:
            tag.recipe = recipe


def _result_without_kernel(call: DispatchedCall, targets: list[Tensor]) -> Tensor | None:
    """Return what an in-place operator does: its target, unless its schema says nothing."""
    if not op_registry.results(call.operator.op):
        return None
    return targets[0]
