"""The loops of Trainer, Lightning and diffusers skip iterations, and give the figures of running them all."""

import pytest

from tests.rehearsal.loops.test_against_every_iteration import EVERY_ITERATION

for library in ("transformers", "datasets", "lightning", "diffusers", "timm"):
    pytest.importorskip(library)
pytestmark = [pytest.mark.torch, pytest.mark.models]

TRAINER = """
import datasets, transformers
config = transformers.GPT2Config(n_layer=1, n_embd=32, n_head=2, vocab_size=5000)
lengths = [8 + index % 7 for index in range({steps} * 4)]
lengths[101] = 300
texts = datasets.Dataset.from_dict(dict(input_ids=[[5] * length for length in lengths]))
held_out = datasets.Dataset.from_dict(dict(input_ids=[[5] * 64] * 120))

def pad(rows):
    tokens = nn.utils.rnn.pad_sequence([torch.tensor(row["input_ids"]) for row in rows], batch_first=True)
    return dict(input_ids=tokens, labels=tokens)

arguments = transformers.TrainingArguments(
    "out", per_device_train_batch_size=2, gradient_accumulation_steps=2, per_device_eval_batch_size=4,
    eval_strategy="steps", eval_steps=50, num_train_epochs=2, report_to="none", logging_steps=20)
transformers.Trainer(
    transformers.GPT2LMHeadModel(config), arguments, pad, texts, held_out, compute_metrics={metrics}).train()
"""
LIGHTNING = """
import lightning

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(32, 1)
    def training_step(self, rows):
        loss = self.layer(rows).mean()
        self.log("loss", loss, on_epoch=True)
        return loss
    def validation_step(self, rows):
        self.log("error", self.layer(rows.repeat(1000 * self.current_epoch + 1, 1)).mean())
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

rows = torch.utils.data.DataLoader(torch.ones({steps} * 8, 32), batch_size=8)
lightning.Trainer(max_epochs=8, check_val_every_n_epoch=4, accumulate_grad_batches=4).fit(Model(), rows, rows)
"""
DIFFUSERS = """
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
unet = UNet2DModel(8, block_out_channels=[32], down_block_types=["DownBlock2D"], up_block_types=["UpBlock2D"])
DDPMPipeline(unet.cuda(), DDPMScheduler(10_000))(num_inference_steps={steps}, output_type="np")
"""
CELLS = {
    "Trainer": TRAINER.replace("{metrics}", "None"),
    "Trainer that gathers logits": TRAINER.replace("{metrics}", "lambda results: dict()"),
    "Lightning": LIGHTNING,
    "diffusers": DIFFUSERS,
}


@pytest.mark.parametrize("library", CELLS)
def test_the_figures_are_those_of_every_iteration(notebook, library):
    cell = CELLS[library].format(steps=60)
    short = notebook.rehearse(cell)
    whole = notebook.rehearse(f"{EVERY_ITERATION}\n{cell}")
    assert short.peak_bytes == pytest.approx(whole.peak_bytes, rel=0.002)
    assert (short.fits, whole.loops) == (True, ())
    assert short.loops


@pytest.mark.parametrize("library", CELLS)
def test_a_long_run_takes_few_iterations_and_does_not_grow(notebook, library):
    report = notebook.rehearse(CELLS[library].format(steps=6000), "--on t4 --time-limit 60")
    assert (report.fits, report.growth) == (True, None)
    assert max(loop.iterations_run for loop in report.loops) < 60


def test_a_trainer_with_one_evaluation_in_each_epoch(notebook):
    cell = CELLS["Trainer"].format(steps=1125).replace("eval_steps=50", "eval_steps=1000")
    report = notebook.rehearse(
        cell.replace("num_train_epochs=2", "num_train_epochs=3"), "--on t4 --time-limit 60"
    )
    assert (report.fits, report.step_count) == (True, 3375)
    assert max(loop.iterations_run for loop in report.loops) < 60


def test_epochs_are_skipped_though_evaluations_fall_on_other_steps_in_each(notebook):
    cell = CELLS["Trainer"].format(steps=26).replace("eval_steps=50", "eval_steps=37")
    cell = cell.replace("num_train_epochs=2", "max_steps=400, save_steps=100")
    short = notebook.rehearse(cell)
    whole = notebook.rehearse(f"{EVERY_ITERATION}\n{cell}")
    assert short.peak_bytes == pytest.approx(whole.peak_bytes, rel=0.002)
    assert short.total_seconds == pytest.approx(whole.total_seconds, rel=0.05)
    assert short.step_count == 400
    [epochs] = [loop for loop in short.loops if loop.iterations == 16]
    assert epochs.iterations_run < 10


def test_what_a_callback_keeps_counts_for_each_evaluation(notebook):
    keep = """
kept = []
class Keep(transformers.TrainerCallback):
    def on_evaluate(self, *arguments, **keywords):
        kept.append(torch.ones(2**24, device="cuda"))
transformers.Trainer("""
    cell = CELLS["Trainer"].format(steps=26).replace("eval_steps=50", "eval_steps=17")
    cell = cell.replace("num_train_epochs=2", "max_steps=400").replace("\ntransformers.Trainer(", keep)
    report = notebook.rehearse(cell.replace("compute_metrics=None", "callbacks=[Keep]") + "print(len(kept))")
    assert report.end_bytes // 2**26 == int(report.printed.split()[-1]) >= 400 // 17


@pytest.mark.parametrize(("max_steps", "step_count"), [(5000, 3780), (2000, 2000)])
def test_lightning_ends_at_the_first_of_its_limits(notebook, max_steps, step_count):
    cell = LIGHTNING.format(steps=21).replace("max_epochs=8", f"max_epochs=180, max_steps={max_steps}")
    assert (
        notebook.rehearse(cell.replace(", accumulate_grad_batches=4", ""), "--on t4").step_count == step_count
    )


@pytest.mark.parametrize("library", ["Trainer", "Lightning"])
def test_a_librarys_own_python_counts_for_each_batch(notebook, library):
    report = notebook.rehearse(CELLS[library].format(steps=600), "--on h100")
    assert 1e-3 < report.step_time.by_phase[""] / report.batches_per_step < 2e-3
    assert report.step_time.bound == "the host"


def test_passes_of_a_model_are_counted_once(notebook):
    report = notebook.rehearse(
        "import timm\nmodel = timm.create_model('resnet18').cuda()\n"
        "for _ in range(3):\n    model(torch.ones(2, 3, 64, 64, device='cuda'))"
    )
    assert report.iterations == 3


LEAK = "kept.append(torch.ones(2**28, device='cuda'))"
STOPPING_EARLY = {
    "Lightning": LIGHTNING.replace("check_val_every_n_epoch=4", "callbacks=[EarlyStopping('error')]")
    .replace("max_epochs=8", "max_epochs=30")
    .replace("import lightning", "import lightning\nfrom lightning.pytorch.callbacks import EarlyStopping")
    .replace("    def configure", f"    def on_train_epoch_end(self):\n        {LEAK}\n    def configure"),
    "Trainer": TRAINER.replace(
        "eval_steps=50", "eval_steps=4, save_steps=4, metric_for_best_model='loss'"
    ).replace("{metrics}", f"lambda _: {LEAK} or dict(), callbacks=[transformers.EarlyStoppingCallback(2)]"),
}


@pytest.mark.parametrize("library", STOPPING_EARLY)
def test_early_stopping_hides_no_later_epoch(notebook, library):
    report = notebook.rehearse(
        "kept = []" + STOPPING_EARLY[library].format(steps=60), "--on t4,h100"
    ).reports["t4"]
    assert (report.fits, report.need_range[1] > 30 * 2**30) == (None, True)


@pytest.mark.parametrize(
    ("prompts", "vocabulary", "options"),
    [
        (1, 5000, "num_beams=4, num_return_sequences=4"),
        (32, 50_000, "num_beams=4, num_return_sequences=4, early_stopping=True"),
        # The end token is the one that a rehearsal assumes.
        (1, 5000, "do_sample=True, eos_token_id=2500, num_return_sequences=4"),
    ],
)
def test_generate_goes_on_to_its_length(notebook, prompts, vocabulary, options):
    report = notebook.rehearse(
        "import transformers\n"
        f"config = transformers.GPT2Config(n_layer=1, n_embd=32, n_head=2, vocab_size={vocabulary}, eos_token_id=0)\n"
        f"prompts = torch.ones({prompts}, 7, dtype=torch.long).cuda()\n"
        "result = transformers.GPT2LMHeadModel(config).cuda().eval().generate(\n"
        f"    prompts, max_new_tokens=300, return_dict_in_generate=True, output_scores=True, {options})\n"
        "print(*result.sequences.shape, len(result.scores))"
    )
    assert report.printed.splitlines()[-1] == f"{4 * prompts} 307 300"
    assert report.loops[0].iterations_run < 30


def test_lightning_skips_epochs_with_accumulation_and_several_validations(notebook):
    report = notebook.rehearse(
        "import lightning\nfrom lightning.pytorch.demos.boring_classes import BoringModel\n"
        "rows = torch.utils.data.DataLoader(torch.ones(1719, 32))\n"
        "trainer = lightning.Trainer(max_epochs=500, accumulate_grad_batches=4, val_check_interval=0.25)\n"
        "trainer.fit(BoringModel(), rows, rows)"
    )
    assert (report.fits, report.step_count) == (True, 500 * 430)


def test_lightning_validates_at_a_step_that_accumulation_does_not_divide(notebook):
    report = notebook.rehearse(
        "import lightning\nfrom lightning.pytorch.demos.boring_classes import BoringModel\n"
        "rows = torch.utils.data.DataLoader(torch.ones(313, 32))\n"
        "trainer = lightning.Trainer(max_epochs=500, accumulate_grad_batches=4, val_check_interval=0.25)\n"
        "trainer.fit(BoringModel(), rows, rows)"
    )
    assert (report.fits, report.step_count) == (True, 500 * 79)


def test_lightning_ends_at_a_limit_of_steps_within_an_epoch(notebook):
    report = notebook.rehearse(
        "import lightning\nfrom lightning.pytorch.demos.boring_classes import BoringModel\n"
        "lightning.Trainer(max_steps=5100).fit(BoringModel(), torch.utils.data.DataLoader(torch.ones(1000, 32)))"
    )
    assert report.step_count == 5100
