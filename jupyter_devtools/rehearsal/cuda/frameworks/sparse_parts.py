"""Take a sparse tensor apart into its indices and values, and put one together from such parts."""

from collections.abc import Sequence

import torch
from torch import Tensor

from jupyter_devtools.frameworks.torch.reading import undispatched
from jupyter_devtools.frameworks.torch.storages import dense_parts

SPARSE_LAYOUTS = frozenset(
    {torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc}
)


def parts_of(tensor: Tensor) -> list[Tensor]:
    """List one or two tensors of indices, and then the values."""
    return [part for part, _ in dense_parts(tensor)]


def is_coalesced(tensor: Tensor) -> bool:
    with undispatched():
        return tensor.layout is not torch.sparse_coo or tensor.is_coalesced()


def assemble(
    layout: torch.layout, shape: Sequence[int], parts: Sequence[Tensor], *, coalesced: bool
) -> Tensor:
    """Make a sparse tensor of parts on meta, which it shares. Nothing is checked, since there are no numbers."""
    *indices, values = parts
    options = {"dtype": values.dtype, "layout": layout, "device": values.device}
    with undispatched():
        if layout is not torch.sparse_coo:
            compressed: Tensor = torch.ops.aten._sparse_compressed_tensor_unsafe(*parts, shape, **options)
            return compressed
        tensor: Tensor = torch.ops.aten._sparse_coo_tensor_with_dims_and_tensors(
            len(indices[0]), values.dim() - 1, shape, *parts, **options, is_coalesced=coalesced
        )
        return tensor
