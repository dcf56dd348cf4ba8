"""How near kernels come to the cards' peak rates. Unlike the table's facts, these figures are fitted or assumed."""

from typing import NamedTuple


class Shares(NamedTuple):
    """What each class of kernel reaches of a card's peak, in a long run of large problems.

    A GeForce card runs above its stated clock, so a share can exceed 1.
    """

    # Of the tensor cores' peak for the type.
    matmul: float
    convolution: float
    attention: float
    # Of the plain cores' peak, for products and convolutions in float32 or float64, and for attention in float32.
    float32: float
    float32_attention: float
    bandwidth: float


class KernelCosts(NamedTuple):
    """What limits kernels other than the peaks do. In cycles of one multiprocessor, it is the same for all cards."""

    # Cycles for an element whose address has to be worked out, and for one that is also read far from its neighbours.
    element: float
    scattered_element: float
    # Cycles for a row of a norm or a softmax, and for an element of a pooling window.
    row: float
    window_element: float
    # Cycles for a FLOP of a depthwise convolution.
    depthwise: float
    depthwise_channels_last: float
    # The cycles that a FLOP takes longer if the matrices can only be loaded one element at a time.
    narrow_loads: float
    # The time of a conversion to or from channels last, in plain copies.
    conversion: float
    # What Python and torch take to launch an operator.
    host_microseconds: float


# `python -m benchmarks.time_calibration` prints these two. docs/time-accuracy.md says which shares are fitted to
# measured steps and which are assumed.
KERNEL_COSTS = KernelCosts(
    element=0.657,
    scattered_element=1.9,
    row=116,
    window_element=0.461,
    depthwise=0.0817,
    depthwise_channels_last=0.02,
    narrow_loads=0.00176,
    conversion=0.987,
    host_microseconds=15,
)
SHARES = {
    "t4": Shares(0.420, 0.380, 0.200, 0.553, 0.250, 0.825),
    "l4": Shares(0.500, 0.450, 0.400, 0.335, 0.250, 0.777),
    "l40s": Shares(0.620, 0.550, 0.450, 0.500, 0.400, 0.800),
    "a10g": Shares(0.900, 0.850, 0.750, 0.650, 0.400, 0.820),
    "v100": Shares(0.720, 0.620, 0.250, 0.814, 0.400, 0.872),
    "a100-40gb": Shares(0.800, 0.700, 0.600, 0.900, 0.800, 0.880),
    "a100-80gb": Shares(0.800, 0.700, 0.600, 0.900, 0.800, 0.880),
    "h100": Shares(0.689, 0.549, 0.346, 0.752, 0.399, 0.816),
    "h200": Shares(0.689, 0.549, 0.346, 0.752, 0.399, 0.816),
    "b200": Shares(0.620, 0.450, 0.350, 0.850, 0.400, 0.880),
    "rtx3090": Shares(1.086, 0.917, 0.797, 0.650, 0.400, 0.957),
    "rtx4090": Shares(1.103, 0.932, 0.818, 0.650, 0.400, 0.976),
    "rtx5090": Shares(0.977, 0.913, 0.808, 0.650, 0.400, 0.843),
}
