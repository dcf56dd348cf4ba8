"""Generation takes more with each token, until its context is cropped. It is skipped through on both sides of that."""

import pytest

from tests.rehearsal.loops.test_against_every_iteration import EVERY_ITERATION, EXACT_BLOCKS

pytestmark = pytest.mark.torch
SET_UP = f"""{EXACT_BLOCKS}
import collections
model = nn.Sequential(nn.Embedding(500, 64), nn.Linear(64, 500)).cuda()
tokens = torch.zeros(8, 1, dtype=torch.long, device="cuda")
"""
WITHOUT_GRADIENTS = "torch.set_grad_enabled(False)\n"
APPEND = "    tokens = torch.cat([tokens, logits.argmax(-1, keepdim=True)], 1)"
# Each is the body of a loop, with what comes before that.
LOOPS = {
    "a slice": (WITHOUT_GRADIENTS, f"    logits = model(tokens[:, -context:])[:, -1]\n{APPEND}"),
    "a slice after an ellipsis": (
        WITHOUT_GRADIENTS,
        f"    logits = model(tokens[..., -context:])[:, -1].clone()\n{APPEND}",
    ),
    "a test of the length": (
        WITHOUT_GRADIENTS,
        "    seen = tokens if tokens.size(1) <= context else tokens[:, -context:]\n"
        f"    logits = model(seen)[:, -1]\n{APPEND}",
    ),
    "with gradients": (
        "",
        f"    seen = tokens[:, -context:]\n    logits = model(seen)\n    logits = logits[:, -1, :]\n{APPEND}",
    ),
    "cropped as it grows": (WITHOUT_GRADIENTS, f"    logits = model(tokens)[:, -1]\n{APPEND}[:, -context:]"),
    "the newest first": (
        WITHOUT_GRADIENTS,
        "    tokens = torch.cat([model(tokens)[:, :1].argmax(-1), tokens], 1)[:, :context]",
    ),
    "a list": (
        "ids = [1, 2]\n",
        "    ids.append(model(torch.tensor([ids[-context:]] * 8).cuda())[0, -1].argmax().item())",
    ),
    "a deque": (
        "ids = collections.deque([1], maxlen=context)\n",
        "    ids.append(model(torch.tensor([list(ids)] * 8).cuda())[0, -1].argmax().item())",
    ),
    "a window on a buffer": (
        "tokens = tokens.repeat(1, 300)\n",
        "    seen = tokens[:, max(0, step - context) : step + 1]\n    tokens[:, step] = model(seen)[:, -1].argmax(-1)",
    ),
}


@pytest.mark.parametrize("context", [100, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", LOOPS)
def test_few_iterations_give_the_figures_of_all(notebook, kind, context):
    before, body = LOOPS[kind]
    cell = f"{SET_UP}context = {context}\n{before}for step in range(200):\n{body}"
    short = notebook.rehearse(cell)
    whole = notebook.rehearse(f"{EVERY_ITERATION}\n{cell}")
    assert (short.peak_bytes, short.end_bytes) == (whole.peak_bytes, whole.end_bytes)
    assert short.total_seconds == pytest.approx(whole.total_seconds, rel=0.03)
    assert short.loops[0].iterations_run < 30


@pytest.mark.parametrize("leave", ["", "\n    if step == 198: break"])
def test_a_graph_that_is_carried_on_runs_whole(notebook, leave):
    cell = (
        f"{SET_UP}outputs = model(tokens)\n"
        f"for step in range(200):\n    outputs = torch.cat([outputs, model(tokens)], 1){leave}\n"
        "print(outputs.shape[1])"
    )
    short = notebook.rehearse(cell)
    whole = notebook.rehearse(f"{EVERY_ITERATION}\n{cell}")
    assert (short.peak_bytes, short.printed) == (whole.peak_bytes, whole.printed)
