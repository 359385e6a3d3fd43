"""OpenPGP decryption through GnuPG, with a keyring of its own that holds only the feed's key."""

import contextlib
import errno
import hashlib
import itertools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from file_etl.errors import BadFile, Outage, shortened
from file_etl.storage.store import BLOCK, File

_OPTIONS = ("--batch", "--no-tty", "--no-options", "--disable-dirmngr", "--pinentry-mode", "loopback")
_MARKER_PACKET = rb"\A[\xa8\xca]\x03PGP"  # which PGP 5 and later may put first
_SECRET = 16  # among the flags of IMPORT_OK
_LAPSED = ("EXPSIG", "EXPKEYSIG", "REVKEYSIG")
_WHY_SIGNED = "pgp_key holds a signer's public key, so each file must have a good signature by it."


@dataclass(frozen=True)
class Secrets:
    """A feed's password and PGP key, for opening encrypted files."""

    password: str | None = None
    pgp_key: str | None = None
    owner: str = ""  # who is sure to be the only one decrypting under this name
    checks_signature: bool = True


def is_encrypted(file: File) -> bool:
    """Whether a file starts like an OpenPGP message: with ASCII armour, or a packet that holds a session key."""
    file.seek(0)
    start = re.sub(_MARKER_PACKET, b"", file.read(50))
    versions = {0x84: start[2:3], 0x85: start[3:4], 0xC1: start[2:3] if start[1:2] < b"\xc0" else start[3:4]}
    return b"-----BEGIN PGP MESSAGE" in start or (bool(start) and versions.get(start[0]) in (b"\x03", b"\x06"))


def decrypt(file: File, secrets: Secrets) -> Iterator[bytes]:
    """Yields a file's decrypted bytes. Use none before the end, as integrity and signature are checked last."""
    with _gpg(secrets) as (gpg, signers), tempfile.TemporaryFile() as log:
        checking = ["--trust-model", "always"] if signers else ["--skip-verify"]
        # The password is the first line of the input, which keeps it off the command line and off the disk.
        options = ["--passphrase-fd", "0", "--status-fd", "2", *checking, "--decrypt"]
        with subprocess.Popen([*gpg, *options], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log) as process:
            yield from _piped(process, (secrets.password or "").encode() + b"\n", file)
        log.seek(0)
        said = log.read().decode(errors="replace").splitlines()
    status = [line.split()[1:] for line in said if line.startswith("[GNUPG:] ")]
    if any(line[0] == "BADSIG" for line in status):  # at which gpg stops
        raise BadFile(f"its signature does not fit its content. {_WHY_SIGNED}")
    if not _is_whole(status, process.returncode):
        words = "; ".join(
            line.removeprefix("gpg: ") for line in said if line.startswith("gpg: ") and "encrypted with" not in line
        )
        raise BadFile(
            "it could not be decrypted, or failed its integrity check: "
            f"{shortened(words or 'it is not encrypted', 300)}. Check pgp_key and password."
        )
    if signers:
        _check_signature(status, signers)


def refuse_plain(secrets: Secrets) -> None:
    """Refuses an unencrypted file if a signature is required, as such a file would bypass the signature check."""
    with _gpg(secrets) as (_, signers):
        if signers:
            raise BadFile(f"it is neither encrypted nor signed. {_WHY_SIGNED}")


def _is_whole(status: list[list[str]], exit_status: int) -> bool:
    """Whether gpg decrypted the whole file, and found it intact.

    An exit status other than 0 need not be a failure. gpg exits with 2 for a key that it tried in vain, as for a hidden
    recipient, and with 1 or 2 for a signature.
    """
    words = {line[0] for line in status}
    errors = [line for line in status if line[0] == "ERROR" and line[1] != "pkdecrypt_failed"]
    is_excused = exit_status in (1, 2) and bool(words & {"NO_SECKEY", "ERRSIG", "ERROR", *_LAPSED})
    has_fault = errors or words & {"DECRYPTION_FAILED", "BADMDC", "NODATA", "UNEXPECTED", "BADARMOR"}
    return {"DECRYPTION_OKAY", "END_DECRYPTION"} <= words and not has_fault and (not exit_status or is_excused)


def _check_signature(status: list[list[str]], signers: set[str]) -> None:
    """Raises BadFile unless gpg's status lines show a good signature by one of `signers`.

    VALIDSIG ends with the primary key, and follows the line that says whether that key is still good.
    """
    verdicts = [line for line in status if line[0] in ("GOODSIG", "VALIDSIG", "ERRSIG", *_LAPSED)]
    for verdict, details in itertools.pairwise(verdicts):
        if (verdict[0], details[0]) == ("GOODSIG", "VALIDSIG") and details[-1] in signers:
            return
    words = {line[0] for line in verdicts}
    if words & set(_LAPSED):
        problem = "its signature, or the key that made it, has expired or was revoked."
    else:
        problem = "it is signed by another key." if words else "it is not signed."
    raise BadFile(f"{problem} {_WHY_SIGNED}")


@contextlib.contextmanager
def _gpg(secrets: Secrets) -> Iterator[tuple[list[str], set[str]]]:
    """Imports the feed's keys into a temporary keyring, and yields the gpg command and the signers' fingerprints.

    The signers are the keys that have no secret part.
    """
    with with_keys("pgp_key", secrets.pgp_key or "", secrets.owner) as (gpg, imported):
        own = {fingerprint for flags, fingerprint in imported if int(flags) & _SECRET}
        if not own:
            raise Outage(f"pgp_key: {secrets.pgp_key} cannot be read, or holds no secret key.")
        others = {fingerprint for _, fingerprint in imported} - own
        yield gpg, others if secrets.checks_signature else set()


@contextlib.contextmanager
def with_keys(config_key: str, key_file: str, owner: str) -> Iterator[tuple[list[str], list[tuple[str, str]]]]:
    """Imports a file into a temporary keyring. Yields the gpg command, and each key's flags and fingerprint."""
    if not (program := shutil.which("gpg")):
        raise Outage(f"{config_key} needs GnuPG, and there is no gpg on the PATH.")
    with _keyring(owner) as home:
        gpg = [program, "--homedir", home, *_OPTIONS]
        importing = [*gpg, "--status-fd", "1", "--import", key_file]
        done = subprocess.run(importing, capture_output=True, stdin=subprocess.DEVNULL)
        yield gpg, re.findall(r"IMPORT_OK (\d+) (\w+)", done.stdout.decode(errors="replace"))


def _piped(process: subprocess.Popen[bytes], first: bytes, file: File) -> Iterator[bytes]:
    """Writes `first` and then the file to a process's input, and yields the process's output."""

    def send() -> None:
        assert process.stdin
        try:
            with process.stdin:
                file.seek(0)
                process.stdin.write(first)
                shutil.copyfileobj(file, process.stdin, BLOCK)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # as on Windows. gpg gave up, and its status says why
                raise

    assert process.stdout
    with ThreadPoolExecutor(1) as sender, process.stdout:
        sending = sender.submit(send)
        while chunk := process.stdout.read(BLOCK):
            yield chunk
    sending.result()


@contextlib.contextmanager
def _keyring(owner: str) -> Iterator[str]:
    """Yields a temporary folder for a keyring.

    An owner always gets the same folder name, so that the next load deletes a folder that a killed load left.
    """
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
