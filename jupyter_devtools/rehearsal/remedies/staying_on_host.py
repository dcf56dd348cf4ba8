"""Leave a model that is too large for one card on the host. `fully_shard` then moves it there block by block."""

import ast
import re
from collections.abc import Iterator

from jupyter_devtools.rehearsal.remedies.editor import open_entry
from jupyter_devtools.rehearsal.script import Script

_DEVICE = re.compile(r"(?i)device|rank|gpu|cuda")


def move_of(script: Script, names: set[str]) -> str:
    """Return the call that puts the model of these names on the card, such as ".to(rank)", or "" if there is none."""
    for source in script.code:
        for call in _moves(source.parse(), names):
            return ast.unparse(call).removeprefix(ast.unparse(call.func.value))  # type: ignore[attr-defined]
    return ""


def without_moves(script: Script, names: set[str]) -> Script:
    for source in script.code:
        moves = list(_moves(source.parse(), names))
        if moves:
            code = open_entry(source, is_function=False).code
            calls = filter(None, map(code.expression_for, moves))
            edited = code.changed(dict.fromkeys(calls, lambda call: call.func.value))
            script = script.with_text(source.file, edited.text)
    return script


def _moves(tree: ast.AST, names: set[str]) -> Iterator[ast.Call]:
    """Find `model.to(device)` and `model = Net().cuda()`."""
    assigned = {
        node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in names
    }
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(owner, "cuda" | "to" as method), [] | [_] as arguments, []):
                is_to_card = method == "cuda" or any(_DEVICE.search(ast.unparse(part)) for part in arguments)
                if is_to_card and (node in assigned or ast.unparse(owner) in names):
                    yield node
