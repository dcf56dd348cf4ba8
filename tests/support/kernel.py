"""A real ipykernel, driven through Jupyter's protocol."""

import re
import tempfile
from ast import literal_eval
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from jupyter_client.manager import KernelManager
from traitlets.config import Config

TIMEOUT = 300


@contextmanager
def sockets_in_files():
    """Give a kernel's settings. Over TCP, another test may take a port before the kernel has bound it."""
    with tempfile.TemporaryDirectory() as folder:
        yield Config({"KernelManager": {"transport": "ipc", "ip": f"{folder}/kernel"}})


@dataclass
class Reply:
    """All that the kernel has sent for one cell."""

    status: str = ""
    count: int = 0
    # The text of each result and each display.
    results: list = field(default_factory=list)
    displays: list = field(default_factory=list)
    tracebacks: list = field(default_factory=list)
    stdout: str = ""
    stderr: str = ""

    def take(self, message):
        content = message["content"]
        match message["msg_type"]:
            case "execute_result":
                self.results.append(content["data"]["text/plain"])
            case "display_data":
                self.displays.append(content["data"]["text/plain"])
            case "error":
                self.tracebacks.append(re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(content["traceback"])))
            case "stream":
                setattr(self, content["name"], getattr(self, content["name"]) + content["text"])


class Kernel:
    """Within its `with` block, a running kernel that has loaded the extension."""

    def __enter__(self):
        with ExitStack() as cleanup:
            self.manager = KernelManager(config=cleanup.enter_context(sockets_in_files()))
            self.manager.start_kernel()
            cleanup.callback(self.manager.shutdown_kernel, now=True)
            self.client = self.manager.client()
            self.client.start_channels()
            cleanup.callback(self.client.stop_channels)
            self.client.wait_for_ready(timeout=TIMEOUT)
            self.run("%load_ext jupyter_devtools")
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *error):
        self._cleanup.close()

    def attempt(self, cell, interrupt_on=None, **options):
        """Run a cell, and interrupt it once it has printed `interrupt_on`."""
        reply = Reply()

        def take(message):
            reply.take(message)
            if interrupt_on and interrupt_on in message["content"].get("text", ""):
                self.manager.interrupt_kernel()

        content = self.client.execute_interactive(
            cell, output_hook=take, timeout=TIMEOUT, stop_on_error=False, **options
        )["content"]
        reply.status = content["status"]
        reply.count = content.get("execution_count")
        return reply

    def run(self, cell, **options):
        """Run a cell that has to succeed."""
        reply = self.attempt(cell, **options)
        assert reply.status == "ok", "\n".join([*reply.tracebacks, reply.stderr])
        return reply

    def value(self, cell):
        """The value of a cell that ends in a literal."""
        (text,) = self.run(cell).results
        return literal_eval(text)

    def complete(self, text):
        return self.client.complete(text, reply=True, timeout=TIMEOUT)["content"]["matches"]
