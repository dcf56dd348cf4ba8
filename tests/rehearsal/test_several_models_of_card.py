"""A comparison shares rehearsals among cards, and gives each the figures that it gets alone."""

import pytest

from jupyter_devtools.hardware.table import GPUS

pytestmark = pytest.mark.torch
CELLS = {
    "attention": "model = nn.TransformerEncoderLayer(512, 8, batch_first=True).cuda()\nx = torch.ones(size, 512, 512)",
    "convolutions": "model = nn.Sequential(nn.Conv2d(32, 64, 3), nn.ReLU()).cuda()\n"
    "x = torch.ones(4 * size, 32, 99, 99)",
    "code that asks": "model = nn.Linear(8, 8).cuda()\n"
    "x = torch.ones(size * torch.cuda.get_device_properties(0).major, 1024, 8)",
}
LOOP = """
for _ in range(50):
    with torch.autocast("cuda"):
        loss = model(x.cuda()).sum()
    loss.backward()
"""


def figures(report):
    first_failure = report.first_failure and report.first_failure.nbytes
    memory = (report.peak_bytes, report.reserved_bytes, report.needed_bytes, report.end_bytes, first_failure)
    return report.target, report.fits, memory, report.attention_kernels, pytest.approx(report.step_seconds)


@pytest.mark.parametrize("kind", CELLS)
def test_each_card_gets_its_own_figures(notebook, kind):
    cell = f"size = 900\n{CELLS[kind]}{LOOP}"
    comparison = notebook.rehearse(cell, "--on all")
    assert list(comparison.reports) == list(GPUS)
    for card in ("l4", "v100", "a100-40gb", "h200", "rtx5090"):
        # The first card of a comparison is rehearsed itself, and gets no remedies.
        alone = notebook.rehearse(cell, f"--on {card},t4").reports[card]
        assert figures(comparison.reports[card]) == figures(alone)


@pytest.mark.slow
def test_the_table_has_the_largest_batch_and_its_speed(notebook):
    comparison = notebook.rehearse(f"size = 8\n{CELLS['attention']}{LOOP}", "--on l4,a10g,h100 --fit size")
    alone = notebook.rehearse(f"size = 8\n{CELLS['attention']}{LOOP}", "--on a10g --fit size")
    assert comparison.reports["a10g"].fit.value == alone.fit.value
    assert alone.samples_per_second == alone.fit.value / alone.step_seconds
    assert comparison.reports["h100"].samples_per_second > 2 * comparison.reports["l4"].samples_per_second
    assert "Samples a second" in repr(comparison)
    assert "Loading the data is not counted" in repr(comparison)
    assert "<img" in comparison._repr_html_()


def test_a_card_that_holds_the_whole_data_set_keeps_its_row(notebook):
    cell = """size = 8
for rows in torch.utils.data.DataLoader(torch.zeros(64, 1), batch_size=size):
    rows.cuda().repeat(1, 2**27)"""
    comparison = notebook.rehearse(cell, "--on t4,h100 --fit size")
    assert comparison.reports["t4"].fit.value == 28
    assert "For h100, the data set has only 64 samples" in repr(comparison)


def test_a_borderline_row_is_explained(notebook):
    comparison = notebook.rehearse(
        "x = torch.empty(int(14.6 * 2**30), dtype=torch.uint8, device='cuda')", "--on t4,l4"
    )
    assert comparison.reports["t4"].is_borderline
    assert comparison.smallest == "l4"
    assert "could go either way" in repr(comparison)
