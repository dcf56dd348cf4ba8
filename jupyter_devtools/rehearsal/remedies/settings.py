"""Two remedies that only change a setting of torch: no gradients, and expandable segments."""

import ast

from jupyter_devtools.rehearsal.remedies.context import Proposal, RemedyContext
from jupyter_devtools.rehearsal.remedies.step import Stack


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
    """Put the evaluation under `torch.no_grad()`. If it calls `backward`, its rehearsal fails."""
    stack = context.step.evaluation_with_gradients
    if not stack:
        return None
    file, lines = _lines_of_evaluation(context, stack)
    editor = context.editor_at((file, lines[-1]))
    edited = editor.with_code(
        editor.code.wrap(editor.code.statements_covering(lines), "with torch.no_grad():")
    )
    return context.proposal("Turning gradients off in the evaluation", context.importing_torch(edited))


def _lines_of_evaluation(context: RemedyContext, stack: Stack) -> tuple[str, list[int]]:
    """Find the loop that evaluates, or else the one call. A loop that also trains is that of the epochs."""
    for file, line in reversed(stack):
        scope = context.editor_at((file, line)).scope_around(line)
        spans = [
            range(node.lineno, (node.end_lineno or 0) + 1)
            for node in ast.walk(scope)
            if isinstance(node, ast.For)
        ]
        innermost = min((span for span in spans if line in span), key=len, default=None)
        if innermost is not None and not any(
            at == file and number in innermost for at, number in context.step.forward
        ):
            return file, [innermost.start, line]
    # A helper that training calls too has to keep its gradients.
    file, line = next((place for place in reversed(stack) if place not in context.step.forward), stack[-1])
    return file, [line]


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
