"""What a rehearsal has to say about itself: the verdict's cause, and all that it skipped, assumed or estimated."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from textwrap import shorten

from jupyter_devtools.display.finding import Finding
from jupyter_devtools.display.units import format_bytes, percent
from jupyter_devtools.display.wording import some_of
from jupyter_devtools.memory.profile.findings import growth_findings, phase_name
from jupyter_devtools.rehearsal.cuda.notes import (
    AttentionNotFused,
    CardNote,
    CompileSkipped,
    DevicesMixed,
    MemoryCapped,
    MemoryEstimated,
    NoteLog,
    OtherCardUsed,
    ShardRead,
    SizeAssumed,
    StreamRecorded,
)
from jupyter_devtools.rehearsal.loops.sites import Side, WatchSite
from jupyter_devtools.rehearsal.model import PredictedMemory, ShortenedLoop, Unseen
from jupyter_devtools.rehearsal.script import LoopLimit, Script
from jupyter_devtools.rehearsal.timing.findings import cost_of_scores
from jupyter_devtools.rehearsal.timing.kernels import Work
from jupyter_devtools.rehearsal.timing.model import CountedWork
from jupyter_devtools.source.call_sites import users_line_of
from jupyter_devtools.source.location import Source, source_at

_ACTIONS = {
    "write": "writing",
    "delete": "deleting",
    "rename": "renaming",
    "change": "changing",
    "run": "running",
    "connect": "connecting to",
}
_MAX_LISTED = 6
_NOTABLE_GAPS = 0.15
_MAX_ERROR = 200
_GIB = 2**30


def of_run(
    report: PredictedMemory,
    notes: NoteLog,
    adopted: Counter[str],
    switched: Sequence[str],
    work: CountedWork,
    *,
    is_complete: bool,
) -> list[Finding]:
    """List a rehearsal's findings, the weightiest first.

    Args:
        report: The report, complete but for its findings.
        notes: What the card has noted.
        adopted: The bytes of each model or tensor that was taken to be on the card already, by name.
        switched: The variables that were made to stand for "cuda".
        work: What the run has launched.
        is_complete: Whether the code has run to its end.
    """
    found = [*_verdict(report), *growth_findings(report)]
    if report.loops:
        found.append(_shortened_loops(report.loops))
    if not report.peak_bytes and is_complete:
        found.append(_NOTHING_ON_GPU)
    found += _from_notes(notes)
    for source, unfused in notes.by_line(AttentionNotFused).items():
        found.append(_attention_not_fused(report, unfused, source, work))
    if report.skipped:
        found.append(_skipped_effects(report))
    if report.assumptions:
        found.append(_assumed_values(report))
    if adopted or switched:
        found.append(_taken_to_be_on_gpu(adopted, switched))
    return found


def of_replay(script: Script, report: PredictedMemory, is_fully_protected: bool) -> Iterator[Finding]:
    """Say how the earlier cells got onto the card, and what guarded the user's files."""
    sentences = []
    if script.kind == "cell" and len(report.cells) > 1:
        labels = [cell.label for cell in report.cells[:-1]]
        sentences.append(f"Run again for the card, as far as needed: {some_of(labels, len(labels))}.")
    if report.copied:
        sentences.append(f"Copied from the kernel: {some_of(report.copied, 2 * _MAX_LISTED)}.")
    if sentences:
        yield Finding("earlier-cells", " ".join(sentences), level="note")
    if script.only_rehearsed:
        cells = some_of(script.only_rehearsed, _MAX_LISTED)
        message = (
            f"The work of {cells} was only rehearsed, so what it would leave on the card, such as an optimizer's "
            f"state, is not counted. `%memory --on {report.target}` runs every cell of the saved notebook."
        )
        yield Finding("only-rehearsed", message, level="note")
    if not is_fully_protected:
        yield Finding("protection", report.protection, level="note")


def of_samples(taken_to_be_alike: Mapping[Source, int]) -> Iterator[Finding]:
    for source, count in taken_to_be_alike.items():
        message = (
            f"{count:,} samples of the loop at {source} were of one size, so the rest were taken to be too."
        )
        yield Finding("samples-alike", message, level="note", source=source)


def of_untimed_branches(sources: Iterable[Source]) -> Iterator[Finding]:
    for source in sources:
        message = (
            f"The time leaves out the branch at {source}. How often it is taken rests on the clock, on chance or on "
            "a result, so it was run only for its memory."
        )
        yield Finding("branch-not-timed", message, source=source)


def rest_of_run(stop: BaseException) -> Unseen:
    return Unseen(
        users_line_of(stop), "the rest of the run, since --time-limit was reached here", cause="time-limit"
    )


def of_loops_run_whole(limits: Iterable[LoopLimit]) -> Iterator[Finding]:
    """Say why the time was not enough, if that is known."""
    for file, line, only_growth in sorted(limits):
        if not file:
            continue
        source = source_at(file, line)
        which = "those of its iterations that keep memory" if only_growth else "each of its iterations"
        message = f"The loop at {source} did not go on as was foreseen, so the rehearsal runs {which}."
        yield Finding("loop-runs-whole", message, level="note", source=source)


def failed_on_host(source: Source | None, error: Exception) -> Finding:
    """Report an error in a statement that has nothing to do with the card."""
    cause = shorten(f"{type(error).__name__}: {error}", _MAX_ERROR).rstrip(".")
    message = (
        f"A statement raised {cause}{_at(source)}, perhaps for an assumed value. It does not use the GPU."
    )
    return Finding("incomplete", message, level="note", source=source)


def overestimates(notes: NoteLog, choices: Iterable[WatchSite]) -> tuple[Unseen, ...]:
    """List where the rehearsal has taken the most that unknown values allow."""
    masks = [Unseen(source, "how many entries this selects") for source in notes.by_line(SizeAssumed)]
    # The headline names the first, and the test of a best loss only leads up to the one that stops.
    tests = sorted(map(_choice_at, choices), key=lambda unseen: unseen.cause != "early-stop")
    # Two tests on one line would read the same.
    return tuple(dict.fromkeys((*masks, *tests)))[:_MAX_LISTED]


def _choice_at(site: WatchSite) -> Unseen:
    if site.sides is None:
        return Unseen(site.source, "which numbers are drawn here")
    if Side.LOOP_END in site.sides:
        return Unseen(
            site.source, "whether the loop ends before its peak, as early stopping may", cause="early-stop"
        )
    return Unseen(site.source, "the values that decide this test")


_NOTHING_ON_GPU = Finding(
    "nothing-on-gpu",
    'Nothing was put on the GPU. Move the model and its inputs with .to("cuda"), as for a real run.',
)


def _at(source: Source | None) -> str:
    return f" ({source})" if source else ""


def _verdict(report: PredictedMemory) -> Iterator[Finding]:
    need = f"The whole run needs {format_bytes(report.needed_bytes)}"
    if report.context_bytes:
        need += f", with {format_bytes(report.context_bytes)} for the CUDA context"
    if report.nccl_bytes:
        need += " and NCCL"
    gap_bytes = report.needed_bytes - report.context_bytes - (report.peak_bytes or 0)
    if gap_bytes > _NOTABLE_GAPS * report.needed_bytes:
        need += f" ({format_bytes(gap_bytes)} of it are gaps between the allocator's blocks)"
    if not report.fits:
        excess = report.needed_bytes - (report.capacity_bytes or 0)
        message = f"{_first_failure(report)} {need}: {format_bytes(excess)} too much.{_largest_role(report)}"
        yield Finding("out-of-memory", message, source=report.peak_source)
    if report.is_borderline:
        # If it does not fit, the finding before has given the need.
        start = f"{need}, and a" if report.fits else "A"
        error = format_bytes(report.basis.error_bytes)
        yield Finding(
            "borderline", f"{start} prediction can be off by {error}, so the real run could go either way."
        )


def _first_failure(report: PredictedMemory) -> str:
    assert report.first_failure is not None
    nbytes, source, allocated_bytes = report.first_failure
    return (
        f"It would run out of memory trying to allocate {format_bytes(nbytes)}{_at(source)}, "
        f"with {format_bytes(allocated_bytes)} allocated."
    )


def _largest_role(report: PredictedMemory) -> str:
    if not report.bytes_by_role:
        return ""
    [(role, nbytes)] = report.bytes_by_role.most_common(1)
    phase = f", in the {phase_name(report.peak_phase)}," if report.peak_phase else ""
    return f" {percent(nbytes, report.peak_bytes or nbytes)} of the peak{phase} is {report.roles[role]}."


def _shortened_loops(loops: Sequence[ShortenedLoop]) -> Finding:
    parts = []
    for loop in loops:
        total = f" of {loop.iterations:,}" if loop.iterations else ""
        growth = (
            f", each of which adds {format_bytes(loop.bytes_per_iteration)}"
            if loop.bytes_per_iteration
            else ""
        )
        parts.append(f"{loop.iterations_run:,}{total} at {loop.source}{growth}")
    message = f"Of the loops' iterations, only those that differ were run: {some_of(parts, _MAX_LISTED)}."
    return Finding("loop-stopped", message, level="note", source=loops[0].source)


def _from_notes(notes: NoteLog) -> Iterator[Finding]:
    """Report the first note of each class."""
    for kind in (
        DevicesMixed,
        OtherCardUsed,
        CompileSkipped,
        MemoryCapped,
        MemoryEstimated,
        ShardRead,
        StreamRecorded,
    ):
        first = notes.first(kind)
        if first is not None:
            yield _finding_for(first.note, first.source)
    for remark, source in notes.remarks.values():
        yield Finding(remark.kind, remark.message, level="note", source=source)


def _finding_for(note: CardNote, source: Source | None) -> Finding:
    match note:
        case DevicesMixed():
            message = (
                f"Tensors on the CPU meet tensors on the GPU{_at(source)}, which CUDA refuses. "
                'They were counted as moved: add .to("cuda").'
            )
            return Finding("mixed-devices", message, source=source)
        case OtherCardUsed(card):
            message = (
                f"The code uses {card}{_at(source)}, and a rehearsal has one card for each process. "
                "The figures are the sum over all cards that it uses."
            )
            return Finding("one-card", message, source=source)
        case ShardRead():
            message = (
                f"A number is read from a DTensor{_at(source)}, and is that of this rank's shard alone. "
                "Call .full_tensor() first, on all ranks."
            )
            return Finding("shard-read", message, source=source)
        case StreamRecorded():
            message = (
                f"After record_stream{_at(source)}, a freed block waits for the card, so a real run may reserve more. "
                "It waits before it would fail, so the verdict stands."
            )
            return Finding("stream-recorded", message, level="note", source=source)
        case CompileSkipped():
            message = "torch.compile needs the card, so the code ran without. It often saves memory and time."
            return Finding("not-compiled", message, level="note", source=source)
        case MemoryCapped(nbytes):
            size = f"{nbytes / _GIB:.2f} GiB"
            message = f"The code limits torch to {size}{_at(source)}, which the verdict leaves out."
            return Finding("fraction-ignored", f"{message} Add --capacity {size}.", source=source)
        case MemoryEstimated(subject):
            message = (
                f"The memory of {subject}{_at(source)} is an estimate, since cuDNN does not publish its rule."
            )
            return Finding("estimated", message, level="note", source=source)
    raise TypeError(f"There is no finding for {note}.")


def _attention_not_fused(
    report: PredictedMemory, note: AttentionNotFused, source: Source | None, work: CountedWork
) -> Finding:
    counts: defaultdict[tuple[Work, Source | None], float] = defaultdict(float)
    for launches in [work.step] if work.step else work.cells.values():
        for launch, count in launches.items():
            counts[launch.work, launch.source] += count
    causes = "; ".join(note.refusals) or "sdpa_kernel puts that kernel first"
    message = (
        f"On {report.target}, scaled_dot_product_attention{_at(source)} runs the math kernel, which holds all "
        f"scores in float32: {causes}.{cost_of_scores(counts, report.gpu, source)}"
    )
    return Finding("attention-not-fused", message, source=source)


def _skipped_effects(report: PredictedMemory) -> Finding:
    effects = [f"{_ACTIONS[effect.action]} {effect.target}{_at(effect.source)}" for effect in report.skipped]
    message = f"The rehearsal skipped {some_of(effects, _MAX_LISTED)}."
    return Finding("skipped-writes", message, level="note", source=report.skipped[0].source)


def _assumed_values(report: PredictedMemory) -> Finding:
    values = [f"{assumption.value}{_at(assumption.source)}" for assumption in report.assumptions]
    message = (
        f"Nothing is computed, so where the code read a result, it assumed {some_of(values, _MAX_LISTED)}."
    )
    return Finding("assumed-values", message, level="note", source=report.assumptions[0].source)


def _taken_to_be_on_gpu(adopted: Counter[str], switched: Sequence[str]) -> Finding:
    things = [f"{name} ({format_bytes(nbytes)})" for name, nbytes in adopted.most_common()]
    sentences = []
    if things:
        sentences.append(f"Taken to be on the GPU already: {some_of(things, _MAX_LISTED)}.")
    if switched:
        sentences.append(f'{some_of(switched, _MAX_LISTED)} stood for "cuda".')
    return Finding("taken-to-be-on-gpu", " ".join(sentences), level="note")
