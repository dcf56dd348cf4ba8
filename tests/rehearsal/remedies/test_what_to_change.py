"""`--fit` and the remedies."""

import re

import pytest

import jupyter_devtools as jdt
from jupyter_devtools.source.edits import EditableCode

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

MODEL = """
def block():
    return nn.Sequential(nn.Linear(512, 4096), nn.GELU(), nn.Linear(4096, 512))
model = nn.Sequential(*[block() for _ in range(4)]).cuda()
optimizer = torch.optim.Adam(model.parameters())  # A comment that stays.
"""
STEP = """
for step in range(2):
    x = torch.randn(batch, 512).cuda()
    loss = F.mse_loss(model(x), x)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


def test_the_largest_value_fits_and_the_next_does_not(notebook):
    fit = notebook.rehearse(f"batch, other = 8, 1{MODEL}{STEP}", "--on t4 --fit batch").fit
    assert len(fit.attempts) <= 8
    assert notebook.rehearse(f"batch = {fit.value}{MODEL}{STEP}").fits
    assert (fit.value + 1, False) in [(it.value, it.fits) for it in fit.attempts]


@pytest.mark.parametrize("variable", ["batch", "config.batch"])
def test_what_earlier_cells_made_from_the_variable_is_made_again(notebook, variable):
    notebook.run(f"from types import SimpleNamespace\nconfig = SimpleNamespace()\n{variable} = 2")
    notebook.run(f"rows = 2 * {variable}\nx = torch.ones(rows, 2**21)")
    report = notebook.rehearse("y = x.cuda()", f"--on t4 --capacity 1GiB --fit {variable}")
    assert report.fit.value == 64
    assert notebook.run(f"{variable}, len(x)") == (2, 4)


@pytest.mark.slow
def test_each_remedy_gives_its_peak_when_pasted(notebook):
    report = notebook.rehearse(f"batch = 8192{MODEL}{STEP}", "--on l4 --capacity 420MiB")
    fixes = {it.kind: it for it in report.findings if it.fix}
    assert {"mixed-precision", "checkpointing", "accumulation", "combination"} <= set(fixes)
    assert report.best_trial.fits
    assert not any(it.fits for it in report.trials if len(it.kinds) < len(report.best_trial.kinds))
    for finding in fixes.values():
        assert "# A comment that stays." in finding.fix
        pasted = notebook.run(finding.fix)
        assert pasted.peak_bytes == pytest.approx(finding.bytes_after, rel=0.005)


def test_no_grad_where_nothing_is_trained(notebook):
    cell = f"{MODEL}y = model(torch.randn(8192, 512, device='cuda'))"
    report = notebook.rehearse(cell, "--on t4 --capacity 700MiB")
    assert report.best_trial.kinds == ("no-grad",)
    assert notebook.run(report.best_trial.code).peak_bytes == report.best_trial.peak_bytes


def test_no_grad_for_an_evaluation_that_lacks_it(notebook):
    notebook.run(
        "def evaluate(model):\n    model.eval()\n    total = 0\n    for _ in range(40):\n"
        "        total += model(torch.ones(2048, 512, device='cuda')).mean()\n    return total.item()"
    )
    cell = f"{MODEL}for epoch in range(9):\n    model.train()\n"
    cell += "    model(torch.ones(64, 512, device='cuda')).sum().backward()\n    evaluate(model)"
    trial = notebook.rehearse(cell, "--on t4 --capacity 700MiB").best_trial
    assert (trial.kinds, trial.fits) == (("no-grad",), True)
    assert "    with torch.no_grad():\n        for _ in range(40):" in trial.edits[0].after


@pytest.mark.parametrize("call", ["model({})", "run({})"])
def test_no_grad_for_one_call_within_the_loop_that_trains(notebook, call):
    evaluation = "predictions = " + call.format("torch.ones(8192, 512, device='cuda')")
    cell = f"{MODEL}def run(x):\n    return model(x)\n"
    cell += "for epoch in range(9):\n    model.train()\n    for _ in range(9):\n"
    cell += "        " + call.format("torch.ones(64, 512, device='cuda')") + ".sum().backward()\n"
    cell += f"    model.eval()\n    {evaluation}"
    report = notebook.rehearse(cell, "--on t4 --capacity 700MiB")
    trial = report.best_trial
    assert (trial.kinds, trial.fits) == (("no-grad",), True)
    assert "The model is evaluated with gradients on" in repr(report)
    assert trial.code.rstrip().endswith(f"    with torch.no_grad():\n        {evaluation}")
    assert notebook.run(trial.code).peak_bytes == trial.peak_bytes


def test_no_edit_turns_off_the_gradients_of_an_attack(notebook):
    cell = f"{MODEL}model(torch.ones(64, 512, device='cuda')).sum().backward()\nmodel.eval()\n"
    cell += "for _ in range(9):\n    model(torch.ones(8192, 512, device='cuda')).sum().backward()"
    report = notebook.rehearse(cell, "--on t4 --capacity 700MiB")
    assert report.fits is False
    assert not any("no-grad" in trial.kinds for trial in report.trials)


def test_float16_in_place_of_bfloat16_on_a_t4(notebook):
    cell = """model = nn.TransformerEncoderLayer(512, 8, batch_first=True).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for step in range(100):
    with torch.autocast("cuda", torch.bfloat16):
        out = model(torch.ones(8, 2048, 512, device="cuda"))
        with torch.autocast("cuda", enabled=False):
            loss = out.float().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()"""
    trial = notebook.rehearse(cell, "--on t4 --capacity 3GiB").best_trial
    assert 'torch.autocast("cuda", enabled=False)' in trial.code
    assert (trial.kinds, trial.relative_time < 0.5) == (("mixed-precision",), True)
    assert "bfloat16" not in trial.code
    assert "scaler.step(optimizer)" in trial.code
    assert notebook.run(trial.code).fits


def test_the_error_of_an_edit_quotes_the_edited_line(notebook):
    notebook.run("import numpy\nrows = torch.from_numpy(numpy.ones((8192, 512), 'float32'))")
    cell = f"""{MODEL}optimizer = torch.optim.SGD(model.parameters())
for step in range(9):
    out = model(rows.cuda()).sigmoid()
    loss = nn.functional.binary_cross_entropy(out, out.detach())
    loss.backward()
    optimizer.step()
print("done")"""
    assert "once edited, `loss = nn.func" in repr(notebook.rehearse(cell, "--on t4 --capacity 700MiB"))


def test_a_leaner_step_for_a_function(notebook):
    from jupyter_devtools.rehearsal.api import predict_memory

    def step(model, x):
        optimizer = torch.optim.Adam(model.parameters())
        model(x).sum().backward()
        optimizer.step()

    model, x = torch.nn.Linear(8192, 8192, device="meta"), torch.ones(1, 8192)
    report = predict_memory(step, "t4", "1200MiB")(model, x)
    remedy = report.remedies[0]
    assert "fused=True" in remedy.code
    assert predict_memory(remedy.apply(step), "t4")(model, x).peak_bytes == report.trials[0].peak_bytes


def test_a_graph_that_keeps_a_deleted_model_is_named(notebook):
    report = notebook.rehearse(
        "for seed in range(2):\n    net = nn.Sequential(*(nn.Linear(2**14, 2**14) for _ in range(8))).cuda()\n"
        "    scores = net(torch.ones(4, 2**14).cuda())\n    del net"
    )
    assert (report.best_trial.kinds, report.best_trial.fits) == (("no-grad",), True)
    assert "the graph behind scores" in repr(report)
    assert "weights alone" not in repr(report)


def test_expandable_segments_against_fragmentation(notebook):
    cell = "a = torch.empty(200 * 2**18, device='cuda')\ndel a\nb = torch.empty(2**19, device='cuda')\n"
    report = notebook.rehearse(
        cell + "c = torch.empty(250 * 2**18, device='cuda')", "--on t4 --capacity 300MiB"
    )
    assert "198 MiB of it are gaps between the allocator's blocks" in repr(report)
    assert (report.fits, report.peak_bytes) == (False, 252 * 2**20)
    assert notebook.run(report.best_trial.code).fits


def test_a_verdict_near_the_limit_is_borderline(notebook):
    report = notebook.rehearse("x = torch.empty(2**28, device='cuda')", "--on t4 --capacity 1030MiB")
    assert repr(report).startswith("Borderline")


def test_weights_that_cannot_fit_get_no_remedies(notebook):
    report = notebook.rehearse("nn.Linear(10**5, 10**5).cuda()(torch.ones(10**5).cuda())")
    assert report.trials == ()
    assert "The weights alone take 37.3 GiB" in repr(report)


def test_float16_comes_with_a_scaler(notebook):
    step = STEP.replace(
        "    optimizer.step", "    nn.utils.clip_grad_norm_(model.parameters(), 1)\n    optimizer.step"
    )
    report = notebook.rehearse(f"batch = 8192{MODEL}{step}", "--on t4 --capacity 1300MiB")
    finding = next(it for it in report.findings if it.kind == "mixed-precision")
    assert "scaler.unscale_(optimizer)" in finding.fix
    assert notebook.run(finding.fix).peak_bytes == finding.bytes_after


@pytest.mark.slow
def test_variables_that_are_no_batch_size(notebook):
    def fit(cell):
        return notebook.rehearse(f"n = 4\n{cell}", "--on t4 --capacity 1GiB --fit n").fit

    depth = fit("layers = [torch.empty(2**22, device='cuda') for _ in range(n)]")
    side = fit("torch.empty(n, n, device='cuda')")
    assert (depth.value, side.value) == (64, 2**14)
    assert max(len(depth.attempts), len(side.attempts)) <= 8
    with pytest.raises(jdt.InvalidArgumentError, match="does not change with n"):
        fit("torch.empty(8, device='cuda')")
    assert fit("torch.ones(n).cuda() + torch.ones(100).cuda()[:n]").value == 100


@pytest.mark.slow
def test_statements_on_one_line(notebook):
    step = "x = torch.ones(8192, 512).cuda()\nloss = model(x).mean(); loss.backward(); optimizer.step()"
    report = notebook.rehearse(MODEL + step, "--on l4 --capacity 1GiB")
    assert ("accumulation",) in [it.kinds for it in report.trials]


def on_the_cpu(notebook, code, result):
    code = re.sub("^%%memory.*", "", code)
    notebook.run("torch.manual_seed(0)\n" + code.replace(".cuda()", "").replace("8192", "64"))
    return notebook.run(result)


ATTENTION = """
import math
class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.dropout = nn.Linear(32, 96), nn.Dropout(0.1)

    def forward(self, x, mask=None):
        q, k, v = self.qkv(x).view(len(x), -1, 3, 2, 16).permute(2, 0, 3, 1, 4)
        {}
"""
ATTENDING = """
model = Attention().cuda().eval()
x = torch.randn(2, 8192, 32).cuda()
out = model(x, torch.ones(8192, 8192, dtype=torch.bool).cuda().tril())
out.square().sum().backward()
"""
FORMS = [
    """att = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
        att = att.masked_fill(mask == 0, float("-inf"))
        att = F.softmax(att, dim=-1)
        att = self.dropout(att)
        return (att @ v).transpose(1, 2)""",
    """scores = torch.matmul(q, k.transpose(2, 3)) / 3 / 2
        if mask is not None:
            scores.masked_fill_(~mask, -1e9)
        v = v + 1
        return torch.matmul(self.dropout(scores.softmax(-1)), v)""",
    "return torch.softmax(2 * q @ k.mT, -1) @ v",
]


@pytest.mark.slow
@pytest.mark.parametrize(("form", "is_earlier"), list(zip(FORMS, [True, True, False], strict=True)))
def test_attention_by_hand_is_fused_with_the_same_result(notebook, form, is_earlier):
    notebook.run(definition := ATTENTION.format(form))
    cell = ATTENDING if is_earlier else definition + ATTENDING
    findings = notebook.rehearse(cell, "--on t4 --capacity 1GiB").findings
    [fused] = [it for it in findings if it.kind == "fused-attention"]
    pasted = notebook.run(fused.fix)
    assert pasted.peak_bytes == fused.bytes_after < 2 * 2 * 8192**2 * 4
    results = [on_the_cpu(notebook, it, "out, model.qkv.weight.grad") for it in (cell, fused.fix)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "form",
    [
        "a = (q @ k.mT).softmax(-1)\n        return a @ v, a",
        "a = q @ k.mT\n        q = q + 1\n        return a.softmax(-1) @ v",
        "return (q @ k.mT).softmax(-2) @ v",
        "return (q @ k.mT).tanh().softmax(-1) @ v",
        "return (q @ k.mT).masked_fill(mask, 0).softmax(-1) @ v",
        "return ((q @ k.mT).softmax(-1) / 2) @ v",
    ],
)
def test_other_attention_is_left_alone(form):
    from jupyter_devtools.rehearsal.remedies.attention_edit import with_fused_attention

    assert with_fused_attention(EditableCode(ATTENTION.format(form))).text == ATTENTION.format(form)


def test_inference_gets_mixed_precision(notebook):
    cell = f"{MODEL}with torch.no_grad():\n    y = model(torch.randn(2**15, 512, device='cuda'))"
    assert notebook.rehearse(cell, "--on t4 --capacity 1GiB").best_trial.kinds == ("mixed-precision",)


def test_every_optimizer_gets_the_leaner_step(notebook):
    cell = "a, b = nn.Linear(8, 8).cuda(), nn.Linear(8, 2**22).cuda()\n"
    cell += "first, second = torch.optim.Adam(a.parameters()), torch.optim.Adam(b.parameters())\n"
    cell += "b(a(torch.ones(1, 8).cuda())).sum().backward()\nfirst.step()\nsecond.step()"
    assert notebook.rehearse(cell, "--on t4 --capacity 700MiB").best_trial.code.count("fused=True") == 2
