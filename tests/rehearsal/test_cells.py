"""Cells as people write them."""

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch
MIB = 2**20


def kinds(report):
    return [finding.kind for finding in report.findings]


def test_each_way_to_the_gpu_counts_and_looks_real(notebook):
    report = notebook.rehearse("""
n = 2**18
device = "cuda" if torch.cuda.is_available() else "cpu"
kept = [torch.randn(n).cuda(), torch.ones(n).to(device), torch.zeros(n, device=0), torch.empty(n).to(torch.device(0))]
kept += [torch.tensor([0.5] * n, device="cuda:0"), kept[0].new_ones(n), torch.ones(n).type_as(kept[0])]
with torch.device("cuda"):
    kept.append(torch.ones(n))
elsewhere = torch.ones(8 * n), torch.ones(8 * n, device="meta"), kept[0].cpu()
torch.set_default_device("cuda")
kept.append(torch.ones(n))
assert all(x.is_cuda and x.device == torch.device("cuda:0") and x.cuda() is x for x in kept)
assert [tensor.device.type for tensor in elsewhere] == ["cpu", "meta", "cpu"]
assert torch.cuda.get_device_name() == "Tesla T4" and torch.cuda.memory_allocated() == 9 * 4 * n
""")
    assert (report.peak_bytes, report.reserved_bytes, report.fits) == (9 * MIB, 10 * MIB, True)


def test_moving_a_model_keeps_ties_and_its_optimizer(notebook):
    report = notebook.rehearse("""
model = nn.Sequential(nn.Embedding(512, 512), nn.Linear(512, 512, bias=False))
model[1].weight = model[0].weight
optimizer = torch.optim.SGD(model.parameters())
model.cuda()
assert model[1].weight is model[0].weight is optimizer.param_groups[0]["params"][0]
""")
    assert report.peak_bytes == MIB


@pytest.mark.parametrize("place", ["cpu", "meta"])
def test_a_model_from_an_earlier_cell_counts_as_if_made_here(notebook, place):
    making = "model = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 512)).to({!r})\n"
    making += "optimizer = torch.optim.Adam(model.parameters())\n"
    step = "model(torch.randn(64, 512).to(device)).sum().backward()\noptimizer.step()"
    notebook.run('device = "cuda" if torch.cuda.is_available() else "cpu"')
    whole = notebook.rehearse(making.format("cuda") + step)
    notebook.run(making.format(place) + "unused = nn.Linear(999, 999)")
    report = notebook.rehearse(step)
    assert report.bytes_by_role == whole.bytes_by_role
    assert report.start_bytes == whole.bytes_by_role["parameter"]
    assert "model (2 MiB)" in repr(report)


def test_an_earlier_optimizers_state_comes_along(notebook, either_way):
    notebook.run(
        "model = nn.Linear(512, 512, bias=False)\noptimizer = torch.optim.Adam(model.parameters())\n"
        "x = torch.ones(512, 512)\ndef step():\n    model(x).sum().backward()\n    optimizer.step()\nstep()"
    )
    assert notebook.rehearse("step()").start_bytes == 5 * MIB


def test_known_values_are_real_and_others_are_named(notebook):
    report = notebook.rehearse("""
mask = torch.ones(4, 6, dtype=torch.long, device="cuda")
mask[:, 4:] = 0
assert mask.cumsum(-1)[0].tolist() == [1, 2, 3, 4, 4, 4] and not mask.all()
assert torch.arange(24, device="cuda").view(4, 6)[mask.bool()].shape == (16,)
loss = nn.Linear(6, 6).cuda()(mask.float()).sum()
assert torch.isfinite(loss) and not torch.isnan(loss)
print(f"loss {loss:.1f}", loss.detach().cpu().numpy())
""")
    assert [assumption.source.line for assumption in report.assumptions] == [8, 9]
    assert report.printed == "loss 1.0 1.0\n"
    assert "line 8" in next(
        finding.message for finding in report.findings if finding.kind == "assumed-values"
    )


def test_a_mask_of_unknown_values_selects_everything(notebook):
    report = notebook.rehearse(
        "y = nn.Linear(8, 8).cuda()(torch.ones(4, 8).cuda())\nassert len(y[y < 0]) == 32"
    )
    assert "32 entries" in report.assumptions[0].value


def test_autocast_follows_cudas_policy(notebook):
    assert notebook.rehearse("""
layer, x = nn.Linear(64, 64).cuda(), torch.randn(8, 64, device="cuda")
for dtype in torch.float16, torch.bfloat16:
    with torch.autocast("cuda", dtype):
        y = layer(x)
        held = torch.cuda.memory_allocated()
        with torch.no_grad():
            layer(y)
        assert torch.cuda.memory_allocated() == held
        results = y, y.relu(), y.softmax(-1), y.sum(), y.exp()
        assert [result.dtype for result in results] == [dtype] * 2 + [torch.float32] * 3
    with torch.inference_mode(), torch.autocast("cuda", dtype):
        assert layer(x).dtype == dtype
assert layer(x).dtype == torch.float32
""").fits


@pytest.mark.parametrize(
    ("card", "dtype", "kernel"),
    [
        ("t4", "float16", "memory-efficient"),
        ("t4", "bfloat16", "math"),
        ("l4", "bfloat16", "flash"),
        ("h100", "bfloat16", "cuDNN"),
    ],
)
def test_attention_by_card(notebook, card, dtype, kernel):
    cell = f"q = torch.randn(1, 8, 4096, 64, device='cuda', dtype=torch.{dtype}, requires_grad=True)\n"
    report = notebook.rehearse(
        cell + "F.scaled_dot_product_attention(q, q, q).sum().backward()", f"--on {card}"
    )
    assert report.attention_kernels == (kernel,)
    assert (
        (report.peak_bytes > 8 * 4096 * 4096 * 4)
        == (kernel == "math")
        == ("attention-not-fused" in kinds(report))
    )


def test_optimizer_steps(notebook):
    def peak(options):
        return (
            notebook.rehearse(
                "weights = [torch.zeros(2**18, device='cuda', requires_grad=True) for _ in range(8)]\n"
                "for weight in weights:\n    weight.grad = torch.zeros_like(weight)\n"
                f"torch.optim.Adam(weights, {options}).step()"
            ).peak_bytes
            // MIB
        )

    # Weights, gradients and two moments; by default also a root for every weight at once.
    assert (peak("fused=True"), peak("")) == (32, 40)


def test_the_usual_training_loop(notebook):
    report = notebook.rehearse("""
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
data = TensorDataset(torch.randn(4000, 3, 32, 32), torch.randint(10, (4000,)))
loader = DataLoader(data, batch_size=4, shuffle=True, num_workers=2, pin_memory=True)
model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Dropout()).to("cuda", memory_format=torch.channels_last)
optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler()
for images, labels in loader:
    with torch.autocast("cuda"):
        out = checkpoint(model, images.cuda(non_blocking=True), use_reentrant=False)
        assert out.is_contiguous(memory_format=torch.channels_last)
        loss = F.cross_entropy(out.flatten(1), labels.cuda())
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    torch.cuda.synchronize()
assert optimizer.state
""")
    [loop] = report.loops
    assert (loop.course, loop.iterations) == ("repeats", 1000)
    assert loop.iterations_run < 20


def test_gradients_are_summed_in_place_as_without_a_dispatch_mode(notebook):
    making = "x = torch.ones(2**18, device={!r}, requires_grad=True)\n"
    step = "(x.sin().sum() + x.cos().sum()).backward()"
    notebook.run(making.format("cpu"))
    with torch.profiler.profile() as real:
        notebook.run(step)
    assert "aten::add_" in [event.name for event in real.events()]
    report = notebook.rehearse(making.format("cuda") + step)
    assert "add" not in {buffer.operation for buffer in report.buffers if buffer.nbytes == MIB}


def test_mistakes_are_named(notebook):
    assert "nothing-on-gpu" in kinds(notebook.rehearse("nn.Linear(8, 8)(torch.ones(8)).sum().backward()"))
    assert "mixed-devices" in kinds(notebook.rehearse("nn.Linear(8, 8).cuda()(torch.ones(8))"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--on t5", "Choose from: t4"),
        ("--on v5e", "%program"),
        ("--fit batch", "add --on"),
        ("--on t4 --capacity 24", "unit"),
        ("--on t4 --fit bacth", "Did you mean batch"),
        ("--on t4 --fit rate", "whole numbers"),
        ("--on t4 --fit 'print(1)'", "takes a variable"),
    ],
)
def test_bad_flags_run_nothing(notebook, flags, words):
    notebook.run("batch, rate = 8, 0.1")
    assert words in notebook.error(f"%%memory {flags}\nran = True")
    assert "ran" not in notebook.names


def test_a_function(notebook, either_way):
    from jupyter_devtools.rehearsal.api import predict_memory

    model, calls = torch.nn.Linear(512, 512, bias=False), []

    def step(x, *, times):
        for _ in range(times):
            calls.append(model(x).sum().backward())

    report = predict_memory(step, "T4", "1GB")(torch.empty(512, 512, device="meta"), times=10**6)
    assert (report.start_bytes, report.capacity_bytes, report.fits) == (2 * MIB, 10**9, True)
    assert report.loops[0].course == "repeats"
    assert (calls, model.weight.grad) == ([], None)


def test_a_jax_cell_is_sent_to_program(notebook):
    assert "%program f(x) --on t4" in notebook.error("%%memory --on t4\nimport jax.numpy as jnp\njnp.ones(3)")


def test_a_card_and_a_size_may_have_spaces(notebook):
    report = notebook.rehearse("x = torch.ones(8).cuda()", "--on RTX 4090 --capacity 2 GiB")
    assert (report.target, report.capacity_bytes) == ("rtx4090", 2**31)


@pytest.mark.parametrize(
    "choice",
    [
        "scores.topk(2).indices",
        "scores.topk(1).indices",
        "scores.bfloat16().topk(3).indices",
        "scores.argmax(-1, keepdim=True)",
        "scores.max(-1, keepdim=True).indices",
    ],
)
def test_a_router_gives_all_its_experts_work(notebook, choice):
    report = notebook.rehearse(f"""
class Mixture(nn.ModuleList):
    def forward(self, x):
        scores = nn.Linear(512, 8).cuda()(x).softmax(-1)
        chosen, y = {choice}, torch.zeros_like(x)
        for number, expert in enumerate(self):
            rows, _ = torch.where(chosen == number)
            assert len(rows) == chosen.numel() // 8
            y.index_add_(0, rows, expert(x[rows]))
        return y
experts = Mixture(nn.Linear(512, 512, bias=False) for _ in range(8)).cuda()
experts(torch.randn(64, 512).cuda()).sum().backward()
""")
    assert report.bytes_by_role["gradient"] == 8 * MIB


@pytest.mark.parametrize("update", ["a.lerp_(b, 0.1)", "a.data.mul_(0.9).add_(b.data)"])
def test_an_average_of_an_earlier_model_stays_on_the_gpu(notebook, update):
    notebook.run("import copy\nmodel = nn.Sequential(*[nn.Linear(512, 512, bias=False) for _ in range(4)])")
    report = notebook.rehearse(f"""
average = copy.deepcopy(model)
with torch.no_grad():
    model(torch.ones(512, device="cuda"))
    for a, b in zip(average.parameters(), model.parameters()):
        {update}
""")
    assert report.end_bytes == 8 * MIB + (8 * MIB + MIB // 8)  # Both models, and cuBLAS.


def test_copying_an_earlier_model_leaves_it_on_the_host(notebook):
    notebook.run("import copy\nmodel = nn.Sequential(nn.Linear(512, 512), nn.BatchNorm1d(512))")
    assert notebook.rehearse("average = copy.deepcopy(model)").peak_bytes == 0


def test_checks_of_large_results_pass(notebook):
    assert notebook.rehearse("""
y = nn.Linear(8, 4096).cuda()(torch.ones(4096, 8).cuda())
assert torch.isfinite(y).all() and not torch.isnan(y).any() and (y.exp() > 0).all()
torch.distributions.Normal(y, y.exp()).rsample()
choices = torch.distributions.Categorical(y[:, :4].softmax(-1))
choices.log_prob(choices.sample()).sum().backward()
""").fits


def test_older_and_rarer_ways_to_use_cuda(notebook):
    report = notebook.rehearse("""
torch.cuda.memory._record_memory_history(max_entries=1000)
a = torch.cuda.FloatTensor(512, 512).normal_()
assert isinstance(a, torch.cuda.FloatTensor) and torch.cuda.LongTensor([1, 2]).tolist() == [1, 2]
b = nn.DataParallel(nn.PReLU()).cuda()(torch.ones(2**18)).detach().type(torch.cuda.FloatTensor)
torch.Event(device=a.device).record()
torch.set_default_tensor_type(torch.cuda.HalfTensor)
c = torch.ones(2**19)
assert torch.cuda.memory_stats()["num_alloc_retries"] == 0
""")
    assert report.end_bytes == 3 * MIB


def test_a_limit_that_the_code_sets_is_pointed_out(notebook):
    report = notebook.rehearse("torch.cuda.set_per_process_memory_fraction(0.5)\ntorch.ones(8).cuda()")
    assert f"Add --capacity {report.capacity_bytes / 2**31:.2f} GiB" in repr(report)


def test_the_last_thing_printed_is_shown(notebook):
    report = notebook.rehearse(
        "for n in range(999):\n    print(f'\\r{n}%', end='')\nprint('\\nloss' * 999)\n"
        "torch.ones(2**18).cuda()\nprint('peak', torch.cuda.max_memory_allocated())"
    )
    assert report.printed.startswith("998%\n")
    assert f"peak {MIB}" in report._repr_html_()


@pytest.mark.parametrize(
    "code",
    ["x.to('cuda:1')", "x.cuda(1)", "torch.ones(8, device='cuda:1')", "nn.Linear(2, 2).to(1)"],
)
def test_a_second_card_is_said_to_count_with_the_first(notebook, code):
    report = notebook.rehearse(f"x = torch.ones(8).to('cuda:0').cuda(0)\ny = {code}")
    assert [finding.source.text for finding in report.findings if finding.kind == "one-card"] == [
        f"y = {code}"
    ]


def test_a_subclass_of_tensor_can_be_constructed(notebook):
    notebook.run("class Tagged(torch.Tensor): pass")
    assert notebook.rehearse("x = Tagged([1, 2]).cuda()").peak_bytes == 512
    notebook.run("%%memory\nx = Tagged([1, 2])")
    assert notebook.run("type(x).__name__, x.tolist()") == ("Tagged", [1, 2])


def test_a_missing_file_is_named(notebook):
    with pytest.raises(FileNotFoundError, match=r"train\.csv"):
        notebook.rehearse("open('train.csv')")
