"""`/metrics` of `up`: what `file-etl status --metrics` prints."""

import asyncio
import math
import subprocess
import sys
import time

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.responses import PlainTextResponse, Response

_FRESH_SECONDS = 10  # so that no caller, who needs no token, can keep the database and vendors' servers busy
_TIMEOUT_SECONDS = 120


class MetricsPage:
    """Runs the command in a process of its own, so that no slow folder can hold the UI up."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._text: bytes | None = None
        self._made_at = -math.inf

    async def response(self) -> Response:
        async with self._lock:
            if time.monotonic() - self._made_at > _FRESH_SECONDS:
                self._text, self._made_at = await asyncio.to_thread(_printed), time.monotonic()
        if self._text is None:
            return PlainTextResponse("To see why there are no metrics, run: file-etl status --metrics", 503)
        return Response(self._text, media_type=CONTENT_TYPE_LATEST)


def _printed() -> bytes | None:
    command = [sys.executable, "-m", "file_etl", "status", "--metrics"]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS, check=True
        )
    except subprocess.SubprocessError:
        return None
    return done.stdout.replace(b"\r\n", b"\n")
