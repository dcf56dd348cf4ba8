"""Two remedies that only change a setting of torch: no gradients, and expandable segments."""

import ast

from jupyter_devtools.rehearsal.remedies.context import Proposal, RemedyContext


def turn_gradients_off(context: RemedyContext) -> Proposal | None:
    """Where nothing is trained, put all from the first call of a model on under `torch.no_grad()`."""
    if context.step.has_backward:
        return _evaluate_without_gradients(context)
    if not context.step.has_gradients:
        return None
    entry = context.entry
    statements = list(entry.statements)
    start = statements.index(context.first_model_call())
    edited = entry.with_code(entry.code.wrap(statements[start:], "with torch.no_grad():"))
    return context.proposal("Turning gradients off", context.importing_torch(edited))


def _evaluate_without_gradients(context: RemedyContext) -> Proposal | None:
    """Put the loop that evaluates under `torch.no_grad()`. If that loop calls `backward`, its rehearsal fails."""
    for file, line in reversed(context.step.evaluation_with_gradients):
        editor = context.editor_at((file, line))
        loops = [node for node in ast.walk(editor.scope_around(line)) if isinstance(node, ast.For)]
        spans = [range(loop.lineno, (loop.end_lineno or 0) + 1) for loop in loops]
        innermost = min((span for span in spans if line in span), key=len, default=None)
        if innermost is not None:
            statements = editor.code.statements_covering([innermost.start, line])
            edited = editor.with_code(editor.code.wrap(statements, "with torch.no_grad():"))
            return context.proposal(
                "Turning gradients off in the evaluation", context.importing_torch(edited)
            )
    return None


def use_expandable_segments(context: RemedyContext) -> Proposal | None:
    """Offer it where the gaps in the allocator's segments are as large as what does not fit."""
    report = context.report
    gap_bytes = report.pinned_bytes - (report.peak_bytes or 0)
    excess_bytes = report.needed_bytes - (report.capacity_bytes or 0)
    # By the time that a function is called, CUDA may have started.
    if context.script.kind == "call" or gap_bytes < excess_bytes:
        return None
    lines = [
        "import os",
        'os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"  # Before CUDA starts.',
    ]
    return context.proposal("Using expandable segments", context.first_cell_on_card.insert_at_top(lines))
