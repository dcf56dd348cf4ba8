"""Find the fewest cards on which a sharded model fits, in few rehearsals: one of a large model takes long."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from jupyter_devtools.memory.profile.allocation import STEP
from jupyter_devtools.memory.roles import GRADIENT, OPTIMIZER_STATE, PARAMETER
from jupyter_devtools.rehearsal.model import PredictedMemory

if TYPE_CHECKING:
    from jupyter_devtools.rehearsal.remedies.trials import EditedRun

_RunOn: TypeAlias = Callable[[int], "EditedRun | None"]

# Hosts are rented in these sizes.
_COUNTS = (2, 4, 8, 16, 32, 64, 128, 256)
# The first try leaves the rest of the card for the activations and for what is gathered.
_LIKELY_SHARE_OF_CARD = 0.7
# Twice the cards have to need less than this share, or it is not the weights that do not fit.
_WORTHWHILE_SHARE = 0.9
# An estimate leaves the rest of the card for what is gathered, and for the allocator's gaps.
_ESTIMATED_SHARE = 0.92
_STATE_ROLES = (PARAMETER, GRADIENT, OPTIMIZER_STATE)


def fewest_cards(report: PredictedMemory, run_on: _RunOn) -> "EditedRun | None":
    """Return the run with the fewest cards that fits or, if more no longer help, the last in which they did.

    It has at least the cards that the job has, since fewer would make a step's batch smaller.
    """
    current = report.device_count or 1
    room = _LIKELY_SHARE_OF_CARD * (report.capacity_bytes or 0)
    counts = [count for count in sorted({current, *_COUNTS}) if count >= max(current, 2)]
    last = None
    for count in counts:
        if state_bytes(report) / count > room:
            continue
        run = run_on(count)
        if run is None:
            break
        if run.report.fits_safely:
            return run if last is not None else _with_fewer(run, report, run_on)
        if last is not None and run.report.needed_bytes > _WORTHWHILE_SHARE * last.report.needed_bytes:
            break
        last = run
    return last


def estimated_count(report: PredictedMemory, shared_batch: int = 1) -> int | None:
    """Return the fewest cards that have room for their shards beside the rest of the need, without a rehearsal.

    `shared_batch` is the size of a batch that the cards share out among them.
    """
    in_step_bytes, in_passes_bytes = _most_beside_state(report)
    for count in _COUNTS:
        parts = min(count / (report.device_count or 1), shared_batch)
        # What the optimizer's step makes has the size of the shards.
        rest_bytes = report.context_bytes + max(in_step_bytes / count, in_passes_bytes / parts)
        has_room = rest_bytes + state_bytes(report) / count < _ESTIMATED_SHARE * (report.capacity_bytes or 0)
        if count >= (report.device_count or 1) and has_room:
            return count
    return None


def _most_beside_state(report: PredictedMemory) -> tuple[int, int]:
    """Return the most that is in use beside the weights and their state: in the optimizer's step, and outside it."""
    timeline = report.timeline
    assert timeline is not None
    of_state = [timeline.by_role[role] for role in _STATE_ROLES if role in timeline.by_role]
    in_step = outside = 0
    for phase, nbytes, *parts in zip(timeline.phases, timeline.nbytes, *of_state, strict=True):
        if phase == STEP:
            in_step = max(in_step, nbytes - sum(parts))
        else:
            outside = max(outside, nbytes - sum(parts))
    return in_step, outside


def _with_fewer(run: "EditedRun", unsharded: PredictedMemory, run_on: _RunOn) -> "EditedRun":
    """The first try has fitted. Go down for as long as the larger shards alone leave a chance."""
    current = unsharded.device_count or 1
    fewest = offered = run
    for count in sorted({current, *_COUNTS} - {1}, reverse=True):
        known = fewest.report.device_count or 1
        if count >= known:
            continue
        added_bytes = state_bytes(unsharded) * (1 / count - 1 / known)
        least_bytes = fewest.report.context_bytes + (fewest.report.peak_bytes or 0) + added_bytes
        has_chance = least_bytes < (unsharded.capacity_bytes or 0)
        fewer = run_on(count) if has_chance else None
        if fewer is None or not fewer.report.fits_safely:
            break
        fewest = fewer
        if count >= current:
            offered = fewer
    if fewest is offered:
        return offered
    title = f"{offered.titles[0]} ({fewest.report.device_count} would do, with fewer samples in a step)"
    return offered._replace(titles=(title,))


def state_bytes(report: PredictedMemory) -> int:
    """Add up the weights, their gradients and the optimizer's state."""
    by_role = report.bytes_by_role
    # DDP holds the gradients twice, unless they are views of its buckets.
    return by_role[PARAMETER] + min(by_role[GRADIENT], by_role[PARAMETER]) + by_role[OPTIMIZER_STATE]
