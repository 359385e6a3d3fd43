"""Sends notices through Apprise, and remembers which have been sent.

That is kept in files, as the trouble may be the database's. After a notice that could not be sent, the next try waits:
a minute at first, and up to an hour.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import filelock

from file_etl.config import state_folder
from file_etl.config.keys import Config
from file_etl.config.layout import Record
from file_etl.ledger.delivery import digest

FIRST_WAIT_SECONDS = 60
_LONGEST_WAIT_SECONDS = 3600
_ANSWER_SECONDS = 20
Tone = Literal["failure", "warning", "success"]


class NoticeState(Record):
    """The state of the notices of one feed, one export, or the project."""

    failing_since: dict[str, float] = {}  # by the check's name
    told: dict[str, list[str]] = {}  # for each check, a digest of each problem that has been told
    unsent: str | None = None  # the title of the notice that could not be sent
    unsent_to: str = ""  # a digest of the URLs. Other ones are tried at once
    tries: int = 0
    next_try: float = 0


class _Trouble(Record):
    """A trouble that one URL has been told of."""

    told_by: str  # the subject that its notice named
    subjects: list[str] = []  # that still have it


class _Shared(Record):
    """The troubles that have been told, so that one that several feeds have is told once, and so is its end."""

    troubles: dict[str, _Trouble] = {}  # by a digest of the URL, the kind, and a digest of the cause


def _path(config: Config, name: str) -> Path:
    return config.state_folder / "notices" / f"{name}.json"


def recall(config: Config, subject: str) -> NoticeState:
    return state_folder.recall(_path(config, subject), NoticeState)


class NoticeSender:
    """Sends one subject's notices. Call `save` afterwards."""

    def __init__(self, config: Config, subject: str, urls: Sequence[str]) -> None:
        self.config = config
        self.subject = subject
        self.urls = urls
        self.state = self._saved = recall(config, subject)
        self.has_unsent = False

    def save(self) -> None:
        if self.state != self._saved:
            with contextlib.suppress(OSError):
                state_folder.keep(self.config.path, _path(self.config, self.subject), self.state)

    def forget_unsent(self) -> None:
        """Call it when all that is due has been tried. A notice that failed earlier is then sent, or needless."""
        if not self.has_unsent:
            self.state = self.state.changed(unsent=None, tries=0, next_try=0)

    def send(self, title: str, body: str, tone: Tone = "failure", urls: Sequence[str] | None = None) -> bool:
        """Sends a notice, unless the wait after a failed try is not over. Returns whether it was sent."""
        state, addressees = self.state, digest(" ".join(self.urls))[:8]
        if state.unsent_to == addressees and time.time() < state.next_try:
            self.has_unsent = True
            return False
        if _deliver(urls or self.urls, f"file_etl: {title}", body, tone):
            self.state = state.changed(unsent=None, tries=0, next_try=0)
            return True
        wait = min(FIRST_WAIT_SECONDS * 2 ** min(state.tries, 10), _LONGEST_WAIT_SECONDS)
        self.state = state.changed(
            unsent=title, unsent_to=addressees, tries=state.tries + 1, next_try=time.time() + wait
        )
        self.has_unsent = True
        return False

    def tell_of_trouble(self, kind: str, cause: str, title: str, body: str) -> bool:
        """Sends a notice to each URL that has not had this kind of trouble with this cause from another subject."""
        with self._shared() as shared:
            keys = {url: f"{digest(url)[:12]} {kind} {digest(cause)[:12]}" for url in self.urls}
            others = {key for key, trouble in shared.items() if set(trouble.subjects) - {self.subject}}
            untold = [url for url, key in keys.items() if key not in others]
            if untold and not self.send(title, body, "failure", untold):
                return False
            for key in keys.values():
                trouble = shared[key] if key in others else _Trouble(told_by=self.subject)
                shared[key] = trouble.changed(subjects=sorted({*trouble.subjects, self.subject}))
        return True

    def tell_of_end(self, kind: str, title_for: Callable[[str], str], body: str) -> bool:
        """Sends an all-clear to each URL for which this is the last subject to have had the trouble.

        Its title names the subject that the trouble's notice named.
        """
        with self._shared() as shared:
            own = {key: one for key, one in shared.items() if key.split()[1] == kind and self.subject in one.subjects}
            by_url = {key.split()[0]: trouble for key, trouble in own.items()}
            ended: dict[str, list[str]] = {}
            for url in self.urls:
                trouble = by_url.get(digest(url)[:12], _Trouble(told_by=self.subject))
                if len(trouble.subjects) < 2:
                    ended.setdefault(trouble.told_by, []).append(url)
            if not all(self.send(title_for(subject), body, "success", urls) for subject, urls in ended.items()):
                return False
            for key, trouble in own.items():
                shared[key] = trouble.changed(subjects=[one for one in trouble.subjects if one != self.subject])
        return True

    @contextlib.contextmanager
    def _shared(self) -> Iterator[dict[str, _Trouble]]:
        """Yields the shared troubles to be changed, under a lock. A project whose folder is read-only shares none."""
        config, path = self.config, _path(self.config, "(shared)")
        live = {*config.feeds, *(f"export {name}" for name in config.exports), self.subject}
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                stack.enter_context(filelock.FileLock(state_folder.make(config.path) / "notices.lock"))
            shared = {
                key: trouble.changed(subjects=[subject for subject in trouble.subjects if subject in live])
                for key, trouble in state_folder.recall(path, _Shared).troubles.items()
            }
            yield shared
            with contextlib.suppress(OSError):
                ongoing = {key: trouble for key, trouble in shared.items() if trouble.subjects}
                state_folder.keep(config.path, path, _Shared(troubles=ongoing))


def unusable(urls: Sequence[str]) -> list[int]:
    """Returns the positions, counted from 1, of the URLs that name no service. Nothing is sent."""
    return [place for place, url in enumerate(urls, 1) if not _apprise().Apprise(url)]


def _apprise() -> Any:
    import apprise  # here, as it takes half a second to import, and most passes send nothing

    logging.getLogger("apprise").disabled = True  # it would log the URLs, which hold tokens
    return apprise


def _deliver(urls: Sequence[str], title: str, body: str, tone: Tone) -> bool:
    """Sends a notice to every URL, and returns whether at least one service accepted it."""
    apprise, results = _apprise(), []
    for service in apprise.Apprise(list(urls)):
        # A service that answers after the time-out has still taken the notice, and would be sent it again.
        service.socket_read_timeout = max(service.socket_read_timeout, _ANSWER_SECONDS)
        with contextlib.suppress(Exception):
            # Plain text, so that a file's name is never read as markup.
            sending = apprise.Apprise(service)
            results.append(sending.notify(body, title, apprise.NotifyType(tone), apprise.NotifyFormat.TEXT))
    return any(results)
