"""The ways to start a job, what its ranks are told, and what is refused."""

import json

import pytest

from jupyter_devtools.errors import InvalidArgumentError, UnavailableError
from jupyter_devtools.rehearsal.as_json import as_json

pytestmark = pytest.mark.torch
MIB = 2**20
START = "import os, torch.distributed as dist\ndist.init_process_group('nccl')\n"
DDP = """
model = nn.parallel.DistributedDataParallel(nn.Linear(4096, 4096, bias=False).cuda())
for step in range(1000):
    model(torch.ones(8, 4096, device="cuda")).sum().backward()
"""


def kinds(report):
    return [finding.kind for finding in report.findings]


def test_a_rank_is_told_what_torchrun_would_tell_it(notebook):
    report = notebook.rehearse(
        f"{START}count = torch.tensor([3], device='cuda')\ndist.all_reduce(count)\n"
        "all_counts = torch.zeros(16, dtype=torch.long, device='cuda')\n"
        "dist.all_gather(list(all_counts.split(1)), count)\n"
        "print(os.environ['WORLD_SIZE'], torch.cuda.device_count(), dist.get_backend(), all_counts.sum().item())",
        "--on H100:16",
    )
    assert report.printed.split() == ["16", "8", "nccl", str(3 * 16 * 16)]
    assert (report.target, report.device_count, report.rank, report.skipped) == ("h100:16", 16, 0, ())
    assert "their hosts by InfiniBand" in repr(report)


def test_collectives_have_their_bytes_lines_and_time(notebook):
    report = notebook.rehearse(START + DDP, "--on t4:4")
    [reduction] = report.step_collectives
    assert (reduction.kind, reduction.nbytes, reduction.group_size) == ("all-reduce", 64 * MIB, 4)
    assert "backward" in reduction.source.text
    assert sum(each.nbytes for each in report.collectives if each.kind == "all-reduce") == 1000 * 64 * MIB
    # A ring sends one and a half times the gradients, through 80% of 8 GB/s.
    assert report.step_time.by_bound["the other cards"] == pytest.approx(1.5 * 64 * MIB / 6.4e9, rel=0.2)
    assert report.step_time.bound == "the other cards"
    assert "PCIe 3" in repr(report)
    assert json.loads(json.dumps(as_json(report)))["step_collectives"][0]["nbytes"] == 64 * MIB


def test_nccl_takes_memory_for_each_group_that_is_used(notebook):
    cell = f"{START}pair, unused = dist.new_group([0, 1]), dist.new_group([0, 2])\n"
    cell += "x = torch.empty(14 * 2**28, device='cuda')\n"
    alone = notebook.rehearse(cell, "--on t4:4")
    used = notebook.rehearse(f"{cell}dist.all_reduce(x)\ndist.all_reduce(x, group=pair)", "--on t4:4")
    assert (alone.fits, alone.nccl_bytes, "no-collective" in kinds(alone)) == (True, 0, True)
    assert (used.fits, used.needed_bytes - alone.needed_bytes) == (False, (688 + 544) * MIB)
    assert used.first_failure.nbytes == 14 * 2**30


def test_each_stream_has_its_own_pool(notebook):
    cell = "torch.empty(2**24, device='cuda')\nwith torch.cuda.stream({}):\n    torch.empty(2**24, device='cuda')"
    assert notebook.rehearse(cell.format("None")).reserved_bytes == 64 * MIB
    assert notebook.rehearse(cell.format("torch.cuda.Stream()")).reserved_bytes == 128 * MIB


def test_the_verdict_is_that_of_the_rank_that_needs_most(notebook):
    cell = f"""{START}rank = dist.get_rank()
sizes = [64 if rank == 0 else None]
dist.broadcast_object_list(sizes)
x = torch.empty(sizes[0] * [1, 1, 3, 2][rank], 2**18, device=rank)
print(x.device)
dist.all_reduce(x[0])"""
    report = notebook.rehearse(cell, "--on t4:4")
    assert (report.rank, report.peak_bytes, report.printed) == (2, 192 * MIB, "cuda:2\n")
    assert list(report.needs_by_rank) == [0, 1, 2, 3]
    assert "ranks-differ" in kinds(report)


def test_each_count_of_a_comparison_is_for_the_rank_that_needs_most(notebook):
    cell = f"{START}is_last = dist.get_rank() == dist.get_world_size() - 1\n"
    comparison = notebook.rehearse(
        cell + "torch.empty(2**32 if is_last else 1, device='cuda')", "--on t4:2,t4:4,l4:4"
    )
    assert [(report.rank, report.fits) for report in comparison.reports.values()] == [
        (1, False),
        (3, False),
        (3, True),
    ]


def test_a_fake_group_of_the_codes_own_has_to_have_the_count(notebook):
    cell = "from torch.testing._internal.distributed.fake_pg import FakeStore\n"
    cell += "torch.distributed.init_process_group('fake', store=FakeStore(), rank=0, world_size=8)\n"
    comparison = notebook.rehearse(cell + "torch.ones(1).cuda()", "--on t4:2,t4:8")
    assert (comparison.smallest, "written for 8 cards" in comparison.errors["t4:2"]) == ("t4:8", True)


def test_ranks_that_would_wait_for_each_other_or_cannot_run_alone(notebook):
    cell = f"{START}x = torch.ones(1).cuda()\ndist.barrier()\nif dist.get_rank() == 0:\n    "
    assert "collectives-differ" in kinds(notebook.rehearse(f"{cell}dist.all_reduce(x)", "--on t4:2"))
    report = notebook.rehearse(f"{cell}open('made', 'w').close()\nopen('made')", "--on t4:2")
    assert "does not cover rank 1: by itself, it raised FileNotFoundError" in repr(report)


def test_accumulation_logging_and_a_sharded_optimizer(notebook):
    cell = f"""{START}from contextlib import nullcontext
from torch.distributed.optim import ZeroRedundancyOptimizer
layers = [nn.Linear(4096, 4096, bias=False) for _ in range(4)]
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).cuda())
optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)
for step in range(120):
    with nullcontext() if step % 4 == 3 else model.no_sync():
        loss = model(torch.ones(8, 4096, device="cuda")).sum()
        loss.backward()
    if step % 4 == 3:
        optimizer.step()
    if dist.get_rank() == 0 and step % 10 == 3:
        print(loss.item())
optimizer.consolidate_state_dict()
optimizer.state_dict()"""
    report = notebook.rehearse(cell, "--on t4:2")
    assert report.step_count == 30
    assert sum(each.nbytes for each in report.step_collectives if each.kind == "all-reduce") == 256 * MIB
    assert [each.times for each in report.collectives if each.nbytes < 1000 * each.times] == [1] * 4
    assert report.bytes_by_role["optimizer state"] == 256 * MIB
    assert "collectives-differ" not in kinds(report)


def test_the_longest_sample_counts_whichever_rank_gets_it(notebook):
    cell = f"""{START}from torch.utils.data import DataLoader, DistributedSampler
rows = [torch.ones(4) for _ in range(4000)]
rows[1001] = torch.ones(64)
pad = lambda batch: nn.utils.rnn.pad_sequence(batch, True)
for batch in DataLoader(rows, 4, sampler=DistributedSampler(rows, shuffle=False), collate_fn=pad):
    dist.all_reduce(batch.cuda().repeat(1, 2**16))"""
    assert notebook.rehearse(cell, "--on t4:4").peak_bytes == pytest.approx(64 * MIB, rel=0.01)


SPAWN = """
import torch.distributed as dist
def run(rank, count):
    dist.init_process_group("nccl", "tcp://localhost:23456", rank=rank, world_size=count)
    norm = nn.parallel.DistributedDataParallel(nn.SyncBatchNorm(64).to(rank), device_ids=[rank])
    norm(torch.ones(256, 64, 32, 32, device=rank, requires_grad=True)).sum().backward()
torch.multiprocessing.spawn(run, ({0},), nprocs={0})
"""


def test_spawn_and_a_comparison_of_counts(notebook):
    comparison = notebook.rehearse(SPAWN.format("torch.cuda.device_count()"), "--on t4:2,4,l4:4")
    assert (list(comparison.reports), comparison.smallest) == (["t4:2", "t4:4", "l4:4"], "t4:2")
    for report in comparison.reports.values():
        # The input, the output's gradient and its own.
        assert report.peak_bytes == pytest.approx(3 * 64 * MIB, rel=0.01)
        assert {each.group_size for each in report.collectives} == {report.device_count}
    fixed = notebook.rehearse(SPAWN.format(4), "--on t4:2,t4:4")
    assert "For t4:2, the code is written for 4 cards" in repr(fixed)


def test_set_up_cells_that_cannot_run_in_this_kernel(notebook):
    notebook.run("import os, torch.distributed as dist\nworld = int(os.environ.get('WORLD_SIZE', 1))")
    assert not notebook.attempt(
        "card = int(os.environ['LOCAL_RANK'])\ndist.init_process_group('nccl')"
    ).success
    with pytest.raises(InvalidArgumentError, match="at cell 3, line 1 expects to be started by torchrun"):
        notebook.rehearse("torch.ones(1, device=card)")
    report = notebook.rehearse("dist.all_reduce(torch.ones(world, 2**18, device=card))", "--on t4:4")
    assert [each.nbytes for each in report.collectives] == [4 * MIB]


def test_tensor_parallelism_within_fsdp_with_a_checkpoint(notebook, tmp_path):
    cell = """
import torch.distributed.checkpoint as dcp
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, SequenceParallel, parallelize_module
mesh = init_device_mesh("cuda", (2, 4), mesh_dim_names=("dp", "tp"))
with torch.device("meta"):
    model = nn.Sequential(nn.RMSNorm(4096), nn.Linear(4096, 8192), nn.Dropout(), nn.Linear(8192, 4096))
plan = {"0": SequenceParallel(), "1": ColwiseParallel(input_layouts=Shard(1))}
plan["3"] = RowwiseParallel(output_layouts=Shard(1))
fully_shard(parallelize_module(model, mesh["tp"], plan), mesh=mesh["dp"]).to_empty(device="cuda")
optimizer = torch.optim.Adam(model.parameters())
for _ in range(100):
    model(torch.ones(1, 4, 4096, device="cuda")).sum().backward()
    optimizer.step()
dcp.save(model.state_dict(), checkpoint_id="saved")
dcp.async_save(model.state_dict(), checkpoint_id="later").result()
dcp.load(model.state_dict(), checkpoint_id="saved")
"""
    report = notebook.rehearse(cell, "--on h100:8")
    assert report.bytes_by_role["optimizer state"] == pytest.approx(2 * 256 * MIB / 8, rel=0.01)
    assert {each.group_size for each in report.step_collectives} == {2, 4}
    assert report.data_parallel_size == 2
    assert "taken-to-be-on-gpu" not in kinds(report)
    assert not (tmp_path / "saved").exists()


@pytest.mark.parametrize(
    ("cell", "cards", "error", "words"),
    [
        (START, "t4", InvalidArgumentError, "started by torchrun.*--on t4:8"),
        ("import os\nos.environ['LOCAL_RANK']", "t4", InvalidArgumentError, "started by torchrun"),
        (SPAWN.format(4), "t4", InvalidArgumentError, "--on t4:4"),
        (START, "t4:12", InvalidArgumentError, "t4:8 or t4:16"),
        (START, "8xH100", InvalidArgumentError, "as h100:8"),
        (START, "t4:0", InvalidArgumentError, "not a number of cards"),
        (f"{START}dist.send(torch.ones(1).cuda(), 1)", "t4:2", UnavailableError, "a pipeline"),
        (
            f"{START}from torch.distributed.pipelining import PipelineStage\nPipelineStage(nn.ReLU(), 0, 2, 0)",
            "t4:2",
            UnavailableError,
            "a pipeline",
        ),
        ("import deepspeed\ndeepspeed.initialize()", "t4:2", UnavailableError, "DeepSpeed"),
        ("nn.DataParallel(nn.ReLU())", "t4:2", UnavailableError, "DataParallel"),
    ],
)
def test_what_is_refused(notebook, cell, cards, error, words):
    with pytest.raises(error, match=words):
        notebook.rehearse(cell, f"--on {cards}")


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_a_model_that_is_made_on_meta_and_initialised_as_shards(notebook, device):
    report = notebook.rehearse(
        f"{START}from torch.distributed.fsdp import fully_shard\n"
        "model = nn.Linear(4096, 4096, bias=False, device='meta')\n"
        f"fully_shard(model, mesh=dist.device_mesh.init_device_mesh('{device}', (4,)))\n"
        "model.to_empty(device='cuda')\nmodel.reset_parameters()\nprint(torch.cuda.memory_allocated())\n"
        "nn.init.xavier_uniform_(model.weight)\nnn.init.trunc_normal_(model.weight, std=0.02, a=-0.04, b=0.04)\n"
        "model(torch.ones(8, 4096, device='cuda')).sum().backward()",
        "--on t4:4",
    )
    assert (report.fits, int(report.printed)) == (True, 16 * MIB)
    assert "reduce-scatter" in [collective.kind for collective in report.collectives]


@pytest.mark.parametrize("flag", ["trainer.is_world_process_zero()", "trainer.args.should_save"])
def test_a_librarys_flag_for_one_rank_brings_in_another(notebook, flag):
    report = notebook.rehearse(f"{START}def save(trainer):\n    first = {flag}\n{DDP}", "--on t4:4")
    assert list(report.needs_by_rank) == [0, 3]


def test_a_bucket_of_ddp_is_no_single_weights_gradient(notebook):
    report = notebook.rehearse(
        START + DDP.replace("nn.Linear(4096, 4096, bias=False)", "nn.Linear(4096, 4096)"), "--on t4:2"
    )
    named = {buffer.path: buffer.nbytes for buffer in report.at_peak if buffer.role == "gradient"}
    assert (named["model.module.bias.grad"], named["model.module.weight.grad"]) == (16 * 1024, 64 * MIB)
    assert named[None] > 64 * MIB


def test_a_scaler_lets_a_sharded_optimizer_step(notebook):
    report = notebook.rehearse(
        f"{START}from torch.distributed.fsdp import fully_shard\n"
        "model = fully_shard(nn.Linear(4096, 4096, bias=False).cuda())\n"
        "optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler()\n"
        "for step in range(100):\n    scaler.scale(model(torch.ones(8, 4096).cuda()).sum()).backward()\n"
        "    scaler.step(optimizer)\n    scaler.update()",
        "--on t4:4",
    )
    assert report.bytes_by_role["optimizer state"] == 2 * 16 * MIB


@pytest.mark.slow
def test_the_largest_batch_fits_on_a_rank_that_needs_most_only_then(notebook):
    cell = f"""{START}batch = 1
torch.empty(2**28, device="cuda")
rows = torch.empty(batch, 2**24, device="cuda")
if torch.distributed.get_rank() == 3:
    gathered = rows.repeat(4, 1)"""
    report = notebook.rehearse(cell, "--on t4:4 --capacity 5GiB --fit batch")
    assert (report.fit.value, report.rank) == (16, 3)


def test_fsdp1_charges_a_flat_weight_to_its_whole_block(notebook):
    report = notebook.rehearse(
        f"{START}from torch.distributed.fsdp import FullyShardedDataParallel as FSDP\n"
        "block = nn.Sequential(nn.Linear(1024, 1024), nn.Linear(1024, 1024)).cuda()\n"
        "model = FSDP(block, use_orig_params=True)\ndel block\nmodel(torch.ones(8, 1024).cuda()).sum().backward()",
        "--on t4:2",
    )
    shards = [buffer for buffer in report.buffers if buffer.role == "parameter" and buffer.is_there_after]
    assert {buffer.module for buffer in shards if buffer.nbytes > MIB} == {"model"}


def test_fsdp1_reads_its_sharded_checkpoint_back(notebook):
    report = notebook.rehearse(
        f"{START}import torch.distributed.checkpoint as dcp\n"
        "from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict\n"
        "from torch.distributed.fsdp import FullyShardedDataParallel as FSDP\n"
        "model = FSDP(nn.Linear(1024, 1024).cuda())\noptimizer = torch.optim.Adam(model.parameters())\n"
        "model(torch.ones(8, 1024).cuda()).sum().backward()\noptimizer.step()\n"
        "weights, state = get_state_dict(model, optimizer)\n"
        "dcp.save(dict(weights=weights, state=state), checkpoint_id='saved')\n"
        "dcp.load(dict(weights=weights, state=state), checkpoint_id='saved')\n"
        "set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=state)",
        "--on t4:2",
    )
    assert (report.fits, report.unseen) == (True, ())


def test_a_model_on_meta_is_sharded_before_it_takes_memory_wherever_the_cells_are_cut(notebook):
    cells = [
        f"{START}from torch.distributed.fsdp import fully_shard",
        "with torch.device('meta'):\n    model = nn.Sequential(*[nn.Linear(4096, 4096) for _ in range(16)])",
        "for layer in [*model, model]:\n    fully_shard(layer)\nmodel.to_empty(device='cuda')",
    ]
    step = "model(torch.ones(8, 4096, device='cuda')).sum().backward()"
    for cell in cells:
        notebook.attempt(cell)
    apart = notebook.rehearse(step, "--on t4:8")
    notebook.run("%reset -f\nimport torch\nfrom torch import nn")
    assert (
        apart.peak_bytes == notebook.rehearse("\n".join([*cells, step]), "--on t4:8").peak_bytes < 1024 * MIB
    )


def test_one_process_on_several_cards_is_refused(notebook):
    cell = "halves = [torch.empty(10 * 2**28, device=f'cuda:{card}') for card in range(2)]"
    assert "spreads a model over several cards" in str(
        notebook.attempt(f"%%memory --on t4:2\n{cell}").error_in_exec
    )
