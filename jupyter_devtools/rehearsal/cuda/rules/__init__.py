"""All that the simulated card knows about single operators. `rule_for` gives an operator's `OperatorRule`.

`registry.py` has the table and explains each field. The other files fill it in when they are imported, so a new rule
is one entry or one function in the file for its kind:

- `composites.py`, `attention.py`, `rnn.py`: the branch that a composite operator takes on CUDA.
  `attention_choice.py` picks the kernel for attention.
- `norms.py`: the norms that only CUDA has kernels for.
- `layouts.py`: the order and storage of a result, where the meta kernel differs from CUDA's.
- `scratch.py`: copies and workspaces inside a kernel, and the use of cuBLAS.
- `sorting.py`, `distances.py`, `ctc.py`: the same for the kernels that sort, for `cdist`, and for `ctc_loss`.
- `values.py`: operators that read values, or whose size depends on them.
- `sparse.py`: all operators on sparse tensors. `rule_for_call` gives their rules in place of the usual ones.
- `activations.py`: operators whose values are never worked out.
- `in_place.py`: views, writes, and what autograd does in place.
- `collectives.py`: the operators of torch.distributed.
"""

from jupyter_devtools.rehearsal.cuda.rules import (  # noqa: F401
    activations,
    attention,
    collectives,
    composites,
    ctc,
    distances,
    in_place,
    layouts,
    norms,
    rnn,
    scratch,
    sorting,
    sparse,
    values,
)
from jupyter_devtools.rehearsal.cuda.rules.registry import rule_for as rule_for
from jupyter_devtools.rehearsal.cuda.rules.sparse import rule_for_call as rule_for_call
