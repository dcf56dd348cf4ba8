"""What a recorded run shows to be worth changing. The cell's text is not known here, so the advice is in words."""

from collections import Counter
from collections.abc import Sequence

from jupyter_devtools.display.finding import Finding
from jupyter_devtools.display.units import format_bytes, percent
from jupyter_devtools.display.wording import some_of
from jupyter_devtools.memory.profile.allocation import STEP
from jupyter_devtools.memory.profile.model import RecordedBuffer, RecordedMemory
from jupyter_devtools.memory.report.names import root_of, total_bytes
from jupyter_devtools.memory.roles import ACTIVATION, GRADIENT, OPTIMIZER_STATE, PARAMETER
from jupyter_devtools.source.location import Source

# A list of detached losses grows too, and is no cause for a warning.
_LEAST_GROWTH = 16 * 1024

# By the role that takes most of the peak.
_ADVICE = {
    ACTIVATION: "Use a smaller batch, autocast or checkpointing, or torch.no_grad() if nothing is trained.",
    OPTIMIZER_STATE: "Use an optimizer with less state, or train fewer parameters.",
    GRADIENT: "Freeze the parameters that need no training.",
    PARAMETER: "Load the model in a narrower type, and look for an old copy with %memory.",
}


def growth_findings(report: RecordedMemory) -> list[Finding]:
    """Warn of a loop that grows. That follows from the report alone, so a rehearsal does it too."""
    growth = report.growth
    if growth is None or growth.bytes_per_iteration < _LEAST_GROWTH:
        return []
    by_line: Counter[Source | None] = Counter()
    for buffer in growth.buffers:
        by_line[buffer.source] += buffer.nbytes
    [(source, _)] = by_line.most_common(1)
    loop = f" of the loop at {growth.loop}" if growth.loop else ""
    message = f"Memory grows by {format_bytes(growth.bytes_per_iteration)} with each iteration{loop}."
    if source not in (None, growth.loop):
        message += f" Most of what stays is made at {source}."
    advice = _advice_on_growth(growth.buffers)
    return [Finding("memory-grows", f"{message} {advice}", source=source, advice=advice)]


def _advice_on_growth(kept: Sequence[RecordedBuffer]) -> str:
    half = total_bytes(kept) / 2
    named = [buffer for buffer in kept if buffer.path]
    if total_bytes(named) > half:
        holders = list(dict.fromkeys(root_of(str(buffer.path)) for buffer in named))
        return f"It is kept in {some_of(holders)}. Keep only what you need of it."
    if total_bytes(buffer for buffer in kept if buffer.role == ACTIVATION) > half:
        return (
            "An output that is stored stays on the device, and a loss or an output with an autograd graph keeps all "
            "of that too. Keep loss.item() or out.detach().cpu() in its place, or clear the list that collects it. "
            "%memory names the holder."
        )
    return "%memory names the holder."


def out_of_memory(report: RecordedMemory, source: Source | None, phase: str, module: str | None) -> Finding:
    """Say where a run died, and what took most of the memory."""
    message = "It ran out of memory"
    if module:
        message += f" in {module}"
    if source:
        message += f" at {source}"
    if phase:
        message += f", in the {phase_name(phase)}"
    message += ". The allocation that failed is not in the figures."

    advice = ""
    if report.bytes_by_role:
        [(role, nbytes)] = report.bytes_by_role.most_common(1)
        if role in _ADVICE:
            message += f" {percent(nbytes, report.peak_bytes or nbytes)} of the peak is {report.roles[role]}."
            advice = _ADVICE[role]
    if 2 * report.start_bytes > (report.peak_bytes or 0):
        advice = (
            f"{format_bytes(report.start_bytes)} was in use before it started: %memory says who holds that."
        )
    return Finding("out-of-memory", f"{message} {advice}".strip(), source=source, advice=advice)


def phase_name(phase: str) -> str:
    """Name a phase for a sentence: "forward pass", "backward pass" or "optimizer step"."""
    return phase if phase == STEP else f"{phase} pass"


JAX_INSIDE = Finding(
    "jax-live-arrays-only",
    "These are JAX's live arrays between calls. A jitted function needs more while it runs: "
    "%program f(x) shows the inside of one.",
    level="note",
)
META_SCRATCH = Finding(
    "meta-has-no-kernels",
    "On meta nothing is allocated, and operators have no scratch memory. For a GPU's figure, use %%memory --on.",
    level="note",
)
CPU_SCRATCH_UNSEEN = Finding(
    "scratch-not-seen",
    "What operators allocate inside themselves is not in the figures: it is read through torch's profiler, "
    "which was in use or is not available.",
    level="note",
)
CUDA_SCRATCH_UNSEEN = Finding(
    "scratch-not-seen",
    "Workspaces, the cache and what operators allocate inside themselves are not in the figures: "
    "this card's allocator keeps no counters.",
    level="note",
)
COMPILED_UNSEEN = Finding(
    "compiled-code-not-seen",
    "A function under torch.compile ran. What it allocates and frees inside itself is not in the figures.",
    level="note",
)


def hidden_by_earlier_peak(at_least: int, at_most: int) -> Finding:
    return Finding(
        "earlier-peak",
        f"The peak lies between {format_bytes(at_least)} and {format_bytes(at_most)}: an earlier, higher one hides "
        "it from torch's counter, which is left alone. For the exact figure, call "
        "torch.cuda.reset_peak_memory_stats() first.",
        level="note",
    )


def incomplete(reason: str) -> Finding:
    return Finding("incomplete", f"{reason} The figures may be too low.")
