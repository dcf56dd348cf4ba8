"""A verdict covers every iteration, and its time does not follow their number."""

from textwrap import indent

import pytest

pytestmark = pytest.mark.torch
MIB = 2**20
SET_UP = """
import itertools, random, time
import numpy as np
from torch.utils.data import DataLoader, Dataset, IterableDataset
from torch.nn.utils.rnn import pad_sequence

model = nn.Linear(1, 1024).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
short, long = torch.ones(8, 1), torch.ones(2**18, 1)
data = [short] * 3500 + [long] + [short] * 499

def train(x):
    loss = model(x.cuda()).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss

class Texts(Dataset):
    def __len__(self):
        return 4000
    def __getitem__(self, index):
        return torch.ones(2**16 if index == 3500 else 4 + index % 5, 1)

class Stream(IterableDataset):
    def __iter__(self):
        yield from data

class Every:
    def __init__(self, interval):
        self.interval, self.left = interval, interval
    def __call__(self):
        self.left -= 1
        if not self.left:
            self.left = self.interval
            train(long)
"""
STEPS = "for step in range(100_000):\n    loss = train(short)\n"
# Each comes to a batch whose result takes 1 GiB.
LATE_PEAKS = {
    "list": "for x in data: train(x)",
    "index": "for i in range(len(data)): train(data[i])",
    "slices": "for i in range(0, len(data), 4): train(torch.cat(data[i : i + 4]))",
    "loader": "for x in DataLoader(data, batch_size=None): train(x)",
    "shuffled and padded": "for x in DataLoader(Texts(), 4, shuffle=True, collate_fn=pad_sequence): train(x)",
    "one long sample among many": "Texts.__len__ = lambda self: 60_000\n"
    "Texts.__getitem__ = lambda self, index: torch.ones(2**16 if index == 3500 else 4, 1)\n"
    "for x in DataLoader(Texts(), 4, collate_fn=pad_sequence): train(x)",
    "texts": "texts = ['a b'] * 3500 + ['a ' * 2**18] + ['a b'] * 99\n"
    "for batch in DataLoader(texts, 8): train(torch.ones(max(text.count(' ') for text in batch), 1))",
    "trimmed by a mask": "mask = torch.zeros(4000, 64, dtype=torch.long)\nmask[:, :2] = mask[3500] = 1\n"
    "for (rows,) in DataLoader(torch.utils.data.TensorDataset(mask), 8):\n"
    "    train(torch.ones(rows.sum(1).max() ** 3, 1))",
    "trimmed by the mask of a data set's samples": "Texts.__getitem__ = lambda self, index: "
    "({'mask': (torch.arange(64) < (64 if index == 3500 else 2 + index % 9)).long()}, index % 2)\n"
    "for epoch in range(20):\n    for x, y in DataLoader(Texts(), 2, shuffle=True):\n"
    "        train(torch.ones(x['mask'][:, : int(x['mask'].sum(1).max())].size(1) * 2**12, 1))",
    "trimmed by a helper with a loop": "Texts.__getitem__ = lambda self, index: "
    "dict.fromkeys('abcde', (torch.arange(64) < (64 if index == 3500 else 2)).long())\n"
    "def trim(batch):\n    longest = int(batch['a'].sum(1).max())\n"
    "    for key in batch: batch[key] = batch[key][:, :longest].cuda()\n    return batch\n"
    "for batch in DataLoader(Texts(), 2): train(torch.ones(trim(batch)['a'].size(1) * 2**12, 1))",
    "trimmed to an argument": "Texts.__getitem__ = lambda self, index: "
    "(torch.arange(64) < (64 if index == 3500 else 2 + index % 7)).long()\n"
    "def trim(rows, end): return rows[:, :end]\n"
    "for mask in DataLoader(Texts(), 2): train(torch.ones(trim(mask, int(mask.sum(1).max())).size(1) * 2**12, 1))",
    "trimmed in a large batch": "Texts.__getitem__ = lambda self, index: "
    "(torch.arange(64) < (64 if index == 3500 else 2)).long()\n"
    "for mask in DataLoader(Texts(), 256): train(torch.ones(mask[:, : mask.sum(1).max()].size(1) * 2**12, 1))",
    "drawn from a list": "for step in range(10**5): train(torch.cat(random.sample(data, 4)))",
    "drawn one by one": "for step in range(10**5): train(torch.cat([random.choice(data) for _ in range(4)]))",
    "drawn by torch": "for step in range(10**5): train(torch.cat([data[i] for i in torch.randint(4000, (4,))]))",
    "drawn by NumPy": "for step in range(10**5): train(torch.cat([data[i] for i in np.random.choice(4000, 4)]))",
    "a permutation, with labels": "labels = [len(x) for x in data]\nfor rows in torch.randperm(4000).split(4):\n"
    "    x = torch.cat([data[i] for i in rows])\n    assert len(x) == sum(labels[i] for i in rows)\n    train(x)",
    "a sampler without an end": "sampler = torch.utils.data.RandomSampler(Texts(), True, 10**10)\n"
    "batches = iter(DataLoader(Texts(), 4, sampler=sampler, collate_fn=pad_sequence))\n"
    "for step in range(10**6): train(next(batches))",
    "drawn at random": "for step in range(10**7): train(torch.ones(random.randint(1, 2**18), 1))",
    "up and down by a sine": "import math\n"
    "for step in range(400): train(torch.ones(1 + int(2**18 * math.sin(step / 400 * math.pi)), 1))\n"
    "for x in data[:99]: train(x)",
    "slowly up and down by a sine": "import math\n"
    "for step in range(10**8): train(torch.ones(8 + int(2**18 * math.sin(step / 10**8 * math.pi)), 1))",
    "interpolated": "for step in range(10**5):\n"
    "    train(torch.ones(int(np.interp(step, [2000, 6000, 8000], [8, 2**18, 8])), 1))",
    "drawn around a mean": "for step in range(10**7): train(torch.ones(max(8, int(random.gauss(2**17, 2**15))), 1))",
    "a size drawn by torch": "for step in range(10**7): train(torch.ones(torch.randint(1, 2**18 + 1, (1,)).item(), 1))",
    "stream": "for x in DataLoader(Stream(), batch_size=None): train(x)",
    "generator": "for x in (batch * 2 for batch in data): train(x)",
    "generator with a branch": "def batches():\n    for i in range(10**5):\n"
    "        yield long if i == 70_000 else short\n"
    "for x in batches(): train(x)",
    "dict": "for name, x in {str(i): x for i, x in enumerate(data)}.items(): train(x)",
    "chain": "for x in itertools.chain([short] * 3000, [long], [short] * 50): train(x)",
    "sizes": "for rows in [8] * 3000 + [2**18, 8]: train(torch.ones(rows, 1))",
    "comprehension": "losses = [train(x).item() for x in data]",
    "assignment": "x = short\nfor step in range(100_000):\n    if step == 50_000: x = long\n    train(x)",
    "continue": f"{STEPS}    if (step + 1) % 500: continue\n    train(long)",
    "helper": f"def check(step):\n    if step % 500 == 499: train(long)\n{STEPS}    check(step)",
    "countdown": f"callback = Every(7000)\n{STEPS}    callback()",
    "divmod": f"{STEPS}    if divmod(step, 5000)[1] == 4999: train(long)",
    "schedule": f"schedule = {{7000: long}}\n{STEPS}    train(schedule.get(step, short))",
    "milestones": f"from bisect import bisect\n{STEPS}    train([short, long, short][bisect([7000, 7010], step)])",
    "stages": "for step in range(90): train([short, long, short][int(step / 30)])\nfor x in data[:99]: train(x)",
    "match": f"{STEPS}    match step:\n        case 7000: train(long)",
    "share of the run": f"{STEPS}    if 0.5 < step / 100_000 < 0.501: train(long)",
    "tensor counter": f"count = torch.zeros(())\n{STEPS}    count += 1\n    if count == 7000: train(long)",
    "learning rate": "schedule = torch.optim.lr_scheduler.StepLR(optimizer, 700)\n"
    f"{STEPS}    schedule.step()\n    if schedule.last_epoch == 7000: train(long)",
    "clock": f"last = time.time()\n{STEPS}    if time.time() - last > 3600:\n        train(long)\n"
    "        last = time.time()",
    "date": "from datetime import datetime, timedelta\nlast = datetime.now()\n"
    f"{STEPS}    if datetime.now() - last > timedelta(hours=1): train(long)",
    "a size by the clock": "last = time.time()\n"
    f"{STEPS}    train(torch.ones(8 if time.time() - last < 3600 else 2**18, 1))",
    "a batch by the loss": f"{STEPS}    train(short if loss.item() > 0.5 else long)",
    "steps in an array": f"steps = np.arange(7000, 9000, 500)\n{STEPS}    if step in steps: train(long)",
    "drawn now and then": "for step in range(10**6):\n    if step % 10 == 0: rows = random.randint(1, 2**18)\n"
    "    train(torch.ones(rows, 1))",
    "a size by the learning rate": "schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=99)\n"
    "first = optimizer.param_groups[0]['lr']\nfor epoch in range(1000):\n"
    "    schedule.step(train(short if optimizer.param_groups[0]['lr'] >= first else long).item())",
    "drawn from a range": "for step in range(10**6):\n"
    "    train(torch.ones(random.choice(range(0, 2**18 + 1, 2**10)), 1))",
    "drawn in steps": "for step in range(10**6): train(torch.ones(random.randrange(0, 2**18 + 1, 2**10), 1))",
    "chance": f"{STEPS}    if random.random() < 1e-4: train(long)",
    "best loss": f"best = 0.5\n{STEPS}    if loss.item() < best:\n        best = loss.item()\n        train(long)",
    "ramp": "for step in range(2**14): train(torch.ones(16 * step + 16, 1))",
    "late ramp": "for step in range(20_000): train(torch.ones(max(8, (step - 3615) * 16), 1))",
    "the least of two ramps": "for step in range(2**15): train(torch.ones(16 * min(step + 1, 2**15 - step), 1))",
    "ramp up and down": "for step in range(20_000): train(torch.ones(2**18 - 16 * abs(step - 10_000), 1))",
    "rounded ramp": "for step in range(20_000): train(torch.ones(8 ** (1 + 5 * int(step / 19_000)), 1))",
    "stages within the inner loop": "stages = [short, short * 2, long, short]\nfor epoch in range(16):\n"
    "    for step in range(500): train(stages[min(epoch // 3, 3)])",
    "later epoch": "for epoch in range(300):\n    for x in data[:100]: train(x)\n    if epoch == 200: train(long)",
    "collected on the host": "rows = []\nfor _ in range(2**12): rows.append(torch.ones(64, 1).cuda().cpu())\n"
    "train(torch.cat(rows))",
    "collected in a tuple": "rows = ()\nfor _ in range(2**12): rows += (torch.ones(64, 1).cuda(),)\n"
    "train(torch.cat(rows))",
    "one helper with two intervals": "def every(n): return step % n == n - 1\n"
    f"{STEPS}    if every(10): train(short)\n    if every(7777): train(long)",
    "one helper with two limits": "def past(limit): return step >= limit\n"
    f"{STEPS}    if past(10): train(short)\n    if past(7000) and not past(7002): train(long)",
    "after much Python": f"{STEPS}    [word for word in range(30_000) if word > 5]\n"
    "    if step == 7777: train(long)",
    "a list of intervals": f"{STEPS}    for interval, x in [(10, short), (7777, long)]:\n"
    "        if step % interval == interval - 1: train(x)",
    "doubled in each epoch": "rows = 1\nfor epoch in range(19):\n"
    "    for step in range(99): train(torch.ones(rows, 1)); torch.ones(2**20, device='cuda')\n    rows *= 2",
    "a word in a list of settings": "for mode in [dict(phase='train')] * 900 + [dict(phase='valid')] * 2 + "
    "[dict(phase='train')] * 99:\n    train(long if mode['phase'] == 'valid' else short)",
    "offsets": "ends, rows = np.cumsum([0, *map(len, data)]), torch.cat(data)\n"
    "for start, end in zip(ends, ends[1:]): train(rows[start:end])",
    "lengths in a tensor": "for rows in torch.tensor(list(map(len, data))): train(torch.ones(int(rows), 1))",
    "an array of texts in parts": "texts = np.array(['a'] * 3500 + ['a' * 2**10] + ['a'] * 499)\n"
    "for part in np.array_split(texts, 1000): train(torch.ones(max(map(len, part)) * 2**8, 1))",
    "drawn with replacement": "sampler = torch.utils.data.WeightedRandomSampler([1] * 4000, 200)\n"
    "for epoch in range(999):\n"
    "    for x in DataLoader(Texts(), 4, sampler=sampler, collate_fn=pad_sequence): train(x)",
    "one of several shards": "for start in range(2500, 4000, 250):\n"
    "    shard = [x[: len(x) - start // 250 % 7 * (i == 0)] for i, x in enumerate(data[start : start + 250][::-1])]\n"
    "    for x in DataLoader(shard, 2, collate_fn=torch.cat): train(x)",
    "a scale that the collation draws": "def collate(rows):\n"
    "    return torch.ones(random.choice(range(8, 2**18 + 9, 2**10)) if random.random() < 0.001 else 8, 1)\n"
    "for x in DataLoader(range(10**5), 4, collate_fn=collate): train(x)",
    "a limit on the length that is raised": "texts = Texts()\ntexts.limit = 6\nwhole = Texts.__getitem__\n"
    "Texts.__getitem__ = lambda self, index: whole(self, index)[: self.limit]\nfor epoch in range(30):\n"
    "    if epoch == 20: texts.limit = 2**16\n    for x in DataLoader(texts, 4, collate_fn=pad_sequence): train(x)",
    "the other field, in later epochs": "pairs = [(x[::2], y[::4]) for x, y in zip(data, data[::-1])]\n"
    "loader = DataLoader(pairs, batch_size=None)\nfor epoch in range(30):\n"
    "    for x, y in loader: train(x); train(y.repeat(4 if epoch > 20 else 1, 1))",
    "collected in NumPy": "rows = []\nfor _ in range(2**15): rows.extend(short.cuda().cpu().numpy())\n"
    "train(torch.tensor(np.array(rows)))",
}


@pytest.mark.parametrize("kind", LATE_PEAKS)
def test_a_late_peak_counts(notebook, kind):
    report = notebook.rehearse(SET_UP + LATE_PEAKS[kind], "--on t4,h100 --time-limit 20").reports["t4"]
    assert (report.fits, report.peak_bytes >= 1024 * MIB) == (True, True)
    assert 0 < sum(loop.iterations_run for loop in report.loops) < 150


ORDINARY = {
    "a best loss from a tensor of losses": f"best = 1e9\n{STEPS}    if step % 500: continue\n"
    "    losses = torch.zeros(200)\n    for k in range(200): losses[k] = model(short.cuda()).mean().item()\n"
    "    if losses.mean() < best: best = losses.mean()",
    "fixed shapes": STEPS,
    "validation after each epoch": "for epoch in range(1000):\n"
    "    for x in DataLoader(torch.ones(9000, 1), 32): train(x)\n"
    "    with torch.no_grad():\n        error = sum(model(x.cuda()).sum().item() for x in data[:1000])",
    "early stopping": "best, waited = float('inf'), 0\nfor epoch in range(1000):\n"
    "    for x in data[:100]: loss = train(x).item()\n"
    "    if loss < best:\n        best, waited = loss, 0\n"
    "        kept = {k: v.clone() for k, v in model.state_dict().items()}\n"
    "    else:\n        waited += 1\n        if waited >= 5: break",
    "a million images": "class Images(Dataset):\n    def __len__(self): return 10**6\n"
    "    def __getitem__(self, index): return torch.rand(3, 64, 64, 1), index % 10\n"
    "for epoch in range(90):\n    for x, label in DataLoader(Images(), 16, shuffle=True): train(x)",
    "random windows": "text = np.ones(10**6, 'f')\nfor step in range(600_000):\n"
    "    starts = np.random.randint(10**5, size=4)\n"
    "    train(torch.stack([torch.from_numpy(text[i : i + 64]) for i in starts])[..., None])",
    "warm-up and cosine": "import math\nfor step in range(600_000):\n"
    "    rate = min(step / 100, 1) * math.cos(step / 600_000)\n"
    "    optimizer.param_groups[0]['lr'] = max(rate, 0.01)\n    train(short)",
    "a queue": f"recent = []\n{STEPS}    recent.append(loss.detach())\n    if len(recent) > 20: recent.pop(0)",
    "accumulation": "for step in range(10**5):\n    model(short.cuda()).mean().backward()\n"
    "    if step % 2:\n        optimizer.step()\n        optimizer.zero_grad()",
    "a loader for each phase": "loaders = dict(train=DataLoader(torch.ones(9000, 1), 8), test=data[:900])\n"
    "for epoch in range(100):\n    for phase in loaders:\n        for x in loaders[phase]: train(x)",
    "a list of folds": "folds = [data[:900]] * 20\nfor k in range(3):\n    for x in folds[k]: train(x)",
    "steps of an RNN": "for step in range(1000):\n    loss = 0\n"
    "    for token in range(50): loss += model(short.cuda()).tanh().sum()\n    loss.backward()",
    "norms of many weights": "deep = nn.Sequential(*[nn.Linear(8, 8) for _ in range(20)]).cuda()\n"
    f"{STEPS}    torch.stack([weight.norm() for weight in deep.parameters()])",
    "mixing batches by chance": "np.random.seed(0)\nfor epoch in range(99):\n    for x in data[:900]:\n"
    "        train(x.cuda().flip(0) if np.random.rand() < 0.5 else x)",
    "evaluating now and then": "step = 0\ntexts = [torch.ones(4 + i % 50, 1) for i in range(800)]\n"
    "for epoch in range(999):\n    for x in DataLoader(texts, 4, collate_fn=pad_sequence):\n        train(x)\n"
    "        step += 1\n        if step % 450 == 0:\n"
    "            for x in DataLoader(texts[:99], 4, collate_fn=pad_sequence): model(x.cuda())",
    "a patch of a drawn size, by chance": "sizes = iter([36, 10] + [53, 8, 21] * 10**4).__next__\n"
    "for step, x in enumerate(DataLoader(torch.ones(9000, 1), 8)):\n"
    "    if step not in (2, 3, 4): x[: sizes() // 2] = np.random.randint(9)\n    train(x)",
    "no end": "while True: train(short)",
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_an_ordinary_loop_gets_a_firm_verdict_from_few_iterations(notebook, kind):
    report = notebook.rehearse(SET_UP + ORDINARY[kind], "--on t4 --time-limit 20")
    assert (report.fits, report.unseen, report.growth) == (True, (), None)
    assert 0 < sum(loop.iterations_run for loop in report.loops) < 60


def test_a_hundred_times_the_steps_run_no_more_iterations(notebook):
    def iterations_run(epochs, steps, parts):
        loops = (
            f"for _ in range({epochs}):\n for _ in range({steps}):\n  for _ in range({parts}): train(short)"
        )
        return sum(loop.iterations_run for loop in notebook.rehearse(SET_UP + loops).loops)

    assert iterations_run(3000, 3000, 4000) == iterations_run(30, 30, 40) < 20


def test_a_large_batch_is_made_of_few_samples(notebook):
    report = notebook.rehearse(
        "rows = [dict(x=torch.ones(3), name='a', pair=(1, 2.0))] * 5000\n"
        "batch = next(iter(torch.utils.data.DataLoader(rows, 1000)))\nbatch['x'].cuda()\n"
        "print(tuple(batch['x'].shape), len(batch['name']), [len(part) for part in batch['pair']])"
    )
    assert report.printed == "(1000, 3) 1000 [1000, 1000]\n"


def test_tokens_that_are_too_many_to_have_values(notebook):
    report = notebook.rehearse(
        "from torch.utils.data import DataLoader, TensorDataset\n"
        "for [tokens] in DataLoader(TensorDataset(torch.randint(1000, (64_000, 256))), 32):\n    tokens.cuda() + 1"
    )
    assert (report.fits, report.loops[0].iterations) == (True, 2000)


def test_samples_that_were_not_measured_are_mentioned(notebook):
    loop = "def rows():\n    return filter(len, itertools.repeat(short))\nfor x in rows(): train(x)"
    report = notebook.rehearse(SET_UP + loop)
    assert report.fits
    assert "were of one size, so the rest were taken to be too" in repr(report)


STOPS = {
    "return": "waited = 0 if np.mean([loss]) < best else waited + 1\nbest = min(best, loss)\n"
    "if waited == 3:\n    model.load_state_dict(model.state_dict())\n    return",
    "raise": "if loss < best: best, waited = loss, 0\nelse: waited += 1\nif waited > 3: raise StopIteration",
    "a dict": "if loss < best: best, state['waited'] = loss, 0\nelse: state['waited'] += 1\n"
    "if state['waited'] > 3: break",
    "the place of the best": "if len(losses) - losses.index(min(losses)) > 4: break",
    "no more change": "if abs(float(tensor) - best) < 1e-5: break\nbest = float(tensor)",
    "close to the last": "if math.isclose(loss, best): break\nbest = loss",
    "a target": "if math.sqrt(loss) < 1.5: break",
}


@pytest.mark.parametrize("kind", STOPS)
def test_early_stopping_does_not_hide_a_later_peak(notebook, kind):
    report = notebook.rehearse(
        f"{SET_UP}\nimport math\ndef fit():\n    best, waited, losses, state = 9.0, 0, [], dict(waited=0)\n"
        "    for epoch in range(30):\n        tensor = train(long if epoch == 20 else short).detach()\n"
        f"        loss = tensor.item()\n        losses.append(loss)\n{indent(STOPS[kind], ' ' * 8)}\nfit()"
    )
    assert (report.fits, report.peak_bytes >= 1024 * MIB) == (True, True)
