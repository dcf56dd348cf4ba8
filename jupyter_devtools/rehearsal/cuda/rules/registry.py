"""The one table of operator rules, keyed by the exact operator.

An operator is written as under `torch.ops`: "aten.mm.default" is one overload, and "aten.mm" is all of them. These
are names and not the objects, so an operator that some release of torch lacks is simply never looked up.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from torch import Tensor

from jupyter_devtools.frameworks.torch import op_registry
from jupyter_devtools.frameworks.torch.operator_info import Operator, OperatorInfo
from jupyter_devtools.hardware.table import Gpu
from jupyter_devtools.rehearsal.cuda.twins import CardModel

if TYPE_CHECKING:
    from jupyter_devtools.memory.profile.from_torch.tracker import DispatchedCall
    from jupyter_devtools.rehearsal.cuda.frameworks.autocast import CudaAutocast
    from jupyter_devtools.rehearsal.cuda.operators.kernels import MetaKernels
    from jupyter_devtools.rehearsal.cuda.trace import CardTrace

# An operator's positional arguments, in the order of its schema. Defaults at the end are left out.
OperatorArgs: TypeAlias = tuple[Any, ...]
# What an operator returns: a tensor, several, a number or None.
OperatorResult: TypeAlias = Any
# Is given a `BranchContext` and the operator's arguments. It returns None to leave the call to torch's own formula.
CudaBranch: TypeAlias = Callable[..., OperatorResult]


class BranchContext(NamedTuple):
    """What a composite operator's branch may need of the card."""

    model: CardModel
    autocast: "CudaAutocast"
    trace: "CardTrace"


class Scratch(NamedTuple):
    """Memory that a kernel holds until it returns."""

    nbytes: int
    label: str
    # Whether the kernel takes another algorithm if there is no room for this.
    is_optional: bool = False


@dataclass(frozen=True, slots=True)
class OperatorRule:
    """How the card treats one operator. The defaults suit most: run the meta kernel, and follow the values."""

    # Whether it is written in other operators, and has no kernel of its own. This is read from the dispatcher.
    is_composite: bool = False
    # For a composite that asks which device it is on: what it does on CUDA.
    branch: CudaBranch | None = None

    # Whether its result only looks at an argument's memory. The schema tells that of most views.
    is_view: bool = False
    # For a view: whether its argument was made without an operator, and so has no tag yet.
    wraps_new_data: bool = False
    # For a view whose meta kernel would copy: what makes its result of its first argument.
    view_of: Callable[[Tensor], Tensor] | None = None
    # For an operator of torch.distributed: its kind, such as "all-gather".
    collective: str = ""
    # For an operator that torch has no meta kernel for. It gets the operator's own arguments.
    meta_kernel: Callable[..., OperatorResult] | None = None
    # Runs in place of the meta kernel, unless the call writes to an argument. It is told the place of the results.
    kernel: Callable[["MetaKernels", "DispatchedCall", str], OperatorResult] | None = None
    # Whether that also runs for a call that writes.
    kernel_writes: bool = False
    # Turns the meta kernel's result into the one that CUDA's kernel gives.
    result_layout: Callable[[OperatorArgs, OperatorResult], OperatorResult] | None = None
    # Given real inputs on the host, tells whether the result gets real data too. By default it does.
    computes_on_host: Callable[[list[Tensor]], bool] | None = None

    # Lists the arguments that the kernel copies before it makes its results.
    copies: Callable[[OperatorArgs], Iterable[Tensor]] | None = None
    # Lists what the kernel holds beside its results. It gets all arguments but `out`, with keywords and defaults.
    workspace: Callable[[Gpu, OperatorArgs, OperatorResult], Iterable[Scratch]] | None = None
    uses_cublas: bool = False

    # Whether small results get a recipe. If not, code that reads them gets assumed values.
    follows_values: bool = True
    # Whether running it on one element tells its result for a tensor of equal elements, as for all pointwise ones.
    one_element_suffices: bool = False
    # Whether its result holds all the tensors of its first argument.
    joins_tensors: bool = False

    # For a write: whether the new contents do not depend on the old.
    overwrites: bool = False
    # For a write: whether it is enough to update the recipe. The result is the target, or None.
    skips_meta_kernel: bool = False
    # For a write: whether it is taken to leave its targets as they are.
    changes_nothing: bool = False

    # Autograd writes in place where it can, but never under a dispatch mode. These mark where it would.
    makes_zeros: bool = False
    writes_into_zeros: bool = False
    sums_gradients: bool = False


_FIELDS = frozenset(field.name for field in fields(OperatorRule))
# For each operator's name, the fields that are declared for it.
_declared: dict[str, dict[str, Any]] = {}

_RuleFunction = TypeVar("_RuleFunction", bound=Callable[..., object])


def declare(*operators: str, **values: object) -> None:
    """Set fields of `OperatorRule` for some operators. What is set for an overload outweighs what is set for all."""
    for field, value in values.items():
        if field not in _FIELDS:
            raise TypeError(f"An operator's rule has no field {field}.")
        for operator in operators:
            if _declared.setdefault(operator, {}).setdefault(field, value) != value:
                raise ValueError(f"{field} is declared twice for {operator}.")
    rule_for.cache_clear()


def declares(field: str, *operators: str) -> Callable[[_RuleFunction], _RuleFunction]:
    """Make the decorated function a field of these operators' rules."""

    def register(function: _RuleFunction) -> _RuleFunction:
        declare(*operators, **{field: function})
        return function

    return register


@cache
def rule_for(operator: OperatorInfo) -> OperatorRule:
    """Put together an overload's rule, from its schema and from what is declared."""
    values: dict[str, Any] = {
        "is_composite": "CPU" in operator.decomposes_on,
        "is_view": operator.is_view or "inplace_view" in operator.tags,
        "one_element_suffices": "pointwise" in operator.tags,
    }
    values |= _declared.get(str(operator.op.overloadpacket), {})
    values |= _declared.get(str(operator.op), {})
    return OperatorRule(**values)


def aten_family(is_member: Callable[[str], bool]) -> list[str]:
    """List the aten operators of the installed torch whose bare name, such as "add_", passes a test.

    This is for the conventions by which torch names hundreds of operators. List any smaller group by hand.
    """
    family = []
    for full_name in sorted(op_registry.all_names()):
        namespace, _, name = full_name.partition("::")
        if namespace == "aten" and is_member(name):
            family.append(f"aten.{name}")
    return family


def declared_names() -> list[str]:
    return list(_declared)


def overloads_named(name: str) -> list[Operator]:
    """Return the overloads that a name in the table stands for, which are none if the installed torch lacks it."""
    namespace, packet_name, *overload_name = name.split(".")
    packet = op_registry.find_packet(namespace, packet_name)
    if packet is None:
        return []
    overloads = op_registry.overloads(packet)
    if not overload_name:
        return list(overloads.values())
    return [overloads[key] for key in overload_name if key in overloads]


def declared_functions(field: str) -> dict[Operator, Callable[..., OperatorResult]]:
    """Return what is declared for a field such as "branch", by overload."""
    functions: dict[Operator, Callable[..., OperatorResult]] = {}
    for name, values in _declared.items():
        if field in values:
            functions |= dict.fromkeys(overloads_named(name), values[field])
    return functions
