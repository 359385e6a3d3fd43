"""OpenPGP decryption through GnuPG, with a keyring of its own that holds only the feed's key."""

import contextlib
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from file_etl.errors import BadFile, Outage, shortened
from file_etl.storage.store import BLOCK, File


def is_encrypted(file: File) -> bool:
    """Armour, or a first packet that holds a session key."""
    file.seek(0)
    start = file.read(40)
    versions = {0x84: start[2:3], 0x85: start[3:4], 0xC1: start[2:3] if start[1:2] < b"\xc0" else start[3:4]}
    return b"-----BEGIN PGP MESSAGE" in start or (bool(start) and versions.get(start[0]) in (b"\x03", b"\x06"))


def decrypt(file: File, key: str, password: str | None, owner: str) -> Iterator[bytes]:
    """The integrity check comes last, so nothing yielded may be used before the end."""
    program = shutil.which("gpg")
    if not program:
        raise Outage("pgp_key needs GnuPG, and there is no gpg on the PATH.")
    with _keyring(owner) as home, tempfile.TemporaryFile() as log:
        gpg = [
            program,
            "--homedir",
            home,
            "--batch",
            "--no-tty",
            "--no-options",
            "--disable-dirmngr",
            "--pinentry-mode",
            "loopback",
        ]
        imported = subprocess.run(
            [*gpg, "--status-fd", "1", "--import", key], capture_output=True, stdin=subprocess.DEVNULL
        )
        if not any(
            line.startswith(b"[GNUPG:] IMPORT_OK") and int(line.split()[2]) & 16
            for line in imported.stdout.splitlines()
        ):
            raise Outage(f"pgp_key: {key} cannot be read, or holds no secret key.")
        # The password is the first line of the input, which keeps it off the command line and off the disk.
        options = ["--passphrase-fd", "0", "--status-fd", "2", "--skip-verify", "--decrypt"]
        with subprocess.Popen([*gpg, *options], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log) as process:
            yield from _piped(process, (password or "").encode() + b"\n", file)
        log.seek(0)
        said = log.read().decode(errors="replace").splitlines()
    status = {line.split()[1] for line in said if line.startswith("[GNUPG:] ")}
    if process.returncode or "DECRYPTION_OKAY" not in status:
        words = "; ".join(
            line.removeprefix("gpg: ") for line in said if line.startswith("gpg: ") and "encrypted with" not in line
        )
        raise BadFile(
            "it could not be decrypted, or failed its integrity check: "
            f"{shortened(words or 'it is not encrypted', 300)}. Check pgp_key and password."
        )


def _piped(process: subprocess.Popen[bytes], first: bytes, file: File) -> Iterator[bytes]:
    def send() -> None:
        assert process.stdin
        with contextlib.suppress(BrokenPipeError), process.stdin:  # gpg gave up, and its status says why
            file.seek(0)
            process.stdin.write(first)
            shutil.copyfileobj(file, process.stdin, BLOCK)

    assert process.stdout
    with ThreadPoolExecutor(1) as sender, process.stdout:
        sending = sender.submit(send)
        while chunk := process.stdout.read(BLOCK):
            yield chunk
    sending.result()


@contextlib.contextmanager
def _keyring(owner: str) -> Iterator[str]:
    """Its name is the same each time, so that the next load clears away one that a kill left."""
    home = os.path.join(tempfile.gettempdir(), f"file_etl_gpg_{hashlib.sha256(owner.encode()).hexdigest()[:16]}")

    def clear() -> None:
        if os.path.isdir(home) and (gpgconf := shutil.which("gpgconf")):
            subprocess.run([gpgconf, "--homedir", home, "--kill", "gpg-agent"], capture_output=True)
        shutil.rmtree(home, ignore_errors=True)

    clear()
    os.mkdir(home, 0o700)  # fails if another user holds the name
    try:
        yield home
    finally:
        clear()
