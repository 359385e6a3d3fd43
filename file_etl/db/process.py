"""Who this process is, for the ledger and for those who wait for its locks."""

import functools
import os
import socket

import psutil

from file_etl.errors import printable


@functools.cache
def os_user() -> str:
    """Returns the process's user, which no environment variable can change, and who ran sudo, if anyone did."""
    own, person = psutil.Process().username(), os.environ.get("SUDO_USER")
    return printable(f"{own} (sudo by {person})" if person and person != own else own)


def this_command() -> str:
    """Describes this process to others that wait for its locks. PostgreSQL keeps 63 bytes of the text."""
    return f"file-etl, process {os.getpid()} of {os_user()} on {socket.gethostname()}"
