"""The time covers all that a rehearsal skips. The reference is the same rehearsal with every iteration run."""

import json

import pytest

from jupyter_devtools.rehearsal.as_json import as_json
from tests.rehearsal.loops.test_against_every_iteration import EVERY_ITERATION

pytestmark = pytest.mark.torch
SET_UP = """
import random
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

blocks = [nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512)) for _ in range({depth})]
model = nn.Sequential(*blocks).cuda()
optimizer = torch.optim.AdamW(model.parameters())
x = torch.ones(8192, 512, device="cuda")

def train(rows):
    model(rows).square().mean().backward()
"""
STEP = "    optimizer.step()\n    optimizer.zero_grad()"
# Each with the depth of its model, its number of steps, and the error that skipping may cause.
RUNS = {
    "plain": (f"for step in range(40):\n    train(x)\n{STEP}", 1, 40, 1e-6),
    "nested, with evaluations": (
        "for epoch in range(8):\n  for step in range(12):\n    for part in range(6): train(x)\n"
        f"{STEP}\n    if step % 4 == 3:\n      with torch.no_grad(): [model(x) for _ in range(9)]",
        1,
        96,
        0.005,
    ),
    "deep": (f"for step in range(9):\n    for part in range(2): train(x)\n{STEP}", 40, 9, 0.02),
    "deep, in parts": (
        f"for step in range(20):\n    for part in x.chunk(2): train(part)\n{STEP}",
        20,
        20,
        0.02,
    ),
    "uneven": (
        "random.seed(0)\nbatches = [x[: int(random.paretovariate(2) * 900)] for _ in range(150)]\n"
        f"for rows in batches:\n    train(rows)\n{STEP}",
        1,
        150,
        0.1,
    ),
    "uneven, and read ahead": (
        "def ahead(batches):\n    source = iter(batches)\n    held = next(source)\n    while held is not None:\n"
        "        batch = next(source, None)\n        yield held\n        held = batch\n"
        "random.seed(0)\nbatches = [x[: int(random.lognormvariate(7, 0.7))] for _ in range(200)]\n"
        f"for rows in ahead(DataLoader(batches, batch_size=None)):\n    train(rows)\n{STEP}",
        1,
        200,
        0.05,
    ),
    "the longest first": (
        f"for rows in [x[: 2**20 // (step + 9) ** 2 + 600] for step in range(200)]:\n    train(rows)\n{STEP}",
        1,
        200,
        0.1,
    ),
    "the shortest first": (
        "batches = [x[: 1000 + (step // 8) ** 2 * 11] for step in range(200)]\n"
        f"for epoch in range(2):\n  for rows in batches:\n    train(rows)\n{STEP}",
        1,
        400,
        0.05,
    ),
    "a limit of steps within an epoch": (
        "step = 0\ndef is_done():\n    return step >= 910\n"
        "while not is_done():\n  for batch in range(100):\n    if is_done() or is_done():\n      break\n"
        f"    train(x)\n    step += 1\n{STEP}",
        1,
        910,
        0.005,
    ),
    "a size for each epoch": (
        "sizes = [1000] * 12 + [8000] * 4 + [2000] * 4\n"
        f"for epoch in range(20):\n  for step in range(12):\n    train(x[: sizes[epoch]])\n{STEP}",
        1,
        240,
        0.05,
    ),
    "interpolated sizes": (
        "import numpy as np\nfor step in range(300):\n"
        f"    train(x[: int(np.interp(step, [40, 200, 260], [2000, 8000, 2000]))])\n{STEP}",
        1,
        300,
        0.05,
    ),
    "growing": (
        "with torch.no_grad():\n    for step in range(120):\n        x = torch.cat([x, model(x)[:512]])",
        1,
        120,
        0.03,
    ),
    "cropped context": (
        "x = x.view(8192, 1, 512)[:256]\nwith torch.no_grad():\n"
        "    for step in range(400):\n        x = torch.cat([x, model(x[:, -32:])[:, -1:]], 1)",
        1,
        400,
        0.05,
    ),
    "a jump to the very end": (
        "count = 0\nwhile count < 60:\n    count += 1\n    if count > 3:\n        x = torch.cat([x, x[:64]])\n"
        "    train(x)\n    optimizer.step()",
        1,
        60,
        0.03,
    ),
    "accumulating": (f"for step in range(60):\n  train(x)\n  if step % 4 == 3:\n{STEP}", 1, 15, 0.005),
}


@pytest.mark.parametrize("kind", RUNS)
def test_skipped_work_counts(notebook, kind):
    loop, depth, step_count, error = RUNS[kind]
    cell = SET_UP.format(depth=depth) + loop
    short = notebook.rehearse(cell, "--on h100")
    whole = notebook.rehearse(f"{EVERY_ITERATION}\n{cell}", "--on h100")
    assert short.loops
    assert short.total_seconds == pytest.approx(whole.total_seconds, rel=error)
    assert short.step_seconds == pytest.approx(whole.step_seconds, rel=error)
    assert short.step_count == whole.step_count == step_count


@pytest.mark.parametrize("test", ["time.time() - start > 600", "torch.rand(1).item() < 1e-9", "loss > 100"])
def test_a_branch_that_was_only_run_for_its_memory_is_not_timed(notebook, test):
    loop = (
        SET_UP.format(depth=1)
        + "import time\nstart = time.time()\nfor step in range(500):\n    loss = model(x).sum().item()\n"
    )
    plain = notebook.rehearse(loop, "--on t4")
    report = notebook.rehearse(
        f"{loop}    if {test}:\n        for _ in range(20): model(x.repeat(2, 1))", "--on t4"
    )
    assert report.peak_bytes > plain.peak_bytes
    assert report.total_seconds == pytest.approx(plain.total_seconds, rel=0.01)
    assert "branch-not-timed" in [finding.kind for finding in report.findings]


@pytest.mark.parametrize(
    ("step", "count"), [("train(x)\n    train(x.flip(0))", 1), ("for part in x.chunk(4): train(part)", 4)]
)
def test_a_second_backward_pass_is_no_second_batch(notebook, step, count):
    report = notebook.rehearse(
        f"{SET_UP.format(depth=1)}for step in range(50):\n    {step}\n{STEP}", "--on t4"
    )
    assert report.batches_per_step == count


def test_sizes_that_are_drawn_count_with_their_mean(notebook):
    loop = SET_UP.format(depth=1) + "random.seed(0)\nfor step in range(500):\n    train(x[:{}])"
    drawn = notebook.rehearse(loop.format("random.randint(2000, 8000)"), "--on t4")
    assert drawn.total_seconds == pytest.approx(
        notebook.rehearse(loop.format(5000), "--on t4").total_seconds, rel=0.1
    )


@pytest.mark.parametrize("items", ["data", "(random.choice(data) for _ in data)"])
def test_a_label_is_not_taken_for_the_size_of_its_sample(notebook, items):
    notebook.run("import random\nrandom.seed(0)")
    notebook.run("data = [('x' * random.randint(2000, 8000), random.randrange(10**5)) for _ in range(900)]")
    set_up = SET_UP.format(depth=1)
    uneven = notebook.rehearse(f"{set_up}for text, label in {items}:\n    train(x[:len(text)])")
    longest = notebook.rehearse(f"{set_up}for _ in data:\n    train(x[:max(len(text) for text, _ in data)])")
    mean = notebook.rehearse(f"{set_up}for _ in data:\n    train(x[:5000])")
    assert uneven.peak_bytes == longest.peak_bytes
    assert uneven.total_seconds == pytest.approx(mean.total_seconds, rel=0.15)


def test_a_size_that_is_drawn_now_and_then_counts_with_its_mean(notebook):
    loop = SET_UP.format(depth=1) + "random.seed(1)\nfor step in range(2000):\n    if step % 10 == 0:\n"
    loop += "        rows = {}\n    train(x[:rows])"
    drawn = notebook.rehearse(loop.format("random.randint(2000, 8000)"))
    assert drawn.total_seconds == pytest.approx(notebook.rehearse(loop.format(5000)).total_seconds, rel=0.1)


def test_the_time_splits_by_phase_line_and_module(notebook):
    report = notebook.rehearse(SET_UP.format(depth=2) + RUNS["plain"][0], "--on t4")
    time = report.step_time
    for parts in (time.by_phase, time.by_line, time.by_module, time.by_bound):
        assert sum(parts.values()) == pytest.approx(time.seconds)
    assert time.low < time.seconds == report.step_seconds < time.high
    # Each weight and all inputs but the first need a gradient.
    assert time.by_phase["backward"] / time.by_phase["forward"] == pytest.approx(1.75, rel=0.15)
    assert next(iter(time.by_line)).text == "model(rows).square().mean().backward()"
    assert set(time.by_module) == {"model[*][0]", "model[*][1]", "model[*][2]", None}
    assert report.cells[-1].seconds == pytest.approx(report.total_seconds)
    assert "It is bound by arithmetic. Loading the data is not counted." in repr(report)
    assert json.loads(json.dumps(as_json(report)))["step_seconds"] == report.step_seconds


def test_a_run_without_an_end_has_only_the_time_of_a_step(notebook):
    report = notebook.rehearse(SET_UP.format(depth=1) + f"while True:\n    train(x)\n{STEP}")
    assert (report.total_seconds, report.step_seconds > 0) == (None, True)


def test_remedies_show_their_cost_and_the_fastest_that_fits_is_first(notebook):
    cell = (
        SET_UP.format(depth=6)
        + f"for step in range(40):\n    loss = model(x).mean()\n    loss.backward()\n{STEP}"
    )
    report = notebook.rehearse(cell, "--on a100-40gb --capacity 1000MiB")
    times = {trial.kinds[0]: trial.relative_time for trial in report.trials if trial.fits}
    assert list(times.values()) == sorted(times.values())
    assert report.best_trial is report.trials[0]
    assert times["mixed-precision"] < 0.5 < 0.98 < times["accumulation"] < times["checkpointing"] < 1.4


def test_the_backward_pass_covers_the_skipped_steps_of_an_rnn(notebook):
    cell = (
        "cell = nn.GRUCell(512, 512).cuda()\nfor step in range(3):\n    state, loss = None, 0\n"
        "    for x in torch.ones(150, 256, 512).cuda():\n"
        "        state = cell(x, state)\n        loss += state.mean()\n    loss.backward()"
    )
    short = notebook.rehearse(cell)
    whole = notebook.rehearse(f"{EVERY_ITERATION}\n{cell}")
    assert short.loops[0].iterations_run < 10
    assert short.total_time.by_phase == pytest.approx(whole.total_time.by_phase, rel=0.03)


def test_phases_and_stages_count_by_their_own_steps(notebook):
    cell = (
        SET_UP.format(depth=1)
        + """
def fit(epochs, rows):
    best = 0
    for epoch in range(epochs):
        for phase in ("train", "test"):
            for _ in range(50 if phase == "train" else 10):
                loss = model(rows).mean()
                if phase == "train":
                    loss.backward()
                    optimizer.step()
            if phase == "test" and loss.item() > best:
                best, kept = loss.item(), x.clone()
fit(5, x[:1024])
fit(40, x)
"""
    )
    report = notebook.rehearse(cell)
    assert report.step_count == 45 * 50
    # The rest is the tests, which have a fifth of the batches and no backward pass.
    assert report.step_count * report.step_seconds == pytest.approx(0.93 * report.total_seconds, rel=0.05)


def test_a_step_counts_in_a_loop_that_is_left_at_once(notebook):
    cell = "for parts in torch.arange(313).split(4):\n    for part in range(4):\n        train(x)\n"
    cell += "        if part == len(parts) - 1:\n            optimizer.step()\n            break"
    assert notebook.rehearse(SET_UP.format(depth=1) + cell).step_count == 79


def test_two_optimizers_after_another_has_stepped(notebook):
    cell = "first, second = (torch.optim.SGD(model.parameters()) for _ in range(2))\noptimizer.step()\n"
    cell += "for step in range(200):\n    train(x)\n    first.step()\n    second.step()"
    assert notebook.rehearse(SET_UP.format(depth=1) + cell).step_count == 200


def test_a_final_checkpoint_counts_for_the_run_and_not_for_a_step(notebook):
    loop = SET_UP.format(depth=1) + f"for step in range(16):\n    train(x)\n{STEP}\n"
    plain = notebook.rehearse(loop)
    saving = notebook.rehearse(loop + "    if step == 15: [x.cpu() for _ in range(99)]")
    assert saving.step_seconds == pytest.approx(plain.step_seconds)
    assert saving.total_seconds > 1.2 * plain.total_seconds


def test_steps_in_a_branch_of_the_clock_are_not_counted_for_each_iteration(notebook):
    cell = f"import time\nstarted = time.time()\nfor step in range(10_000):\n    train(x)\n{STEP}\n"
    cell += "    if time.time() - started > 600:\n        train(x)\n        optimizer.step()"
    assert notebook.rehearse(SET_UP.format(depth=1) + cell).step_count == pytest.approx(10_000, abs=2)


def test_lbfgs_makes_all_its_iterations(notebook):
    cell = "optimizer = torch.optim.LBFGS(model.parameters(), max_iter=6)\ncalls = []\n"
    cell += "def closure():\n    calls.append(1)\n    loss = model(x).sum()\n    loss.backward()\n    return loss\n"
    cell += "for step in range(3):\n    optimizer.step(closure)\nprint(len(calls))"
    assert notebook.rehearse(SET_UP.format(depth=1) + cell).printed == "18\n"


def test_steps_on_the_cpu_do_not_count(notebook):
    cell = "def fit(device):\n    net = nn.Linear(8, 8).to(device)\n    optimizer = torch.optim.SGD(net.parameters())\n"
    cell += "    for step in range(30):\n        net(torch.ones(8, device=device)).sum().backward()\n"
    cell += "        optimizer.step()\nfit('cpu')\nfit('cuda')"
    assert notebook.rehearse(cell).step_count == 30


def test_a_last_step_with_fewer_parts_counts(notebook):
    cell = "for parts in torch.arange(313).split(4):\n    for part in range(len(parts)):\n        train(x)\n"
    cell += "        if part == len(parts) - 1:\n            optimizer.step()"
    assert notebook.rehearse(SET_UP.format(depth=1) + cell).step_count == 79


def test_a_remedy_that_costs_time_comes_with_one_that_saves_more(notebook):
    cell = """
blocks = [nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024)) for _ in range(12)]
model = nn.Sequential(*blocks).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(100):
    loss = model(torch.randn(2**16, 1024, device="cuda")).var()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()"""
    best = notebook.rehearse(cell, "--on t4 --capacity 10GiB").best_trial
    assert (best.kinds, best.relative_time < 0.5) == (("mixed-precision", "checkpointing"), True)
