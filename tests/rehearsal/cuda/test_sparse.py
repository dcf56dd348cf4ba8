"""The reference is the same code on the CPU, with indices that are all different."""

import pytest

from jupyter_devtools.errors import UnavailableError

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:Sparse")]
MIB = 2**20
SET_UP = """
def graph(device, first=0, **options):
    flat = torch.arange(2**17) * 8 + first
    indices = torch.stack([flat // 1024, flat % 1024]).to(device)
    return torch.sparse_coo_tensor(indices, torch.ones(2**17, device=device, **options), (1024, 1024))

def features(device):
    return torch.ones(1024, 128, device=device, requires_grad=True)

def describe(tensor):
    parts = [tensor]
    if tensor.is_sparse:
        parts = [tensor._indices(), tensor._values()]
    elif tensor.layout is torch.sparse_csr:
        parts = [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    return str([tensor.layout, tensor.shape, [(part.shape, part.dtype) for part in parts]])

def gradient(leaf, compute):
    compute(leaf).sum().backward()
    return leaf.grad

earlier = graph("cpu").coalesce()
"""
RESULTS = [
    "graph('cpu').coalesce().to(device)",
    "earlier.to(device)",
    "earlier.to_sparse_csr().to(device)",
    "torch.eye(100).to_sparse().to(device)",
    "torch.eye(100, device=device).to_sparse_csr()",
    "graph(device).coalesce().to_sparse_csr()",
    "graph(device).half()",
    "graph(device).t()",
    "graph(device) * 2",
    "graph(device) + graph(device, first=1)",
    "graph(device).to_dense()",
    "torch.sparse.sum(graph(device), 1)",
    "torch.sparse.softmax(graph(device), 1)",
    "gradient(features(device), lambda x: torch.sparse.mm(graph(device), x))",
    "gradient(features(device), lambda x: earlier.to_sparse_csr().to(device) @ x)",
]


def test_results_have_the_parts_that_they_have_on_the_cpu(notebook):
    notebook.run(SET_UP)
    cell = "\n".join(f"print(describe({result}))" for result in RESULTS)
    expected = [notebook.run(f"device = 'cpu'\ndescribe({result})") for result in RESULTS]
    printed = notebook.rehearse(f"device = 'cuda'\n{cell}").printed
    assert [line for line in printed.splitlines() if line.startswith("[")] == expected


def test_a_graph_takes_its_entries_and_not_its_shape(notebook):
    notebook.run(SET_UP)
    report = notebook.rehearse("adjacency = earlier.cuda()\nout = adjacency @ features('cuda').detach()")
    assert report.end_bytes == 2**17 * (2 * 8 + 4) + MIB / 2
    # The features, the result by columns, and the indices as 32-bit numbers.
    assert report.peak_bytes == pytest.approx(report.end_bytes + MIB + 2**17 * 4, rel=0.002)


@pytest.mark.parametrize(("optimizer", "tables"), [("SGD", 1), ("Adagrad", 2), ("SparseAdam", 3)])
def test_sparse_gradients_stay_small(notebook, optimizer, tables):
    report = notebook.rehearse(
        "table = nn.Embedding(2**20, 64, sparse=True).cuda()\n"
        f"step = torch.optim.{optimizer}(table.parameters(), 0.1)\n"
        "for _ in range(1000):\n    for part in range(2):\n"
        "        table(torch.randint(2**20, (1024,), device='cuda')).sum().backward()\n"
        "    step.step()\n    step.zero_grad()"
    )
    assert report.peak_bytes == pytest.approx(tables * 256 * MIB, abs=10 * MIB)
    assert report.is_steady


def test_a_result_that_rests_on_the_indices_is_refused_with_its_cause(notebook):
    notebook.run(SET_UP)
    with pytest.raises(UnavailableError, match="how many entries _sparse_sparse_matmul gives"):
        notebook.rehearse("torch.sparse.mm(graph('cuda'), graph('cuda'))")
