"""Find the ranks that may need more than rank 0, from how the user's code uses its rank.

torch gives rank 0 the largest shard of everything, so only the code itself can make another rank need more.
"""

import ast
import re
from collections.abc import Iterable

from jupyter_devtools.hardware.links import GPUS_PER_HOST

# Each is true on one rank only.
_RANK_FLAG = re.compile(
    r"(?i)(main|master|zero)_process|process_zero|rank_zero|should_save"
    r"|^is_(main|master|global_zero|primary|chief|leader)$|^master$"
)
_RANK_NAME = re.compile(r"(?i)(^|_)rank($|_)|process_index|gpu_id")
# LoRA has a rank too.
_OTHER_RANK = re.compile(r"(?i)lora|matrix|low_rank")


def other_ranks(trees: Iterable[ast.AST], world_size: int) -> list[int]:
    """List the ranks to rehearse besides 0: the last, those that a test names, or a host's all if one is an index."""
    ranks: set[int] = set()
    for tree in trees:
        for node in ast.walk(tree):
            ranks |= _ranks_told_apart(node, world_size)
    return sorted(rank for rank in ranks if 0 < rank < world_size)


def _ranks_told_apart(node: ast.AST, world_size: int) -> set[int]:
    last = world_size - 1
    match node:
        # It shares out whole tensors, so any rank may get the most.
        case ast.Name("ZeroRedundancyOptimizer") | ast.Attribute(attr="ZeroRedundancyOptimizer"):
            return {*range(GPUS_PER_HOST), last}
        case ast.Subscript(slice=index) if has_rank(index) and not isinstance(index, ast.Constant):
            return {*range(GPUS_PER_HOST), last}
        case ast.Compare() if has_rank(node):
            numbers = [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
            return {last, *(number for number in numbers if type(number) is int)}
        case ast.Name(name) | ast.Attribute(attr=name) if _RANK_FLAG.search(name):
            return {last}
        case ast.BinOp() if has_rank(node):
            return {last}
        case ast.If(test) | ast.IfExp(test) if has_rank(test):
            return {last}
    return set()


def has_rank(expression: ast.AST) -> bool:
    for node in ast.walk(expression):
        match node:
            case ast.Name(name) | ast.Attribute(attr=name) if _is_rank(name):
                return True
            case ast.Constant("RANK" | "LOCAL_RANK"):
                return True
    return False


def _is_rank(name: str) -> bool:
    return bool(_RANK_NAME.search(name) or _RANK_FLAG.search(name)) and not _OTHER_RANK.search(name)
