"""Turn the report of a rehearsal into the plain values that `--json` prints."""

from collections.abc import Mapping
from typing import Any

from jupyter_devtools.display.finding import Finding
from jupyter_devtools.memory.report.cards import CardComparison
from jupyter_devtools.rehearsal.model import PredictedMemory
from jupyter_devtools.rehearsal.timing.model import PredictedTime
from jupyter_devtools.source.cells import UsersCode
from jupyter_devtools.source.location import Source
from jupyter_devtools.xla.report.model import Collective

# All but the timeline and the list of buffers, which run to megabytes.
_MEMBERS = (
    "name",
    "target",
    "fits",
    "is_borderline",
    "peak_bytes",
    "reserved_bytes",
    "needed_bytes",
    "capacity_bytes",
    "context_bytes",
    "nccl_bytes",
    "device_count",
    "rank",
    "needs_by_rank",
    "collectives",
    "step_collectives",
    "start_bytes",
    "end_bytes",
    "peak_source",
    "bytes_by_role",
    "need_range",
    "unseen",
    "step_seconds",
    "total_seconds",
    "step_count",
    "samples_per_second",
    "step_time",
    "total_time",
    "early_exit",
    "first_failure",
    "cells",
    "fit",
    "findings",
    "skipped",
    "assumptions",
    "loops",
    "trials",
    "best_trial",
    "attention_kernels",
    "protection",
    "printed",
)


def as_json(result: PredictedMemory | CardComparison) -> Any:
    members = ("smallest", "reports", "errors") if isinstance(result, CardComparison) else _MEMBERS
    return {name: _plain(getattr(result, name)) for name in members}


def _plain(value: Any) -> Any:
    if isinstance(value, PredictedMemory):
        return as_json(value)
    if isinstance(value, Source):
        return {
            "file": None if value.cell else value.file,
            "cell": value.cell,
            "line": value.line,
            "text": value.text,
        }
    if isinstance(value, PredictedTime):
        lines = [{"source": _plain(source), "seconds": seconds} for source, seconds in value.by_line.items()]
        modules = {path or "": seconds for path, seconds in value.by_module.items()}
        return vars(value) | {"bound": value.bound, "by_line": lines, "by_module": modules}
    if isinstance(value, Collective):
        return {
            name: _plain(getattr(value, name)) for name in ("kind", "nbytes", "times", "group_size", "source")
        }
    if isinstance(value, UsersCode):
        return {"label": value.label, "text": value.text}
    if isinstance(value, Finding):
        return {name: _plain(getattr(value, name)) for name in ("kind", "level", "message", "fix", "source")}
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value
