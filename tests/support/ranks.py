"""Real jobs on two CPU processes, which talk through gloo on loopback, and peaks that others published."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "rehearsal/data/several_cards"
PEAKS = {row["cell"]: row for row in map(json.loads, (FOLDER / "peaks.jsonl").read_text().splitlines())}
# A thread of gloo's sometimes aborts the process while Python shuts down.
QUICK_EXIT = "\nimport os, sys\nsys.stdout.flush()\nos._exit(0)"


def source_of(cell):
    return (FOLDER / f"{cell}.py.txt").read_text()


def really_run(code, world_size=2):
    """Start the processes as torchrun would. Return the last line that rank 0 has printed, as JSON."""
    from torch.distributed import TCPStore

    # As torchrun's agent does, this process holds the store. So no other can take its port meanwhile.
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = TCPStore(
        "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "WORLD_SIZE": str(world_size),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    processes = []
    for rank in map(str, range(world_size)):
        environment = os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank}
        processes.append(
            subprocess.Popen(
                [sys.executable, "-c", code + QUICK_EXIT], env=environment, stdout=subprocess.PIPE
            )
        )
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * world_size
    return json.loads(outputs[0].splitlines()[-1])
