"""Answer the functions of `torch.cuda` that tell of memory, from the simulated allocator."""

from collections import defaultdict

from jupyter_devtools.frameworks.patching import Function
from jupyter_devtools.rehearsal.cuda.memory.allocator import CachedBlock
from jupyter_devtools.rehearsal.cuda.notes import (
    MemoryCapped,
)
from jupyter_devtools.rehearsal.cuda.slot import CardSlot


def memory_answers(slot: CardSlot) -> dict[str, object]:
    def statistics(device: object = None) -> dict[str, int]:
        return defaultdict(int, {} if slot.memory is None else slot.memory.statistics())

    def counter(name: str) -> Function:
        return lambda device=None: statistics()[name]

    def free_and_total(device: object = None) -> tuple[int, int]:
        total = slot.ask(lambda gpu: gpu.capacity_bytes)
        return total if slot.memory is None else slot.memory.free_bytes(), total

    def empty_cache() -> None:
        if slot.memory is not None:
            slot.memory.empty_cache()

    def reset_peaks(device: object = None) -> None:
        if slot.memory is not None:
            slot.memory.reset_peaks()

    def set_fraction(fraction: float, device: object = None) -> None:
        slot.memory_fraction = fraction
        slot.note(MemoryCapped(fraction * slot.ask(lambda gpu: gpu.capacity_bytes)))

    def used_bytes(device: object = None) -> int:
        free, total = free_and_total()
        return total - free

    def segments(*args: object, **kwargs: object) -> list[dict[str, object]]:
        if slot.memory is None:
            return []
        slot.memory.count_frees()
        return [_snapshot_of(blocks) for blocks in slot.memory.allocator.segments()]

    return {
        "memory_stats": statistics,
        "memory_summary": lambda *args, **kwargs: str(dict(statistics())),
        "memory_allocated": counter("allocated_bytes.all.current"),
        "max_memory_allocated": counter("allocated_bytes.all.peak"),
        "memory_reserved": counter("reserved_bytes.all.current"),
        "max_memory_reserved": counter("reserved_bytes.all.peak"),
        "mem_get_info": free_and_total,
        "get_memory_info": free_and_total,
        "device_memory_used": used_bytes,
        "memory_snapshot": segments,
        "_snapshot": lambda *args, **kwargs: {"segments": segments(), "device_traces": [[]]},
        "get_allocator_backend": lambda: "native",
        "get_per_process_memory_fraction": lambda device=None: slot.memory_fraction,
        "empty_cache": empty_cache,
        "set_per_process_memory_fraction": set_fraction,
        "reset_peak_memory_stats": reset_peaks,
        "reset_max_memory_allocated": reset_peaks,
    }


def _snapshot_of(blocks: list[CachedBlock]) -> dict[str, object]:
    """Describe a segment as `torch.cuda.memory_snapshot` does. What was asked for is not kept, only what it got."""
    used_bytes = sum(block.size for block in blocks if block.is_used)
    return {
        "device": 0,
        "stream": blocks[0].pool.stream,
        "address": blocks[0].address,
        "segment_type": "small" if blocks[0].pool.is_small else "large",
        "segment_pool_id": (0, 0),
        "total_size": sum(block.size for block in blocks),
        **dict.fromkeys(("allocated_size", "active_size", "requested_size"), used_bytes),
        "frames": [],
        "blocks": [
            {
                "address": block.address,
                "size": block.size,
                "requested_size": block.size,
                "state": "active_allocated" if block.is_used else "inactive",
                "frames": [],
            }
            for block in blocks
        ],
    }
