"""A real OpenSSH server and an S3 server, on loopback."""

import contextlib
import getpass
import importlib.util
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from file_etl_tests.support.project import IN_A_GROUP, free_port, kill_family, need, wait_for


@contextlib.contextmanager
def running(command, port):
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **IN_A_GROUP)
    try:
        wait_for(lambda: socket.create_connection(("127.0.0.1", port)).close() is None, 60, 0.05)
        yield server
    finally:
        kill_family(server)


@contextlib.contextmanager
def openssh(folder, refusing=""):
    """Yields its URL, the storage options for it, and its process. `refusing` lists SFTP requests that it denies."""
    sshd = shutil.which("sshd", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    need("sshd and paramiko", sshd and importlib.util.find_spec("paramiko"))
    folder.mkdir(exist_ok=True)
    port = free_port()
    for key in "host", "user":
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": folder / "host",
        "AuthorizedKeysFile": folder / "user.pub",
        "PidFile": "none",
        "StrictModes": "no",
        "PasswordAuthentication": "no",
        "Subsystem": f"sftp internal-sftp {'-P ' + refusing if refusing else ''}",
    }
    (folder / "config").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
    with contextlib.suppress(OSError):
        Path("/run/sshd").mkdir(exist_ok=True)  # which sshd needs when root runs it
    options = {
        "key_filename": str(folder / "user"),
        "known_hosts": str(folder / "known_hosts"),
        "look_for_keys": False,
        "allow_agent": False,
    }
    with running([sshd, "-D", "-f", folder / "config"], port) as server:
        yield f"sftp://{getpass.getuser()}@127.0.0.1:{port}", options, server


@contextlib.contextmanager
def s3():
    """Yields the storage options for it."""
    need("moto and s3fs", importlib.util.find_spec("moto") and importlib.util.find_spec("s3fs"))
    port = free_port()
    with running([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port):
        yield {
            "endpoint_url": f"http://127.0.0.1:{port}",
            "key": "test-key",
            "secret": "test-secret",
            "client_kwargs": {"region_name": "us-east-1"},
        }
