"""What cannot be known is "Not sure", in both directions."""

import json

import pytest

pytestmark = pytest.mark.torch
MIB = 2**20
GIB = 2**30


def first_line(report):
    return repr(report).splitlines()[0]


def test_the_headline_has_one_figure_against_the_limit(notebook):
    report = notebook.rehearse("x = torch.empty(2**28, device='cuda')", "--on t4 --capacity 2GiB")
    assert first_line(report) == "Fits on t4 · needs 1 GiB of 2 GiB · predicted"
    assert (report.unseen, report.first_failure, report.need_range) == ((), None, None)


def test_the_first_request_that_fails_is_named_and_not_the_largest(notebook):
    cell = "\n".join(f"x{size} = torch.empty({size} * 2**28, device='cuda')" for size in (1, 2, 8))
    report = notebook.rehearse(cell, "--on t4 --capacity 2GiB")
    nbytes, source, allocated_bytes = report.first_failure
    assert (report.fits, nbytes, source.text[:2], allocated_bytes) == (False, 2 * GIB, "x2", GIB)
    assert "trying to allocate 2 GiB" in repr(report)


def test_a_growing_loop_whose_end_rests_on_the_loss(notebook):
    report = notebook.rehearse(
        "kept, loss = [], 99\nweight = nn.Linear(1, 1).cuda().weight\nwhile loss > 1.5:\n"
        "    kept.append(torch.ones(2**24, device='cuda'))\n    loss = weight.sum().item()"
    )
    [unseen] = report.unseen
    assert (report.fits, unseen.source.text, unseen.bytes_per_iteration) == (
        None,
        "while loss > 1.5:",
        64 * MIB,
    )
    assert first_line(report).startswith("Not sure on t4 · did not see where this loop ends")
    assert "needs at least" in first_line(report)


MASKED = (
    "scores = nn.Linear(1, 2**16).cuda()(torch.ones(1, device='cuda'))\n"
    "chosen = scores[scores > 0]\nchosen[:, None].repeat(1, 2**14)"
)


@pytest.mark.parametrize(("capacity", "fits"), [("8GiB", True), ("2GiB", None), ("1MiB", False)])
def test_a_mask_of_unknown_values_gives_a_range(notebook, capacity, fits):
    report = notebook.rehearse(MASKED, f"--on t4 --capacity {capacity}")
    assert report.fits is fits
    if fits is None:
        least_bytes, most_bytes = report.need_range
        assert least_bytes < 100 * MIB < 4 * GIB < most_bytes
        assert report.unseen[0].source.text == "chosen = scores[scores > 0]"


@pytest.mark.parametrize(("width", "rows", "fits"), [(64, 2**22, None), (2**15, 1, False)])
def test_compiled_code_does_not_fit_for_sure_only_by_its_weights(notebook, width, rows, fits):
    report = notebook.rehearse(
        f"model = torch.compile(nn.Sequential(nn.Linear(1, {width}), nn.GELU(), nn.Linear({width}, {width})).cuda())\n"
        f"model(torch.ones({rows}, 1, device='cuda')).sum().backward()",
        "--on t4 --capacity 2GiB",
    )
    assert report.fits is fits
    assert ("torch.compile" in first_line(report)) == (fits is None)


@pytest.mark.parametrize(("gibibytes", "fits"), [(1, None), (20, False)])
def test_the_time_limit_ends_with_what_was_seen(notebook, gibibytes, fits):
    report = notebook.rehearse(
        f"import time\nx = torch.empty({gibibytes} * 2**28, device='cuda')\n"
        "try:\n    time.sleep(600)\nexcept Exception:\n    time.sleep(600)",
        "--on t4 --time-limit 0.5",
    )
    assert (report.fits, report.peak_bytes) == (fits, gibibytes * GIB)
    assert (report.unseen[0].source.line, "--time-limit" in report.unseen[0].what) == (5, True)


def test_a_search_that_runs_out_of_time_keeps_a_firm_verdict(notebook):
    cell = "size = 20\nimport time\ntime.sleep(0 if size == 20 else 600)\nx = torch.empty(size * 2**28, device='cuda')"
    report = notebook.rehearse(cell, "--on t4 --fit size --time-limit 3")
    assert (report.fits, report.fit) == (False, None)
    assert "did not find the largest size that fits" in repr(report)


def test_the_command_exits_with_3_if_it_is_not_sure(tmp_path, capsys):
    from jupyter_devtools.notebook.memory.rehearse_command import run_rehearse_command

    script = tmp_path / "train.py"
    script.write_text("import time, torch\nx = torch.ones(8, device='cuda')\ntime.sleep(600)")
    assert run_rehearse_command([str(script), "--on", "t4", "--time-limit", "0.5", "--json"]) == 3
    printed = json.loads(capsys.readouterr().out)
    assert (printed["fits"], printed["unseen"][0]["source"]["line"]) == (None, 3)


@pytest.mark.parametrize(("capacity", "fits"), [("8GiB", True), ("1GiB", None)])
def test_garbage_in_cycles_is_no_leak_but_may_pile_up(notebook, capacity, fits):
    report = notebook.rehearse(
        "for _ in range(10_000):\n    cycle = [torch.ones(2**23, device='cuda')]\n    cycle.append(cycle)",
        f"--on t4 --capacity {capacity}",
    )
    assert (report.fits, report.growth) == (fits, None)


STOPPING = {
    "item": "best, waited = (loss, 0) if loss < best else (best, waited + 1)\n    if waited > 2: break",
    "NumPy": "mean = np.mean([loss])\n    if mean < best: best, waited = mean, 0\n    else: waited += 1\n"
    "    if waited > 2: break",
    "a plain float": "mean = float(str(loss))\n    if mean < best: best, waited = mean, 0\n    else: waited += 1\n"
    "    if waited > 2: break",
    "a tensor on the host": "stored = torch.zeros(1)\n    stored[0] = loss\n    mean = stored.mean()\n"
    "    if mean < best: best, waited = mean, 0\n    else: waited += 1\n    if waited > 2: break",
    "argmin": "losses.append(loss)\n    if epoch - np.argmin(losses) > 2: break",
}


@pytest.mark.parametrize("way", STOPPING)
def test_early_stopping_on_an_assumed_loss_hides_no_later_epoch(notebook, way):
    report = notebook.rehearse(
        "import numpy as np\nweight = nn.Linear(1, 1).cuda().weight\nkept, losses, best, waited = [], [], 9.0, 0\n"
        "for epoch in range(30):\n    kept.append(torch.ones(2**28, device='cuda'))\n"
        f"    loss = weight.sum().item()\n    {STOPPING[way]}"
    )
    assert report.fits is None
    assert report.need_range[1] > 30 * GIB


def test_iterations_are_those_of_the_loop_and_not_of_each_optimizer(notebook):
    report = notebook.rehearse(
        "nets = [nn.Linear(1, 1).cuda() for _ in range(2)]\n"
        "steps = [torch.optim.SGD(net.parameters()) for net in nets]\n"
        "for _ in range(800):\n    for net, step in zip(nets, steps):\n"
        "        net(torch.ones(1).cuda()).backward()\n        step.step()"
    )
    assert report.iterations == 800


def test_a_name_that_a_rehearsed_loop_has_used_does_not_bring_that_loop_back(notebook):
    notebook.rehearse("for step in range(9):\n    length = 2**28\n    torch.ones(length).cuda()")
    report = notebook.rehearse(
        "for turn in range(9):\n    if not turn: length = 8\n    torch.ones(length).cuda()"
    )
    assert report.peak_bytes == 512
