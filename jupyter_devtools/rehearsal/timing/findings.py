"""Say where a type or a layout costs time. Each saving is that of the same work, timed again with the cause removed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from jupyter_devtools.display.finding import Finding
from jupyter_devtools.display.units import format_seconds
from jupyter_devtools.display.wording import some_of
from jupyter_devtools.hardware.table import Gpu, tensor_core_multiple
from jupyter_devtools.rehearsal.cuda.sizes import round_up
from jupyter_devtools.rehearsal.timing.kernel_time import tensor_core_rate
from jupyter_devtools.rehearsal.timing.kernels import ITEMSIZES, TF32, CardKernel, Work
from jupyter_devtools.rehearsal.timing.phase_time import card_cost, seconds_of
from jupyter_devtools.source.location import Source

# How often each work comes at each line.
WorkByLine: TypeAlias = Mapping[tuple[Work, Source | None], float]

# A saving is worth a note from this share of the time on, unless it is too short to notice.
_LEAST_SHARE = 0.03
_LEAST_SECONDS = 1e-4


class _Saving(NamedTuple):
    seconds: float
    of_seconds: float
    # The line that gains most.
    source: Source | None

    @property
    def matters(self) -> bool:
        return self.seconds > max(_LEAST_SHARE * self.of_seconds, _LEAST_SECONDS)

    @property
    def place(self) -> str:
        return f" ({self.source})" if self.source else ""

    def __str__(self) -> str:
        share = self.seconds / self.of_seconds
        return f"about {format_seconds(self.seconds)} in {format_seconds(self.of_seconds)} ({share:.0%})"


def of_layouts(counts: WorkByLine, gpu: Gpu) -> list[Finding]:
    finders = (_float32_products, _slow_bfloat16, _missed_tiles, _conversions)
    return [finding for find in finders for finding in find(counts, gpu)]


def cost_of_scores(counts: WorkByLine, gpu: Gpu, source: Source | None) -> str:
    """Return a sentence on the time that attention's math kernel at a line spends on its scores, if that matters."""
    unfused = _unfused_attention(counts)

    def fused(work: Work, line: Source | None) -> Work:
        if line != source or (work, line) not in unfused:
            return work
        return work._replace(kernels=tuple(kernel for kernel in work.kernels if kernel.does_arithmetic))

    saving = _saving(counts, gpu, fused)
    return f" Going over the scores takes {saving}, which a fused kernel spares." if saving.matters else ""


def _unfused_attention(counts: WorkByLine) -> set[tuple[Work, Source | None]]:
    """Find the work of the math kernel. Only that calls `_safe_softmax`, which so tells the shape of the scores."""
    scores = {
        (stack, line) for work, line in counts if work.operator == "_safe_softmax" for stack in work.stacks
    }
    return {(work, line) for work, line in counts if any((stack, line) in scores for stack in work.stacks)}


def _saving(counts: WorkByLine, gpu: Gpu, change: Callable[[Work, Source | None], Work]) -> _Saving:
    before: defaultdict[Work, float] = defaultdict(float)
    after: defaultdict[Work, float] = defaultdict(float)
    gains: defaultdict[Source | None, float] = defaultdict(float)
    for (work, source), count in counts.items():
        changed = change(work, source)
        before[work] += count
        after[changed] += count
        if changed != work:
            gains[source] += count * (sum(card_cost(work, gpu)) - sum(card_cost(changed, gpu)))
    if not gains:
        return _Saving(0, 0, None)
    seconds = seconds_of(before, gpu)
    return _Saving(seconds - seconds_of(after, gpu), seconds, max(gains, key=gains.__getitem__))


def _float32_products(counts: WorkByLine, gpu: Gpu) -> Iterator[Finding]:
    # The math kernel has its own finding, and works in float32 under autocast too.
    unfused = _unfused_attention(counts)

    def in_tf32(work: Work, line: Source | None) -> Work:
        is_matmul = any(kernel.kind == "matmul" for kernel in work.kernels)
        return work.in_type("float32", TF32) if is_matmul and (work, line) not in unfused else work

    def in_halves(work: Work, line: Source | None) -> Work:
        # Autocast casts float32 operands to halves first, which reads 4 bytes and writes 2 for each element.
        cast_bytes = sum(
            1.5 * kernel.times * kernel.operand_bytes
            for kernel in work.kernels
            if _is_slow_float32(kernel, gpu)
        )
        if not cast_bytes or (work, line) in unfused:
            return work
        halved = work.in_type("float32", "float16").in_type(TF32, "float16")
        return halved._replace(kernels=(*halved.kernels, CardKernel("stream", cast_bytes)))

    tf32, autocast = _saving(counts, gpu, in_tf32), _saving(counts, gpu, in_halves)
    sentences = []
    if tf32.matters:
        sentences.append(f'torch.set_float32_matmul_precision("high") allows TF32, and would save {tf32}.')
    if autocast.matters:
        dtype = "torch.bfloat16" if gpu.peak_rates.bfloat16 else "torch.float16"
        sentences.append(
            f'torch.autocast("cuda", {dtype}), or a trainer\'s mixed precision, would save {autocast}.'
        )
    if sentences:
        saving = tf32 if tf32.matters else autocast
        advice = " ".join(sentences)
        slow_kinds = {
            kernel.kind for work, _ in counts for kernel in work.kernels if _is_slow_float32(kernel, gpu)
        }
        what = "Attention runs" if slow_kinds == {"attention"} else "Matrices are multiplied"
        message = (
            f"{what} in float32{saving.place}, so the tensor cores of the {gpu.name} are not used. "
            f"{advice} They are faster, but round more coarsely."
        )
        yield Finding("float32-matmul", message, level="note", source=saving.source, advice=advice)


def _is_slow_float32(kernel: CardKernel, gpu: Gpu) -> bool:
    is_float32 = kernel.dtype in ("float32", TF32) and kernel.product is not None
    return is_float32 and tensor_core_rate(kernel.dtype, gpu) is None


def _slow_bfloat16(counts: WorkByLine, gpu: Gpu) -> Iterator[Finding]:
    if gpu.peak_rates.bfloat16 is not None:
        return
    saving = _saving(counts, gpu, lambda work, _: work.in_type("bfloat16", "float16"))
    if saving.matters:
        advice = f"float16, with a GradScaler for training, would save {saving}, and more with attention."
        message = f"The tensor cores of the {gpu.name} do not take bfloat16{saving.place}. {advice}"
        yield Finding("slow-bfloat16", message, source=saving.source, advice=advice)


def _missed_tiles(counts: WorkByLine, gpu: Gpu) -> Iterator[Finding]:
    """One finding for all sizes, since a product that misses with two is no faster until both are padded."""

    def aligned(work: Work, _: Source | None) -> Work:
        kernels = (
            kernel._replace(product=kernel.product._replace(lines=()))
            if kernel.product and _paddings(kernel, gpu)
            else kernel
            for kernel in work.kernels
        )
        return work._replace(kernels=tuple(kernels))

    saving = _saving(counts, gpu, aligned)
    if not saving.matters:
        return
    flops: Counter[tuple[int, int]] = Counter()
    for (work, _), count in counts.items():
        for kernel in work.kernels:
            for padding in _paddings(kernel, gpu):
                flops[padding] += round(count * kernel.amount)
    # Sizes with next to no work, such as that of a classifier's head, are not the cause.
    paddings = [padding for padding, own in flops.most_common() if own > _LEAST_SHARE * flops.total()]
    paddings = paddings or [padding for padding, _ in flops.most_common()]
    sizes = some_of([f"{size:,}" for size, _ in paddings])
    advice = (
        f"Padding {some_of([f'{size:,} to {padded:,}' for size, padded in paddings])} would save {saving}."
    )
    message = f"Matrices with a side of {sizes}{saving.place} miss the tiles of the tensor cores. {advice}"
    yield Finding("misses-tiles", message, level="note", source=saving.source, advice=advice)


def _paddings(kernel: CardKernel, gpu: Gpu) -> set[tuple[int, int]]:
    """List the sizes of a product on tensor cores that miss their tiles, each with one that does not."""
    if kernel.product is None or tensor_core_rate(kernel.dtype, gpu) is None:
        return set()
    multiple = tensor_core_multiple(gpu, ITEMSIZES[kernel.dtype]) or 1
    # It still has to suit once the code has turned to mixed precision.
    common_multiple = max(multiple, tensor_core_multiple(gpu, ITEMSIZES["float16"]) or 1)
    return {(line, round_up(line, common_multiple)) for line in kernel.product.lines if line % multiple}


def _conversions(counts: WorkByLine, gpu: Gpu) -> Iterator[Finding]:
    def unconverted(work: Work, _: Source | None) -> Work:
        return work._replace(kernels=tuple(kernel for kernel in work.kernels if kernel.kind != "conversion"))

    saving = _saving(counts, gpu, unconverted)
    if saving.matters:
        advice = (
            "Moving the model and its input with .to(memory_format=torch.channels_last), or channels_last_3d for "
            f"volumes, would save {saving}."
        )
        message = f"Convolutions{saving.place} convert from NCHW and back, as the tensor cores need. {advice}"
        yield Finding("converts-from-nchw", message, level="note", source=saving.source, advice=advice)
