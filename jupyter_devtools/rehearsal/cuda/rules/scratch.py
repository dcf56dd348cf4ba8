"""What CUDA's kernels allocate inside themselves, where no dispatch mode sees it: copies, and then workspaces."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from math import gcd, prod

import torch
from torch import Tensor

from jupyter_devtools.frameworks.torch.operator_info import tensors_in
from jupyter_devtools.hardware.table import Gpu
from jupyter_devtools.rehearsal.cuda.frameworks.aten import is_channels_last
from jupyter_devtools.rehearsal.cuda.rules.layouts import memory_format_for
from jupyter_devtools.rehearsal.cuda.rules.registry import OperatorArgs, Scratch, declare, declares
from jupyter_devtools.rehearsal.cuda.sizes import (
    AMPERE,
    FLOAT_BYTES,
    INDEX_BYTES,
    divide_up,
    generation_of,
    resident_threads,
)

_HALVES = (torch.float16, torch.bfloat16)
_COPY = "copy inside the kernel"
# Fewer channels than this cannot fill a tensor core.
_LEAST_TENSOR_CORE_CHANNELS = 8
# The constants of ATen/native/cuda/Reduce.cuh.
_THREADS_PER_BLOCK = 512
_WARP = 32
_LEAST_TERMS_PER_THREAD = 16
_MOST_TERMS_PER_THREAD = 256


def _not_in_format(tensors: Iterable[Tensor], channels_last: bool) -> list[Tensor]:
    others = []
    for tensor in tensors:
        if not tensor.is_contiguous(memory_format=memory_format_for(tensor, channels_last)):
            others.append(tensor)
    return others


def _needs_one_format(
    *positions: int, decided_by: tuple[int, ...] = ()
) -> Callable[[OperatorArgs], list[Tensor]]:
    """Make the rule of a kernel that copies the arguments at some positions, unless they are in its format.

    That is channels_last if an argument at one of the positions `decided_by` is, and otherwise contiguous.
    """

    def copies(args: OperatorArgs) -> list[Tensor]:
        channels_last = is_channels_last(*(args[position] for position in decided_by))
        return _not_in_format([args[position] for position in positions], channels_last)

    return copies


declare(
    "aten._softmax",
    "aten._log_softmax",
    "aten.native_layer_norm",
    "aten.nll_loss_forward",
    "aten.nll_loss2d_forward",
    "aten.embedding_dense_backward",
    "aten.cumsum",
    "aten.topk",
    "aten.kthvalue",
    "aten.median",
    "aten.nanmedian",
    "aten._unique2",
    "aten._embedding_bag_backward",
    "aten.upsample_bicubic2d_backward",
    "aten.upsample_nearest3d_backward",
    "aten.upsample_trilinear3d_backward",
    copies=_needs_one_format(0),
)
declare("aten._softmax_backward_data", copies=_needs_one_format(1))
declare("aten._log_softmax_backward_data", "aten.native_layer_norm_backward", copies=_needs_one_format(0, 1))
declare(
    "aten.native_batch_norm",
    "aten.max_pool2d_with_indices",
    "aten.avg_pool2d",
    "aten.max_pool3d_with_indices",
    "aten.upsample_nearest2d_backward",
    "aten.upsample_bilinear2d_backward",
    copies=_needs_one_format(0, decided_by=(0,)),
)
# A backward kernel gets the gradient first, and then the forward kernel's arguments.
declare(
    "aten.native_batch_norm_backward",
    "aten.max_pool2d_with_indices_backward",
    "aten.max_pool3d_with_indices_backward",
    "aten.avg_pool2d_backward",
    copies=_needs_one_format(0, 1, decided_by=(1,)),
)
declare("aten.convolution", copies=_needs_one_format(0, 1, decided_by=(0, 1)))
declare("aten.convolution_backward", copies=_needs_one_format(0, 1, 2, decided_by=(1, 2)))

declare("aten.mm", "aten.addmm", "aten.addmm_", "aten.bmm", "aten.baddbmm", "aten.baddbmm_", uses_cublas=True)
declare("aten.mv", "aten.addmv", "aten.dot", uses_cublas=True)


@declares("copies", "aten.mm", "aten.addmm", "aten.bmm", "aten.baddbmm")
def _unsuitable_factors(args: OperatorArgs) -> list[Tensor]:
    factors = tensors_in(args)[-2:]
    return [factor for factor in factors if not _suits_cublas(factor)]


def _suits_cublas(matrix: Tensor) -> bool:
    """Tell whether a matrix is made of dense rows or of dense columns, which do not overlap."""
    rows, columns = matrix.shape[-2:]
    row_stride, column_stride = matrix.stride()[-2:]
    is_by_rows = (column_stride == 1 or columns == 1) and (row_stride >= columns or rows == 1)
    is_by_columns = row_stride == 1 and (column_stride >= rows or columns == 1)
    return is_by_rows or is_by_columns


@declares("workspace", "aten._softmax_backward_data")
def _softmax_backward(gpu: Gpu, args: OperatorArgs, result: Tensor) -> Iterator[Scratch]:
    """The kernel first multiplies the gradient by the output."""
    yield Scratch(args[0].nbytes, "product inside the kernel")


@declares("workspace", "aten._safe_softmax")
def _safe_softmax(gpu: Gpu, args: OperatorArgs, result: Tensor) -> Iterator[Scratch]:
    """It marks the scores that are minus infinity, with a byte for each."""
    yield Scratch(args[0].numel(), "mask inside the kernel")


@declares("workspace", "aten.logsumexp")
def _logsumexp(gpu: Gpu, args: OperatorArgs, result: Tensor) -> Iterator[Scratch]:
    """It subtracts the maximum from a copy of its input."""
    yield Scratch(args[0].nbytes, _COPY)


@declares("workspace", "aten.binary_cross_entropy_with_logits")
def _binary_cross_entropy(gpu: Gpu, args: OperatorArgs, result: Tensor) -> list[Scratch]:
    """It is written in other operators, and holds two tensors the size of the logits until it has reduced them."""
    logits = args[0]
    return 2 * [Scratch(logits.nbytes, "terms of the loss")]


@declares("workspace", "aten.convolution")
def _convolution(gpu: Gpu, args: OperatorArgs, output: Tensor) -> Iterator[Scratch]:
    data, weight, *_, is_transposed, _, groups = args
    if not torch.backends.cudnn.enabled:
        return _unfolded_sample(data, weight, output, is_transposed, groups)
    return _cudnn_workspace(gpu, data, weight, output, groups)


@declares("workspace", "aten.convolution_backward")
def _convolution_backward(gpu: Gpu, args: OperatorArgs, results: tuple[Tensor, ...]) -> Iterator[Scratch]:
    output_gradient, data, weight, *_, is_transposed, _, groups, _ = args
    if not torch.backends.cudnn.enabled:
        return _unfolded_sample(data, weight, output_gradient, is_transposed, groups)
    return _cudnn_workspace(gpu, data, weight, output_gradient, groups)


def _unfolded_sample(
    data: Tensor, weight: Tensor, output: Tensor, is_transposed: bool, groups: int
) -> Iterator[Scratch]:
    """Without cuDNN, cuda/ConvolutionMM2d.cu and its kin copy out the windows of one sample at a time."""
    is_depthwise = 1 < groups == data.size(1) and not is_transposed
    if not is_depthwise and prod(weight.shape[2:]) > 1:
        windows = prod((data if is_transposed else output).shape[2:])
        yield Scratch(windows * prod(weight.shape[1:]) * data.element_size(), "windows of the convolution")


def _cudnn_workspace(
    gpu: Gpu, data: Tensor, weight: Tensor, output: Tensor, groups: int
) -> Iterator[Scratch]:
    """Estimate it: tensor cores need channels last, so cuDNN transposes all three tensors into its workspace."""
    if not _runs_on_tensor_cores(gpu, data.dtype):
        return
    if groups != 1 or min(weight.shape[:2]) < _LEAST_TENSOR_CORE_CHANNELS:
        return
    # A 1×1 convolution is a product of matrices in either format.
    if prod(weight.shape[2:]) > 1 and not is_channels_last(data, weight):
        nbytes = data.nbytes + weight.nbytes + output.nbytes
        yield Scratch(nbytes, "cuDNN workspace (estimated)", is_optional=True)


def _runs_on_tensor_cores(gpu: Gpu, dtype: torch.dtype) -> bool:
    if dtype is torch.float32:
        allows_tf32 = torch.backends.cudnn.conv.fp32_precision != "ieee"  # type: ignore[attr-defined]
        return generation_of(gpu) >= AMPERE and allows_tf32
    return dtype in _HALVES


@declares("workspace", "aten.sum", "aten.mean", "aten.linalg_vector_norm")
def _reduction(gpu: Gpu, args: OperatorArgs, result: Tensor) -> Iterator[Scratch]:
    data = args[0]
    # Only halves are converted as they are read.
    is_converted_as_read = data.dtype in _HALVES and result.dtype is torch.float32
    if data.dtype != result.dtype and not is_converted_as_read:
        yield Scratch(data.numel() * result.element_size(), _COPY)
    if result.numel() < 2 or data.dim() < 2:
        return
    keeps_dense_axis = data.stride(-1) == 1 and result.shape[-1] == data.shape[-1]
    if keeps_dense_axis:
        yield from _partial_sums(gpu, data, result.numel())


def _partial_sums(gpu: Gpu, data: Tensor, outputs: int) -> Iterator[Scratch]:
    """Follow setReduceConfig in ATen/native/cuda/Reduce.cuh, where several blocks share a sum down a column."""
    terms_per_output = data.numel() // outputs
    # A thread works on 4, 2 or 1 outputs at once. A block is `width` outputs by `height` terms, in threads.
    vector = gcd(data.shape[-1], 4)
    threads = _THREADS_PER_BLOCK // vector
    widest = min(_power_of_two_below(outputs // vector), threads)
    height = min(_power_of_two_below(terms_per_output), threads // min(widest, _WARP))
    width = min(widest, threads // height)

    terms_per_thread = divide_up(terms_per_output, height)
    blocks = divide_up(outputs, vector * width)
    blocks_to_fill_card = resident_threads(gpu) // (width * height)
    if terms_per_thread < _MOST_TERMS_PER_THREAD or blocks > blocks_to_fill_card:
        return
    # As many blocks share each output as fill the card, within the bounds on the terms of a thread.
    sharing = min(
        divide_up(blocks_to_fill_card, blocks), divide_up(terms_per_thread, _LEAST_TERMS_PER_THREAD)
    )
    sharing = max(sharing, divide_up(terms_per_thread, _MOST_TERMS_PER_THREAD))
    if sharing > 1:
        yield Scratch(FLOAT_BYTES * outputs * sharing * width * vector, "partial sums of the reduction")


def _power_of_two_below(number: int) -> int:
    """Return the largest power of two that is no more than a number, and 1 for 0."""
    return 1 << max(number.bit_length() - 1, 0)


@declares("workspace", "aten.cumsum", "aten.cumprod")
def _scan(gpu: Gpu, args: OperatorArgs, result: Tensor) -> Iterator[Scratch]:
    """ATen/native/ReduceOps.cpp: the input is converted first, as a mask is to int64."""
    if args[0].dtype != result.dtype:
        yield Scratch(result.nbytes, _COPY)


@declares("workspace", "aten.count_nonzero")
def _count_nonzero(gpu: Gpu, args: OperatorArgs, result: Tensor) -> Iterator[Scratch]:
    """ATen/native/TensorAdvancedIndexing.cpp: on CUDA it is the sum of a mask, which converts that to int64."""
    count = args[0].numel()
    yield from (Scratch(count, "mask inside the kernel"), Scratch(count * INDEX_BYTES, _COPY))


@declares("workspace", "aten.multinomial")
def _multinomial(gpu: Gpu, args: OperatorArgs, result: Tensor) -> list[Scratch]:
    """ATen/native/Distributions.cpp divides the weights by noise.

    For several samples with replacement, cuda/MultinomialKernel.cu has a copy, the shares and their running sum.
    """
    weights, samples, has_replacement, _ = args
    return (3 if has_replacement and samples > 1 else 1) * [Scratch(weights.nbytes, _COPY)]


@declares("copies", "aten._fft_c2r", "aten._linalg_svd")
def _overwritten_input(args: OperatorArgs) -> list[Tensor]:
    """cuFFT and cuSOLVER overwrite these (cuda/SpectralOps.cpp and cuda/linalg/BatchLinearAlgebraLib.cpp)."""
    return [args[0]]


@declares("workspace", "aten._linalg_svd")
def _svd(gpu: Gpu, args: OperatorArgs, results: tuple[Tensor, ...]) -> Iterator[Scratch]:
    """cuda/linalg/BatchLinearAlgebraLib.cpp: `gesvdj` needs room for one matrix's vectors, even if none are wanted."""
    matrix, _, makes_vectors, *_ = args
    if not makes_vectors:
        lengths = matrix.shape[-2:]
        for length in lengths:
            yield Scratch(length * min(lengths) * matrix.element_size(), _COPY)


@declares("workspace", "aten._linalg_eigh")
def _eigh(gpu: Gpu, args: OperatorArgs, results: tuple[Tensor, ...]) -> Iterator[Scratch]:
    """ATen/native/BatchLinearAlgebra.cpp: it works in the vectors, or in a copy if there are none."""
    matrix, _, makes_vectors = args
    if not makes_vectors:
        yield Scratch(matrix.nbytes, _COPY)


@declares("copies", "aten._fft_r2c", "aten._fft_c2c")
def _signals_in_one_batch(args: OperatorArgs) -> list[Tensor]:
    """ATen/native/cuda/SpectralOps.cpp: the other axes are made one, which copies unless they lie side by side."""
    data, axes, *_ = args
    others = [axis for axis in range(data.dim()) if axis not in axes and data.size(axis) > 1]
    others.sort(key=data.stride)
    for inner, outer in pairwise(others):
        if data.stride(outer) != data.stride(inner) * data.size(inner):
            return [data]
    return []
