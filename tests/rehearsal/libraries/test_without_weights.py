"""`from_pretrained` needs a config, and neither downloads nor reads weights."""

import json
import os
import re
import threading
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", minversion="5")
peft = pytest.importorskip("peft")
pytestmark = [pytest.mark.torch, pytest.mark.models]

COMMIT = "a" * 40
CONFIG = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "vocab_size": 1024,
    "tie_word_embeddings": True,
}
LOAD = "model = transformers.AutoModelForCausalLM.from_pretrained({!r}, device_map='auto')\n"


class Hub(BaseHTTPRequestHandler):
    """Serves the folders under `server.root` as the Hub does, with weights behind a redirect."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.asked.append(path)
        if listing := re.fullmatch(r"/api/models/(\w+/\w+)(/revision/\w+|/tree/\w+(/.*)?)?", path):
            self.list_files(listing[1], "/tree/" in path, listing[3])
        elif found := re.fullmatch(r"(/store)?/(\w+/\w+)/resolve/\w+/(.+)", path):
            self.send_file(self.server.root / found[2] / found[3], is_stored=bool(found[1]))
        else:
            self.send(404)

    do_HEAD = do_GET

    def list_files(self, name, is_tree, subfolder):
        folder = self.server.root / name
        if subfolder or not folder.exists():
            return self.send(404, {"X-Error-Code": "EntryNotFound" if folder.exists() else "RepoNotFound"})
        files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
        tree = [
            {"type": "file", "path": key, "size": files[key].stat().st_size, "oid": COMMIT} for key in files
        ]
        info = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": key} for key in files]}
        return self.send(200, body=json.dumps(tree if is_tree else info).encode())

    def send_file(self, file, is_stored):
        if not file.exists():
            return self.send(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        body = file.read_bytes()
        tag = sha1(str(file).encode()).hexdigest()
        if file.suffix not in (".safetensors", ".bin"):
            return self.send(200, {"X-Repo-Commit": COMMIT, "ETag": tag}, body)
        if not is_stored:
            return self.send(
                302, {"X-Repo-Commit": COMMIT, "X-Linked-Etag": tag, "Location": f"/store{self.path}"}
            )
        if "Range" in self.headers:
            body = body[: int(self.headers["Range"].rpartition("-")[2]) + 1]
        if self.command == "GET":
            header_end = 8 + int.from_bytes(body[:8], "little") if file.suffix == ".safetensors" else 0
            self.server.weight_bytes += max(len(body) - header_end, 0)
        return self.send(206 if "Range" in self.headers else 200, body=body)

    def send(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root = tmp_path_factory.mktemp("hub")
        server.home = tmp_path_factory.mktemp("home")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def hub(server, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HOME", str(server.home))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("HF_HUB_OFFLINE", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    server.asked = []
    server.weight_bytes = 0
    yield server
    assert server.weight_bytes == 0
    assert list(server.home.iterdir()) == []


@pytest.fixture
def notebook(notebook, hub):
    notebook.run("import peft, transformers")
    return notebook


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**CONFIG)).to(torch.bfloat16)


def save(model, folder, form):
    model.save_pretrained(folder, max_shard_size="200KB" if form == "shards" else "1GB")
    if form in ("pickled", "config"):
        Path(folder, "model.safetensors").unlink()
    if form == "pickled":
        torch.save(model.state_dict(), Path(folder, "pytorch_model.bin"))


def save_tokenizer(folder):
    import tokenizers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1, "b": 2}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="?").save_pretrained(folder)


@pytest.mark.parametrize("form", ["one", "shards", "pickled", "config"])
@pytest.mark.parametrize("place", ["hub", "folder"])
def test_a_model_has_its_dtype_and_its_tied_weights(notebook, hub, place, form):
    model = llama()
    name = f"llama/{form}"
    save(model, hub.root / name if place == "hub" else name, form)
    report = notebook.rehearse(
        LOAD.format(name)
        + "print(model.dtype, model.device, model.lm_head.weight is model.model.embed_tokens.weight)"
    )
    assert report.printed.endswith("torch.bfloat16 cuda:0 True\n")
    assert report.end_bytes == pytest.approx(2 * model.num_parameters(), rel=0.01)
    assert report.skipped == ()
    has_header = form in ("one", "shards") or (place, form) == ("folder", "pickled")
    assert ("made-from-config" not in [finding.kind for finding in report.findings]) == has_header


def test_a_tokenizer_comes_from_the_hub(notebook, hub):
    save_tokenizer(hub.root / "words/few")
    report = notebook.rehearse(
        "print(transformers.AutoTokenizer.from_pretrained('words/few')('b a').input_ids)"
    )
    assert report.printed.endswith("[2, 1]\n")


def test_a_new_head_is_made(notebook):
    save(llama(), "base", "one")
    report = notebook.rehearse(
        "model, info = transformers.AutoModelForSequenceClassification.from_pretrained(\n"
        "    'base', num_labels=3, device_map=0, dtype=torch.float32, output_loading_info=True)\n"
        "print(list(info['missing_keys']), model.score.weight.device, model.dtype)"
    )
    assert report.printed.endswith("['score.weight'] cuda:0 torch.float32\n")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It reads getrusage")
def test_an_8b_model_takes_little_of_the_hosts_memory(notebook):
    sizes = {"intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
    transformers.LlamaConfig(**sizes, dtype="bfloat16").save_pretrained("large")
    report = notebook.rehearse(
        "import resource\nfrom transformers import LlamaForCausalLM\nbefore = resource.getrusage(0).ru_maxrss\n"
        "model = LlamaForCausalLM.from_pretrained('large', dtype=torch.float16).cuda()\n"
        "print(resource.getrusage(0).ru_maxrss - before)",
        "--on l4",
    )
    assert report.peak_bytes == pytest.approx(2 * 8_030_261_248, rel=0.001)
    assert int(report.printed.split()[-1]) < 2**20


def test_layers_that_do_not_fit_are_offloaded(notebook):
    transformers.LlamaConfig(dtype="float32", num_hidden_layers=24).save_pretrained("large")
    report = notebook.rehearse(
        LOAD.format("large") + "with torch.no_grad():\n    model(torch.ones(1, 8, dtype=torch.long).cuda())\n"
        "print(sorted(set(map(str, model.hf_device_map.values())))[0])"
    )
    assert report.fits
    assert report.peak_bytes > 12 * 2**30
    assert report.printed.endswith("0\n")
    assert "parts on the host" in repr(report)


@pytest.mark.parametrize("has_weights", [True, False])
def test_an_adapter_loads(notebook, hub, has_weights):
    save(llama(), "base", "config")
    name = f"lora/{has_weights}"
    adapted = peft.get_peft_model(llama(), peft.LoraConfig(r=16, target_modules=["q_proj"]))
    adapted.save_pretrained(hub.root / name)
    if not has_weights:
        (hub.root / name / "adapter_model.safetensors").unlink()
    base = notebook.rehearse(LOAD.format("base"))
    report = notebook.rehearse(
        LOAD.format("base") + f"model = peft.PeftModel.from_pretrained(model, {name!r})"
    )
    assert report.end_bytes - base.end_bytes == 4 * adapted.num_parameters(only_trainable=True)
    assert "missing" not in report.printed


@pytest.mark.parametrize("earlier", ["", "%%memory --on t4\n"])
def test_a_model_of_an_earlier_cell_is_made_again(notebook, earlier):
    save(llama(), "base", "one")
    notebook.run(earlier + LOAD.format("base").replace(", device_map='auto'", ""))
    report = notebook.rehearse("model.cuda()")
    assert report.copied == ()
    assert report.peak_bytes == pytest.approx(2 * llama().num_parameters(), rel=0.01)


def test_a_model_that_failed_for_want_of_weights_is_made(notebook):
    save(llama(), "base", "config")
    assert isinstance(notebook.attempt(LOAD.format("base")).error_in_exec, OSError)
    assert notebook.rehearse("print(model.device)").printed.endswith("cuda:0\n")


@pytest.mark.parametrize("has_weights", [True, False])
def test_a_pipeline_of_diffusers_loads(notebook, hub, has_weights):
    diffusers = pytest.importorskip("diffusers")
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = diffusers.UNet2DModel(8, block_out_channels=[128], **blocks)
    name = "images/small" if has_weights else "local"
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(
        hub.root / name if has_weights else name
    )
    if not has_weights:
        Path(name, "unet/diffusion_pytorch_model.safetensors").unlink()
    report = notebook.rehearse(
        "import diffusers\n"
        f"pipe = diffusers.DiffusionPipeline.from_pretrained({name!r}, dtype=torch.float16).to('cuda')"
    )
    assert report.peak_bytes == pytest.approx(2 * unet.num_parameters(), rel=0.02)
    assert report.skipped == ()


def test_a_sentence_transformer_loads(notebook, hub):
    sentences = pytest.importorskip("sentence_transformers")
    config = transformers.BertConfig(**CONFIG)
    transformers.BertModel(config).save_pretrained("bert")
    transformers.BertTokenizer({"[PAD]": 0, "[UNK]": 1, "[CLS]": 2, "[SEP]": 3}).save_pretrained("bert")
    model = sentences.SentenceTransformer("bert")
    model.save(str(hub.root / "sentences/small"), create_model_card=False)
    report = notebook.rehearse(
        "from sentence_transformers import SentenceTransformer\n"
        "print(SentenceTransformer('sentences/small').encode(['a b'] * 5).shape)"
    )
    assert report.printed.endswith("(5, 128)\n")
    assert report.bytes_by_role["parameter"] == pytest.approx(
        4 * sum(map(torch.numel, model.parameters())), rel=0.02
    )


def test_offline_nothing_is_fetched(notebook, hub, monkeypatch):
    save(llama(), hub.root / "llama/offline", "one")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "line 2 needs it" in notebook.error("%%memory --on t4\n" + LOAD.format("llama/offline"))
    assert hub.asked == []


@pytest.mark.parametrize(
    "code",
    [
        "import urllib.request; urllib.request.urlopen(ENDPOINT + '/data/table/resolve/main/config.json')",
        "import huggingface_hub; huggingface_hub.hf_hub_download('data/table', 'rows.csv')",
        "import huggingface_hub; huggingface_hub.hf_hub_download('data/table', 'rows.json', repo_type='dataset')",
        "import huggingface_hub; huggingface_hub.create_repo('data/table', token='none')",
    ],
)
def test_all_else_is_refused(notebook, hub, code):
    notebook.run(f"ENDPOINT = {os.environ['HF_ENDPOINT']!r}")
    assert "line 2 needs it" in notebook.error(f"%%memory --on t4\n{code}")
    assert hub.asked == []
