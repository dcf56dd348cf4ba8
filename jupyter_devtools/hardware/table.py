"""The table of accelerators. Every fact about a chip stands here, and nowhere else."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from jupyter_devtools.hardware.calibration import KERNEL_COSTS, SHARES, KernelCosts, Shares
from jupyter_devtools.hardware.links import DGX_1, DGX_A100, DGX_B200, DGX_H100, ON_PCIE, Interconnect

Platform = Literal["cpu", "gpu", "tpu"]

MIB = 2**20
# The shape of a vector register, and so of a tile, on every TPU in the table.
SUBLANES = 8
LANES = 128
WORD_BITS = 32
# The TPU chips of one host, along each axis of a slice.
CHIPS_PER_HOST = (2, 2, 1)
TENSOR_CORE_LOAD_BYTES = 16
_FLOAT64_TENSOR_CORES = ((8, 0), (9, 0), (10, 0))


@dataclass(frozen=True, kw_only=True)
class Accelerator:
    """A kind of device that a program can be sized for."""

    # What `--on` takes.
    name: str
    # Other spellings, in lower case and without spaces.
    aliases: tuple[str, ...] = ()
    # The memory that one device offers to programs.
    capacity_bytes: int


@dataclass(frozen=True, kw_only=True)
class Tpu(Accelerator):
    """A TPU generation. Its capacity is what libtpu 0.0.42 allows a program."""

    generation: int
    # JAX's `device_kind`, and the name in a topology for the compiler.
    device_kind: str
    compiler_name: str
    # The axes of a slice, and the chips in the largest one.
    axes: int
    pod_chips: int
    cores_per_device: int = 1
    devices_per_chip: int = 1
    # The two cores of a chip are one device, as on Cloud TPU. The compiler's default would split them.
    needs_megacore: bool = False
    has_sparse_core: bool = False
    # The VMEM of one core, and what a kernel gets of it without `vmem_limit_bytes`.
    vmem_bytes: int
    default_vmem_limit_bytes: int


class Multiprocessor(NamedTuple):
    """What each multiprocessor of a compute capability has."""

    threads: int
    float_units: int
    shared_bytes: int


_MULTIPROCESSORS = {
    (7, 0): Multiprocessor(2048, 64, 96 * 1024),
    (7, 5): Multiprocessor(1024, 64, 64 * 1024),
    (8, 0): Multiprocessor(2048, 64, 164 * 1024),
    (8, 6): Multiprocessor(1536, 128, 100 * 1024),
    (8, 9): Multiprocessor(1536, 128, 100 * 1024),
    (9, 0): Multiprocessor(2048, 128, 228 * 1024),
    (10, 0): Multiprocessor(2048, 128, 228 * 1024),
    (12, 0): Multiprocessor(1536, 128, 100 * 1024),
}


class PeakRates(NamedTuple):
    """The most that a product of dense matrices can do, in 10¹² operations a second.

    float32 runs on the plain cores. The halves run on tensor cores and add up in float32, as torch has them do. None
    stands for a type that the tensor cores do not take.
    """

    float64: float
    float32: float
    tf32: float | None
    float16: float
    bfloat16: float | None
    int8: float | None


@dataclass(frozen=True, kw_only=True)
class Gpu(Accelerator):
    """An NVIDIA card. Its capacity is the total that CUDA reports, which includes the room for the context."""

    # As the driver names it.
    title: str
    # Where the capacity was read. It differs by up to about 1% between drivers.
    capacity_source: str
    compute_capability: tuple[int, int]
    multiprocessors: int
    # XLA weighs fusions by these three.
    clock_mhz: int
    bandwidth_gb_per_s: int
    l2_bytes: int
    peak_rates: PeakRates
    rates_source: str
    # The generation of its link to the host, which has 16 lanes.
    pcie_generation: int
    shares: Shares
    # The fields of `shares` that measured steps cover. The others are assumed.
    measured_shares: tuple[str, ...] = ()
    kernel_costs: KernelCosts = KERNEL_COSTS
    nvlink: Interconnect | None = None

    @property
    def links(self) -> Interconnect:
        return self.nvlink or ON_PCIE[self.pcie_generation]

    @property
    def multiprocessor(self) -> Multiprocessor:
        return _MULTIPROCESSORS[self.compute_capability]


_TPUS = (
    Tpu(
        name="v4",
        capacity_bytes=33_014_414_848,
        generation=4,
        device_kind="TPU v4",
        compiler_name="v4",
        axes=3,
        pod_chips=4096,
        cores_per_device=2,
        needs_megacore=True,
        vmem_bytes=16 * MIB,
        default_vmem_limit_bytes=16 * MIB,
    ),
    Tpu(
        name="v5e",
        aliases=("v5lite", "v5litepod"),
        capacity_bytes=16_909_336_064,
        generation=5,
        device_kind="TPU v5 lite",
        compiler_name="v5e",
        axes=2,
        pod_chips=256,
        vmem_bytes=128 * MIB,
        default_vmem_limit_bytes=16 * MIB,
    ),
    Tpu(
        name="v5p",
        aliases=("v5",),
        capacity_bytes=102_803_439_104,
        generation=5,
        device_kind="TPU v5",
        compiler_name="v5p",
        axes=3,
        pod_chips=8960,
        cores_per_device=2,
        has_sparse_core=True,
        vmem_bytes=64 * MIB,
        default_vmem_limit_bytes=16 * MIB,
    ),
    Tpu(
        name="v6e",
        aliases=("v6lite",),
        capacity_bytes=33_550_237_184,
        generation=6,
        device_kind="TPU v6 lite",
        compiler_name="v6e",
        axes=2,
        pod_chips=256,
        has_sparse_core=True,
        vmem_bytes=128 * MIB,
        default_vmem_limit_bytes=32 * MIB,
    ),
    Tpu(
        name="v7x",
        aliases=("7x",),
        capacity_bytes=101_732_842_496,
        generation=7,
        device_kind="TPU7x",
        compiler_name="tpu7x",
        axes=3,
        pod_chips=9216,
        devices_per_chip=2,
        has_sparse_core=True,
        vmem_bytes=64 * MIB,
        default_vmem_limit_bytes=32 * MIB,
    ),
)
TPUS = {tpu.name: tpu for tpu in _TPUS}


_DATA_SHEET = "NVIDIA's data sheet, as Lightning's throughput.py quotes it"
_IN_FLOAT32 = ("float32", "bandwidth")
_IN_HALVES = ("matmul", "convolution", "attention", "bandwidth")
_GPUS = (
    Gpu(
        name="t4",
        title="Tesla T4",
        capacity_bytes=15_637_086_208,
        capacity_source="torch in public logs from Colab and Kaggle, driver 580",
        compute_capability=(7, 5),
        multiprocessors=40,
        clock_mhz=1590,
        bandwidth_gb_per_s=320,
        l2_bytes=4 * MIB,
        peak_rates=PeakRates(0.25, 8.1, None, 65, None, 130),
        rates_source=_DATA_SHEET,
        pcie_generation=3,
        shares=SHARES["t4"],
        measured_shares=_IN_FLOAT32,
    ),
    Gpu(
        name="l4",
        title="NVIDIA L4",
        capacity_bytes=23_580_639_232,
        capacity_source="the sample of usage statistics in vLLM's docs",
        compute_capability=(8, 9),
        multiprocessors=58,
        clock_mhz=2040,
        bandwidth_gb_per_s=300,
        l2_bytes=48 * MIB,
        peak_rates=PeakRates(0.5, 30.3, 60, 121, 121, 242),
        rates_source=_DATA_SHEET,
        pcie_generation=4,
        shares=SHARES["l4"],
        measured_shares=_IN_FLOAT32,
    ),
    Gpu(
        name="l40s",
        title="NVIDIA L40S",
        capacity_bytes=47_665_709_056,
        capacity_source="torch in public logs, CUDA 12.4 and 12.8",
        compute_capability=(8, 9),
        multiprocessors=142,
        clock_mhz=2520,
        bandwidth_gb_per_s=864,
        l2_bytes=96 * MIB,
        peak_rates=PeakRates(1.4, 91.6, 183, 362, 362, 733),
        rates_source="the table in winston-zhang-orz/gpu-specs",
        pcie_generation=4,
        shares=SHARES["l40s"],
    ),
    Gpu(
        name="a10g",
        title="NVIDIA A10G",
        capacity_bytes=23_609_475_072,
        capacity_source="torch in public logs, driver 535",
        compute_capability=(8, 6),
        multiprocessors=80,
        clock_mhz=1695,
        bandwidth_gb_per_s=600,
        l2_bytes=6 * MIB,
        peak_rates=PeakRates(0.55, 35, 35, 70, 70, 140),
        rates_source="the A10G's data sheet, as public tables of cloud GPUs quote it",
        pcie_generation=4,
        shares=SHARES["a10g"],
    ),
    Gpu(
        name="v100",
        aliases=("v10016gb",),
        title="Tesla V100-SXM2-16GB",
        capacity_bytes=16_935_682_048,
        capacity_source="OpenXLA's target_config/specs/v100.txtpb",
        compute_capability=(7, 0),
        multiprocessors=80,
        clock_mhz=1530,
        bandwidth_gb_per_s=898,
        l2_bytes=6 * MIB,
        peak_rates=PeakRates(7.8, 15.7, None, 125, None, None),
        rates_source=_DATA_SHEET,
        pcie_generation=3,
        shares=SHARES["v100"],
        nvlink=DGX_1,
        measured_shares=_IN_FLOAT32,
    ),
    Gpu(
        name="a100-40gb",
        aliases=("a10040",),
        title="NVIDIA A100-SXM4-40GB",
        capacity_bytes=42_298_834_944,
        capacity_source="OpenXLA's target_config/specs/a100_sxm_40.txtpb",
        compute_capability=(8, 0),
        multiprocessors=108,
        clock_mhz=1410,
        bandwidth_gb_per_s=1555,
        l2_bytes=40 * MIB,
        peak_rates=PeakRates(19.5, 19.5, 156, 312, 312, 624),
        rates_source=_DATA_SHEET,
        pcie_generation=4,
        shares=SHARES["a100-40gb"],
        nvlink=DGX_A100,
    ),
    Gpu(
        name="a100-80gb",
        aliases=("a10080",),
        title="NVIDIA A100-SXM4-80GB",
        capacity_bytes=85_100_068_864,
        capacity_source="OpenXLA's target_config/specs/a100_sxm_80.txtpb",
        compute_capability=(8, 0),
        multiprocessors=108,
        clock_mhz=1410,
        bandwidth_gb_per_s=2039,
        l2_bytes=40 * MIB,
        peak_rates=PeakRates(19.5, 19.5, 156, 312, 312, 624),
        rates_source=_DATA_SHEET,
        pcie_generation=4,
        shares=SHARES["a100-80gb"],
        nvlink=DGX_A100,
    ),
    Gpu(
        name="h100",
        aliases=("h10080gb", "h100sxm"),
        title="NVIDIA H100 80GB HBM3",
        capacity_bytes=84_942_979_072,
        capacity_source="OpenXLA's target_config/specs/h100_sxm.txtpb",
        compute_capability=(9, 0),
        multiprocessors=132,
        clock_mhz=1980,
        bandwidth_gb_per_s=3352,
        l2_bytes=50 * MIB,
        peak_rates=PeakRates(67, 67, 495, 989, 989, 1979),
        rates_source=_DATA_SHEET,
        pcie_generation=5,
        shares=SHARES["h100"],
        nvlink=DGX_H100,
        measured_shares=("matmul", "attention", "float32_attention", *_IN_FLOAT32),
    ),
    Gpu(
        name="h200",
        aliases=("h200141gb",),
        title="NVIDIA H200",
        capacity_bytes=150_109_880_320,
        capacity_source="torch and cudaDeviceProp in public logs",
        compute_capability=(9, 0),
        multiprocessors=132,
        clock_mhz=1980,
        bandwidth_gb_per_s=4800,
        l2_bytes=60 * MIB,
        peak_rates=PeakRates(67, 67, 495, 989, 989, 1979),
        rates_source="the table in stas00/ml-engineering",
        pcie_generation=5,
        shares=SHARES["h200"],
        nvlink=DGX_H100,
    ),
    Gpu(
        name="b200",
        title="NVIDIA B200",
        capacity_bytes=191_502_876_672,
        capacity_source="OpenXLA's target_config/specs/b200.txtpb",
        compute_capability=(10, 0),
        multiprocessors=148,
        clock_mhz=1965,
        bandwidth_gb_per_s=7672,
        l2_bytes=132_644_864,
        peak_rates=PeakRates(37, 74.4, 1125, 2250, 2250, 4500),
        rates_source="the table in stas00/ml-engineering",
        pcie_generation=5,
        shares=SHARES["b200"],
        nvlink=DGX_B200,
    ),
    Gpu(
        name="rtx3090",
        aliases=("3090",),
        title="NVIDIA GeForce RTX 3090",
        capacity_bytes=25_438_126_080,
        capacity_source="torch in public logs, driver 535",
        compute_capability=(8, 6),
        multiprocessors=82,
        clock_mhz=1695,
        bandwidth_gb_per_s=936,
        l2_bytes=6 * MIB,
        peak_rates=PeakRates(0.56, 35.6, 35.6, 71.2, 71.2, 284),
        rates_source="Lightning's throughput.py, with the halves at twice TF32",
        pcie_generation=4,
        shares=SHARES["rtx3090"],
        measured_shares=_IN_HALVES,
    ),
    Gpu(
        name="rtx4090",
        aliases=("4090",),
        title="NVIDIA GeForce RTX 4090",
        capacity_bytes=25_386_352_640,
        capacity_source="torch in public logs",
        compute_capability=(8, 9),
        multiprocessors=128,
        clock_mhz=2520,
        bandwidth_gb_per_s=1008,
        l2_bytes=72 * MIB,
        peak_rates=PeakRates(1.29, 82.6, 82.6, 165.2, 165.2, 661),
        rates_source="waredb.com and hmc-tech.com",
        pcie_generation=4,
        shares=SHARES["rtx4090"],
        measured_shares=_IN_HALVES,
    ),
    Gpu(
        name="rtx5090",
        aliases=("5090",),
        title="NVIDIA GeForce RTX 5090",
        capacity_bytes=33_668_988_928,
        capacity_source="cudaDeviceProp and torch in public logs, driver 580",
        compute_capability=(12, 0),
        multiprocessors=170,
        clock_mhz=2407,
        bandwidth_gb_per_s=1792,
        l2_bytes=96 * MIB,
        peak_rates=PeakRates(1.64, 104.8, 104.8, 209.5, 209.5, 838),
        rates_source="the RTX 4090's, scaled by multiprocessors and clock",
        pcie_generation=5,
        shares=SHARES["rtx5090"],
        measured_shares=_IN_HALVES,
    ),
)
GPUS = {gpu.name: gpu for gpu in _GPUS}


def tensor_core_multiple(gpu: Gpu, itemsize: int) -> int | None:
    """Return what a matrix's rows should be a multiple of, in elements, or None if no tensor core takes that size.

    The fast kernels load 16 bytes at a time. For 4 bytes this is about TF32, which torch has to be allowed to use.
    """
    rates = gpu.peak_rates
    has_cores = {
        1: rates.int8,
        2: rates.float16,
        4: rates.tf32,
        8: gpu.compute_capability in _FLOAT64_TENSOR_CORES,
    }
    return TENSOR_CORE_LOAD_BYTES // itemsize if has_cores.get(itemsize) else None
