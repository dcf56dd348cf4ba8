"""Sharding in place of DDP. The offered code runs for real on two CPU processes, and has to save the same weights."""

import pytest

from tests.support.ranks import really_run

pytestmark = pytest.mark.torch
MODEL = """
import torch, torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
dist.init_process_group(backend)
rank = dist.get_rank()
torch.manual_seed(rank)
blocks = [nn.Sequential(nn.Linear(8, width), nn.Tanh(), nn.Linear(width, 8)) for _ in range(8)]
model = nn.Sequential(*blocks).to(device)
"""
MAYBE_A_JOB = """import os
is_job = "RANK" in os.environ
if is_job:
    dist.init_process_group(backend)
rank = int(os.environ.get("RANK", 0))"""
WRAP = "model = DDP(model)  # A comment that stays.\n"
OPTIMIZER = "optimizer = torch.optim.Adam(model.parameters(), 0.01)\n"
TRAIN = """
for step, rows in enumerate(torch.randn(21, 8).split(4)):
    with model.no_sync():
        model(rows.to(device)).sum().backward()
    model(rows.to(device)).square().mean().backward()
    nn.utils.clip_grad_norm_(model.module.parameters(), 0.1)
    optimizer.step()
    optimizer.zero_grad()
    if rank == 0 and step % 5 == 0:
        torch.save(model.module.state_dict(), "saved.pt")
"""
SAVED = """
import json
if rank == 0:
    print(json.dumps({name: weight.flatten().tolist() for name, weight in torch.load("saved.pt").items()}))
dist.destroy_process_group()
"""


def rehearsed(notebook, cell, flags="--on t4:2 --capacity 200MiB"):
    notebook.run("width, device, backend = 2**17, 'cuda', 'nccl'")
    return notebook.rehearse(cell, flags)


@pytest.mark.slow
@pytest.mark.parametrize(
    "set_up",
    [WRAP + OPTIMIZER, OPTIMIZER + WRAP, f"if rank >= 0: {WRAP}{OPTIMIZER}"],
    ids=["wrapped first", "optimizer first", "on one line"],
)
def test_it_trains_the_same_model(notebook, set_up):
    cell = MODEL + set_up + TRAIN
    trial = rehearsed(notebook, cell, "--on t4:2 --capacity 280MiB").best_trial
    assert (trial.kinds, trial.fits, trial.target, trial.changes_training) == (
        ("sharding",),
        True,
        "t4:2",
        False,
    )
    assert "# A comment that stays." in trial.code
    edited = trial.code.partition("\n")[2]
    original, sharded = (
        really_run(f"width, device, backend = 6, 'cpu', 'gloo'\n{code}{SAVED}") for code in (cell, edited)
    )
    assert original.keys() == sharded.keys()
    for name, weight in original.items():
        assert sharded[name] == pytest.approx(weight, abs=1e-5)


def test_code_that_wraps_only_in_a_job_still_runs_on_one_card(notebook):
    start = MODEL.replace("dist.init_process_group(backend)\nrank = dist.get_rank()", MAYBE_A_JOB)
    train = "model(torch.ones(4, 8).to(device)).sum().backward()\noptimizer.step()\n"
    cell = f"{start}{OPTIMIZER}if is_job:\n    {WRAP}{train}"
    trial = rehearsed(notebook, cell, "--on t4:2 --capacity 260MiB").best_trial
    assert trial.kinds == ("sharding",)
    assert notebook.rehearse(trial.code.partition("\n")[2], "--on t4").fits


@pytest.mark.slow
def test_gradients_in_the_buckets_train_the_same_model(notebook):
    # Gradients that are made under `no_sync` lie outside the buckets anyway.
    train = TRAIN.replace("with model.no_sync():", "if False:")
    cell = MODEL + WRAP + OPTIMIZER.replace("0.01", "0.01, fused=True") + train
    report = rehearsed(notebook, cell, "--on t4:2 --capacity 340MiB")
    [trial] = [trial for trial in report.trials if trial.kinds == ("bucket-views",)]
    edited = trial.code.partition("\n")[2]
    original, changed = (
        really_run(f"width, device, backend = 6, 'cpu', 'gloo'\n{code}{SAVED}") for code in (cell, edited)
    )
    assert changed == original


def test_the_model_and_its_checkpoint_in_different_cells(notebook):
    notebook.run("width, device, backend = 2**17, 'cuda', 'nccl'")
    assert not notebook.attempt(MODEL + WRAP + OPTIMIZER).success
    trial = notebook.rehearse(TRAIN, "--on t4:2 --capacity 280MiB").best_trial
    earlier, last = (edit.after for edit in trial.edits)
    assert "fully_shard(model)" in earlier
    assert "get_model_state_dict" in last
    assert ".module" not in last


@pytest.mark.slow
def test_the_fewest_cards_that_fit(notebook):
    trial = rehearsed(notebook, MODEL + WRAP + OPTIMIZER + TRAIN).best_trial
    assert (trial.device_count, trial.changes_training) == (4, True)
    assert trial.code.startswith("%%memory --on t4:4 --capacity 200MiB\n")
    assert notebook.run(trial.code).fits
    assert not notebook.run(trial.code.replace("t4:4", "t4:2,l4:2")).reports["t4:2"].fits


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "words"),
    [
        (
            "torch.save(optimizer.state_dict(), 'saved.pt')",
            "No edit is offered, since `optimizer.state_dict()`",
        ),
        ("sum(weight.norm().item() for weight in model.parameters())", "the number of one rank's shard"),
        ("pass\nfor rows in torch.ones(9, 8).cuda()[rank::4]: model.module(rows)", "equally often"),
        ("pass\nif False: model.module.load_state_dict({})", "could not load whole tensors into shards"),
        (
            "pass\nfor p in model.parameters(): p.data = p.data.clamp(-1, 1)",
            "would have no effect on a shard",
        ),
        (
            "names = [name for name, _ in model.named_parameters() if name.startswith('module.0')]",
            "only under DDP",
        ),
        (
            "pass\n    total = sum(map(torch.sum, model.module.state_dict().values()))",
            "only one rank's shards",
        ),
        ("print(f'{torch.stack([p.norm() for p in model.parameters()]).norm():.3f}')", "DTensor.__format__"),
        ("import json as wandb\ndef watch(): pass\nif False: wandb.watch(model)", "is not known to work"),
        ("torch.save(dict(model.named_parameters()), 'named.pt')", "only one rank's shards"),
        (
            "pass\nwith torch.no_grad():\n    for _ in range(50):\n"
            "        if model(rows.to(device)).sum().item() > 2:\n            break",
            "may come out differently on the ranks",
        ),
        ("model.module(rows.to(device))", "do not all call or save the model equally often"),
    ],
)
def test_no_edit_that_would_lose_data_or_hang(notebook, line, words):
    report = rehearsed(
        notebook, f"{MODEL}{WRAP}{OPTIMIZER}{TRAIN}        {line}", "--on t4:4 --capacity 200MiB"
    )
    assert not [trial for trial in report.trials if "sharding" in trial.kinds]
    assert words in repr(report)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("set_up", "words"),
    [
        (
            WRAP.replace("(model)", "(model, find_unused_parameters=True)") + OPTIMIZER,
            "use different weights",
        ),
        (
            WRAP
            + "frozen = [p.requires_grad_(False) for n, p in model.named_parameters() if n[:2] == '0.']\n"
            f"{OPTIMIZER}",
            "would then train other weights",
        ),
        (
            "class Skip(nn.Sequential):\n    def forward(self, x):\n        for block in self:\n"
            "            h = block(x[None])\n            h += x\n            x = h[0]\n        return x\n"
            f"model = Skip(*model)\n{WRAP}{OPTIMIZER}",
            "changed in place",
        ),
        (f"clipped = list(model.parameters())\n{WRAP}{OPTIMIZER}", "would keep the old, whole weights"),
        (f"model[0][0].weight.register_hook(torch.neg)\n{WRAP}{OPTIMIZER}", "would not see the gradient"),
    ],
    ids=["unused weights", "names", "in place", "old weights", "hooks"],
)
def test_no_edit_that_would_train_something_else(notebook, set_up, words):
    report = rehearsed(notebook, MODEL + set_up + TRAIN, "--on t4:4 --capacity 200MiB")
    assert not [trial for trial in report.trials if "sharding" in trial.kinds]
    assert words in " ".join(finding.message for finding in report.findings)


@pytest.mark.slow
def test_a_count_is_estimated_where_there_is_no_edit(notebook):
    wrap = "def wrap(model):\n    model = DDP(model)\n    return model\nmodel = wrap(model)\n"
    report = rehearsed(notebook, MODEL + OPTIMIZER + wrap + TRAIN, "--on t4:2 --capacity 200MiB")
    edited = rehearsed(notebook, MODEL + WRAP + OPTIMIZER + TRAIN, "--on t4:2 --capacity 200MiB").best_trial
    assert f"{edited.device_count} cards may do" in repr(report)


@pytest.mark.slow
def test_the_estimate_shards_the_optimizers_copies_too(notebook):
    wrap = "def wrap(model):\n    model = DDP(model)\n    return model\nmodel = wrap(model)\n"
    start = MODEL.replace("nn.Linear(8, width)", "nn.Linear(8, 8192), nn.Linear(8192, 8192)").replace(
        "width", "8192"
    )
    start = start.replace("range(8)", "range(20)")
    report = rehearsed(notebook, start + OPTIMIZER + wrap + TRAIN, "--on t4:2")
    assert "2 cards may do" in repr(report)


def test_weights_may_be_loaded_before_they_are_sharded(notebook):
    resume = "def resume(model):\n    if False: model.load_state_dict({})\nresume(model)\n"
    cell = MODEL + resume + WRAP + OPTIMIZER + TRAIN
    assert rehearsed(notebook, cell, "--on t4:2 --capacity 280MiB").best_trial.kinds == ("sharding",)


@pytest.mark.slow
@pytest.mark.parametrize(
    "test", ["loss.item() < best", "time.time() - started > 600", "random.random() < 0.1", "step == 10**6"]
)
def test_no_gathering_that_the_ranks_may_not_all_come_to(notebook, test):
    loop = f"""
import random, time
best, started = 9.0, time.time()
def save():
    if rank == 0:
        torch.save(model.module.state_dict(), "saved.pt")
for step in range(500):
    loss = model(torch.ones(4, 8).to(device)).sum()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if {test}:
        save()
"""
    report = rehearsed(notebook, MODEL + WRAP + OPTIMIZER + loop, "--on t4:2 --capacity 280MiB")
    assert not [trial for trial in report.trials if "sharding" in trial.kinds]
    [finding] = [finding for finding in report.findings if finding.kind == "sharding-fits"]
    assert any(reason in finding.message for reason in (test, "did not come to the saving", "equally often"))


@pytest.mark.slow
def test_the_title_says_that_batch_norm_differs(notebook):
    cell = (
        MODEL.replace("*blocks)", "nn.BatchNorm1d(8), *blocks)")
        + WRAP
        + OPTIMIZER
        + TRAIN.replace("21, 8", "20, 8")
    )
    report = rehearsed(notebook, cell, "--on t4:2 --capacity 280MiB")
    [trial] = [trial for trial in report.trials if "sharding" in trial.kinds]
    assert "own running statistics" in trial.titles[0]


@pytest.mark.slow
def test_weights_that_exceed_a_card_are_sharded_from_the_host(notebook):
    cell = MODEL.replace("range(8)]", "range(32)]") + WRAP + OPTIMIZER + TRAIN.replace("21, 8", "8, 8")
    trial = rehearsed(notebook, cell, "--on t4:2 --capacity 250MiB").best_trial
    assert (trial.kinds[0], trial.fits, trial.device_count) == ("sharding", True, 8)
    assert "nn.Sequential(*blocks)\n" in trial.code
    original, sharded = (
        really_run(f"width, device, backend = 6, 'cpu', 'gloo'\n{code}{SAVED}")
        for code in (cell, trial.code.partition("\n")[2])
    )
    for name, weight in original.items():
        assert sharded[name] == pytest.approx(weight, abs=1e-5)
