"""Who this process is, for the ledger and for those who wait for its locks."""

import functools
import os
import socket

import psutil

from file_etl.errors import printable


@functools.cache
def os_user() -> str:
    """The process's own, as no variable of the environment can change that; and who became it by sudo."""
    own, person = psutil.Process().username(), os.environ.get("SUDO_USER")
    return printable(f"{own} (sudo by {person})" if person and person != own else own)


def this_command() -> str:
    """For those who wait for its locks. PostgreSQL keeps 63 bytes of it."""
    return f"file-etl, process {os.getpid()} of {os_user()} on {socket.gethostname()}"
