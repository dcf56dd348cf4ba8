"""A notebook that ends by exporting its model still gets its verdict."""

import pytest

pytestmark = pytest.mark.torch
MODEL = "model = nn.Sequential(nn.Linear(2**14, 2**14, bias=False)).cuda()\nx = torch.ones(2, 2**14).cuda()\n"
# Each with how many models are on the card in the end.
EXPORTS = {
    "trace": ("traced = torch.jit.freeze(torch.jit.trace(model.eval(), x))\ntraced(x)", 1),
    "trace and load": (
        "torch.jit.save(torch.jit.trace(model, x), 'a.pt')\nloaded = torch.jit.load('a.pt')",
        2,
    ),
    "script and load": (
        "torch.jit.script(model).save('a.pt')\nloaded = torch.jit.load('a.pt')\nloaded(x)",
        2,
    ),
    "onnx": ("torch.onnx.export(model, (x,), 'a.onnx', input_names=['x'])\nopen('a.onnx').close()", 1),
    "export": (
        "torch.export.save(torch.export.export(model, (x,)), 'a.pt2')\n"
        "loaded = torch.export.load('a.pt2').module()\nloaded(x)",
        2,
    ),
    "quantize": (
        "small = torch.ao.quantization.quantize_dynamic(model.cpu(), {nn.Linear})\nsmall(x.cpu())",
        0,
    ),
}


@pytest.mark.parametrize("kind", EXPORTS)
def test_an_export_counts_the_models_that_it_leaves(notebook, kind):
    code, model_count = EXPORTS[kind]
    report = notebook.rehearse(MODEL + code)
    assert (report.fits, report.end_bytes // 2**30) == (True, model_count)


def test_a_cuda_graph_is_refused_by_name(notebook):
    assert "CUDA graph" in str(notebook.attempt("%%memory --on t4\ntorch.cuda.CUDAGraph()").error_in_exec)
