"""The time of a verdict does not follow the number of steps, and a script of nanoGPT's size gets one in seconds."""

import time
from importlib.util import find_spec

from benchmarks.measure import duration, medians, report, report_ratio, timed
from tests.support.shell import Shell

GPT = """
import torch, torch.nn.functional as F
from torch import nn

batch = 12
layers = [nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True, norm_first=True) for _ in range({depth})]
model = nn.Sequential(nn.Embedding(50_304, 768), *layers, nn.Linear(768, 50_304)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)

def loss_of_a_batch():
    tokens = torch.randint(50_304, (batch, 1024)).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        return F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())

for epoch in range({epochs}):
    for step in range({steps}):
        if step % 20 == 0:
            with torch.no_grad():
                losses = [loss_of_a_batch().item() for _ in range(200)]
        for part in range({parts}):
            loss_of_a_batch().backward()
        optimizer.step()
        optimizer.zero_grad()
"""
GENERATION = """
import torch
from torch import nn
layer = nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True)
model = nn.Sequential(nn.Embedding(50_304, 768), layer, nn.Linear(768, 50_304)).cuda()
tokens = torch.zeros(8, 1, dtype=torch.long, device="cuda")
with torch.no_grad():
    for _ in range({tokens}):
        scores = model(tokens[:, -256:])[:, -1]
        tokens = torch.cat([tokens, torch.multinomial(scores.softmax(-1), 1)], 1)
"""
UNEVEN = """
import random, torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

layers = [nn.TransformerEncoderLayer(512, 8) for _ in range(6)]
model = nn.Sequential(nn.Embedding(30_000, 512), *layers).cuda()
optimizer = torch.optim.AdamW(model.parameters())
texts = [torch.ones(random.Random(row).randint(8, 400), dtype=torch.long) for row in range(4000)]
step = 0
for epoch in range({epochs}):
    for batch in DataLoader(texts, 16, shuffle=True, collate_fn=pad_sequence):
        model(batch.cuda()).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        step += 1
        if step % 300 == 0:
            with torch.no_grad():
                losses = [model(x.cuda()).mean().item() for x in DataLoader(texts[:800], 32, collate_fn=pad_sequence)]
"""
LIBRARIES = {
    "Trainer": (
        "transformers",
        "import torch, transformers\n"
        "model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=2))\n"
        "rows = [dict(input_ids=torch.arange(128), labels=torch.arange(128))] * 8 * {steps}\n"
        "transformers.Trainer(model, transformers.TrainingArguments('out'), train_dataset=rows).train()",
    ),
    "Lightning": (
        "lightning",
        "import lightning, torch\n"
        "from lightning.pytorch.demos.boring_classes import BoringModel\n"
        "rows = torch.utils.data.DataLoader(torch.ones({steps}, 32))\n"
        "lightning.Trainer(max_epochs=10).fit(BoringModel(), rows)",
    ),
}


def compare(shell, what, few, many):
    short, long = medians(
        timed(lambda: shell.run(f"%%memory --on h100\n{few}")),
        timed(lambda: shell.run(f"%%memory --on h100\n{many}")),
        rounds=1,
    )
    report_ratio(f"A verdict for 100 times the {what}", long, short, 2)


def within(shell, what, flags, limit):
    started = time.perf_counter()
    shell.run(f"%%memory --on h100 {flags}\n{GPT.format(depth=12, epochs=1, steps=600_000, parts=40)}")
    seconds = time.perf_counter() - started
    report(what, duration(seconds), f"≤ {limit} s", seconds <= limit)


if __name__ == "__main__":
    sizes = {"depth": 1, "epochs": 10, "steps": 200, "parts": 10}
    with Shell() as shell:
        for name, what in (("epochs", "epochs"), ("steps", "steps"), ("parts", "micro-steps")):
            compare(shell, what, GPT.format(**sizes), GPT.format(**sizes | {name: 100 * sizes[name]}))
        compare(
            shell, "tokens, with a cropped context", *(GENERATION.format(tokens=n) for n in (500, 50_000))
        )
        compare(
            shell, "epochs of padded text, with evaluations", *(UNEVEN.format(epochs=n) for n in (10, 1000))
        )
        within(shell, "A verdict for GPT-2 with 600,000 steps of 40 parts, and evaluations", "", 15)
        within(shell, "The same with `--fit`", "--fit batch", 60)
        for name, (package, cell) in LIBRARIES.items():
            if find_spec(package):
                compare(shell, f"steps of {name}", cell.format(steps=1000), cell.format(steps=100_000))
            else:
                report(f"The steps of {name}", f"left out: it needs {package}")
