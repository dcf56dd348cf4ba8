"""Each offered edit is run for real, over an epoch with a short last batch, and has to train the same model.

The rehearsal has wide layers, so that it does not fit. The real runs have narrow ones, and the CPU for the card.
"""

import re

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch
FLAGS = "--on {} --capacity 300MiB"
SET_UP = """
import copy, io
from torch.utils.data import DataLoader, TensorDataset

class Output(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

torch.manual_seed(0)
norm = nn.BatchNorm1d if has_batch_norm else nn.Identity
blocks = [nn.Sequential(nn.Linear(8, width), nn.GELU(), nn.Linear(width, 8), norm(8)) for _ in range(4)]
model = nn.Sequential(*blocks).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.001, momentum=0.9)
labels = torch.randint(8, (2 * 1024 + 5,)).sort().values
loader = DataLoader(TensorDataset(torch.randn(len(labels), 8), labels), batch_size=1024)
weights = torch.tensor([20.0, 1, 1, 1, 1, 1, 1, 0.1], device=device)
logged, total = [], 0
"""
LOOP = """
for x, y in loader:
    x, y = x.to(device), y.to(device)
    optimizer.zero_grad()
{}
    nn.utils.clip_grad_norm_(model.parameters(), 100)  # A comment that stays.
    optimizer.step()
"""
RESULTS = """
twin = copy.deepcopy(model)
saved = io.BytesIO()
torch.save(model, saved)
loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
weights_after = copy.deepcopy(list(model.parameters()))
for parameter in model.parameters():
    nn.init.zeros_(parameter)
probe = torch.ones(2, 8)
weights_after, logged, total, twin.eval()(probe), loaded.eval()(probe)
"""


def loop_with(step):
    return LOOP.format("\n".join(f"    {line}" for line in step.split("\n")))


def rehearsed(notebook, cell, card="l4", has_batch_norm=False):
    notebook.run(f"width, device, has_batch_norm = 2**14, 'cuda', {has_batch_norm}")
    return notebook.rehearse(SET_UP + cell, FLAGS.format(card))


def trial_of(report, kind):
    [trial] = [trial for trial in report.trials if trial.kinds == (kind,)]
    return trial


def really_run(notebook, code, has_batch_norm=False):
    notebook.run(f"width, device, has_batch_norm = 16, 'cpu', {has_batch_norm}")
    # A scaler starts so high that it skips its first steps, and there are only three.
    code = code.replace('GradScaler("cuda")', 'GradScaler("cpu", 128)').replace('"cuda"', '"cpu"')
    notebook.run(re.sub("^%%memory.*", "", code))
    return notebook.run(RESULTS)


def assert_trains_the_same(notebook, cell, trial, tolerance=1e-4, has_batch_norm=False):
    assert "# A comment that stays." in trial.code
    edited, original = (really_run(notebook, code, has_batch_norm) for code in (trial.code, SET_UP + cell))
    torch.testing.assert_close(edited, original, rtol=tolerance, atol=tolerance)


SEPARABLE = {
    "a running total": "loss = F.cross_entropy(model(x), y)\ntotal += loss.item()\nloss.backward()",
    "a sum": "loss = F.cross_entropy(model(x), y, reduction='sum')\nloss.backward()\ntotal += loss.item()",
    "a sum by the length": "loss = F.cross_entropy(model(x), y, reduction='sum') / len(y)\nloss.backward()",
    "a sum by a constant": "loss = (model(x) - x).square().sum() / 1024\nloss.backward()\nlogged.append(loss.item())",
    "a mean by another name": "loss = F.kl_div(model(x).log_softmax(1), x.softmax(1), reduction='batchmean')\n"
    "loss.backward()",
    "one statement": "model(x).square().mean().backward()",
    "a mean with a penalty": "out = model(x)\nerror = F.cross_entropy(out, y)\n"
    "loss = error + 0.1 * sum(p.square().sum() for p in model.parameters())\nloss.backward()\n"
    "logged += [error.item(), loss.item(), (out.argmax(1) == y).sum().item()]",
    "fields of an output": "outputs = Output(logits=model(x))\nloss = F.cross_entropy(outputs.logits, y)\n"
    "loss.backward()\nlogged.append(outputs.logits.detach())",
}


@pytest.mark.parametrize("kind", SEPARABLE)
def test_accumulation(notebook, kind):
    cell = loop_with(SEPARABLE[kind])
    trial = trial_of(rehearsed(notebook, cell), "accumulation")
    assert (trial.fits, trial.changes_training) == (True, False)
    assert_trains_the_same(notebook, cell, trial)


NOT_SEPARABLE = {
    "F.cross_entropy(out, y, reduction='sum') + sum(p.norm() for p in model.parameters())": "depends on the size",
    "F.cross_entropy(out, y, weight=weights)": "weights of the batch's own classes",
    "F.cross_entropy(out, y, ignore_index=0)": "leaves out padding",
    "F.cross_entropy(out, y.masked_fill(y == 7, -100))": "leaves out padding",
    "1 - 2 * (out.sigmoid() * x).sum() / (out.sigmoid().sum() + x.sum())": "neither a plain mean nor a plain sum",
    "F.mse_loss(out, x).sqrt()": "neither a plain mean nor a plain sum",
    "(out * (y > 3)[:, None]).sum() / (y > 3).sum()": "neither a plain mean nor a plain sum",
    "F.cross_entropy(out, y, reduction='sum') + out.mean()": "depends on the size",
    "F.cross_entropy(out @ out.T, y)": "compared with one another",
    "(out - out.mean(0)).square().mean()": "compared with one another",
    "F.mse_loss(out, x / x.std())": "compared with one another",
    "F.mse_loss(out.softmax(0), x)": "compared with one another",
    "F.mse_loss(out[1:], out[:-1])": "compared with one another",
    "F.mse_loss(out, x.flip(0))": "compared with one another",
    "(out - out[0]).square().mean()": "compared with one another",
    "F.mse_loss(out, x / x.max().item())": "reads values of the batch",
}


@pytest.mark.parametrize("loss", NOT_SEPARABLE)
def test_otherwise_a_batch_that_fits_is_named(notebook, loss):
    notebook.run("width, device, has_batch_norm = 2**14, 'cuda', False")
    # Without blocks and in half precision, no other remedy is left to try.
    set_up = (
        SET_UP.replace("for _ in range(4)]", "]")
        .replace("width)", "4 * width)")
        .replace("(width", "(4 * width")
    )
    step = f"with torch.autocast('cuda', torch.bfloat16):\n    out = model(x).float()\nloss = {loss}\nloss.backward()"
    report = notebook.rehearse(set_up + loop_with(step), FLAGS.format("l4"))
    assert re.search(rf"accumulating smaller batches \([^)]*{NOT_SEPARABLE[loss]}", repr(report))
    best = report.best_trial
    assert (best.kinds, best.fits, best.changes_training) == (("smaller-batch",), True, True)
    assert "changes the training" in best.titles[0]


SIDE_EFFECTS = {
    "def criterion(out):\n    criterion.calls += 1\n    return out.mean() * min(criterion.calls, 1)\n"
    "criterion.calls = 0": "change criterion.calls again",
    "def criterion(out):\n    logged.append(out.detach().max())\n    return out.mean()": "change logged again",
    "nn.utils.spectral_norm(model[0][0])\ncriterion = torch.mean": "update the model's buffers again",
}


@pytest.mark.parametrize("criterion", SIDE_EFFECTS)
def test_a_step_with_side_effects_is_not_split(notebook, criterion):
    report = rehearsed(notebook, criterion + loop_with("loss = criterion(model(x))\nloss.backward()"))
    assert f"accumulating smaller batches (each part would {SIDE_EFFECTS[criterion]}" in repr(report)


def test_random_draws_stand_in_the_title_and_other_lines_stay_as_they_are(notebook):
    cell = "import random" + loop_with("loss = model(x * random.random()).mean()\nloss.backward()")
    trial = trial_of(rehearsed(notebook, cell.replace("step()", "step(); total += 1")), "accumulation")
    assert "each part draws its own random numbers" in trial.titles[0]
    assert trial.code.endswith("optimizer.step(); total += 1")


def test_batch_norm_is_not_split_and_its_checkpointing_says_what_differs(notebook):
    cell = loop_with(SEPARABLE["a running total"])
    report = rehearsed(notebook, cell, has_batch_norm=True)
    assert "batch norm would take its statistics from each part" in repr(report)
    trial = trial_of(report, "checkpointing")
    assert "batch norm updates its running statistics twice" in trial.titles[0]
    edited, original = (really_run(notebook, code, True)[:3] for code in (trial.code, SET_UP + cell))
    torch.testing.assert_close(edited, original)


def test_the_first_axis_may_be_the_sequence(notebook):
    cell = (
        "model = nn.TransformerEncoderLayer(64, 4).cuda()\nx = torch.randn(512, 32, 64).cuda()\n"
        "loss = model(x).square().mean()\nloss.backward()"
    )
    assert "the first axis of the input is the sequence" in repr(notebook.rehearse(cell, FLAGS.format("l4")))


def test_checkpointing(notebook):
    cell = loop_with(SEPARABLE["a mean with a penalty"])
    assert_trains_the_same(notebook, cell, trial_of(rehearsed(notebook, cell), "checkpointing"))


def test_checkpointing_covers_each_stage_of_a_model_that_may_be_wrapped(notebook):
    stages = """
model = nn.Sequential(*blocks[:2], nn.Tanh(), *blocks[2:]).to(device)
if width > 16:
    model = nn.DataParallel(model, [0])
"""
    cell = stages + loop_with(SEPARABLE["a mean with a penalty"])
    trial = trial_of(rehearsed(notebook, cell), "checkpointing")
    assert "[0:2], *" in trial.code
    assert "[3:5]]" in trial.code
    assert_trains_the_same(notebook, cell, trial)


@pytest.mark.parametrize("card", ["l4", "t4"])
@pytest.mark.parametrize("kind", ["a running total", "one statement"])
def test_mixed_precision_only_rounds(notebook, card, kind):
    cell = loop_with(SEPARABLE[kind] + "\nlogged.append(model[0][0].weight.grad.norm().item())")
    trial = trial_of(rehearsed(notebook, cell, card), "mixed-precision")
    assert "rounds" in trial.titles[0]
    assert ("GradScaler" in trial.code) == (card == "t4")
    assert_trains_the_same(notebook, cell, trial, tolerance=0.02)


def test_the_scaler_steps_an_optimizer_that_a_function_has_under_another_name(notebook):
    step = loop_with(SEPARABLE["a running total"]).replace("optimizer.", "stepped.")
    body = "\n".join(f"    {line}" for line in step.split("\n"))
    cell = f"def train(stepped):\n    global total\n{body}\ntrain(optimizer)"
    trial = trial_of(rehearsed(notebook, cell, "t4"), "mixed-precision")
    assert "scaler.step(stepped)" in trial.code
    assert_trains_the_same(notebook, cell, trial, tolerance=0.02)


def test_float16_is_not_offered_without_its_scaler(notebook):
    report = rehearsed(notebook, "x, y = next(iter(loader))\nmodel(x.to(device)).mean().backward()", "t4")
    assert "mixed precision (float16 needs a GradScaler" in repr(report)


def test_a_function_that_builds_and_trains_the_model(notebook):
    step = loop_with(SEPARABLE["a running total"])
    body = "\n".join(f"    {line}" for line in (SET_UP + step).split("\n") if "import" not in line)
    function = f"import copy, io\nfrom torch.utils.data import *\ndef experiment():{body}"
    function += "\n    return model, logged, total"
    notebook.run(f"width, device, has_batch_norm = 2**14, 'cuda', False\n{function}")
    call = "\nmodel, logged, total = experiment()"
    report = notebook.rehearse(call, FLAGS.format("l4"))
    original = really_run(notebook, function + call)
    for kind in ("checkpointing", "accumulation"):
        [edit] = trial_of(report, kind).edits
        assert not edit.is_rehearsed
        edited = really_run(notebook, edit.after.partition("\n")[2] + call)
        torch.testing.assert_close(edited, original, rtol=1e-4, atol=1e-4)


def test_the_report_shows_a_diff_of_the_cell_as_it_was_typed(notebook):
    cell = loop_with(SEPARABLE["a running total"]) + "!echo  '<b>'\n"
    report = rehearsed(notebook, cell)
    [edit] = report.best_trial.edits
    assert edit.before == f"%%memory {FLAGS.format('l4')}\n{SET_UP.lstrip()}{cell.rstrip()}"
    assert edit.after == report.best_trial.code
    assert edit.after.endswith("!echo  '<b>'")
    assert re.search(r"\n  \+\S*", repr(report))
    assert "<b>" not in report._repr_html_()
