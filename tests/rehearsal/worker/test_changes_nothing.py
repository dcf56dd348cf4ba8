"""After a rehearsal, all is as it was."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

EARLIER = """
import random, numpy as np
model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))
optimizer = torch.optim.Adam(model.parameters())
x = torch.randn(4, 8)
model(x).sum().backward()
optimizer.step()
history, count = [1.0], 0
"""
TRAINING = """
model.cuda().half()
optimizer.param_groups[0]["lr"] = 5
history.append(model(x.cuda().half()).sum())
history[-1].backward()
count += 1
x.zero_()
fresh = random.random(), np.random.rand(), torch.rand(1)
torch.set_default_dtype(torch.float64)
torch.set_default_device("cuda")
torch.set_grad_enabled(False)
"""


def state(names):
    import numpy as np

    model, optimizer = names["model"], names["optimizer"]
    tensors = [*model.state_dict().values(), *(it.grad for it in model.parameters()), names["x"]]
    tensors += [it for each in optimizer.state.values() for it in each.values()]
    return (
        [(it.tolist(), it.dtype, it.device) for it in tensors],
        (optimizer.param_groups[0]["lr"], list(names["history"]), names["count"], "fresh" in names),
        (names["random"].getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        (
            torch.get_default_dtype(),
            torch.get_default_device(),
            torch.is_grad_enabled(),
            torch.cuda.is_available(),
        ),
        (dict(vars(torch.Tensor)), torch.save.__code__, open),
    )


def files(folder):
    return {it: it.is_file() and it.read_bytes() for it in Path(folder).rglob("*")}


def test_variables_random_state_and_torch(notebook, either_way):
    notebook.run(EARLIER)
    before = state(notebook.names)
    assert notebook.rehearse(TRAINING).peak_bytes > 0
    assert state(notebook.names) == before


def test_after_an_error_which_names_its_line(notebook):
    notebook.run(EARLIER)
    before = state(notebook.names)
    error = notebook.attempt(f"%%memory --on t4\n{TRAINING}1 / 0").error_in_exec
    assert isinstance(error, ZeroDivisionError)
    assert "line 13" in notebook.output.stdout
    assert "1 / 0" in notebook.output.stdout
    assert state(notebook.names) == before


def test_an_error_comes_with_the_last_lines_that_were_printed(notebook):
    notebook.attempt("%%memory --on t4\nfor size in range(20):\n    print(f'size {size}.')\n1 / 0")
    assert "size 19." in notebook.output.stdout
    assert "size 9." not in notebook.output.stdout


def test_after_an_interrupt_no_rehearsal_is_left(notebook):
    psutil = pytest.importorskip("psutil")
    notebook.run(EARLIER)
    before = state(notebook.names)
    notebook.rehearse("pass")
    idle = psutil.Process().children(recursive=True)
    started = []

    def interrupt():
        while not started:
            time.sleep(0.05)
            started[:] = [child for child in psutil.Process().children(recursive=True) if child not in idle]
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    # A process that a shell has started in the background ignores the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    error = notebook.attempt(f"%%memory --on t4\n{TRAINING}import time\ntime.sleep(500)").error_in_exec
    assert isinstance(error, KeyboardInterrupt)
    assert state(notebook.names) == before
    _, alive = psutil.wait_procs(started, timeout=2)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.slow
def test_a_killed_kernel_leaves_no_process_and_no_folder(tmp_path):
    psutil = pytest.importorskip("psutil")
    code = """
import time, jupyter_devtools as jdt
jdt.predict_memory(lambda: None, "t4")()
print(flush=True)
jdt.predict_memory(lambda: time.sleep(500), "t4")()
"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE) as kernel:
        kernel.stdout.readline()
        # The warden, the worker and, where that forks, the rehearsal.
        while len(children := psutil.Process(kernel.pid).children(recursive=True)) < 2 + (
            sys.platform == "linux"
        ):
            time.sleep(0.05)
        assert list(tmp_path.iterdir())
        kernel.kill()
    _, alive = psutil.wait_procs(children, timeout=20)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    assert list(tmp_path.iterdir()) == []


def test_a_module_of_the_users_is_imported_under_the_guards(notebook, either_way, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "my_log.py").write_text("log = open('results.csv', 'w', buffering=1)\nlog.write('loss\\n')")
    notebook.run("import my_log, jupyter_devtools as jdt\nmy_log.log.write('0.3\\n')")
    before = files(tmp_path)
    notebook.rehearse("my_log.log.write('0.2')")
    notebook.run("jdt.predict_memory(lambda: my_log.log.write('0.2'), 't4')()\nmy_log.log.close()")
    del sys.modules["my_log"]
    assert files(tmp_path) == before


def test_shared_memory_is_read_and_stays(notebook):
    notebook.run(
        "from multiprocessing.shared_memory import SharedMemory\nshared = SharedMemory(create=True, size=8)\n"
        "shared.buf[0] = 1"
    )
    assert notebook.rehearse("print(shared.buf[0])\nshared.buf[0] = 9\nshared.unlink()").printed == "1\n"
    assert notebook.run("again = SharedMemory(shared.name)\nagain.buf[0]") == 1
    notebook.run("again.close(), shared.close(), shared.unlink()")


@pytest.mark.parametrize("database", ["runs.db", ":memory:"])
@pytest.mark.parametrize("ending", ["", "connection.commit()"])
def test_an_open_database_has_each_row_once(notebook, tmp_path, database, ending):
    notebook.run(
        f"import sqlite3\nconnection = sqlite3.connect({database!r})\ncursor = connection.cursor()\n"
        "cursor.execute('pragma journal_mode=wal')\ncursor.execute('create table if not exists runs (loss)')\n"
        f"cursor.execute('insert into runs values (1)')\n{ending}"
    )
    rows = "print(cursor.execute('select * from runs').fetchall())"
    report = notebook.rehearse(f"cursor.execute('insert into runs values (2)')\nconnection.commit()\n{rows}")
    assert report.printed == "[(1,), (2,)]\n"
    notebook.run(f"{rows}\nconnection.close()")
    assert notebook.output.stdout == "[(1,)]\n"


def test_threads_and_pools_of_earlier_cells_work(notebook, tmp_path):
    notebook.run("""
import multiprocessing, queue, threading
rows = queue.Queue()
def write_rows():
    while row := rows.get():
        with open("metrics.csv", "a") as file:
            file.write(row)
        rows.task_done()
writer = threading.Thread(target=write_rows, daemon=True)
writer.start()
pool = multiprocessing.get_context("spawn").Pool(1)
""")
    report = notebook.rehearse(
        "rows.put('1')\nrows.join()\nprint(open('metrics.csv').read(), pool.map(abs, [-2]))"
    )
    notebook.run("rows.put(None)\npool.terminate()")
    assert (report.printed, files(tmp_path)) == ("1 [2]\n", {})


def test_a_crash_is_one_line(notebook):
    assert "status 3" in notebook.error("%%memory --on t4\nimport os\nos._exit(3)")


def test_no_write_reaches_a_checkpoint(notebook, either_way, tmp_path):
    notebook.run(
        "import json, os, pickle, shutil, sqlite3, subprocess, tarfile, numpy as np\n"
        "from pathlib import Path\nfrom torch import save\nmodel = nn.Linear(400, 400)\n"
        "os.mkdir('old')\nfor name in 'a.pt b.pt c.pt d.npy e.pt f.pt g.pt h.bin i.tar old/j.pt'.split():\n"
        "    torch.save(model.state_dict(), name)"
    )
    before = files(tmp_path)
    report = notebook.rehearse("""
weights = model.cuda().state_dict()
torch.save(weights, "a.pt")
save(weights, Path("b.pt"))
with open("c.pt", "wb") as file:
    torch.save(weights, file)
np.save("d.npy", np.zeros(3))
torch.save(weights, "e.tmp"); os.replace("e.tmp", "e.pt")
shutil.copy("a.pt", "f.pt")
Path("g.pt").unlink()
np.zeros(3).tofile("h.bin")
tarfile.open("i.tar", "w").close()
shutil.rmtree("old")
os.makedirs("old/new")
Path("old/new/config.json").write_text("[1]")
sqlite3.connect("runs.db").execute("create table runs (loss)")
subprocess.run(["touch", "command"], check=True)
!touch shell
assert json.loads(Path("old/new/config.json").read_text()) == [1] and not Path("g.pt").exists()
model.load_state_dict(torch.load("a.pt"))
""")
    assert files(tmp_path) == before
    listed = {it.target: it for it in report.skipped}
    assert {
        *["a.pt", "b.pt", "c.pt", "d.npy", "e.pt", "f.pt", "g.pt", "h.bin", "i.tar", "old", "runs.db"]
    } <= set(listed)
    assert {"touch command", "touch shell"} <= set(listed)
    assert listed["a.pt"].source.text == 'torch.save(weights, "a.pt")'
    assert "writing a.pt" in repr(report)


def test_a_real_checkpoint_loads_onto_the_gpu(notebook):
    notebook.run("torch.save({'w': torch.zeros(2**20)}, 'real.pt')")
    assert notebook.rehearse("w = torch.load('real.pt', map_location='cuda')['w']").peak_bytes == 4 * 2**20


def test_open_files_and_shared_memory(notebook, tmp_path):
    notebook.run(
        "import numpy as np\nlog = open('log.txt', 'w')\nlog.write('pending')\n"
        "mapped = np.memmap('data.bin', 'int8', 'w+', shape=8)\nshared = torch.zeros(3).share_memory_()\n"
        "open('in.txt', 'w').write('abc')\nreader = open('in.txt', 'rb', buffering=0)\nreader.read(1)"
    )
    report = notebook.rehearse(
        "print('x', file=log, flush=True)\nmapped[:] = 1\nmapped.flush()\nshared += 1\nassert reader.read() == b'bc'"
    )
    assert notebook.run("log.close()\nopen('log.txt').read(), reader.read(), shared.sum().item()") == (
        "pending",
        b"bc",
        0,
    )
    assert (tmp_path / "data.bin").read_bytes() == bytes(8)
    assert [it.target for it in report.skipped] == [str(tmp_path / "log.txt")]


def test_no_connection_is_made(notebook):
    with socket.create_server(("127.0.0.1", 0)) as server:
        cell = f"%%memory --on t4\nimport socket\nsocket.socket().connect({server.getsockname()})"
        assert "does not use the network" in notebook.error(cell)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    "round_trip",
    [
        "torch.save(model, 'a.pt')\nsecond = torch.load('a.pt', weights_only=False)",
        "file = io.BytesIO()\ntorch.save([model], file)\nassert file.tell() < 2**20\nfile.seek(0)\n"
        "[second] = torch.load(file, weights_only=False)",
        "saved = pickle.dumps(model)\nassert len(saved) < 2**20\nsecond = pickle.loads(saved)",
    ],
    ids=["path", "buffer", "pickle"],
)
def test_a_saved_model_takes_no_host_memory_and_comes_back_as_a_second_one(notebook, round_trip):
    report = notebook.rehearse(
        f"import io, pickle\nmodel = nn.Linear(2**14, 2**14, bias=False).cuda()\n{round_trip}\n"
        "assert second.weight.is_cuda and second.weight.requires_grad"
    )
    assert report.end_bytes == 2 * 2**30
