"""The devices to compile for, as `--on` names them: `CHIP[:TOPOLOGY]` or `CARD[:COUNT]`."""

import math
import re
from dataclasses import dataclass, replace
from typing import ClassVar, TypeAlias

from jupyter_devtools.errors import InvalidArgumentError, UnsupportedTypeError, quoted
from jupyter_devtools.hardware.links import GPUS_PER_HOST
from jupyter_devtools.hardware.names import (
    MAX_GPUS,
    POSITIVE_NUMBER,
    find_gpu,
    find_tpu,
    parse_accelerator,
    parse_count,
    split_name_and_size,
)
from jupyter_devtools.hardware.share import DEFAULT_FRACTION, limit_bytes
from jupyter_devtools.hardware.table import CHIPS_PER_HOST, GPUS, TPUS, Gpu, Platform

# Google Cloud names a slice by its size, as in `v5litepod-8`.
_CLOUD_NAME = re.compile(r"(.*\d.*)-\d+")
_MAX_NAME_LENGTH = 100


@dataclass(frozen=True)
class TpuTarget:
    """A TPU generation, and the slice of it."""

    platform: ClassVar[Platform] = "tpu"

    chip: str
    # Chips along each axis. Without one, the program's own size decides.
    topology: tuple[int, ...] | None = None

    def __str__(self) -> str:
        return f"{self.chip}:{_format_topology(self.topology)}" if self.topology else self.chip

    @property
    def device_count(self) -> int:
        """The devices of the slice, or without one, those of a single chip."""
        return math.prod(self.topology or ()) * TPUS[self.chip].devices_per_chip

    @property
    def is_sized(self) -> bool:
        """Whether it says how many devices there are."""
        return self.topology is not None

    def sized_for(self, device_count: int) -> "TpuTarget":
        """Return the target for a program that is sharded over this many devices, or raise if it has too few."""
        if device_count <= self.device_count:
            return self
        tpu = TPUS[self.chip]
        chips = _divide_rounding_up(device_count, tpu.devices_per_chip)
        if chips > tpu.pod_chips:
            raise InvalidArgumentError(
                f"The program is sharded over {device_count:,} devices, and a whole {self.chip} pod has "
                f"{tpu.pod_chips * tpu.devices_per_chip:,}. Use a smaller mesh."
            )
        enough = replace(self, topology=_squarest_slice(chips, tpu.axes))
        if self.topology is None:
            return enough
        raise InvalidArgumentError(
            f"The program is sharded over {device_count:,} devices, but {self} has {self.device_count:,}. "
            f"Use {enough}, or a smaller mesh."
        )

    def for_compiler(self) -> tuple[str, dict[str, object]]:
        """Return the name and the settings that `get_topology_desc` takes."""
        tpu = TPUS[self.chip]
        topology = self.topology or (1,) * tpu.axes
        # A host's share has to divide the slice along each of three axes, also where the slice has only two.
        chips_per_host = tuple(map(math.gcd, CHIPS_PER_HOST, (*topology, 1)))
        settings: dict[str, object] = {"chips_per_host_bounds": chips_per_host}
        if tpu.needs_megacore:
            settings["chip_config_name"] = "megacore"
        return f"{tpu.compiler_name}:{_format_topology(topology)}", settings


@dataclass(frozen=True)
class GpuTarget:
    """A kind of card, how many of it, and the share of each that JAX takes."""

    platform: ClassVar[Platform] = "gpu"

    card: str
    # Without one, the program's own size decides.
    count: int | None = None
    fraction: float = DEFAULT_FRACTION

    def __str__(self) -> str:
        return f"{self.card}:{self.count}" if self.count else self.card

    @property
    def device_count(self) -> int:
        """The number of cards, which is 1 if none was named."""
        return self.count or 1

    @property
    def is_sized(self) -> bool:
        """Whether it says how many devices there are."""
        return self.count is not None

    @property
    def limit_bytes(self) -> int:
        """What JAX's arrays may take of one card."""
        return limit_bytes(GPUS[self.card].capacity_bytes, self.fraction)

    def sized_for(self, device_count: int) -> "GpuTarget":
        """Return the target for a program that is sharded over this many devices, or raise if it has too few."""
        if device_count <= self.device_count:
            return self
        if device_count > MAX_GPUS:
            raise InvalidArgumentError(
                f"The program is sharded over {device_count:,} devices, and the limit is {MAX_GPUS:,}."
            )
        enough = replace(self, count=device_count)
        if self.count is None:
            return enough
        raise InvalidArgumentError(
            f"The program is sharded over {device_count:,} devices, but {self} has {self.count:,}. "
            f"Use {enough}, or a smaller mesh."
        )

    def hosts(self) -> tuple[int, int]:
        """Return the number of hosts, and of cards in each."""
        return _divide_rounding_up(self.device_count, GPUS_PER_HOST), min(self.device_count, GPUS_PER_HOST)


Target: TypeAlias = TpuTarget | GpuTarget


def parse_target(text: str) -> Target:
    """Read a target such as "h100", "h100:8" or "v5e:2x2"."""
    if not isinstance(text, str):
        raise UnsupportedTypeError(
            f'A target is a string, such as "h100" or "v5e:2x2", not a {type(text).__name__}.'
        )
    # The name of a card may have a colon of its own, as A100:80GB has.
    if gpu := find_gpu(text):
        return GpuTarget(gpu.name)
    name, size = split_name_and_size(text.strip())
    _refuse_cloud_name(name)
    device = parse_accelerator(name)
    if isinstance(device, Gpu):
        return GpuTarget(device.name, parse_count(device.name, size or ""))
    if size is None:
        return TpuTarget(device.name)
    return TpuTarget(device.name, _parse_topology(device.name, size))


def _refuse_cloud_name(name: str) -> None:
    cloud_name = _CLOUD_NAME.fullmatch(name[:_MAX_NAME_LENGTH])
    if cloud_name is None:
        return
    if tpu := find_tpu(cloud_name[1]):
        raise InvalidArgumentError(
            f"{quoted(name)} does not say how the chips are arranged. Write "
            f"{tpu.name}:{_example_topology(tpu.name)} or the like, or just {tpu.name} for as many as the program is "
            "sharded over."
        )


def _parse_topology(chip: str, text: str) -> tuple[int, ...]:
    tpu = TPUS[chip]
    sizes = [size.strip() for size in re.split("[xX×]", text)]
    if len(sizes) != tpu.axes or not all(POSITIVE_NUMBER.fullmatch(size) for size in sizes):
        raise InvalidArgumentError(
            f"{quoted(text)} is not a topology of {chip}. Give the chips along each of {tpu.axes} axes, "
            f"as in {chip}:{_example_topology(chip)}."
        )
    topology = tuple(map(int, sizes))
    if math.prod(topology) > tpu.pod_chips:
        raise InvalidArgumentError(
            f"{chip}:{_format_topology(topology)} has {math.prod(topology):,} chips, and a whole {chip} pod has "
            f"{tpu.pod_chips:,}. Use a smaller topology."
        )
    return topology


def _squarest_slice(chips: int, axes: int) -> tuple[int, ...]:
    """Return the smallest slice with sides that are powers of two and at least this many chips."""
    doublings = (chips - 1).bit_length()
    # The doublings are dealt out to the axes in turn.
    sides = sorted(2 ** ((doublings + axis) // axes) for axis in range(axes))
    # A host's chips lie along the first two axes, so the sides of 1 go last.
    return tuple(sorted(sides, key=lambda side: side == 1))


def _divide_rounding_up(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


def _example_topology(chip: str) -> str:
    return _format_topology(CHIPS_PER_HOST[: TPUS[chip].axes])


def _format_topology(topology: tuple[int, ...]) -> str:
    return "x".join(map(str, topology))
