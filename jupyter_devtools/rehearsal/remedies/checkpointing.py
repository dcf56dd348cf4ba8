"""Checkpoint the model's blocks: keep only their inputs, and compute the rest again in the backward pass."""

from math import isqrt

from jupyter_devtools.rehearsal.remedies.context import Proposal, RemedyContext
from jupyter_devtools.rehearsal.remedies.step import TrainingStep

# A shorter `nn.Sequential` would be one segment, and the last segment is never checkpointed.
_SHORTEST_SEQUENTIAL = 4


def applies(step: TrainingStep) -> bool:
    return step.has_backward and not step.model.switches.is_checkpointed


def edit(context: RemedyContext) -> Proposal | None:
    if not applies(context.step):
        return None
    proposal = context.library_setting() or _by_hand(context)
    differences = ["batch norm updates its running statistics twice"] if context.step.has_batch_norm else []
    return proposal and proposal._replace(check=lambda step: differences)


def _by_hand(context: RemedyContext) -> Proposal | None:
    model = context.step.model
    site = context.model_site()
    if model.switches.checkpointing:
        lines = [_part_of(site.name, f".{model.switches.checkpointing}")]
    elif model.block_lists:
        block_lists = [_part_of(site.name, path) for path in model.block_lists]
        lines = _checkpoint_each(block_lists, context.unused_name("block", site.editor))
    elif model.sequential_length >= _SHORTEST_SEQUENTIAL:
        lines = _checkpoint_segments(site.name, isqrt(model.sequential_length))
    else:
        return None
    return context.proposal("Checkpointing the blocks", site.insert(lines))


def _part_of(model: str, path: str) -> str:
    """Many scripts wrap the model in DDP only when there are several cards, and the edit has to work on one too."""
    if path.startswith((".module.", ".module[")) or path == ".module":
        return f'getattr({model}, "module", {model}){path.removeprefix(".module")}'
    return model + path


def _checkpoint_each(block_lists: list[str], block: str) -> list[str]:
    blocks = block_lists[0] if len(block_lists) == 1 else f"[*{', *'.join(block_lists)}]"
    return [
        "from functools import partial",
        "from torch.utils.checkpoint import checkpoint",
        f"for {block} in {blocks}:",
        f"    {block}.forward = partial(checkpoint, {block}.forward, use_reentrant=False)",
    ]


def _checkpoint_segments(model: str, segments: int) -> list[str]:
    return [
        "from functools import partial",
        "from torch.utils.checkpoint import checkpoint_sequential",
        f"{model}.forward = partial(checkpoint_sequential, list({model}), {segments}, use_reentrant=False)",
    ]
