"""The card's trace, read as the allocator, the loops and a later reader would."""

import pickle
from contextlib import ExitStack
from typing import get_args

import pytest

torch = pytest.importorskip("torch")

from jupyter_devtools.hardware.table import GPUS, MIB
from jupyter_devtools.rehearsal.cuda import trace
from jupyter_devtools.rehearsal.cuda.card import SimulatedCard
from jupyter_devtools.rehearsal.cuda.frameworks.cuda_api import cuda_patches
from jupyter_devtools.rehearsal.cuda.memory.expandable import ExpandableAllocator
from jupyter_devtools.rehearsal.cuda.memory.replay import AllocatorReplay
from jupyter_devtools.rehearsal.cuda.notes import NoteLog, OtherCardUsed, ValueAssumed
from jupyter_devtools.rehearsal.cuda.slot import CardSlot
from jupyter_devtools.rehearsal.plan import Budget
from jupyter_devtools.rehearsal.script import Script, ScriptCell
from jupyter_devtools.rehearsal.worker.client import worker
from jupyter_devtools.source.cells import UsersCode
from tests.support.other_process import in_other_process

pytestmark = pytest.mark.torch

TRAINING = """
import torch
from torch import nn
model = nn.Sequential(nn.Conv2d(8, 32, 3), nn.BatchNorm2d(32), nn.Flatten(), nn.Linear(32 * 62 * 62, 10)).cuda()
optimizer, kept = torch.optim.Adam(model.parameters()), []
for step in range(10_000):
    with torch.autocast("cuda"):
        loss = model(torch.randn(64, 8, 64, 64, device="cuda")).sum()
    loss.backward()
    optimizer.step()
    kept.append(torch.empty(2**14, device="cuda"))
torch.cat(kept)
del kept, model
torch.cuda.empty_cache()
"""
EXPANDABLE = "import os\nos.environ['PYTORCH_CUDA_ALLOC_CONF'] = 'expandable_segments:True'"


def on_card(code, read):
    """Run a function on a card of its own. `read` subscribes to its trace, and returns what gives the result."""

    def work():
        slot = CardSlot(GPUS["t4"])
        with ExitStack() as patches:
            for patch in cuda_patches(slot):
                patches.enter_context(patch)
            card = SimulatedCard(Budget(GPUS["t4"], 2**34), slot, __file__, adopts_freely=False)
            result = read(card.trace)
            with card.running(dict):
                code()
            return result()

    return in_other_process(work)


def events_of(code, describe=lambda event: event, kinds=None):
    def read(card_trace):
        described = []
        for kind in kinds or set(get_args(trace.CardEvent)) - {trace.KernelLaunched}:
            card_trace.subscribe(kind, lambda event: described.append(describe(event)))
        return lambda: described

    return on_card(code, read)


def with_operator_name(event):
    """An `OperatorInfo` does not leave its process."""
    if isinstance(event, trace.OperatorRan):
        return event._replace(operator=event.operator.name)
    return event


@pytest.mark.parametrize("capacity", [2**34, 700 * MIB])
@pytest.mark.parametrize("settings", ["", EXPANDABLE], ids=["default", "expandable"])
def test_replaying_the_allocations_gives_the_reports_figures(settings, capacity):
    script = Script(name="a", kind="notebook", cells=(ScriptCell(UsersCode("<cell>", settings + TRAINING)),))
    budget = Budget(GPUS["t4"], capacity)
    with worker.session() as session:
        outcome = session.rehearse(script, budget, 120)
    replay = AllocatorReplay(outcome.allocations.limit)
    peak = 0
    for event in outcome.allocations.events:
        replay.read(event)
        peak = max(peak, replay.allocator.allocated)

    report, allocator = outcome.report, replay.allocator
    assert [loop.course for loop in report.loops] == ["grows"]
    assert isinstance(allocator, ExpandableAllocator) == bool(settings)
    assert (peak, allocator.allocated) == (report.peak_bytes, report.end_bytes)
    assert (allocator.peak_reserved, allocator.peak_needed) == (report.reserved_bytes, report.pinned_bytes)


def test_an_operator_comes_after_its_allocations_and_refers_to_them():
    def code():
        x = torch.empty(64, 32, device="cuda", dtype=torch.half)
        x.t() @ x
        torch.cuda.empty_cache()

    events = events_of(code, with_operator_name)
    assert [type(event).__name__ for event in events] == [
        *("AllocatorStarted", "Allocated", "OperatorRan"),
        *("Allocated", "Allocated", "OperatorRan"),
        *("Freed", "CacheEmptied", "Freed"),
    ]
    result, workspace, product, freed = events[3:7]
    assert (result.nbytes, workspace.label) == (32 * 32 * 2, "cuBLAS workspace")
    assert (product.operator, product.site.place[0]) == ("aten::mm", __file__)
    assert product.args == (((32, 64), (1, 32), torch.half, 0), ((64, 32), (32, 1), torch.half, 0))
    assert product.results == (((32, 32), (32, 1), torch.half, result.number),)
    assert (freed.number, freed.nbytes) == (result.number, result.nbytes)
    assert result.stream == product.stream == freed.stream == trace.DEFAULT_STREAM


def test_kept_operator_events_hold_no_tensor_and_change_no_allocation():
    def code():
        layer = torch.nn.Linear(64, 64).cuda()
        optimizer = torch.optim.AdamW(layer.parameters())
        torch.cat([layer(torch.ones(8, 64).cuda())] * 2).sum().backward()
        optimizer.step()

    def keep_operators(card_trace):
        operators, sizes = [], []
        card_trace.subscribe(trace.OperatorRan, operators.append)
        card_trace.subscribe(trace.Allocated, lambda event: sizes.append(event.nbytes))
        card_trace.subscribe(trace.Freed, lambda event: sizes.append(-event.nbytes))
        return lambda: (sizes, pickle.dumps(list(map(with_operator_name, operators))))

    def signed_size(event):
        return event.nbytes if isinstance(event, trace.Allocated) else -event.nbytes

    sizes, pickled = on_card(code, keep_operators)
    assert sizes == events_of(code, signed_size, [trace.Allocated, trace.Freed])
    assert b"_rebuild" not in pickled
    assert {event.phase for event in pickle.loads(pickled)} == {"", "forward", "backward", "optimizer step"}


def test_views_composites_and_work_on_the_host_have_no_event():
    def code():
        x = torch.empty(8, 8, device="cuda")
        torch.ones(8) + 1
        with torch.inference_mode():
            torch.nn.functional.linear(x, x)

    names = events_of(code, lambda event: event.operator.short_name, [trace.OperatorRan])
    assert names == ["empty", "mm"]


def test_a_reader_of_some_operators_gets_only_those():
    def read(card_trace):
        names = []
        card_trace.subscribe_to_some_operators(
            lambda operator: operator.short_name == "cos", lambda event: names.append(event.operator.name)
        )
        return lambda: names

    assert on_card(lambda: torch.ones(8).cuda().sin().cos().tan(), read) == ["aten::cos"]


def test_the_parts_of_a_training_step_come_in_order():
    def code():
        model = torch.nn.Sequential(torch.nn.Linear(8, 8)).cuda()
        model(torch.ones(8).cuda()).sum().backward()
        torch.optim.SGD(model.parameters()).step()

    kinds = [trace.ModuleCalled, trace.ModuleReturned, trace.BackwardStarted, trace.OptimizerStepped]
    assert events_of(code, lambda event: (type(event).__name__, getattr(event, "is_model", None)), kinds) == [
        ("ModuleCalled", True),
        ("ModuleCalled", False),
        ("ModuleReturned", None),
        ("ModuleReturned", None),
        ("BackwardStarted", None),
        ("OptimizerStepped", None),
    ]


def test_the_first_note_of_each_class_is_kept_for_each_line():
    def code():
        for index in (1, 2):
            x = torch.empty((), device=f"cuda:{index}")
        x.item()

    def read(card_trace):
        notes = NoteLog(card_trace)
        return lambda: [notes.by_line(OtherCardUsed), notes.by_line(ValueAssumed)]

    cards, values = on_card(code, read)
    assert list(cards.values()) == [OtherCardUsed("cuda:1")]
    assert {source.text: note for source, note in values.items()} == {"x.item()": ValueAssumed("1")}
