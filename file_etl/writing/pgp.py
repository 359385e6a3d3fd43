"""OpenPGP encryption through GnuPG, with a keyring of its own that holds only the recipients' keys."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from file_etl.errors import Outage, shortened
from file_etl.reading.pgp import with_keys
from file_etl.storage.store import BLOCK, File


@contextlib.contextmanager
def encrypting(target: File, key_file: str, owner: str) -> Iterator[File]:
    """Yields a file whose bytes reach `target` encrypted to every key in `key_file`. No plain text goes to a disk."""
    with with_keys("encrypt_to", key_file, owner) as (gpg, imported), tempfile.TemporaryFile() as log:
        if not imported:
            raise Outage(f"encrypt_to: {key_file} cannot be read, or holds no OpenPGP key.")
        recipients = [word for _, fingerprint in imported for word in ("--recipient", fingerprint)]
        command = [*gpg, "--trust-model", "always", *recipients, "--encrypt"]
        with (
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log) as process,
            ThreadPoolExecutor(1) as receiver,
        ):
            assert process.stdin and process.stdout
            receiving = receiver.submit(_receive, process.stdout, target)
            with contextlib.suppress(BrokenPipeError), process.stdin:  # gpg gave up, and says why
                yield process.stdin
            receiving.result()
        log.seek(0)
        if process.returncode:
            said = "; ".join(re.findall(r"(?m)^gpg: (.*\S)", log.read().decode(errors="replace")))
            raise Outage(f"encrypt_to: gpg could not encrypt to {os.path.basename(key_file)}: {shortened(said, 300)}")


def _receive(encrypted: File, target: File) -> None:
    with encrypted:
        shutil.copyfileobj(encrypted, target, BLOCK)
