"""`layout_of(x, on=GPU)`: sizes against the tensor cores' tiles, with the bytes that the arrays really have."""

import numpy as np
import pytest

import jupyter_devtools as jdt
from jupyter_devtools.hardware.table import GPUS


def kinds(layout):
    return [finding.kind for finding in layout.findings]


@pytest.mark.parametrize("card", GPUS)
def test_a_vocabulary_misses_the_tiles_of_every_card(card):
    layout = jdt.layout_of("f16[50257,768]", on=card)
    rows, columns = layout.tensor_cores.axes
    assert (rows.fits, rows.next_size, rows.best_size, columns.fits) == (False, 50_264, 50_304, True)
    assert layout.nbytes == 50_257 * 768 * 2
    (finding,) = layout.findings
    assert "50,264" in finding.message
    assert "50,304" in finding.message
    assert finding.fix is None
    assert "a GPU does not pad" in repr(layout)
    assert jdt.layout_of("f16[50264,768]", on=card).findings == ()


@pytest.mark.parametrize(
    ("dtype", "card", "multiple"),
    [
        ("bf16", "h100", 8),
        ("bf16", "t4", None),
        ("f32", "l4", 4),
        ("f32", "v100", None),
        ("f64", "a100-40gb", 2),
        ("f64", "rtx4090", None),
        ("s8", "t4", 16),
        ("f8e4m3fn", "l4", 16),
        ("f8e4m3fn", "a100-80gb", None),
        ("s32", "h100", None),
        ("pred", "h100", None),
        ("c64", "h100", None),
    ],
)
def test_the_multiple_depends_on_the_type_and_the_card(dtype, card, multiple):
    layout = jdt.layout_of(f"{dtype}[1001,1024]", on=card)
    assert layout.tensor_cores.multiple == multiple
    assert bool(layout.findings) == (multiple is not None)


@pytest.mark.parametrize(
    ("shape", "fits"),
    [("", None), ("7", None), ("0,8", None), ("1,1", False), ("3,5,16,8", True), ("9,10", False)],
)
def test_only_the_last_two_dimensions_count(shape, fits):
    layout = jdt.layout_of(f"f16[{shape}]", on="h100")
    assert layout.tensor_cores.fits is fits
    assert layout.findings == ()
    assert ("<img" in layout._repr_html_()) == (layout.size > 0)


def test_a_tpus_tiles_are_dropped():
    on_tpu = jdt.layout_of("f32[100000,3]", on="v5e")
    layout = jdt.layout_of(on_tpu, on="h100")
    assert (layout.notation, layout.nbytes) == ("f32[100000,3]{1,0}", 1_200_000)
    assert jdt.layout_of(layout, on="v5e").tensor_cores is None


def test_a_slice_keeps_the_strides_of_its_parent():
    parent = np.zeros((64, 1001), np.float16)
    assert "tensor-core-alignment" in kinds(jdt.layout_of(parent[:, :1000], on="h100"))
    assert kinds(jdt.layout_of(parent[:, :1000].copy(), on="h100")) == []
    assert kinds(jdt.layout_of(parent[:, :1000].copy().T, on="h100")) == ["blocked-view"]


def test_a_models_table_has_its_real_bytes_and_the_misses_first():
    torch = pytest.importorskip("torch")
    layers = {
        "big": torch.nn.Linear(512, 512),
        "conv": torch.nn.Conv2d(8, 8, 3),
        "embed": torch.nn.Embedding(1001, 64),
        "head": torch.nn.Linear(64, 1001),
    }
    model = torch.nn.ModuleDict(layers).half()
    model.head.weight = model.embed.weight
    tree = jdt.layout_of(model, on="t4")
    assert tree.nbytes == sum(parameter.untyped_storage().nbytes() for parameter in model.parameters())
    (finding,) = tree.findings
    assert "embed" in finding.message
    text = repr(tree)
    assert text.index("1,001 → 1,008") < text.index("big")
    assert "3 → 8" not in text
    assert tree["embed.weight"].tensor_cores.fits is False


def test_a_float32_array_gets_the_size_for_autocast_too():
    (finding,) = jdt.layout_of(np.empty((50257, 64), "float32"), on="h100").findings
    assert "Pad it to 50,260" in finding.message
    assert "Under autocast it takes at least 50,264" in finding.message


def test_a_sharded_array_is_judged_by_its_shard():
    jax = pytest.importorskip("jax")
    mesh = jax.sharding.AbstractMesh((4,), ("x",))
    by_rows = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
    layout = jdt.layout_of(jax.ShapeDtypeStruct((1000, 256), "bfloat16", sharding=by_rows), on="h100")
    (finding,) = layout.findings
    assert "250 in each shard" in finding.message
    assert "Pad it to 1,024" in finding.message
    assert "misses the h100's" in repr(layout)


def test_the_magic_takes_a_jax_array(shell):
    pytest.importorskip("jax")
    shell.run("import jax.numpy as jnp\nx = jnp.ones((130, 64), jnp.bfloat16)")
    layout = shell.run("result = %layout x --on H100\nresult")
    assert layout.nbytes == shell.run("x.nbytes")
    assert layout.tensor_cores.axes[0].next_size == 136
    assert "several sizes" in shell.error("%layout x --on a100")
