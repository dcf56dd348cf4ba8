"""Operators that read values, whose size depends on values, or whose values need more than the usual recipe."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from jupyter_devtools.frameworks.torch.dispatch_stack import backward_node
from jupyter_devtools.frameworks.torch.operator_info import OperatorCache, tensors_in
from jupyter_devtools.memory.profile.from_torch.tracker import DispatchedCall
from jupyter_devtools.rehearsal.cuda.arguments import map_tensors
from jupyter_devtools.rehearsal.cuda.frameworks.places import DEVICES, HOST, META, Tag, set_tag, tag_of
from jupyter_devtools.rehearsal.cuda.rules.registry import OperatorResult, declare, declares
from jupyter_devtools.rehearsal.cuda.values.assumed import MAX_CHOICES, MAX_ELEMENTS
from jupyter_devtools.rehearsal.cuda.values.recipes import constant, is_worth_keeping, recipe_of, value_of

if TYPE_CHECKING:
    from jupyter_devtools.rehearsal.cuda.operators.kernels import MetaKernels

_NONZERO = OperatorCache().info(torch.ops.aten.nonzero.default)

declare("aten.all.default", "aten.any.default", one_element_suffices=True)
declare("aten.cat", "aten.stack", joins_tensors=True)


@declares("kernel", "aten._local_scalar_dense", "aten.equal", "aten.allclose")
def _read_values(kernels: "MetaKernels", call: DispatchedCall, place: str) -> OperatorResult:
    """These return a Python number or a truth value. The first is behind `.item()` and `if tensor:`."""
    known = {id(tensor): value_of(tensor) for tensor in call.inputs}
    args = map_tensors(lambda tensor: known[id(tensor)].tensor, call.args)
    result = call.operator.run(*args, **call.kwargs)
    if any(value.is_assumed for value in known.values()):
        if isinstance(result, bool):
            result = kernels.rejection_loops.outcome(result)
        kernels.note_assumed(f"{result:g}" if isinstance(result, float) else repr(result))
    return result


@declares("kernel", "aten.bincount", "aten.unique_consecutive", "aten.unique_dim", "aten._unique2")
def _sized_by_values(kernels: "MetaKernels", call: DispatchedCall, place: str) -> OperatorResult:
    return kernels.run_on_values(call, place)


@declares("kernel", "aten.repeat_interleave")
def _repeat_interleave(kernels: "MetaKernels", call: DispatchedCall, place: str) -> OperatorResult:
    if "output_size" in call.kwargs:
        return kernels.run_without_data(call, place)
    return kernels.run_on_values(call, place)


@declares("kernel", "aten.nonzero")
def _nonzero(kernels: "MetaKernels", call: DispatchedCall, place: str) -> OperatorResult:
    (mask,) = call.args
    if _is_too_large_to_know(mask):
        return _select_everything(kernels, call, place, (mask.numel(), mask.dim()), torch.long)
    return kernels.run_on_values(call, place, takes_any_mask=True)


def positions_of_nonzero(kernels: "MetaKernels", mask: Tensor, place: str) -> Tensor:
    positions: Tensor = _nonzero(kernels, DispatchedCall(_NONZERO, (mask,), {}, [mask]), place)
    return positions


@declares("kernel", "aten.masked_select")
def _masked_select(kernels: "MetaKernels", call: DispatchedCall, place: str) -> OperatorResult:
    data, mask = call.args
    if _is_too_large_to_know(mask):
        return _select_everything(kernels, call, place, (mask.numel(),), data.dtype)
    return kernels.run_on_values(call, place)


def _is_too_large_to_know(mask: Tensor) -> bool:
    return mask.is_meta and mask.numel() > MAX_ELEMENTS


def _select_everything(
    kernels: "MetaKernels", call: DispatchedCall, place: str, shape: tuple[int, ...], dtype: torch.dtype
) -> Tensor:
    if kernels.assumes_least:
        shape = (1, *shape[1:])
    result = torch.empty(shape, dtype=dtype, device=META)
    set_tag(result, Tag(place))
    kernels.note_assumed_length(call, result)
    return result


@declares("kernel", "aten.index")
def _index(kernels: "MetaKernels", call: DispatchedCall, place: str) -> OperatorResult:
    """Turn the masks of `x[mask]` into positions first, as the kernel does."""
    data, given_indices = call.args
    indices: list[Tensor | None] = []
    for index in given_indices:
        if index is not None and index.dtype in (torch.bool, torch.uint8):
            indices += positions_of_nonzero(kernels, index, place).unbind(1)
        else:
            indices.append(index)
    return kernels.run_without_data(
        replace(call, args=(data, indices), inputs=tensors_in(data, indices)), place
    )


@declares("kernel", "aten._pack_padded_sequence")
def _pack_padded_sequence(kernels: "MetaKernels", call: DispatchedCall, place: str) -> OperatorResult:
    """Its second result, the size of the batch at each step, is always real and on the host."""
    data, batch_sizes = kernels.run_on_values(call, place, is_quiet=True)
    return data, value_of(batch_sizes).tensor


@declares("kernel", "aten._to_copy")
def _to_copy(kernels: "MetaKernels", call: DispatchedCall, place: str) -> OperatorResult:
    """A small copy to the host gets real data if its values are known, or if it is a real tensor's gradient."""
    source = call.args[0]
    if place == HOST and source.numel() <= MAX_ELEMENTS:
        recipe = recipe_of(source)
        is_known = recipe is not None and not recipe.is_assumed
        device = call.kwargs.get("device")
        is_gradient = backward_node() is not None and device is not None and device.type == HOST
        if is_known or is_gradient:
            return call.operator.run(value_of(source).tensor, **call.kwargs | {"device": DEVICES[HOST]})
    return kernels.run_without_data(call, place)


@declares("computes_on_host", "aten._to_copy")
def _unless_large_parameter(inputs: list[Tensor]) -> bool:
    """`model.half()` would otherwise copy all of an earlier cell's weights."""
    return not isinstance(inputs[0], torch.nn.Parameter) or is_worth_keeping(inputs[0])


@declares("computes_on_host", "aten.clone")
def _unless_large(inputs: list[Tensor]) -> bool:
    """The same for `deepcopy`, which clones a parameter's `.data`, and that is no parameter."""
    return is_worth_keeping(inputs[0])


@declares("kernel", "aten.clone")
def _clone(kernels: "MetaKernels", call: DispatchedCall, place: str) -> OperatorResult:
    """Mark the result, so that a `deepcopy` of an earlier model can follow that model to the card."""
    result = kernels.run_without_data(call, place)
    tag = tag_of(result)
    if tag is not None:
        tag.is_clone = True
    return result


@declares("kernel", "aten.argmax")
def _argmax(kernels: "MetaKernels", call: DispatchedCall, place: str) -> OperatorResult:
    axis = -1
    if len(call.args) > 1 and call.args[1] is not None:
        axis = call.args[1]
    return _choose(kernels, call, place, axis)


@declares("kernel", "aten.multinomial")
def _multinomial(kernels: "MetaKernels", call: DispatchedCall, place: str) -> OperatorResult:
    return _choose(kernels, call, place, axis=-1)


def _choose(kernels: "MetaKernels", call: DispatchedCall, place: str, axis: int) -> OperatorResult:
    """From unknown scores choose the middle, which is a valid index, and rarely a token that ends the text."""
    scores = call.args[0]
    result = kernels.run_without_data(call, place)
    if recipe_of(scores) is None:
        count = scores.size(axis) if scores.dim() else 1
        choices = torch.tensor(count // 2, device=HOST).expand(result.shape)
        if 0 < count <= MAX_CHOICES and is_worth_keeping(result):
            # Rows take turns, as those of assumed scores do.
            choices = (choices + torch.arange(result.numel(), device=HOST).view(result.shape)) % count
        set_tag(result, Tag(place, constant(choices, result, is_assumed=True)))
    return result
