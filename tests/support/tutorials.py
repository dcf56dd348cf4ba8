"""Run the tutorials. As a program, it saves their new outputs: all of them, or those named."""

import json
import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

from jupyter_devtools.hardware.names import find_tpu
from jupyter_devtools.xla.compiler import gpu_library, tpu_library
from tests.support.kernel import sockets_in_files

TUTORIALS = sorted((Path(__file__).parents[2] / "notebooks").glob("[0-9]*.ipynb"))


def code_of(path):
    cells = json.loads(path.read_text())["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


def compiler_marks(code):
    """Name the markers of the compilers that code cannot run without."""
    devices = re.findall(
        r"""(?:%program .*--on|inspect_program\(.*on=) *['"]?(\w[\w-]*)['":\s]""", code + "\n"
    )
    return sorted({"tpu_compiler" if find_tpu(device) else "gpu_compiler" for device in devices})


def lacks_libraries(path):
    return "from trl" in code_of(path) and find_spec("trl") is None


def execute(path, **variables):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    # A reader's kernel has none of the tests' forced devices.
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    with sockets_in_files() as config:
        client = nbclient.NotebookClient(
            notebook,
            config=config,
            timeout=600,
            record_timing=False,
            store_widget_state=False,
            coalesce_streams=True,
            resources={"metadata": {"path": path.parent}},
        )
        client.execute(env=environment | variables)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            # A progress line leaves an empty output, and only if the machine was slow enough to show it.
            cell.outputs = [output for output in cell.outputs if output.get("data") != {}]
            for output in cell.outputs:
                # Without its kernel, a widget shows "model not found" in place of its text.
                output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
                # It holds a random id, which would change in every diff.
                output.get("data", {}).pop("application/vnd.jupyter-devtools.panel+json", None)
    return notebook


def renew(path, has_compiler):
    """Save a tutorial's new outputs. Those that came from a compiler which is missing stay."""
    import nbformat

    if "{card}" in code_of(path) and not gpu_library.find():
        print(f"{path.name}: left as it is, since its outputs come from the GPU compiler")
        return
    if lacks_libraries(path):
        print(f"{path.name}: left as it is. Renew it in the environment that .ci/models makes")
        return
    notebook = execute(path)
    for new, saved in zip(notebook.cells, nbformat.read(path, as_version=4).cells, strict=True):
        if not has_compiler and new.cell_type == "code" and re.search(r"%pallas .*--on", new.source):
            print(
                f"{path.name}: cell {new.execution_count} keeps its output, which came from the TPU compiler"
            )
            new.outputs = saved.outputs
            for output in new.outputs:
                if "execution_count" in output:
                    output.execution_count = new.execution_count
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in list(map(Path, sys.argv[1:])) or TUTORIALS:
        renew(path, has_compiler=tpu_library.find() is not None)
