"""A shortcut never changes the answer. The reference is the same rehearsal with every iteration run."""

import os
import random
from textwrap import indent

import pytest

pytestmark = pytest.mark.torch
EVERY_ITERATION = "__rehearsed_loops__.run.skips_iterations = False"
QUICK_SEEDS = range(12)
SLOW_SEEDS = [
    pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, int(os.environ.get("LOOP_SEEDS", 40)))
]
# Otherwise a block is up to 1 MiB larger than its tensor, depending on all the sizes that came before.
EXACT_BLOCKS = "import os\nos.environ['PYTORCH_CUDA_ALLOC_CONF'] = 'expandable_segments:True'\n"
SET_UP = """
import itertools
from torch.utils.data import DataLoader
weight = torch.ones(256, device="cuda", requires_grad=True)
kept, recent, results, history = [], [], [], {}
width, seen, count = 1, 0, 0

def new(kibibytes):
    return torch.empty(kibibytes * 256, device="cuda")

def train(x):
    (x.cuda().repeat(width, 1) * weight).sum().backward()

class Counter:
    calls = 0
    def __init__(self):
        self.cache = new(4)
    def tick(self, every, size):
        self.calls += 1
        if self.calls % every == 0:
            new(size)

class Cycle:
    def __init__(self):
        self.me, self.data = self, new(64)

counter = Counter()
"""
# Each gives the loop's first lines, which have to define `step` and `x`, and the indentation of its body.
LOOPS = [
    ("for step, x in enumerate(batches):", 1),
    ("for step in range(len(batches)):\n    x = batches[step]", 1),
    ("for step, x in enumerate(DataLoader(batches, batch_size=None)):", 1),
    ("for step, x in zip(range({n}), itertools.cycle(batches[:{period}])):", 1),
    ("def stream():\n    for batch in batches:\n        yield batch\nfor step, x in enumerate(stream()):", 1),
    ("for step, x in enumerate(filter(len, batches)):", 1),
    ("step = -1\nwhile step < {n} - 1:\n    step += 1\n    x = batches[step % {period}]", 1),
    ("step = -1\nfor epoch in range({n} // 20):\n    for x in batches[:20]:\n        step += 1", 2),
    (
        "def forever():\n    while True:\n        yield from DataLoader(batches[:{period}], batch_size=None)\n"
        "source, step = forever(), -1\n"
        "while True:\n    step += 1\n    if step == {n}:\n        break\n    x = next(source)",
        1,
    ),
]
HABITS = [
    "if step == {late}:\n    new({large})",
    "if (step + 1) % {period} == 0:\n    new({large})",
    "if step % {period} == {period} - 1:\n    kept.append(new({small}))",
    "if step >= {late}:\n    kept.append(new({small}))",
    "if step == {late}:\n    width = 3",
    "if {late} < step < {late} + 9:\n    new({large})",
    "if step in ({late}, {period}):\n    kept.append(new({large}))",
    "counter.tick({period}, {large})",
    "seen += 1\nif seen == {period}:\n    seen = 0\n    new({large})",
    "if step - count >= {period}:\n    count = step\n    kept.append(new({small}))",
    "kept.append(new({small}))",
    "kept.append(new({small}))\nif len(kept) > {period}:\n    kept.pop(0)",
    "results.append(new({small}).cpu())",
    "history[step] = new({small})",
    "new(1 + step // {period} * 16)",
    "new(1 + step % {period} * 16)",
    "for micro in range(12):\n    train(x)\n    if micro == 7 and step % {period} == 3:\n        new({large})",
    "recent.append(new({small}))\njoined = torch.cat(recent[-{period}:])",
    "counter.cache = torch.cat([counter.cache, new({small})])\nlast = (counter.cache[-{late} * 1024 :] * 2)[-1]",
    "Cycle()",
    "if step % 4 == 3:\n    weight.grad = None",
    "if step % {period}:\n    continue\nnew({large})",
]


# Each calls `run(is_on)` many times, and turns it on late or now and then.
REPEATS = [
    "for epoch in range(12):\n    run(epoch >= {turn})",
    "for epoch in range(12):\n    run(epoch == {turn})",
    "for epoch in range(12):\n    run(epoch % 5 == 4)",
    "for epoch in range(6):\n    run(False)\nrun(True)",
    "run(False)\nrun(False)\nrun(False)\nrun(True)\nrun(False)",
    "for phase in ['train'] * {turn} + ['test', 'train']:\n    run(phase == 'test')",
    "for epoch in range(6):\n    for is_on in (False, epoch > 3):\n        run(is_on)",
]


def random_program(seed, repeats=False):
    rng = random.Random(seed)
    length = rng.choice([60, 100] if repeats else [160, 240])

    def filled(text):
        numbers = {"late": rng.randrange(30, length), "period": rng.choice([7, 25, 50])}
        sizes = {"small": rng.choice([4, 32]), "large": rng.choice([400, 700, 900])}
        return text.format(n=length, **numbers, **sizes)

    rows = [4] * length
    shapes = rng.choice(["even", "one long", "uneven"])
    if shapes == "one long":
        rows[rng.choice([5, 17, rng.randrange(length)])] = 300
    elif shapes == "uneven":
        rows = [rng.randrange(1, 200) for _ in rows]
    head, depth = rng.choice(LOOPS)
    chosen = sorted(rng.sample(HABITS, rng.randint(1, 3)), key=lambda habit: "continue" in habit)
    habits = list(map(filled, chosen))
    if repeats:
        habits[0] = f"if is_on:\n{indent(habits[0], '    ')}"
    body = "\n".join(["train(x)", *habits])
    loop = f"{filled(head)}\n{indent(body, '    ' * depth)}"
    if repeats or rng.random() < 0.5:
        calls = rng.choice(REPEATS).format(turn=rng.randrange(4, 11)) if repeats else "run(True)"
        loop = f"def run(is_on):\n    global width, seen, count\n{indent(loop, '    ')}\n{calls}"
    after = "if results:\n    joined = torch.cat(results).cuda()"
    blocks = EXACT_BLOCKS if "torch.cat" in loop else ""
    return f"{blocks}{SET_UP}\nbatches = [torch.ones(rows, 256) for rows in {rows}]\n{loop}\n{after}"


@pytest.mark.parametrize(
    "repeats", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["once", "repeated"]
)
@pytest.mark.parametrize("seed", [*QUICK_SEEDS, *SLOW_SEEDS])
def test_a_random_program_gets_the_same_figures(notebook, seed, repeats):
    program = random_program(seed, repeats)
    short = notebook.rehearse(program)
    whole = notebook.rehearse(f"{EVERY_ITERATION}\n{program}")
    assert whole.loops == ()
    # Among batches of many sizes, what a neighbour has left, or a rare branch adds to the largest, may differ.
    assert short.peak_bytes == pytest.approx(whole.peak_bytes, rel=0.002), program.partition("]]\n")[2]
    assert (short.end_bytes, short.fits, short.unseen) == (whole.end_bytes, True, ()), program.partition(
        "]]\n"
    )[2]
