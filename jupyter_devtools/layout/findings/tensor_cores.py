"""Findings for an array whose sizes or strides keep a matmul from a GPU's fast kernels.

The advice is in words, since a new size needs a change wherever the array is used.
"""

from collections.abc import Iterator

from jupyter_devtools.display.finding import Finding
from jupyter_devtools.display.units import percent
from jupyter_devtools.layout.arithmetic import ceil_div, round_up
from jupyter_devtools.layout.model import Layout, gpu_findings_of
from jupyter_devtools.layout.strided import StridedLayout
from jupyter_devtools.layout.tensor_cores import MatrixAxis, TensorCoreFit

# The matmul then gets a copy in 16 bits, of which 16 bytes hold this many.
_MULTIPLE_UNDER_AUTOCAST = 8


@gpu_findings_of.register
def _tensor_core_findings(layout: Layout) -> Iterator[Finding]:
    fit = layout.tensor_cores
    if fit is None or fit.multiple is None or not fit.axes:
        return
    for axis in fit.axes:
        # A short dimension, such as a head's ten classes, takes too little time to be worth a change.
        if not axis.fits and axis.size > (fit.best_multiple or 0):
            yield _missed_tiles(layout, fit, axis)
    shard = layout.shard
    if fit.fits and isinstance(shard, StridedLayout):
        yield from _unaligned_view(shard, fit.multiple)


def _missed_tiles(layout: Layout, fit: TensorCoreFit, axis: MatrixAxis) -> Finding:
    whole_size = layout.shape[axis.dim]
    shard_count = ceil_div(whole_size, axis.size)
    where = " in each shard" if shard_count > 1 else ""
    next_size = axis.next_size * shard_count
    advice = f"Pad it to {next_size:,} ({percent(next_size - whole_size, whole_size)} more)"
    if axis.best_size != axis.next_size:
        advice += f", or to {axis.best_size * shard_count:,} for a multiple of {fit.best_multiple}{where}"
    size_in_halves = round_up(axis.size, _MULTIPLE_UNDER_AUTOCAST)
    if layout.dtype == "f32" and size_in_halves != axis.next_size:
        advice += f". Under autocast it takes at least {size_in_halves * shard_count:,}"
    advice += ". Mask what you add, such as the logits of unused tokens."
    problem = (
        f"Dim {axis.dim} is {axis.size:,}{where}, which is no multiple of {fit.multiple}, so a matmul with this "
        f"array can miss the {fit.gpu}'s fast kernels."
    )
    return Finding("tensor-core-size", f"{problem} {advice}", advice=advice)


def _unaligned_view(layout: StridedLayout, multiple: int) -> Iterator[Finding]:
    """Notice a slice of whole tiles whose rows do not start on 16 bytes, since it keeps its parent's strides."""
    steps = [layout.strides[axis] for axis in layout.varying_axes if layout.strides[axis] != 1]
    if any(elements % multiple for elements in (layout.storage_offset, *steps)):
        yield Finding(
            "tensor-core-alignment",
            f"The sizes fit, but this view's start or strides are no multiples of {multiple} elements, so a matmul "
            "with it can miss the fast kernels. A dense copy is aligned.",
        )
