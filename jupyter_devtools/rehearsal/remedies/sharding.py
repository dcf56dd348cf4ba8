"""Shard the weights, their gradients and the optimizer's state over several cards, as many as `script.world_size`."""

import ast
import re
from dataclasses import replace
from typing import NamedTuple

import libcst as cst

from jupyter_devtools.memory.roles import PARAMETER
from jupyter_devtools.rehearsal.libraries.calls import NotedCall
from jupyter_devtools.rehearsal.model import PredictedMemory
from jupyter_devtools.rehearsal.remedies.context import Proposal, RemedyContext
from jupyter_devtools.rehearsal.remedies.editor import Editor, NoPlaceError, open_entry
from jupyter_devtools.rehearsal.remedies.separability import NotSeparableError
from jupyter_devtools.rehearsal.remedies.sharded_saving import gathering_saved_weights
from jupyter_devtools.rehearsal.remedies.staying_on_host import move_of, without_moves
from jupyter_devtools.rehearsal.remedies.step import TrainingStep
from jupyter_devtools.rehearsal.script import Script
from jupyter_devtools.source.edits import Change, last_name, parse_statements

WRAPPER = "DistributedDataParallel"
# Weights that take more leave no room for their first shards, or to train adapters.
_MOST_OF_CARD = 0.8
_CARDS_FLAG = re.compile(r"(--on[ =]+)(?:(?!\s+--|\s*#).)+")


class Wrapping(NamedTuple):
    """A call of DDP, as it ran and as it is written."""

    noted: NotedCall
    editor: Editor
    call: cst.Call


def edit(context: RemedyContext) -> Proposal | None:
    proposal = context.library_setting() or _in_place_of_ddp(context)
    if proposal is None:
        return None
    cards = f"{context.report.gpu.name}:{context.script.world_size}"
    return proposal._replace(script=_asking_about(cards, proposal.script))


def weights_fill_card(report: PredictedMemory) -> bool:
    return report.bytes_by_role[PARAMETER] > _MOST_OF_CARD * (report.capacity_bytes or 0)


def _asking_about(cards: str, script: Script) -> Script:
    """Change the cell's own `%%memory --on`, so that it can be rehearsed again."""
    *earlier, last = script.cells
    header = tuple(_CARDS_FLAG.sub(rf"\g<1>{cards}", line) for line in last.code.header)
    return replace(script, cells=(*earlier, replace(last, code=replace(last.code, header=header))))


def users_wrapping(context: RemedyContext) -> Wrapping | None:
    """Find the user's own call of DDP."""
    noted = next((call for call in context.step.calls if call.kind == WRAPPER), None)
    if noted is None:
        return None
    editor, call = context.find_call(noted)
    # Otherwise a library has made it, during a call of the user's.
    if not re.fullmatch(rf"(?i){WRAPPER}|ddp", last_name(call.func) or "") or not call.args:
        return None
    return Wrapping(noted, editor, call)


def _in_place_of_ddp(context: RemedyContext) -> Proposal | None:
    wrapping = users_wrapping(context)
    if wrapping is None:
        return None
    noted, editor, call = wrapping
    names = {re.sub(r"\.(to|cuda)\(.*", "", editor.code.text_of(call.args[0].value))}
    move = move_of(context.script, names) if weights_fill_card(context.report) else ""
    edited, model = _sharded(context, editor, call, noted, move)
    script = context.script.with_text(edited.source.file, edited.code.text)
    if move:
        script = without_moves(script, names)
    count = context.script.world_size or 1
    for source in script.code:
        if f"{model}." in source.text:
            using = open_entry(source, is_function=False)
            using = gathering_saved_weights(using, model, context.unused_name("weights", using), count)
            script = script.with_text(source.file, _without_wrappers_attributes(using, model).code.text)
    title = f"Sharding with fully_shard on {count} cards"
    if move:
        title += ", from the host's memory"
    if move and _condition_of_wrapping(editor, editor.code.lines_of(call).start):
        title += " (it then runs only as a job)"
    current = context.report.device_count or 1
    if count != current:
        title += (
            f" (changes the training: a step has {count / current:g} times the samples, "
            "unless the code divides them among the cards)"
        )
    return Proposal(title, script, _check, changes_training=count != current)


def _sharded(
    context: RemedyContext, editor: Editor, call: cst.Call, noted: NotedCall, move: str
) -> tuple[Editor, str]:
    """Return the edit, and the code that names the model. With `move`, the model is taken to be on the host."""
    code = editor.code
    line = code.lines_of(call).start
    [statement] = code.statements_covering([line])
    match statement:
        case cst.SimpleStatementLine(body=[cst.Assign(targets=[target], value=value)]) if value is call:
            model = code.text_of(target.target)
        case _:
            raise NoPlaceError("DDP is not assigned to a variable in a statement of its own")
    inner = code.text_of(call.args[0].value)
    optimizer_line = _optimizer_made_before(context.step, editor, line)
    if optimizer_line is not None and not inner.isidentifier():
        raise NoPlaceError("the optimizer is made before the model is wrapped")
    lines = _sharding_lines(context, editor, model if optimizer_line is None else inner, noted, move)
    assignment = [] if model == inner else [f"{model} = {inner}"]
    comment = statement.trailing_whitespace.comment
    ending = "" if comment is None else f"  {comment.value}"
    if optimizer_line is not None and not assignment:
        ending = f"  # The model is sharded above.{ending}"
    *first, last = [*assignment, *lines] if optimizer_line is None else assignment or ["pass"]
    code = code.replace_statements([statement], parse_statements([*first, last + ending]))
    # The optimizer has to get the shards.
    if optimizer_line is not None:
        [made] = code.statements_covering([optimizer_line])
        condition = _condition_of_wrapping(editor, line, optimizer_line)
        if condition:
            lines = [f"if {condition}:", *(f"    {line}" for line in lines)]
        code = code.insert_before(made, lines)
    return editor.with_code(code), model


def _condition_of_wrapping(editor: Editor, line: int, after_line: int = 0) -> str:
    """Return what the tests around a line ask, as in `if ddp:`, of those that start after another line."""
    tests: list[ast.expr] = []
    for node in ast.walk(editor.scope_around(line)):
        if isinstance(node, ast.If) and after_line < node.lineno <= line <= (node.end_lineno or 0):
            is_in_body = line <= (node.body[-1].end_lineno or 0)
            tests.append(node.test if is_in_body else ast.UnaryOp(ast.Not(), node.test))
    if len(tests) > 1:
        return ast.unparse(ast.BoolOp(ast.And(), tests))
    return ast.unparse(tests[0]) if tests else ""


def _optimizer_made_before(step: TrainingStep, editor: Editor, line: int) -> int | None:
    names = [name for name, _ in step.optimizer.variables] if step.optimizer else []
    return next(filter(None, (editor.line_that_sets(name, line) for name in names)), None)


def _sharding_lines(
    context: RemedyContext, editor: Editor, model: str, noted: NotedCall, move: str
) -> list[str]:
    tensor = context.unused_name("tensor", editor)
    block = context.unused_name("block", editor)
    lines = [
        "from torch.distributed import broadcast",
        "from torch.distributed.fsdp import fully_shard",
        f"for {tensor} in [*{model}.parameters(), *{model}.buffers()]:",
    ]
    if move:
        copy = context.unused_name("on_card", editor)
        lines += [
            f"    {copy} = {tensor}.data{move}",
            f"    broadcast({copy}, 0)  # All ranks start alike, as under DDP.",
            f"    {tensor}.data.copy_({copy})",
            f"del {tensor}, {copy}",
        ]
    else:
        lines += [f"    broadcast({tensor}.data, 0)  # All ranks start alike, as under DDP.", f"del {tensor}"]
    for path in noted.values["block_lists"]:
        lines += [f"for {block} in {model}{path}:", f"    fully_shard({block})"]
    return [*lines, f"fully_shard({model})"]


def _without_wrappers_attributes(editor: Editor, model: str) -> Editor:
    """The model is no longer inside a wrapper. `no_sync` only saved time, and would now keep whole gradients."""
    code = editor.code
    changes: dict[cst.CSTNode, Change] = {}
    has_no_sync = False
    for node in ast.walk(ast.increment_lineno(ast.parse(code.text), code.first_line - 1)):
        is_wrappers = isinstance(node, ast.Attribute) and ast.unparse(node) in (
            f"{model}.module",
            f"{model}.no_sync",
        )
        use = code.expression_for(node) if is_wrappers else None  # type: ignore[arg-type]
        if isinstance(use, cst.Attribute) and use.attr.value == "module":
            changes[use] = lambda attribute: attribute.value
        elif use is not None:
            changes[use] = lambda attribute: cst.Name("nullcontext")
            has_no_sync = True
    edited = editor.with_code(code.changed(changes))
    return edited.insert_at_top(["from contextlib import nullcontext"]) if has_no_sync else edited


def _check(step: TrainingStep) -> list[str]:
    if step.optimizer is None:
        raise NotSeparableError("no optimizer was seen to make a step")
    if not step.optimizer.has_shards:
        raise NotSeparableError(
            "the optimizer is made before the model is wrapped, and would not get the shards: make it afterwards"
        )
    # DDP sends rank 0's to the others before each forward pass.
    return ["each rank keeps its own running statistics of batch norm"] if step.has_batch_norm else []
