"""What single operators allocate on the card. Each figure follows from the file of ATen that its rule names."""

import pytest

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.torch
MIB = 2**20
N = 2**22

PRELUDE = """
def ones(*shape, **options):
    return torch.ones(*shape, device="cuda", **options)
def weights(*shape):
    return ones(*shape, requires_grad=True)
def indices(*shape):
    return ones(*shape, dtype=torch.long)
N = 2**22
# cuBLAS gets its workspace for each thread.
(weights(2, 2) @ weights(2, 2)).sum().backward()
"""


def growth(notebook, setup, statement):
    """Return what a statement adds at its peak, and what it leaves."""
    report = notebook.rehearse(f"""{PRELUDE}
{setup}
before = torch.cuda.memory_allocated()
torch.cuda.reset_peak_memory_stats()
{statement}
print(torch.cuda.max_memory_allocated() - before, torch.cuda.memory_allocated() - before)
""")
    return tuple(map(int, report.printed.split()))


def about(nbytes):
    """The allocator rounds, and hands out a block whole if little would be left of it."""
    return pytest.approx(nbytes, rel=0.015)


KEPT = {
    # Two sets of 4 gates, a workspace of 4, and two states.
    "LSTMCell": ("cell = nn.LSTMCell(1024, 1024).cuda()", "cell(x, (x, x))", 4 * MIB * (4 + 4 + 4 + 2)),
    # Two sets of 3 gates, a workspace of 5, and one state.
    "GRUCell": ("cell = nn.GRUCell(1024, 1024).cuda()", "cell(x, x)", 4 * MIB * (3 + 3 + 5 + 1)),
    "logsigmoid": ("", "F.logsigmoid(x)", 4 * MIB),
    "dropout": ("", "F.dropout(x)", 4 * MIB + MIB),
    "rms_norm": ("", "F.rms_norm(x, [1024])", 4 * MIB + 4 * 1024),
}


@pytest.mark.parametrize(("setup", "call", "nbytes"), KEPT.values(), ids=KEPT)
def test_what_is_kept_for_the_backward_pass(notebook, setup, call, nbytes):
    _, kept = growth(notebook, f"x = weights(1024, 1024)\n{setup}", f"y = {call}")
    assert kept == nbytes


@pytest.mark.parametrize("bias", [True, False])
def test_cells_train_also_under_autocast_and_run_in_inference_mode(notebook, bias):
    assert notebook.rehearse(f"""
lstm, gru, x = nn.LSTMCell(8, 16, {bias}).cuda(), nn.GRUCell(16, 4, {bias}).cuda(), torch.ones(2, 8).cuda()
with torch.autocast("cuda"):
    F.logsigmoid(gru(lstm(x)[0])).sum().backward()
assert all(weight.grad.shape == weight.shape for weight in [*lstm.parameters(), *gru.parameters()])
with torch.inference_mode():
    assert gru(lstm(x[0])[0]).shape == (4,)
""").fits


BACKWARD = "y.backward(gradient)"
CTC = "x = weights(1000, 64, 32)\ny = F.ctc_loss(x, indices(64, 300), {}, reduction='none')"
# The gradient, the second table of 2 × 200 + 1 columns, and twice the 201 columns of the blanks.
CTC_BYTES = 4 * 1000 * 64 * (32 + 401 + 2 * 201)
PEAKS = {
    # The results are 4 + 8 bytes for each element.
    "sort, short rows": ("x = ones(1024, 4096)", "x.sort()", 12 * N),
    "sort, many rows": ("x = ones(512, 8192)", "x.sort()", (12 + 8 + 12) * N),
    "sort, few rows": ("x = ones(8, N // 8)", "x.sort()", (12 + 8 + 8 + 4 + 12) * N),
    "sort, long rows": ("x = ones(2, N)", "x.sort()", 2 * 12 * N + (8 + 12) * N),
    "sort, columns": ("x = ones(8192, 512)", "x.sort(dim=0, stable=True)", (12 + 4 + 12 + 8 + 12) * N),
    "median": ("x = ones(N)", "x.median()", (12 + 8 + 12) * N),
    "kthvalue": ("x = ones(4096, 1024).t()", "x.kthvalue(3)", 4 * N),
    "unique": ("x = indices(N)", "x.unique()", (8 + 8) * N),
    "unique with inverse": ("x = indices(N)", "x.unique(return_inverse=True)", (8 + 8 + 8 + 16) * N),
    "cumsum of a mask": ("x = ones(N, dtype=torch.bool)", "x.cumsum(0)", (8 + 8) * N),
    "count_nonzero": ("x = ones(N)", "x.count_nonzero()", (1 + 8) * N),
    "multinomial": ("x = ones(4, N)", "x.multinomial(1)", 4 * 4 * N),
    "multinomial with replacement": ("x = ones(N)", "x.multinomial(9, True)", 3 * 4 * N),
    "irfft": ("x = ones(4096, 1025, dtype=torch.cfloat)", "torch.fft.irfft(x)", 4096 * (8 * 1025 + 4 * 2048)),
    "fft of the last axis": ("x = ones(64, 256, 256, dtype=torch.cfloat)", "torch.fft.fft(x)", 8 * N),
    "fft of a middle axis": ("x = ones(64, 256, 256, dtype=torch.cfloat)", "torch.fft.fft(x, dim=1)", 16 * N),
    "svdvals": ("x = ones(4096, 1024)", "torch.linalg.svdvals(x)", 4 * N + 4 * N + N),
    "eigvalsh": ("x = ones(2048, 2048)", "torch.linalg.eigvalsh(x)", 4 * N),
    "cdist": ("x, z = ones(4096, 1022), ones(1024, 1022)", "torch.cdist(x, z)", 4 * N + 4 * N + N),
    "convolution without cuDNN": (
        "torch.backends.cudnn.enabled = False\nx, w = ones(2, 16, 64, 64, 64), ones(8, 16, 3, 3, 3)",
        "F.conv3d(x, w, padding=1)",
        4 * 64**3 * (2 * 8 + 16 * 27),
    ),
    "cdist backward": (
        "y = torch.cdist(weights(3, 600, 256), ones(500, 256), p=1)",
        BACKWARD,
        4 * 3 * 600 * 500 * 256,
    ),
    "pdist backward": ("y = torch.pdist(weights(1000, 64))", BACKWARD, 4 * 999 * 1000 * 64),
    "index backward": ("x = weights(8)\ny = x[indices(N)]", BACKWARD, (4 * 8 + 16) * N),
    "embedding_bag backward": (
        "y = F.embedding_bag(indices(1024, 1000), weights(100, 256))",
        BACKWARD,
        3 * 8 * 1024_000 + (102_400 + 100) * 4 * 256,
    ),
    "ctc_loss backward": (CTC.format("[1000] * 64, [200] * 64"), BACKWARD, CTC_BYTES),
    "ctc_loss backward, lengths on the card": (
        CTC.format("indices(64) * 1000, indices(64) * 200"),
        BACKWARD,
        CTC_BYTES,
    ),
    # A skip connection hands back a slice of its gradient, which the kernel copies.
    "bilinear backward": (
        "x = weights(4, 16, 256, 256)\ny = F.interpolate(x, scale_factor=2, mode='bilinear')",
        "y.backward(gradient[:1].expand_as(y))",
        4 * (N + 4 * N),
    ),
    "max_pool3d": ("x = ones(4, 8, 64, 64, 64)[:, :4]", "F.max_pool3d(x, 2)", 4 * N + 12 * N // 8),
}


@pytest.mark.parametrize(("setup", "statement", "nbytes"), PEAKS.values(), ids=PEAKS)
def test_the_peak_inside_a_kernel(notebook, setup, statement, nbytes):
    if "gradient" in statement:
        setup += "\ngradient = torch.ones_like(y)"
    peak, _ = growth(notebook, setup, statement)
    assert peak == about(nbytes)


def test_the_gradient_of_manhattan_distances_does_not_fit_a_t4(notebook):
    report = notebook.rehearse(
        f"{PRELUDE}torch.cdist(weights(6000, 256), ones(6000, 256), p=1).mean().backward()"
    )
    assert not report.fits
    assert (report.at_peak[0].name, report.at_peak[0].nbytes) == (
        "terms of all pairs",
        about(6000 * 6000 * 256 * 4),
    )
