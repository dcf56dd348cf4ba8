"""Run the forward pass under autocast: in bfloat16, or on older cards in float16 with a `GradScaler`."""

import re
from functools import partial

import libcst as cst
from libcst import matchers

from jupyter_devtools.rehearsal.remedies.context import (
    Proposal,
    RemedyContext,
    StepStatements,
    clears_gradients,
)
from jupyter_devtools.rehearsal.remedies.editor import Editor, NoPlaceError, loss_of
from jupyter_devtools.rehearsal.remedies.step import TrainingStep
from jupyter_devtools.source.edits import Change, parse_statements

_NO_SCALER = "float16 needs a GradScaler, which takes one backward() and one step() side by side"
# A line with one of these words may read the gradients.
_READS_GRADIENTS = re.compile("grad|clip|parameters")
_AUTOCAST = matchers.Call(matchers.Name("autocast") | matchers.Attribute(attr=matchers.Name("autocast")))
_SWITCHED_OFF = re.compile(r"[(=]\s*False\b")


def applies(step: TrainingStep) -> bool:
    return step.model.is_float32 and not step.uses_autocast


def edit(context: RemedyContext) -> Proposal | None:
    has_slow_type = any(finding.kind == "slow-bfloat16" for finding in context.report.findings)
    if not applies(context.step) and not (context.step.model.is_float32 and has_slow_type):
        return None
    proposal = context.library_setting()
    if proposal is None and not context.is_in_trainer:
        proposal = _by_hand(context)
    differences = ["skips a step that overflows"] if _needs_scaler(context) else []
    return proposal and proposal._replace(check=lambda step: differences)


def _needs_scaler(context: RemedyContext) -> bool:
    return context.step.has_backward and context.half == "float16"


def _by_hand(context: RemedyContext) -> Proposal:
    edited = _with_autocast(context, f'torch.autocast("cuda", dtype=torch.{context.half})')
    if _needs_scaler(context):
        edited = _with_scaler(context, edited)
    title = "float16 in place of bfloat16" if context.step.uses_autocast else "Mixed precision"
    return context.proposal(title, context.importing_torch(edited))


def _with_autocast(context: RemedyContext, autocast: str) -> Editor:
    """Replace an autocast that has no effect on the card or is slow there, or else wrap the forward pass."""
    step = context.step_anywhere()
    editors = [context.entry] if step is None else [step.editor, context.entry]
    for editor in editors:
        calls = _autocasts_to_replace(editor)
        if calls:
            return editor.with_code(
                editor.code.changed(dict.fromkeys(calls, lambda _: cst.parse_expression(autocast)))
            )
    if context.step.uses_autocast:
        raise NoPlaceError("its autocast is not written next to the step")
    if step is None:
        return _around_inference(context, f"with {autocast}:")
    forward_pass = _forward_pass(step)
    if not forward_pass:
        step = _with_loss_on_its_own_line(context, step)
        forward_pass = _forward_pass(step)
    return step.editor.with_code(step.editor.code.wrap(forward_pass, f"with {autocast}:"))


def _autocasts_to_replace(editor: Editor) -> list[cst.Call]:
    """Leave out each that keeps a part in full precision: it stands within another, or is switched off for good."""
    in_autocast = matchers.With([matchers.ZeroOrMore(), matchers.WithItem(_AUTOCAST), matchers.ZeroOrMore()])
    inner: set[cst.CSTNode] = set()
    for block in matchers.findall(editor.code.tree, in_autocast):
        inner.update(matchers.findall(cst.ensure_type(block, cst.With).body, _AUTOCAST))
    calls = [call for call in editor.calls("autocast") if call not in inner]
    return [call for call in calls if not _SWITCHED_OFF.search(editor.code.text_of(call))]


def _around_inference(context: RemedyContext, header: str) -> Editor:
    if context.step.has_backward or not context.step.forward:
        raise NoPlaceError
    place = context.step.forward[-1]
    editor = context.editor_at(place)
    return editor.with_code(editor.code.wrap(editor.code.statements_covering([place[1]]), header))


def _with_loss_on_its_own_line(context: RemedyContext, step: StepStatements) -> StepStatements:
    """Turn `model(x).mean().backward()` into two statements."""
    code = step.editor.code
    statement = step.statements[-1]
    name = context.unused_name("loss", step.editor)
    assignment, backward = parse_statements([f"{name} = None", f"{name}.backward()"])
    assert isinstance(statement, cst.SimpleStatementLine | cst.BaseCompoundStatement)
    value = loss_of(statement)
    assignment = statement.with_changes(body=[assignment.body[0].with_changes(value=value)])  # type: ignore[attr-defined]
    lines = code.lines_of(statement)
    code = code.replace_statements([statement], [assignment, backward])
    statements = code.statements_covering([lines.start, lines.stop])
    return step._replace(editor=step.editor.with_code(code), statements=statements)


def _forward_pass(step: StepStatements) -> list[cst.BaseStatement]:
    """Leave out the backward pass, which belongs outside autocast, and a `zero_grad()` at either end."""
    statements = step.statements[:-1]
    while statements and clears_gradients(step.editor.parse(statements[0]).body[0]):
        statements.pop(0)
    while statements and clears_gradients(step.editor.parse(statements[-1]).body[0]):
        statements.pop()
    return statements


def _with_scaler(context: RemedyContext, editor: Editor) -> Editor:
    """Scale the loss, so that small gradients survive float16. It takes one backward pass and one step in sight."""
    backward_calls = editor.calls("backward")
    steps = _optimizer_steps(context, editor)
    if len(steps) != 1 or len(backward_calls) != 1:
        raise NoPlaceError(_NO_SCALER)
    [backward] = backward_calls
    [(step, optimizer)] = steps
    if backward.args or not isinstance(backward.func, cst.Attribute):
        raise NoPlaceError(_NO_SCALER)

    scaler = context.unused_name("scaler", editor)
    changes: dict[cst.CSTNode, Change] = {
        backward.func.value: partial(_scaled, scaler),
        step: partial(_step_through, scaler, optimizer),
    }
    lines = range(editor.code.lines_of(backward).stop, editor.code.lines_of(step).start + 1)
    editor = editor.with_code(editor.code.changed(changes))
    if lines:
        editor = _with_unscaling(editor, lines, f"{scaler}.unscale_({optimizer})")
    backward_line = editor.code.lines_of(editor.calls("backward")[0]).start
    return editor.insert_set_up([f'{scaler} = torch.amp.GradScaler("cuda")'], backward_line)


def _with_unscaling(editor: Editor, lines: range, unscale: str) -> Editor:
    """Gradients have to have their true size before they are clipped or logged, and are unscaled once for a step."""
    text = editor.code.text.split("\n")
    reading = [line for line in lines[:-1] if _READS_GRADIENTS.search(text[line - editor.code.first_line])]
    if not reading:
        return editor
    statements = editor.code.statements_covering([reading[0], lines[-1]])
    if not isinstance(statements[-1], cst.SimpleStatementLine):
        raise NoPlaceError("the gradients are read between steps, when a GradScaler would have them scaled")
    return editor.insert_before(statements[0], [unscale])


def _optimizer_steps(context: RemedyContext, editor: Editor) -> list[tuple[cst.CSTNode, str]]:
    """Find the statements `optimizer.step()`, each with the optimizer's name there."""
    if context.step.optimizer is None:
        return []
    names = {name for name, (file, _) in context.step.optimizer.variables if file == editor.source.file}
    calls = editor.calls("step")
    steps = []
    for statement in matchers.findall(editor.code.tree, matchers.Expr(matchers.Call())):
        call = cst.ensure_type(statement, cst.Expr).value
        name = editor.code.text_of(call).removesuffix(".step()")
        if call in calls and name in names:
            steps.append((statement, name))
    return steps


def _scaled(scaler: str, loss: cst.BaseExpression) -> cst.Call:
    # The call's brackets take the place of the loss's own, and keep any comments inside those.
    call = cst.Call(cst.parse_expression(f"{scaler}.scale"), [cst.Arg(loss)])
    if len(loss.lpar) != 1:
        return call
    argument = cst.Arg(
        loss.with_changes(lpar=(), rpar=()), whitespace_after_arg=loss.rpar[0].whitespace_before
    )
    return call.with_changes(args=[argument], whitespace_before_args=loss.lpar[0].whitespace_after)


def _step_through(scaler: str, optimizer: str, step: cst.Expr) -> list[cst.BaseSmallStatement]:
    """Both statements stay on the step's line, which may follow an `if` on that line."""
    return [
        cst.Expr(cst.parse_expression(f"{scaler}.step({optimizer})")),
        step.with_changes(value=cst.parse_expression(f"{scaler}.update()")),
    ]
