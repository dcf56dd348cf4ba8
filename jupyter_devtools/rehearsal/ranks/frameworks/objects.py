"""Give a rank the Python objects that rank 0 broadcasts, such as a folder's name. Rank 0 is rehearsed first."""

import pickle
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import torch.distributed as dist

from jupyter_devtools.frameworks.patching import Function, wrapped
from jupyter_devtools.rehearsal.ranks.launch import refusal
from jupyter_devtools.source.call_sites import frame_at

_MAX_BYTES = 2**24


class SentObjects:
    """Keeps them as pickles, by the name of the function that broadcasts.

    Attributes:
        sent: What this rank has sent.
    """

    def __init__(self) -> None:
        self.begin({})

    def begin(self, from_first_rank: Mapping[str, Sequence[bytes]]) -> None:
        self.sent: defaultdict[str, list[bytes]] = defaultdict(list)
        self._to_receive = {caller: list(pickles) for caller, pickles in from_first_rank.items()}

    def patches(self) -> Iterator[AbstractContextManager[None]]:
        for module in (dist, dist.distributed_c10d):
            yield wrapped(module, "broadcast_object_list", self._broadcasting)
            yield wrapped(module, "scatter_object_list", _only_from_here)

    def _broadcasting(self, broadcast: Function) -> Function:
        def wrapper(
            object_list: list[object], src: int | None = None, group: Any = None, *args: Any, **options: Any
        ) -> None:
            __tracebackhide__ = True
            caller = frame_at(1).f_code.co_qualname
            if _is_source(src, group, options):
                # If it cannot be pickled, the broadcast below raises that error.
                with suppress(Exception):
                    if len(pickled := pickle.dumps(object_list)) < _MAX_BYTES:
                        self.sent[caller].append(pickled)
            elif pickles := self._to_receive.get(caller):
                object_list[:] = pickle.loads(pickles.pop(0) if len(pickles) > 1 else pickles[0])
            # As a receiver, it would read a length that nobody has sent.
            options.pop("group_src", None)
            broadcast(object_list, dist.get_rank(), group, *args, **options)

        return wrapper


def _is_source(src: int | None, group: Any, options: Mapping[str, Any]) -> bool:
    if options.get("group_src") is not None:
        return bool(options["group_src"] == dist.get_rank(group))
    return (src or 0) == dist.get_rank()


def _only_from_here(scatter: Function) -> Function:
    def wrapper(
        scatter_object_output_list: list[object],
        scatter_object_input_list: list[object] | None = None,
        src: int | None = None,
        group: Any = None,
        **options: Any,
    ) -> None:
        __tracebackhide__ = True
        if not _is_source(src, group, options):
            raise refusal("objects that another rank scatters", "Broadcast them instead")
        scatter(scatter_object_output_list, scatter_object_input_list, src, group, **options)

    return wrapper


sent_objects = SentObjects()
