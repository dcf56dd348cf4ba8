"""Keep a checkpoint whole when a DDP model is sharded. Its `state_dict()` then has only one rank's shards."""

import ast
import re

import libcst as cst

from jupyter_devtools.hardware.links import GPUS_PER_HOST
from jupyter_devtools.rehearsal.ranks.differences import has_rank
from jupyter_devtools.rehearsal.remedies.editor import Editor

# Without a job, older scripts have the rank -1.
_IS_ZERO = re.compile(r"(== 0|<= 0|in .(-1, 0|0, -1).)$")


def gathering_saved_weights(editor: Editor, model: str, weights: str, card_count: int) -> Editor:
    """Have all ranks gather the weights, just before the `if rank == 0:` that saves them."""
    code = editor.code
    tree = ast.increment_lineno(ast.parse(code.text), code.first_line - 1)
    wanted = f"{model}.module.state_dict()"
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and ast.unparse(node) == wanted]
    if not calls:
        return editor
    call = calls[0]
    guard = _test_of_rank_around(call, tree)
    expression = code.expression_for(call)
    if expression is None or guard is None or not _only_first_rank_saves(guard, card_count):
        return editor
    lines = [
        "from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict",
        "# All ranks take part, and rank 0 gets the whole weights.",
        f"{weights} = get_model_state_dict(",
        f"    {model}, options=StateDictOptions(full_state_dict=True, cpu_offload=True)",
        ")",
    ]
    condition = _condition_of_all_ranks(guard.test)
    if condition:
        lines = [f"if {condition}:", *(f"    {line}" for line in lines)]
    code = code.changed({expression: lambda _: cst.Name(weights)})
    [statement] = code.statements_covering([guard.lineno, call.lineno])
    # The edit has moved the lines, so any further call is looked for anew.
    return gathering_saved_weights(
        editor.with_code(code.insert_before(statement, lines)), model, weights, card_count
    )


def _test_of_rank_around(call: ast.Call, tree: ast.AST) -> ast.If | None:
    """`ast.walk` comes to the outermost first."""
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and has_rank(node.test) and call in ast.walk(node):
            return node
    return None


def _only_first_rank_saves(guard: ast.If, card_count: int) -> bool:
    """The other ranks get no weights, and rank 0 gets a copy on the host. That is enough only to save them."""
    test = ast.unparse(guard.test)
    is_for_each_host = card_count > GPUS_PER_HOST and re.search("(?i)local|gpu_id", test)
    calls = [node for node in ast.walk(guard) if isinstance(node, ast.Call)]
    if guard.orelse or is_for_each_host or not any("save" in ast.unparse(call.func) for call in calls):
        return False
    comparisons = [node for node in ast.walk(guard.test) if isinstance(node, ast.Compare) and has_rank(node)]
    return " or " not in test and all(_IS_ZERO.search(ast.unparse(node)) for node in comparisons)


def _condition_of_all_ranks(test: ast.expr) -> str:
    """Of `rank == 0 and step % 100 == 0`, keep the second half."""
    is_both = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And)
    parts = [part for part in test.values if not has_rank(part)] if is_both else []  # type: ignore[attr-defined]
    return ast.unparse(ast.BoolOp(ast.And(), parts)) if parts else ""
