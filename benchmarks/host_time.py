"""Measure the Python that libraries run for each batch, for `rehearsal/libraries/host_time.py`.

Each figure is the time of a library's loop on a tiny model on the CPU, less that of a plain loop.
It needs the libraries of `.ci/models`.
"""

import contextlib
import io
import tempfile
import time

import lightning
import torch
import transformers

COUNT = 1000
BATCHES = [{"x": torch.ones(2, 8)}] * COUNT
LOADER = torch.utils.data.DataLoader(BATCHES, batch_size=None)
TOKEN = torch.ones(1, 1, dtype=torch.long)
LANGUAGE_MODEL = transformers.GPT2LMHeadModel(
    transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=16)
).eval()


class Tiny(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 8)

    def forward(self, x):
        return {"loss": self.layer(x).mean()}

    def training_step(self, batch):
        loss = self(**batch)["loss"]
        self.log("loss", loss)
        return loss

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def train_plainly():
    model = Tiny()
    optimizer = model.configure_optimizers()
    for batch in BATCHES:
        optimizer.zero_grad()
        model(**batch)["loss"].backward()
        optimizer.step()


@torch.no_grad()
def validate_plainly():
    model = Tiny()
    for batch in BATCHES:
        model(**batch)


@torch.no_grad()
def generate_plainly():
    cache = None
    for _ in range(COUNT):
        cache = LANGUAGE_MODEL(TOKEN, past_key_values=cache).past_key_values


def lightning_trainer():
    return lightning.Trainer(max_epochs=1, enable_checkpointing=False, enable_progress_bar=False)


def train_with_transformers():
    model = Tiny()
    settings = transformers.TrainingArguments(
        ".", per_device_train_batch_size=1, max_steps=COUNT, max_grad_norm=0
    )
    optimizers = (model.configure_optimizers(), None)
    transformers.Trainer(model, settings, lambda rows: rows[0], BATCHES, optimizers=optimizers).train()


LOOPS = {
    "Lightning, training": (lambda: lightning_trainer().fit(Tiny(), LOADER), train_plainly),
    "Lightning, validation": (lambda: lightning_trainer().validate(Tiny(), LOADER), validate_plainly),
    "Trainer": (train_with_transformers, train_plainly),
    "generate": (
        lambda: LANGUAGE_MODEL.generate(TOKEN, min_new_tokens=COUNT, max_new_tokens=COUNT),
        generate_plainly,
    ),
}


def least_seconds(loop):
    times = []
    for _ in range(3):
        started = time.process_time()
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            loop()
        times.append(time.process_time() - started)
    return min(times)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, (librarys, plain) in LOOPS.items():
            print(f"{name}: {(least_seconds(librarys) - least_seconds(plain)) / COUNT * 1e3:.2f} ms")
