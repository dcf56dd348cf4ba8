import pytest

from tests.rehearsal.loops.test_against_every_iteration import EVERY_ITERATION

pytestmark = pytest.mark.torch
MIB = 2**20


def test_even_growth_is_extrapolated_to_the_last_iteration(notebook):
    report = notebook.rehearse(
        "kept = []\nfor _ in range(50_000):\n    kept.append(torch.ones(2**16, device='cuda') + 1)\n"
        "del kept\nlater = torch.ones(2**16, device='cuda')"
    )
    assert report.peak_bytes == pytest.approx(50_001 * MIB / 4, abs=MIB)
    assert report.end_bytes == MIB / 4
    assert "each of which adds 256 KiB" in repr(report)


def test_a_cache_that_is_copied_as_it_grows(notebook):
    report = notebook.rehearse(
        "cache, count = torch.ones(1, 4096, device='cuda'), 1\nwhile count < 20_000:\n"
        "    cache = torch.cat([cache, torch.ones(1, 4096, device='cuda')])\n    count += 1"
    )
    assert report.peak_bytes == pytest.approx(2 * 20_000 * 4096 * 4, rel=0.01)
    assert report.loops[0].iterations_run < 15


def test_growth_without_an_end_says_when_memory_runs_out(notebook):
    cell = "kept = []\nwhile True:\n    kept.append(torch.ones(2**23, device='cuda'))"
    assert "after about 15 more iterations" in repr(notebook.rehearse(cell, "--on t4 --capacity 1GiB"))


@pytest.mark.parametrize(
    ("test", "is_reached"), [("step % 5000 == 4999", True), ("count > 7000", True), ("step > 10**6", False)]
)
def test_a_branch_of_a_far_iteration_counts(notebook, test, is_reached):
    report = notebook.rehearse(
        "count = 0\nfor step in range(10_000):\n    count += 1\n    torch.ones(8, device='cuda')\n"
        f"    if {test}:\n        torch.ones(2**25, device='cuda')"
    )
    assert report.peak_bytes == (128 * MIB if is_reached else 512)
    assert report.loops[0].iterations_run < 20


def test_a_loop_that_builds_a_model_runs_whole(notebook):
    report = notebook.rehearse(
        "for size in [8] * 1500 + [2**25]:\n    torch.empty(size, device='cuda')\n"
        "layers = []\nfor _ in range(100):\n    layers.append(nn.Linear(8, 8).cuda())\nassert len(layers) == 100"
    )
    assert (report.peak_bytes, [loop.iterations for loop in report.loops]) == (128 * MIB, [1501])
    assert "iterations." not in repr(report)


def test_a_loop_in_a_function_of_an_earlier_cell(notebook):
    notebook.run(
        "def train():\n    losses = []\n    for _ in range(10**9):\n"
        "        losses.append(torch.ones(8, device='cuda').sum().item())\n    return losses"
    )
    report = notebook.rehearse("train()[1000]\ntorch.empty(2**25, device='cuda')")
    assert report.peak_bytes >= 128 * MIB
    assert report.loops[0].source.text == "for _ in range(10**9):"
    assert [finding.kind for finding in report.findings] == ["loop-stopped", "earlier-cells"]


def test_an_endless_stream_of_batches_does_not_end(notebook):
    report = notebook.rehearse(
        "def batches():\n    while True:\n        yield torch.ones(8, device='cuda')\n"
        "stream = batches()\nfor _ in range(100):\n    next(stream)"
    )
    assert report.loops == ()


def test_a_stream_that_ends_as_soon_as_it_is_read_ahead(notebook):
    for length in (3, 4, 5):
        report = notebook.rehearse(
            f"for key in dict.fromkeys(range({length})):\n    torch.ones(8, device='cuda')"
        )
        assert report.peak_bytes == 512


def test_joining_the_results_counts_the_skipped_ones(notebook):
    cell = "kept = []\nfor _ in range(50_000):\n    kept.append(torch.ones(2**12, device='cuda'))\ntorch.cat(kept)"
    assert notebook.rehearse(cell).peak_bytes == pytest.approx(2 * 50_000 * 2**14, rel=0.01)


def test_a_loop_that_first_allocates_late_and_much(notebook):
    report = notebook.rehearse(
        "for step in range(100):\n    kept = [torch.ones(8, device='cuda') for _ in range(200 if step == 70 else 0)]"
    )
    assert report.peak_bytes == 200 * 512


@pytest.mark.parametrize(
    "wrap", ["itertools.chain(map(to_card, loader))", "heapq.merge(map(to_card, loader))"]
)
def test_a_librarys_wrapper_around_a_loader_is_moved_on_once(notebook, wrap):
    report = notebook.rehearse(
        "import heapq, itertools\nloader = torch.utils.data.DataLoader(torch.ones(4000, 64), 16)\n"
        f"to_card, count = torch.Tensor.cuda, 0\nfor x in {wrap}:\n    x.repeat(1, 4096)\n    count += 1\nprint(count)"
    )
    assert (report.printed, report.step_count) == ("250\n", 250)
    assert report.loops[0].iterations_run < 20


def test_an_iteration_that_stays_below_its_start(notebook):
    report = notebook.rehearse(
        "kept = [torch.ones(2**20).cuda() for _ in range(2)]\n"
        "for _ in range(2):\n    kept.pop()\n    torch.ones(1).cuda()"
    )
    assert report.peak_bytes == 8 * 2**20


def test_a_queue_that_gains_more_than_it_loses(notebook):
    report = notebook.rehearse(
        "queue = []\nfor _ in range(300):\n    queue += [torch.ones(1024).cuda(), torch.ones(1024).cuda()]\n"
        "    if len(queue) > 25:\n        queue.pop(0)"
    )
    assert report.end_bytes == (12 * 2 + 288) * 4096


@pytest.mark.parametrize(
    "draw",
    [
        "nn.init.trunc_normal_(weight, std=0.02, a=-0.04, b=0.04)",
        "nn.init.trunc_normal_(weight, a=1.5, b=2)",
        "torch.distributions.VonMises(weight, 1).sample()",
    ],
)
def test_drawing_until_all_numbers_are_accepted_ends(notebook, draw):
    report = notebook.rehearse(
        f"weight = torch.empty(2**23, device='cuda')\n{draw}", "--on t4 --time-limit 20"
    )
    assert (report.fits, report.unseen) == (True, ())


def test_a_full_queue_drops_real_items_for_as_long_as_the_loop_runs(notebook):
    report = notebook.rehearse(
        "import collections\nqueue = collections.deque(maxlen=5000)\nfor epoch in range(300):\n"
        "    for step in range(400):\n        queue.append((torch.ones(1024).cuda(), step))\n"
        "        if step in (50, 150, 250, 350):\n            torch.ones(8).cuda()"
    )
    assert report.end_bytes == 5000 * 4096
    assert sum(loop.iterations_run for loop in report.loops) < 60


@pytest.mark.parametrize("test", ["== labels", "!= labels", "== 3"])
def test_any_number_of_a_models_answers_may_be_right(notebook, test):
    report = notebook.rehearse(
        "x, labels = torch.ones(70_000, 64).cuda(), torch.randint(10, (70_000,)).cuda()\n"
        f"chosen = x[nn.Linear(64, 10).cuda()(x).argmax(1) {test}]\nchosen @ chosen.T"
    )
    assert report.fits is None
    assert report.need_range[0] < 2**28 < 70_000**2 * 4 < report.need_range[1]


def test_results_that_are_joined_from_uneven_batches(notebook):
    report = notebook.rehearse(
        "import random\nlengths, joined = random.Random(0).choices(range(9, 500), k=2000), torch.ones(0).cuda()\n"
        "for x in [torch.ones(8, length) for length in lengths]:\n"
        "    x = x.cuda()\n    joined = torch.cat([joined, x.sum(1)])\nprint(len(joined))"
    )
    assert report.printed == "16000\n"
    assert report.loops[0].iterations_run < 100


def test_an_uneven_batch_that_takes_more_for_coming_later(notebook):
    report = notebook.rehearse(
        "lengths = [10 + index * 37 % 90 for index in range(300)]\nlengths[100], lengths[280] = 400, 380\n"
        "for step, x in enumerate([torch.ones(length, 1, 128) for length in lengths], start=1):\n"
        "    (x.cuda() * torch.ones(step, 128, device='cuda')).sum()"
    )
    assert report.peak_bytes == pytest.approx(380 * 281 * 512, rel=0.03)


def test_a_jump_leaves_the_order_of_a_full_queue(notebook):
    report = notebook.rehearse(
        "from collections import deque\nsame = [0]\nframes = deque([same, same, [1]], maxlen=3)\n"
        "for step in range(1000):\n    torch.ones(8, device='cuda')\nprint(list(frames))"
    )
    assert report.loops[0].iterations_run < 20
    assert report.printed.strip() == "[[0], [0], [1]]"


@pytest.mark.parametrize("count", [200, 1600])
def test_joined_results_fit_or_fail_as_in_a_whole_run(notebook, count):
    cell = f"joined = torch.ones(0).cuda()\nfor _ in range({count}):\n"
    cell += "    joined = torch.cat([joined, torch.ones(2**20).cuda()])"
    short = notebook.rehearse(cell, "--on t4 --capacity 2GiB")
    whole = notebook.rehearse(f"{EVERY_ITERATION}\n{cell}", "--on t4 --capacity 2GiB")
    assert short.loops[0].iterations_run < 40
    assert short.fits == whole.fits == (count == 200)
    if not whole.fits:
        assert short.first_failure.nbytes == pytest.approx(whole.first_failure.nbytes, rel=0.1)


def test_gaps_after_skipped_growth_give_no_firm_verdict(notebook):
    cell = "cache = torch.ones(0).cuda()\nfor _ in range(400):\n"
    cell += "    cache = torch.cat([cache, torch.ones(2**19).cuda()])\n"
    cell += "del cache\npins = torch.ones(2**24).cuda()\ntorch.ones(2**28 + 2**27 + 2**26).cuda()"
    report = notebook.rehearse(cell, "--on t4 --capacity 2GiB")
    assert report.peak_bytes < report.capacity_bytes - report.context_bytes < report.needed_bytes
    assert report.fits is None
    assert "gaps" in report.unseen[0].what


def test_a_replay_buffer_on_the_card_stays_full_until_it_is_cleared(notebook):
    report = notebook.rehearse(
        "import random\nfrom collections import deque\nmemory = deque(maxlen=20_000)\nfor step in range(10**6):\n"
        "    memory.append(torch.zeros(2**16, device='cuda'))\n"
        "    if step > 1000 and step % 4 == 0:\n        torch.cat(random.sample(memory, 4))\n"
        "torch.ones(2**28, device='cuda')\nmemory.clear()\ntorch.ones(1, device='cuda')"
    )
    assert report.peak_bytes == pytest.approx(20_000 * MIB / 4 + 1024 * MIB, rel=0.001)
    assert report.end_bytes < MIB
    assert report.loops[0].iterations_run < 200


def test_a_branch_of_chance_is_not_blamed_for_a_bounded_buffer(notebook):
    report = notebook.rehearse(
        "import random\nfrom collections import deque\nmemory = deque(maxlen=10_000)\nfor step in range(500_000):\n"
        "    action = torch.ones(8, device='cuda').argmax() if random.random() > 0.1 else torch.tensor(0).cuda()\n"
        "    memory.append((torch.zeros(2**15, device='cuda'), action))"
    )
    assert (report.fits, report.growth) == (True, None)
    assert report.peak_bytes == pytest.approx(10_000 * 2**17, rel=0.01)


@pytest.mark.parametrize(
    "store",
    [
        "if len(memory) < 20_000:\n        memory.append(None)\n    memory[position] = item",
        "if len(memory) < 20_000:\n        memory.append(item)\n    else:\n        memory[position] = item",
    ],
)
def test_a_replay_buffer_that_is_written_in_a_ring(notebook, store):
    report = notebook.rehearse(
        f"import random\nmemory = []\nposition = 0\nfor step in range(10**6):\n"
        f"    item = (torch.zeros(2**16, device='cuda'), step)\n    {store}\n    position = (position + 1) % 20_000\n"
        "    if step > 1000:\n        torch.cat([state for state, _ in random.sample(memory, 4)])\n"
        "torch.ones(2**28, device='cuda')\nmemory.clear()\ntorch.ones(1, device='cuda')",
        "--on t4 --time-limit 20",
    )
    assert report.peak_bytes == pytest.approx(20_000 * MIB / 4 + 1024 * MIB, rel=0.001)
    assert report.end_bytes < MIB
    assert report.loops[0].iterations_run < 300


def test_the_longest_of_two_fields_may_be_shuffled_into_one_batch(notebook):
    cell = """pairs = [([0] * 4, [0] * 4)] * 4000
pairs[1000], pairs[3000] = ([0] * 2048, [0] * 4), ([0] * 4, [0] * 2048)
def lengths(batch):
    return [max(map(len, side)) for side in zip(*batch)]
for source, target in torch.utils.data.DataLoader(pairs, 4, shuffle={}, collate_fn=lengths):
    torch.ones(source, target, 64, device="cuda")"""
    assert notebook.rehearse(cell.format(True)).peak_bytes == 1024 * MIB
    assert notebook.rehearse(cell.format(False)).peak_bytes == 2 * MIB
    assert (
        notebook.rehearse(f"torch.manual_seed(0)\n{cell.format(True)}", "--on t4 --capacity 512MiB").fits
        is None
    )


def test_a_buffer_that_fills_in_the_first_episodes_does_not_grow(notebook):
    report = notebook.rehearse(
        "from collections import deque\nmemory = deque(maxlen=2000)\nmodel = nn.Linear(8, 8).cuda()\n"
        "for episode in range(600):\n    for step in range(500):\n"
        "        memory.append(model(torch.ones(8, device='cuda')).detach())"
    )
    assert (report.growth, report.fits) == (None, True)


def test_each_setting_that_one_line_draws_comes_to_its_largest(notebook):
    report = notebook.rehearse(
        "import random\nspace = dict(rate=[0.1, 0.2], rows=list(range(1, 65)), width=list(range(1, 33)))\n"
        "for step in range(10**5):\n    drawn = {name: random.choice(values) for name, values in space.items()}\n"
        "    torch.ones(drawn['rows'], drawn['width'], 128, device='cuda')"
    )
    assert report.peak_bytes == MIB


def test_the_largest_product_of_two_settings_runs(notebook):
    report = notebook.rehearse(
        "settings = [(8 + n % 9, 8 + n % 11) for n in range(900)]\n"
        "settings[200], settings[400], settings[600] = (900, 1), (512, 512), (1, 900)\n"
        "for rows, width in settings:\n    torch.ones(rows, width, device='cuda')"
    )
    assert (report.peak_bytes, bool(report.loops)) == (MIB, True)


@pytest.mark.slow
def test_each_trial_of_a_search_runs(notebook):
    cell = """import random
draw = random.Random(3)
for trial in range(50):
    width = draw.choice([256, 256, 512, 512, 1024, 1024, 2048, 8192])
    model = nn.Linear(width, width).cuda()
    optimizer = torch.optim.SGD(model.parameters())
    for step in range(20):
        model(torch.ones(256, width, device="cuda")).sum().backward()
        optimizer.step()"""
    short = notebook.rehearse(cell)
    whole = notebook.rehearse(f"{EVERY_ITERATION}\n{cell}")
    assert short.peak_bytes >= whole.peak_bytes
    assert short.total_seconds == pytest.approx(whole.total_seconds, rel=0.3)


def test_a_list_whose_items_move_to_the_card_is_no_ring(notebook):
    report = notebook.rehearse(
        "batches = [torch.ones(1024) for _ in range(500)]\nfor index in range(500):\n"
        "    batches[index] = batches[index].cuda()\nprint(sum(batch.is_cuda for batch in batches))"
    )
    assert (report.printed.strip(), report.end_bytes) == ("500", 500 * 4096)


def test_few_images_are_loaded_for_a_batch_and_keep_the_shares_of_its_labels(notebook):
    report = notebook.rehearse("""
class Images(torch.utils.data.Dataset):
    loaded = 0
    def __len__(self):
        return 128
    def __getitem__(self, index):
        Images.loaded += 1
        return torch.ones(4, 128, 128), index // 32
for x, y in torch.utils.data.DataLoader(Images(), 128):
    x = x.cuda()
print(Images.loaded < 32, y.bincount().tolist())""")
    assert (report.printed.strip(), report.peak_bytes) == ("True [32, 32, 32, 32]", 32 * MIB)


@pytest.mark.parametrize(
    "longest",
    ["part.max()", "part.max().item()", "max(part.tolist())", "(int(part.numpy().max()) + 7) // 8 * 8"],
)
def test_batches_that_are_trimmed_to_their_longest_row(notebook, longest):
    report = notebook.rehearse(
        "lengths = torch.full((2000,), 4)\nlengths[1377] = 1024\npadded = torch.ones(2000, 1024)\n"
        "for epoch in range(50):\n    for start in range(0, 2000, 16):\n"
        f"        part = lengths[start : start + 16]\n        end = {longest}\n"
        "        padded[start : start + 16, :end].cuda()[..., None].repeat(1, 1, 1024)"
    )
    assert report.peak_bytes == pytest.approx(64 * MIB, rel=0.01)
    assert report.loops[0].iterations == 50


@pytest.mark.parametrize(
    "calls",
    [
        "for epoch in range(20):\n    evaluate(keeps=epoch >= 15)",
        "for keeps in [False] * 4 + [True] * 5:\n    evaluate(keeps)",
    ],
)
@pytest.mark.parametrize("period", [1, 10])
def test_a_loop_that_keeps_its_results_only_in_later_runs(notebook, calls, period):
    report = notebook.rehearse(
        "kept = []\ndef evaluate(keeps):\n    for step in range(500):\n        out = torch.ones(2**16, device='cuda')\n"
        f"        if keeps and step % {period} == 0:\n            kept.append(out)\n{calls}"
    )
    assert report.end_bytes == pytest.approx(5 * 500 // period * MIB / 4, rel=0.01)


def test_a_count_that_starts_again_in_a_runs_first_steps(notebook):
    cell = (
        "count = 3\nfor step in range(1000):\n    torch.ones(8, device='cuda')\n    count += 1\n"
        "    if count == 4:\n        count = 0\n        torch.ones(8, device='cuda')\nprint(count)"
    )
    assert notebook.rehearse(cell).printed == "3\n"


def test_growth_is_named_by_its_loop_unless_it_is_small_and_given_back(notebook):
    cell = (
        "model = nn.Linear(8, 8).cuda()\nweights = torch.empty(2**28, device='cuda')\nfor epoch in range(5):\n"
        "    outputs = []\n    for step in range({}):\n        model(torch.ones(8, device='cuda'))\n"
        "        outputs.append(torch.ones(2**14, device='cuda'))\n    joined = torch.stack(outputs).cpu()\n"
        "    del outputs"
    )
    assert notebook.rehearse(cell.format(20)).is_steady
    growing = notebook.rehearse(cell.format(5000))
    assert not growing.is_steady
    assert growing.loops[0].bytes_per_iteration == 2**16


def test_early_stopping_before_a_late_peak_is_named(notebook):
    report = notebook.rehearse(
        "model, best, waited = nn.Linear(1, 2**16).cuda(), 9.0, 0\nfor epoch in range(30):\n"
        "    loss = model(torch.ones(2**16 if epoch >= 12 else 8, 1, device='cuda')).sum().item()\n"
        "    waited = 0 if loss < best else waited + 1\n    best = min(best, loss)\n    if waited > 5:\n        break"
    )
    assert (report.fits, report.unseen[0].cause) == (None, "early-stop")
    assert "If the loop goes on, the run needs 16.1 GiB and runs out of memory" in repr(report)


def test_the_time_limit_names_a_loop_that_has_to_run_whole(notebook):
    report = notebook.rehearse(
        "import ctypes\ncount = ctypes.c_long()\nfor step in range(10**6):\n    torch.ones(8, device='cuda')\n"
        "    count.value += 1\n    if count.value == 900_000:\n        torch.ones(2**20, device='cuda')",
        "--on t4 --time-limit 2",
    )
    assert report.unseen[0].cause == "time-limit"
    assert "so the rehearsal runs each of its iterations" in repr(report)


def test_results_since_the_last_flush_are_still_there_after_the_loop(notebook):
    report = notebook.rehearse(
        "pile = []\nfor step in range(5900):\n    pile.append(torch.ones(2**16, device='cuda'))\n"
        "    if step % 1000 == 999:\n        pile = []"
    )
    assert report.end_bytes == 900 * MIB / 4


def test_data_that_is_read_by_name_is_said_to_be_taken_alike(notebook):
    report = notebook.rehearse(
        "for name in [f'{n:04}.npy' for n in range(5000)]:\n    torch.ones(8, device='cuda')"
    )
    assert "were of one size, so the rest were taken to be too" in repr(report)


def test_assumed_probabilities_can_be_drawn_from_and_thresholded(notebook):
    report = notebook.rehearse(
        "import numpy as np\npolicy = nn.Linear(8, 6).cuda()\nfor step in range(1000):\n"
        "    chances = policy(torch.ones(32, 8, device='cuda')).softmax(1).detach().cpu()\n"
        "    np.random.choice(6, p=chances[0].numpy())\n    assert np.allclose(chances.numpy().sum(1), 1)\n"
        "    precision = 1 / int((chances.numpy()[:, 0] > 0.5).sum())"
    )
    assert (report.fits, report.unseen) == (True, ())


def test_a_sampler_that_keeps_each_step_is_skipped_through(notebook):
    report = notebook.rehearse(
        "history = []\nfor time_step in torch.arange(999, -1, -1):\n"
        "    history.append(torch.ones(2**16, device='cuda') * time_step)"
    )
    assert report.end_bytes == 1000 * MIB / 4
    assert report.loops[0].iterations_run < 12


def test_a_count_in_each_of_a_librarys_blocks_moves_on(notebook):
    report = notebook.rehearse(
        "class Block(nn.Module):\n    __module__ = 'numpy'\n    def __init__(self):\n        super().__init__()\n"
        "        self.layer, self.calls = nn.Linear(8, 8), 0\n"
        "blocks = nn.ModuleList(Block() for _ in range(6)).cuda()\nfor step in range(1000):\n"
        "    for block in blocks:\n        block.calls += 1\n        block.layer(torch.ones(8, device='cuda'))\n"
        "print([block.calls for block in blocks])"
    )
    assert report.printed == f"{[1000] * 6}\n"
    assert report.loops[0].iterations_run < 12


def test_what_is_kept_now_and_then_is_shared_out_over_all_iterations(notebook):
    report = notebook.rehearse(
        "kept = []\nfor epoch in range(1000):\n    torch.ones(8, device='cuda')\n"
        "    if epoch % 100 == 99:\n        kept.append(torch.ones(25 * 2**20, device='cuda'))"
    )
    assert report.loops[0].bytes_per_iteration == pytest.approx(MIB, rel=0.01)
