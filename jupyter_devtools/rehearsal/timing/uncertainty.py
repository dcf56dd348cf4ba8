"""How far off the time of some work may be, by whether measured steps cover its card, its type and its class."""

from jupyter_devtools.hardware.table import Gpu
from jupyter_devtools.rehearsal.timing.kernel_time import kernel_seconds, share_name
from jupyter_devtools.rehearsal.timing.kernels import CardKernel, Work
from jupyter_devtools.rehearsal.timing.phase_time import card_cost, host_seconds

# Nine measured steps in ten lie within this factor, with their model left out of the calibration.
MEASURED = 1.15
# The other factors are judgements. This is for bfloat16, whose peak and kernels are those of the measured float16.
_RELATED = 1.25
_UNMEASURED = 1.5
# For what depends on the host, and for operators whose work is only roughly known.
_ROUGH = 2.0

_MEASURED_TYPES = ("float16", "float32")
_UNMEASURED_OPERATORS = frozenset(
    {"convolution_backward", "native_traffic", "native_matmul", "recurrent_matmul", "_grouped_mm", "sort"}
)


def factor_of(work: Work, gpu: Gpu) -> float:
    if work.exchange is not None or work.python_seconds:
        return _ROUGH
    if not work.kernels:
        return MEASURED
    main = max(work.kernels, key=lambda kernel: kernel.times * sum(kernel_seconds(kernel, gpu)))
    if work.is_rough or main.kind == "transfer":
        return _ROUGH
    if work.operator in _UNMEASURED_OPERATORS or sum(card_cost(work, gpu)) < host_seconds(work, gpu):
        return _UNMEASURED
    return _factor_of_kernel(main, gpu)


def _factor_of_kernel(kernel: CardKernel, gpu: Gpu) -> float:
    share = share_name(kernel, gpu)
    if share not in gpu.measured_shares:
        return _UNMEASURED
    runs_as_float32 = share.startswith("float32") and kernel.dtype == "tf32"
    if share == "bandwidth" or kernel.dtype in _MEASURED_TYPES or runs_as_float32:
        return MEASURED
    return _RELATED if kernel.dtype == "bfloat16" and gpu.peak_rates.bfloat16 else _UNMEASURED
