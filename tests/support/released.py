"""The first release, built from the repository's history. It needs a clone that is not shallow."""

import io
import socket
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path

from tests.test_install import ROOT, run

COMMIT = "b4047bf"


def unpack(folder):
    """Puts the release's tree in a folder."""
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"run `git fetch --unshallow`: {archive.stderr.decode()}"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(folder)
    return folder


def install(target, *projects):
    """Installs projects, without their dependencies, in a folder for PYTHONPATH."""
    pip = (sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target)
    run(*pip, *projects, cwd=target.parent)
    return target


def install_release(folder):
    """Returns a folder that, as PYTHONPATH, hides today's code and entry points."""
    target = install(folder / "site", unpack(folder / "tree"))
    question = (
        "import importlib.metadata as m, portwright;"
        "print(portwright.__file__);"
        "print(*{e.dist.locate_file('') for e in m.entry_points(group='portwright.functions')},"
        " *(e for e in m.entry_points(group='portwright.features') if e.dist.name == 'portwright'))"
    )
    code, entry_points = run(
        sys.executable, "-c", question, cwd=folder, PYTHONPATH=str(target)
    ).splitlines()
    assert Path(code).is_relative_to(target)
    assert Path(entry_points) == target
    return target


@contextmanager
def open_connection(client, server, address, port):
    """A TCP connection between guests, which must still work after the block.

    The server then speaks first. No rule allows that, so only the connection's old entry in
    conntrack can let it through.
    """
    listener = server.listen(port)
    listener.settimeout(60)
    with client.socket(socket.AF_INET, socket.SOCK_STREAM) as near:
        near.settimeout(60)
        near.connect((address, port))
        with listener.accept()[0] as far:
            far.settimeout(60)

            def converse():
                for speaker, hearer in ((far, near), (near, far)):
                    speaker.sendall(b"!")
                    assert hearer.recv(1) == b"!"

            converse()
            yield
            converse()
