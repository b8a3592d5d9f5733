"""In a real Jupyter kernel."""

import time

import nbformat
import psutil
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient
from projects import ROOT, wait_for

ENDLESS = """
import time, nofluke

def waits(train, test_inputs, seed):
    open("started", "w").close()
    time.sleep(1000)

nofluke.compare({"waits": waits}, "teacher", workers=2)
"""


def test_the_example_notebook_runs_and_shows_its_progress_and_its_report(tmp_path):
    notebook = nbformat.read(ROOT / "examples/parity.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": str(tmp_path)}}).execute()
    *progress, report = notebook.cells[3].outputs
    printed = "".join(each["text"] for each in progress)
    assert ("%" in printed, printed.count("core-seconds, compiled")) == (True, 2)
    assert 'alt="curve_accuracy"' in report["data"]["text/html"]
    assert "64 replicates" in report["data"]["text/plain"]
    assert notebook.cells[-1].outputs[0]["data"]["text/plain"].startswith("Recurrent(")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_interrupt_stops_the_workers_and_leaves_the_kernel_usable(tmp_path):
    manager, client = start_new_kernel(cwd=str(tmp_path))
    try:
        client.execute(ENDLESS)
        wait_for((tmp_path / "started").exists)
        manager.interrupt_kernel()
        assert client.get_shell_msg(timeout=20)["content"]["ename"] == "KeyboardInterrupt"
        kernel = psutil.Process(manager.provisioner.pid)
        assert [each for each in kernel.children() if "ipykernel" in " ".join(each.cmdline())] == []
        time.sleep(0.2)  # the kernel drops what is sent straight after an error
        assert (
            client.execute_interactive("nofluke.compare({'a': 'linear'}, 'teacher', replicates=2)")["content"]["status"]
            == "ok"
        )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
