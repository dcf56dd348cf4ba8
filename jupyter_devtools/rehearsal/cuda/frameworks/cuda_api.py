"""Answer `torch.cuda` for a card that is not there."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch
import torch.cuda.nccl

from jupyter_devtools.frameworks.patching import Function, replaced
from jupyter_devtools.frameworks.torch.reading import unobserved
from jupyter_devtools.hardware.links import GPUS_PER_HOST
from jupyter_devtools.hardware.table import Gpu
from jupyter_devtools.rehearsal.cuda.frameworks.memory_api import memory_answers
from jupyter_devtools.rehearsal.cuda.frameworks.places import (
    DEVICES,
    GPU,
    HOST,
)
from jupyter_devtools.rehearsal.cuda.frameworks.torch_patches import patches_outside_cuda
from jupyter_devtools.rehearsal.cuda.notes import (
    StreamRecorded,
)
from jupyter_devtools.rehearsal.cuda.sizes import AMPERE, generation_of
from jupyter_devtools.rehearsal.cuda.slot import CardSlot
from jupyter_devtools.rehearsal.cuda.stand_ins import AnyGenerator, cuda_tensor_class
from jupyter_devtools.rehearsal.cuda.streams import STREAM_ANSWERS, IdleEvent, IdleStream
from jupyter_devtools.rehearsal.ranks.launch import local_card_count
from jupyter_devtools.source.call_sites import frame_at

# For the name of a function or class, what takes its place in each of these modules that has it.
_Answers: TypeAlias = dict[str, object]
_ANSWERED_MODULES = (
    torch.cuda,
    torch.cuda.memory,
    torch.cuda.random,
    torch.accelerator,
    torch.accelerator.memory,
)

_DO_NOTHING = (
    "init",
    "_lazy_init",
    "_lazy_call",
    "set_device",
    "set_device_index",
    "synchronize",
    "ipc_collect",
    "set_rng_state",
    "set_rng_state_all",
    "reset_accumulated_memory_stats",
    "_record_memory_history",
    "_dump_snapshot",
)
# What NVML would tell of a card that stands idle.
_IDLE_READINGS = ("utilization", "memory_usage", "temperature", "power_draw")
# Code logs it, or asks whether it has bfloat16, which came in 2.10.
_NCCL_VERSION = (2, 27, 5)
_ELEMENT_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")


def cuda_patches(slot: CardSlot) -> Iterator[AbstractContextManager[None]]:
    answers = _device_answers(slot) | memory_answers(slot) | STREAM_ANSWERS | _random_answers()
    for module in _ANSWERED_MODULES:
        for name, answer in answers.items():
            if hasattr(module, name):
                yield replaced(module, name, answer)
    for name in ("range_push", "range_pop", "mark"):
        yield replaced(torch.cuda.nvtx, name, _returning(0))
    yield replaced(torch.cuda.nccl, "version", _returning(_NCCL_VERSION))
    yield replaced(torch, "Stream", IdleStream)
    yield replaced(torch, "Event", IdleEvent)
    # torch's parser takes no stream but its own, so a function mode would come too late.
    yield replaced(torch.Tensor, "record_stream", lambda tensor, stream: slot.note(StreamRecorded()))
    yield replaced(torch, "Generator", AnyGenerator)
    for element_type in _ELEMENT_TYPES:
        yield replaced(torch.cuda, f"{element_type}Tensor", cuda_tensor_class(f"{element_type}Tensor"))
    yield from patches_outside_cuda(slot)


def _returning(value: object) -> Function:
    return lambda *args, **kwargs: value


def _device_answers(slot: CardSlot) -> _Answers:
    def counted(answer: Callable[[], object]) -> Function:
        def ask(*args: object, **kwargs: object) -> object:
            if not frame_at(1).f_globals.get("__name__", "").startswith("torch."):
                slot.question_count += 1
            return answer()

        return ask

    return dict.fromkeys(_DO_NOTHING, _returning(None)) | {
        "is_available": counted(lambda: True),
        "device_count": counted(local_card_count),
        "current_device": lambda: DEVICES[GPU].index,
        "current_device_index": lambda: DEVICES[GPU].index,
        "current_accelerator": counted(lambda: torch.device(GPU)),
        **dict.fromkeys(("device", "device_of", "device_index"), _DeviceChoice),
        "get_device_name": lambda device=None: slot.ask(lambda gpu: gpu.title),
        "get_device_capability": lambda device=None: slot.ask(lambda gpu: gpu.compute_capability),
        "get_device_properties": lambda device=None: _Properties(slot),
        "is_bf16_supported": lambda including_emulation=True: (
            including_emulation or slot.ask(lambda gpu: generation_of(gpu) >= AMPERE)
        ),
        "is_tf32_supported": lambda: slot.ask(lambda gpu: generation_of(gpu) >= AMPERE),
        "clock_rate": lambda device=None: slot.ask(lambda gpu: gpu.clock_mhz),
        **dict.fromkeys(_IDLE_READINGS, _returning(0)),
    }


class _DeviceChoice(nullcontext[None]):
    """A block that selects a card. There is only this process's own."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()


def _random_answers() -> _Answers:
    generator: Any = AnyGenerator(GPU)  # type: ignore[call-arg]

    def set_seed(seed: int) -> None:
        generator.manual_seed(int(seed))

    def state(device: object = None) -> torch.Tensor:
        """As on CUDA, it is a seed and an offset. DTensor reads both."""
        with unobserved():
            return torch.tensor([generator.initial_seed() % 2**63, 0], device=HOST).view(torch.uint8)

    return {
        "default_generators": (generator,) * GPUS_PER_HOST,
        "manual_seed": set_seed,
        "manual_seed_all": set_seed,
        "initial_seed": generator.initial_seed,
        "get_rng_state": state,
        "get_rng_state_all": lambda: [state() for _ in range(local_card_count())],
    }


class _Properties:
    """Each is asked only once it is read, since cards that differ in the others may still be twins."""

    def __init__(self, slot: CardSlot) -> None:
        self._slot = slot

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._slot.ask(lambda gpu: getattr(_properties_of(gpu), name))

    def __repr__(self) -> str:
        return repr(self._slot.ask(_properties_of))


@cache
def _properties_of(gpu: Gpu) -> SimpleNamespace:
    major, minor = gpu.compute_capability
    return SimpleNamespace(
        name=gpu.title,
        major=major,
        minor=minor,
        total_memory=gpu.capacity_bytes,
        warp_size=32,
        L2_cache_size=gpu.l2_bytes,
        clock_rate=1000 * gpu.clock_mhz,
        # Libraries only ever multiply these two, to get the bandwidth.
        memory_bus_width=4000,
        memory_clock_rate=1000 * gpu.bandwidth_gb_per_s,
        multi_processor_count=gpu.multiprocessors,
        max_threads_per_multi_processor=gpu.multiprocessor.threads,
        shared_memory_per_multiprocessor=gpu.multiprocessor.shared_bytes,
        # These three are the same on every card of the table.
        shared_memory_per_block=48 * 1024,
        regs_per_multiprocessor=64 * 1024,
        max_threads_per_block=1024,
        is_integrated=0,
        is_multi_gpu_board=0,
        uuid=uuid.uuid5(uuid.NAMESPACE_OID, gpu.name),
    )
