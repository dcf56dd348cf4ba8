"""Operators on sparse tensors, whose meta kernels give empty or dense results. File names are in ATen/native/sparse.

Only the number of entries is followed. Where that rests on the indices, as after `coalesce`, it is the most possible.
"""

from collections.abc import Callable, Iterator
from functools import cache
from math import prod
from typing import TYPE_CHECKING, TypeAlias

import torch
from torch import Tensor

from jupyter_devtools.errors import UnavailableError
from jupyter_devtools.frameworks.torch.operator_info import OperatorInfo, tensors_in
from jupyter_devtools.hardware.table import Gpu
from jupyter_devtools.memory.profile.from_torch.tracker import DispatchedCall
from jupyter_devtools.rehearsal.cuda.arguments import map_tensors
from jupyter_devtools.rehearsal.cuda.frameworks.places import META, Tag, meta_like, set_tag, tag_of
from jupyter_devtools.rehearsal.cuda.frameworks.sparse_parts import (
    SPARSE_LAYOUTS,
    assemble,
    is_coalesced,
    parts_of,
)
from jupyter_devtools.rehearsal.cuda.rules.registry import (
    OperatorArgs,
    OperatorResult,
    OperatorRule,
    Scratch,
    declares,
    rule_for,
)
from jupyter_devtools.rehearsal.cuda.rules.values import positions_of_nonzero
from jupyter_devtools.rehearsal.cuda.sizes import INDEX_BYTES

if TYPE_CHECKING:
    from jupyter_devtools.rehearsal.cuda.operators.kernels import MetaKernels

# Is given the call, and its first sparse argument.
_SparseKernel: TypeAlias = Callable[[DispatchedCall, Tensor], Tensor]

_INT_BYTES = 4
_LAYOUT_OF_CONVERSION = {
    "_to_sparse": torch.sparse_coo,
    "_to_sparse_csr": torch.sparse_csr,
    "_to_sparse_csc": torch.sparse_csc,
}
# These only read or set what the tensor knows of itself.
_RUN_AS_THEY_ARE = frozenset(
    {"_nnz", "sparse_dim", "dense_dim", "_dimI", "_dimV", "is_coalesced", "_coalesced_"}
)
# Other views, such as `select` and `t`, copy a sparse tensor.
_VIEWS = frozenset({"_indices", "_values", "indices", "values", "detach", "alias", "lift_fresh"}) | {
    f"{axis}_indices" for axis in ("row", "col", "crow", "ccol")
}
_PRODUCTS = frozenset({"mm", "addmm", "_sparse_addmm", "mv", "addmv", "bmm"})
_KEEP_ENTRIES = frozenset(
    {"_to_copy", "clone", "_sparse_softmax", "_sparse_log_softmax", "_sparse_softmax_backward_data"}
)


def rule_for_call(call: DispatchedCall) -> OperatorRule:
    for tensor in call.inputs:
        if tensor.layout in SPARSE_LAYOUTS:
            return _sparse_rule_for(call.operator)
    return rule_for(call.operator)


@cache
def _sparse_rule_for(operator: OperatorInfo) -> OperatorRule:
    rule = rule_for(operator)
    name = operator.short_name
    if name in _RUN_AS_THEY_ARE:
        return OperatorRule(is_view=True)
    if rule.is_composite or rule.collective or name in _VIEWS:
        return rule
    workspaces = dict.fromkeys(_PRODUCTS, _product_workspace) | {"_coalesce": _coalesce_workspace}
    return OperatorRule(kernel=_run, kernel_writes=True, workspace=workspaces.get(name))


def _run(kernels: "MetaKernels", call: DispatchedCall, place: str) -> OperatorResult:
    __tracebackhide__ = True
    name = call.operator.short_name
    sparse = [tensor for tensor in call.inputs if tensor.layout in SPARSE_LAYOUTS]
    first = call.args[0]
    if call.operator.written:
        if name == "add_" and len(sparse) == 2 and first.is_meta:
            first.data = _tagged(_joined(call, first), place)
        elif tag := tag_of(tensors_in(first)[0]):
            tag.recipe = None
        return first if isinstance(first, Tensor) else None
    is_sum_with_dense = name in ("add", "sub") and len(sparse) == 1
    is_total = name == "sum" and len(call.args) == 1
    if is_sum_with_dense or is_total or name == "_to_dense" or (name in _PRODUCTS and len(sparse) == 1):
        return _tagged(_dense_result(call), place)
    return _tagged(_sparse_kernel_for(call.operator)(call, sparse[0]), place)


def _sparse_kernel_for(operator: OperatorInfo) -> _SparseKernel:
    __tracebackhide__ = True
    name = operator.short_name
    if name in _LAYOUT_OF_CONVERSION:
        return lambda call, tensor: _converted(call, _count_of(tensor))
    kernels: dict[str, _SparseKernel] = {
        "add": _joined,
        "sub": _joined,
        "t": _transposed,
        "transpose": _transposed,
        "_coalesce": lambda call, tensor: _coo(tensor.shape, _count_of(tensor), tensor),
        "_sparse_sum": _summed,
        "sum": _summed,
        "sparse_mask": lambda call, tensor: meta_like(call.args[1]),
    }
    if name in kernels:
        return kernels[name]
    if name in _KEEP_ENTRIES or "pointwise" in operator.tags or name.endswith("_like"):
        return _with_same_entries
    raise UnavailableError(
        f"A rehearsal cannot tell how many entries {name} gives for a sparse tensor. Make that result on the CPU in an "
        "earlier cell, or use dense tensors there."
    )


def _dense_result(call: DispatchedCall) -> Tensor:
    """It has the shape that it would have if all arguments were dense."""

    def as_dense(tensor: Tensor) -> Tensor:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=META)

    args, kwargs = map_tensors(as_dense, (call.args, call.kwargs))
    name = call.operator.short_name
    run = torch.addmm if name == "_sparse_addmm" else call.operator.run
    result: Tensor = args[0] if name == "_to_dense" else run(*args, **kwargs)
    return result


def _with_same_entries(call: DispatchedCall, tensor: Tensor) -> Tensor:
    *indices, values = parts_of(meta_like(tensor))
    values = values.to(call.kwargs.get("dtype") or values.dtype)
    return assemble(tensor.layout, tensor.shape, [*indices, values], coalesced=is_coalesced(tensor))


def _joined(call: DispatchedCall, tensor: Tensor) -> Tensor:
    """SparseCUDATensorMath.cu: a sum has the entries of both, one after the other."""
    count = sum(map(_count_of, call.args[:2]))
    if tensor.layout is torch.sparse_coo:
        return _coo(tensor.shape, count, tensor, coalesced=False)
    return _compressed(tensor.layout, tensor.shape, count, tensor.dtype)


def _transposed(call: DispatchedCall, tensor: Tensor) -> Tensor:
    """A compressed tensor gives a view. One with coordinates is copied, and those are then out of order."""
    if tensor.layout is not torch.sparse_coo:
        view: Tensor = call.operator.run(*call.args)
        return view
    shape = _dense_result(call).shape
    return _coo(shape, _count_of(tensor), tensor, coalesced=False)


def _summed(call: DispatchedCall, tensor: Tensor) -> Tensor:
    axes = [axis % tensor.dim() for axis in call.args[1] or range(tensor.dim())]
    shape = [length for axis, length in enumerate(tensor.shape) if axis not in axes]
    if not shape:
        return torch.empty((), dtype=tensor.dtype, device=META)
    return _scalar_coo(shape, min(_count_of(tensor), prod(shape)), tensor.dtype)


@declares("kernel", *(f"aten.{name}" for name in _LAYOUT_OF_CONVERSION))
def _from_dense(kernels: "MetaKernels", call: DispatchedCall, place: str) -> OperatorResult:
    return _tagged(_converted(call, len(positions_of_nonzero(kernels, call.args[0], place))), place)


def _converted(call: DispatchedCall, count: int) -> Tensor:
    tensor = call.args[0]
    layout = call.kwargs.get("layout") or _LAYOUT_OF_CONVERSION[call.operator.short_name]
    if layout is torch.sparse_coo:
        return _scalar_coo(tensor.shape, count, tensor.dtype)
    return _compressed(layout, tensor.shape, count, tensor.dtype)


@declares("kernel", "aten._sparse_coo_tensor_with_dims_and_tensors", "aten.sparse_compressed_tensor")
def _from_parts(kernels: "MetaKernels", call: DispatchedCall, place: str) -> OperatorResult:
    """The new tensor shares its parts. One with data cannot stand beside one without."""
    parts = [part if part.is_meta else meta_like(part) for part in call.inputs]
    [shape] = [argument for argument in call.args if isinstance(argument, list)]
    coalesced = bool(call.kwargs.get("is_coalesced"))
    return _tagged(assemble(call.kwargs["layout"], shape, parts, coalesced=coalesced), place)


def _count_of(tensor: Tensor) -> int:
    return parts_of(tensor)[-2].size(-1)


def _coo(shape: torch.Size, count: int, like: Tensor, *, coalesced: bool = True) -> Tensor:
    indices, values = parts_of(like)
    if coalesced:
        count = min(count, prod(shape[: len(indices)]))
    parts = [
        torch.empty(len(indices), count, dtype=torch.long, device=META),
        torch.empty(count, *values.shape[1:], dtype=values.dtype, device=META),
    ]
    return assemble(torch.sparse_coo, shape, parts, coalesced=coalesced)


def _scalar_coo(shape: list[int] | torch.Size, count: int, dtype: torch.dtype) -> Tensor:
    parts = [
        torch.empty(len(shape), count, dtype=torch.long, device=META),
        torch.empty(count, dtype=dtype, device=META),
    ]
    return assemble(torch.sparse_coo, shape, parts, coalesced=True)


def _compressed(layout: torch.layout, shape: torch.Size, count: int, dtype: torch.dtype) -> Tensor:
    lines = shape[-1] if layout is torch.sparse_csc else shape[-2]
    indices = [torch.empty(length, dtype=torch.long, device=META) for length in (lines + 1, count)]
    return assemble(layout, shape, [*indices, torch.empty(count, dtype=dtype, device=META)], coalesced=True)


def _tagged(tensor: Tensor, place: str) -> Tensor:
    set_tag(tensor, Tag(place))
    return tensor


def _coalesce_workspace(gpu: Gpu, args: OperatorArgs, result: Tensor) -> Iterator[Scratch]:
    """SparseCUDATensor.cu: the flat indices, their old order, and where each run of equal ones starts."""
    for _ in range(3):
        yield Scratch(_count_of(args[0]) * INDEX_BYTES, "workspace of the sort")


def _product_workspace(gpu: Gpu, args: OperatorArgs, result: Tensor) -> Iterator[Scratch]:
    """SparseCUDATensorMath.cu: coordinates are coalesced and compressed, and the result is made by columns."""
    for tensor in tensors_in(args):
        if tensor.layout is torch.sparse_coo:
            if not is_coalesced(tensor):
                yield from (Scratch(part.nbytes, "copy inside the kernel") for part in parts_of(tensor))
            yield Scratch((tensor.size(-2) + 1 + _count_of(tensor)) * _INT_BYTES, "copy inside the kernel")
            yield Scratch(result.nbytes, "copy inside the kernel")
