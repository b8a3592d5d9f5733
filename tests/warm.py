"""`nofluke` and `dvc` commands that start with their libraries loaded, which saves a second or more each time.

A server imports the libraries, and forks for each command. The stand-in on the PATH sends it the arguments, the
folder, the environment and its own streams, so the real code runs in a process of its own, as it would from a shell.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
import warnings
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

_MAINS = {"nofluke": "nofluke.cli", "dvc": "dvc.cli"}
_LIBRARIES = """
nofluke.cli nofluke.cli.compare nofluke.cli.predict nofluke.project.check nofluke.project.execution
nofluke.project.stages.evaluate nofluke.project.stages.report nofluke.project.stages.track nofluke.models.mlp
mlflow.store.tracking.sqlalchemy_store dvc.cli.parser dvc.repo.reproduce dvc.repo.experiments
scmrepo.git.backend.dulwich sklearn.linear_model skops.io matplotlib.backends.backend_svg
matplotlib.backends.backend_agg nofluke.project.run sqlalchemy.dialects.sqlite networkx torch._dynamo
"""
_STAND_IN = """\
#!{python} -IS
import json, os, socket, sys
name = os.path.basename(sys.argv[0])
if os.environ.get("PYTHONPATH") != {python_path!r}:  # which may hold another nofluke, or another version of a library
    os.execv(os.path.join({real!r}, name), [name, *sys.argv[1:]])
with socket.socket(socket.AF_UNIX) as server:
    server.connect({address!r})
    socket.send_fds(server, [b" "], [0, 1, 2])
    server.sendall(json.dumps([[name, *sys.argv[1:]], os.getcwd(), dict(os.environ)]).encode() + b"\\n")
    sys.exit(ord(server.recv(1) or b"\\xfe"))
"""


@contextmanager
def commands_in(folder):
    address, real = str(folder / "socket"), str(Path(sys.executable).parent)
    text = _STAND_IN.format(python=sys.executable, real=real, address=address, python_path=os.environ.get("PYTHONPATH"))
    for name in _MAINS:
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        command = [sys.executable, "-P", __file__, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()], stdin=subprocess.PIPE):
            yield  # it ends when its input is closed


def _serve(listener):
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    import_module("nofluke.environment").collect_garbage_rarely()
    for name in _LIBRARIES.split():
        import_module(name)
    import_module("gc").freeze()
    warnings.filterwarnings("ignore", "This process .* is multi-threaded", module="__main__")  # that thread only waits
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as client:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                client.send(bytes([_run(client)]))
                os._exit(0)


def _run(client):
    streams = socket.recv_fds(client, 1, 3)[1]
    sys.argv, folder, environment = json.loads(client.makefile().readline())
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    if not (child := os.fork()):  # so that its exit code is seen even if it replaces itself with another program
        try:
            sys.exit(import_module(_MAINS[sys.argv[0]]).main())
        except SystemExit as stop:
            code = stop.code or 0
        except BaseException:
            traceback.print_exc()
            code = 1
        sys.stdout.flush()
        os._exit(code)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) % 256


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
