"""Run a collective as if all other ranks held what this one does, and emit its event."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from jupyter_devtools.frameworks.torch import op_registry
from jupyter_devtools.frameworks.torch.operator_info import Operator, tensors_in
from jupyter_devtools.frameworks.torch.reading import undispatched
from jupyter_devtools.hardware.links import GPUS_PER_HOST
from jupyter_devtools.memory.profile.from_torch.tracker import DispatchedCall, StorageTracker
from jupyter_devtools.memory.roles import GRADIENT, PARAMETER
from jupyter_devtools.rehearsal.cuda import streams
from jupyter_devtools.rehearsal.cuda.frameworks.aten import all_arguments
from jupyter_devtools.rehearsal.cuda.frameworks.distributed import (
    finished_work,
    group_of,
    is_in_ddp_forward,
    is_sum,
)
from jupyter_devtools.rehearsal.cuda.frameworks.places import GPU, place_of, tag_of
from jupyter_devtools.rehearsal.cuda.memory.card_memory import CardMemory
from jupyter_devtools.rehearsal.cuda.operators.kernels import MetaKernels
from jupyter_devtools.rehearsal.cuda.rules import rule_for
from jupyter_devtools.rehearsal.cuda.rules.registry import OperatorRule
from jupyter_devtools.rehearsal.cuda.trace import CardTrace, CollectiveRan, Exchange
from jupyter_devtools.rehearsal.cuda.values.recipes import recipe_of
from jupyter_devtools.rehearsal.ranks.launch import refusal

# NCCL needs one buffer, so torch joins the list that these take in a temporary one.
_JOINED_LISTS = {"allgather_": "output_tensors", "reduce_scatter_": "input_tensors"}
_ROLES_IN_FSDP = {"all-gather": PARAMETER, "reduce-scatter": GRADIENT}


class Collectives:
    """Stands in for NCCL and gloo."""

    def __init__(
        self, trace: CardTrace, tracker: StorageTracker, kernels: MetaKernels, memory: CardMemory
    ) -> None:
        self._trace = trace
        self._tracker = tracker
        self._kernels = kernels
        self._memory = memory
        # By each group's name: the ranks in it, and the hosts that they are on.
        self._spans: dict[str, tuple[int, int]] = {}

    def run(self, call: DispatchedCall, rule: OperatorRule) -> object:
        __tracebackhide__ = True
        if rule.collective == "point-to-point":
            name = call.operator.short_name.rstrip("_")
            raise refusal(f"a pipeline, or any job whose ranks send to one another ({name})")
        values = all_arguments(call.operator.op, call.args, call.kwargs)
        named = dict(zip(call.operator.parameters, values, strict=False))
        group = group_of(named["process_group"] if "process_group" in named else named["group_name"])
        if "process_group" not in named:
            result = self._kernels.run(call, rule)
            self._fill_results(rule, named, result, values[0], group)
            # DTensor waits for a result at the next operator, so nothing runs beside it.
            self._emit(call, rule, group, tensors_in(result), is_async=False)
            return result

        # The first argument receives, and the second is sent if it is not the same.
        received = tensors_in(values[0])
        self._exchange_values(rule, named, values[0], values[1], group)
        if call.operator.short_name in _JOINED_LISTS and place_of(received[0]) == GPU:
            joined = tensors_in(named[_JOINED_LISTS[call.operator.short_name]])
            self._memory.add_scratch(_bytes_of(joined), "a collective's list, joined")
        # FSDP gathers weights and scatters gradients on streams of their own.
        if streams.current.stream != streams.DEFAULT and rule.collective in _ROLES_IN_FSDP:
            self._memory.give_role(_ROLES_IN_FSDP[rule.collective], values[:2])
        self._emit(call, rule, group, received, is_async=named.get("async_op", True))
        result_count = len(op_registry.results(call.operator.op))
        return (None, finished_work(received), (values[0], finished_work(received)))[result_count]

    def check_gathered(self, call: DispatchedCall, rule: OperatorRule) -> None:
        """Fail as a real kernel does on a weight that FSDP has freed. A meta kernel would not notice."""
        __tracebackhide__ = True
        reads_weights = rule.uses_cublas or call.operator.short_name == "convolution_backward"
        if self._spans and reads_weights and any(map(_is_freed, call.inputs)):
            raise RuntimeError(
                "FSDP has freed this weight. Was a sharded block's result changed in place, as by `h += x`?"
            )

    def _fill_results(
        self, rule: OperatorRule, named: dict[str, Any], results: Any, sent: Any, group: dist.ProcessGroup
    ) -> None:
        """Give a functional collective's results their values. A `GradScaler`'s flag comes through one."""
        if rule.collective != "all-reduce":
            self._exchange_values(rule, named, results, sent, group)
            return
        for target, source in zip(tensors_in(results), tensors_in(sent), strict=True):
            if target is not source and _is_known(source):
                self._write(torch.ops.aten.copy_.default, target, source)
        self._exchange_values(rule, named, results, None, group)

    def _exchange_values(
        self, rule: OperatorRule, named: dict[str, Any], received: Any, sent: Any, group: dist.ProcessGroup
    ) -> None:
        """Keep small counts and flags right, since code adds them up over the ranks, or compares them."""
        if "reduce_op" in named and rule.collective != "reduce-scatter" and is_sum(named["reduce_op"]):
            for tensor in filter(_is_known, tensors_in(received)):
                if tensor.dtype is not torch.bool:
                    self._write(torch.ops.aten.mul_.Scalar, tensor, group.size())
        for target, source in _copies(rule.collective, received, sent, group):
            if _is_known(source):
                self._write(torch.ops.aten.copy_.default, target, source)
                if rule.collective == "reduce-scatter" and is_sum(named["reduce_op"]):
                    self._write(torch.ops.aten.mul_.Scalar, target, group.size())
            elif (tag := tag_of(target)) is not None:
                tag.recipe = None

    def _write(self, operator: Operator, *args: object) -> None:
        info = self._tracker.operators.info(operator)
        self._kernels.run(DispatchedCall(info, args, {}, tensors_in(args)), rule_for(info))

    def _emit(
        self,
        call: DispatchedCall,
        rule: OperatorRule,
        group: dist.ProcessGroup,
        results: list[Tensor],
        *,
        is_async: bool,
    ) -> None:
        uses_nccl = dist.get_backend(group) != "gloo"
        is_barrier = rule.collective == "barrier"
        is_on_card = any(place_of(tensor) == GPU for tensor in (*results, *call.inputs))
        if group.size() == 1 or not (is_on_card or (is_barrier and uses_nccl)):
            return
        if group.group_name not in self._spans:
            hosts = {rank // GPUS_PER_HOST for rank in dist.get_process_group_ranks(group)}
            self._spans[group.group_name] = (group.size(), len(hosts))
        is_overlapped = not is_barrier and (is_async or streams.current.stream != streams.DEFAULT)
        nbytes = 0 if is_barrier else _bytes_of(results or call.inputs)
        exchange = Exchange(rule.collective, nbytes, *self._spans[group.group_name], is_overlapped)
        moment = self._tracker.moment_of(call)
        # DDP tells the others the order of its buckets in its second step.
        comes_once = rule.collective == "broadcast" and is_in_ddp_forward()
        is_of_dtensor = call.operator.namespace != "c10d"
        self._trace.emit(
            CollectiveRan(
                exchange, group.group_name, uses_nccl, is_of_dtensor, comes_once, moment.site, moment.phase
            )
        )


def _copies(kind: str, received: Any, sent: Any, group: dist.ProcessGroup) -> Iterator[tuple[Tensor, Tensor]]:
    """Pair each tensor that receives with the part of this rank's own that it is taken to get."""
    targets = tensors_in(received)
    sources = tensors_in(sent)
    if not targets or not sources:
        return
    if kind in ("all-gather", "gather") and len(targets) > len(sources):
        for position, target in enumerate(targets):
            source = sources[position % len(sources)]
            if source.shape == target.shape:
                yield target, source
    elif len(targets) < len(sources) or (kind == "all-to-all" and len(targets) > 1):
        own = sources[group.rank() % len(sources)]
        yield from ((target, own) for target in targets if target.shape == own.shape)
    else:
        for target, source in zip(targets, sources, strict=False):
            pair = _parts(kind, target, source, group)
            if pair is not None:
                yield pair


def _parts(
    kind: str, target: Tensor, source: Tensor, group: dist.ProcessGroup
) -> tuple[Tensor, Tensor] | None:
    """Do the same for one tensor that holds a part for each rank."""
    if not target.is_contiguous() or not source.is_contiguous() or not source.numel():
        return None
    with undispatched(), torch.no_grad():
        if kind != "all-gather" and source.numel() % group.size() == 0:
            source = source.view(group.size(), -1)[group.rank()]
        if target.numel() % source.numel():
            return None
        return target.view(-1, source.numel()), source.view(1, -1)


def _is_freed(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and tensor.numel() > 0 and not tensor.untyped_storage().nbytes()


def _is_known(tensor: Tensor) -> bool:
    return not tensor.is_meta or recipe_of(tensor) is not None


def _bytes_of(tensors: list[Tensor]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)
