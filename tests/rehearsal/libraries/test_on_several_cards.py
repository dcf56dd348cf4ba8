"""The DDP and FSDP settings of Trainer, accelerate and Lightning."""

import pytest

from jupyter_devtools.errors import UnavailableError
from tests.support.ranks import really_run

for library in ("transformers", "accelerate", "lightning"):
    pytest.importorskip(library)
pytestmark = [pytest.mark.torch, pytest.mark.models]
FLAGS = "--on l4:4"

LLAMA = """
import torch, transformers
torch.manual_seed(0)
config = transformers.LlamaConfig(
    hidden_size=32, intermediate_size=width, num_hidden_layers=4, num_attention_heads=2, vocab_size=100)
model = transformers.LlamaForCausalLM(config)
rows = [dict(input_ids=row, labels=row) for row in torch.randint(1, 100, (64, 4))]
arguments = transformers.TrainingArguments("out", per_device_train_batch_size=8, report_to=[], {})
trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
trainer.train()
"""
LAYERS = "nn.Sequential(*[nn.Linear(1024, 1024, bias=False) for _ in range(6)])"
WEIGHT_BYTES = 6 * 4 * 2**20
ACCELERATE = f"""
import accelerate
def train(options):
    plugin = options and accelerate.FullyShardedDataParallelPlugin(
        auto_wrap_policy="size_based_wrap", min_num_params=10**5, **options)
    accelerator = accelerate.Accelerator(fsdp_plugin=plugin, gradient_accumulation_steps=2)
    model = {LAYERS}
    loader = torch.utils.data.DataLoader(torch.ones(8000, 1024), 32, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), loader)
    for epoch in range(5):
        for x in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(x).sum())
                optimizer.step()
                optimizer.zero_grad()
    accelerator.save_state("state")
"""
LIGHTNING = f"""
import lightning
class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = {LAYERS}
    def training_step(self, x):
        loss = self.layers(x).sum()
        self.log("loss", loss, sync_dist=True)
        return loss
    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())
fsdp = lightning.pytorch.strategies.FSDPStrategy(auto_wrap_policy={{nn.Linear}})
loader = torch.utils.data.DataLoader(torch.ones(8000, 1024), 32)
"""


def check(report, weight_bytes, is_sharded, step_count):
    assert (report.unseen, report.fits, report.step_count) == ((), True, step_count)
    kinds = {collective.kind for collective in report.step_collectives}
    assert ("reduce-scatter" in kinds) == is_sharded
    share = 1 / 4 if is_sharded else 1
    assert report.bytes_by_role["optimizer state"] <= 1.01 * 2 * share * weight_bytes
    moved = [each.nbytes for each in report.step_collectives if "reduce" in each.kind]
    assert sum(moved) >= 0.99 * share * weight_bytes
    assert "taken-to-be-on-gpu" not in [finding.kind for finding in report.findings]


@pytest.mark.parametrize("fsdp", [False, True])
def test_trainer(notebook, fsdp):
    report = notebook.rehearse("width = 8192" + LLAMA.format(f"fsdp={fsdp}, eval_strategy='epoch'"), FLAGS)
    check(report, 4 * 3 * 32 * 8192 * 4 * 1.01, fsdp, step_count=6)


@pytest.mark.parametrize("options", [None, {"fsdp_version": 1, "use_orig_params": True}, {"fsdp_version": 2}])
def test_accelerate(notebook, options):
    report = notebook.rehearse(
        f"{ACCELERATE}accelerate.notebook_launcher(train, ({options},), num_processes=4)", FLAGS
    )
    check(report, WEIGHT_BYTES, options is not None, step_count=5 * 32)


@pytest.mark.parametrize("strategy", ["'ddp'", "'ddp_notebook'", "fsdp"])
def test_lightning(notebook, strategy):
    fit = f"lightning.Trainer(max_epochs=3, devices=4, strategy={strategy}).fit(Net(), loader)"
    check(notebook.rehearse(LIGHTNING + fit, FLAGS), WEIGHT_BYTES, strategy == "fsdp", step_count=3 * 63)


def test_fabric(notebook):
    cell = f"""{LIGHTNING}
fabric = lightning.Fabric(devices=4, strategy="ddp")
fabric.launch()
model = {LAYERS}
model, optimizer = fabric.setup(model, torch.optim.AdamW(model.parameters()))
for x in fabric.setup_dataloaders(loader):
    fabric.backward(model(x).sum())
    optimizer.step()"""
    check(notebook.rehearse(cell, FLAGS), WEIGHT_BYTES, is_sharded=False, step_count=63)


def test_deepspeed_is_refused(notebook):
    with pytest.raises(UnavailableError, match="cannot stand for DeepSpeed"):
        notebook.rehearse(
            "width = 8" + LLAMA.format("deepspeed=dict(zero_optimization=dict(stage=2))"), FLAGS
        )


LOSSES = """
import json
print(json.dumps([entry["loss"] for entry in trainer.state.log_history[:-1]]))
"""


def test_sharding_a_trainer_shares_out_the_same_steps(notebook):
    """On CPUs, accelerate joins the ranks by DDP. So this checks the batches, and not FSDP itself."""
    cell = LLAMA.format("logging_steps=1, save_strategy='no', num_train_epochs=1, learning_rate=0.01")
    notebook.run("width = 2**16")
    report = notebook.rehearse(cell, "--on t4 --capacity 400MiB")
    [trial] = [trial for trial in report.trials if trial.kinds == ("sharding",)]
    assert (trial.target, trial.fits, trial.changes_training) == ("t4:2", True, False)
    edited = trial.code.partition("\n")[2]
    assert "per_device_train_batch_size=4" in edited
    on_cpu = [
        f"width = 16\n{code}{LOSSES}".replace("report_to", "use_cpu=True, report_to")
        for code in (cell, edited)
    ]
    assert really_run(on_cpu[1]) == pytest.approx(really_run(on_cpu[0], world_size=1), abs=2e-3)


def test_lightning_reads_back_what_it_saved_under_fsdp(notebook):
    cell = f"{LIGHTNING}trainer = lightning.Trainer(max_epochs=1, devices=4, strategy=fsdp)\n"
    cell += "Net.test_step = Net.training_step\ntrainer.fit(Net(), loader)\n"
    report = notebook.rehearse(f"{cell}trainer.test(dataloaders=loader, ckpt_path='best')", FLAGS)
    assert (report.fits, report.unseen) == (True, ())


@pytest.mark.parametrize("kind", ["sharded", "full"])
def test_fabric_loads_the_optimizers_state_that_it_saved(notebook, kind):
    cell = f"""{LIGHTNING}
strategy = lightning.fabric.strategies.FSDPStrategy(auto_wrap_policy={{nn.Linear}}, state_dict_type="{kind}")
fabric = lightning.Fabric(devices=4, strategy=strategy)
fabric.launch()
model = fabric.setup_module({LAYERS})
optimizer = fabric.setup_optimizers(torch.optim.AdamW(model.parameters()))
fabric.backward(model(torch.ones(8, 1024).cuda()).sum())
optimizer.step()
def state_bytes():
    return sum(state["exp_avg"].nbytes for state in optimizer.state.values())
before = state_bytes()
fabric.save("saved", dict(model=model, optimizer=optimizer))
optimizer.state.clear()
fabric.load("saved", dict(model=model, optimizer=optimizer))
print(before == state_bytes() > 0)"""
    report = notebook.rehearse(cell, FLAGS)
    assert (report.fits, report.printed.splitlines()[-1]) == (True, "True")


def test_lightnings_devices_have_to_be_the_cards(notebook):
    cell = f"{LIGHTNING}lightning.Trainer(max_epochs=1, devices=2, strategy=fsdp).fit(Net(), loader)"
    error = notebook.attempt(f"%%memory {FLAGS}\n{cell}").error_in_exec
    assert "Use --on l4:2" in str(error)
