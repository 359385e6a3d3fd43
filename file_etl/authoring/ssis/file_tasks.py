"""Converts File System Tasks to `take`, `archive` and `stage`."""

import ntpath
from dataclasses import dataclass

from file_etl.authoring.ssis.feeds import Feed
from file_etl.authoring.ssis.files import Files, is_of_windows
from file_etl.authoring.ssis.order import Order
from file_etl.authoring.ssis.package import Element, data_of, is_true
from file_etl.authoring.ssis.report import Report, Unsupported
from file_etl.authoring.ssis.scope import Scope

_OF_A_FILE = ("CopyFile", "MoveFile", "RenameFile", "DeleteFile")
_FOLDER_CONNECTIONS = ("2", "3")


@dataclass
class FileTask:
    task: Element
    scope: Scope
    order: Order
    report: Report
    folder: str | None  # that stands for the source folder

    def carry(self, feeds: list[Feed]) -> None:
        """Adds the task to the feed whose files it works on, or reports why the task is needless."""
        operation = data_of(self.task).get("TaskOperationType", "CopyFile")
        if operation == "CreateDirectory":
            self.report.needless(self.task, "the folders of archive and stage are made as they are needed.")
        elif operation not in _OF_A_FILE:
            raise Unsupported(f"{operation} has no counterpart. The sweep deletes old files.")
        elif self.order.is_for_failure(self.task):
            self.report.needless(self.task, "a file that fails is safe in the archive, and `status` shows it.")
        else:
            self._add(operation, self._feed(operation, feeds))

    def _feed(self, operation: str, feeds: list[Feed]) -> Feed:
        """Returns the feed of the task's source file. Adds one with no table if the package loads nothing."""
        path = self._path("Source", any_day=True)
        for feed in feeds:
            if feed.files.is_at(path):
                if operation != "CopyFile" and not all(self.order.is_before(own, self.task) for own in feed.tasks):
                    raise Unsupported("it takes the file away, and not plainly after its load.")
                return feed
        if any(feed.flows for feed in feeds) or operation == "DeleteFile":
            raise Unsupported("it works on another file than the one that is loaded.")
        feeds.append(Feed(Files.at(path, self.scope, self.task), [self.task]))
        return feeds[-1]

    def _add(self, operation: str, feed: Feed) -> None:
        feed.takes_away |= operation != "CopyFile"
        if operation == "DeleteFile":
            self.report.carried(self.task, "the file is moved to the archive. Set archive_days to have it deleted.")
            return
        is_put_away = operation != "CopyFile" and (feed.flows or "stage" in feed.copies)
        key, path = "archive" if is_put_away else "stage", self._path("Destination")
        if operation != "RenameFile" and not ntpath.splitext(path)[1]:
            path = ntpath.join(path, feed.files.name)
        if key in feed.copies:
            raise Unsupported(f"it makes one more copy, and a feed has only one {key}.")
        feed.copies[key] = feed.files.template(path, self.folder)
        if key == "stage" and is_true(data_of(self.task).get("TaskOverwriteDestFile")):
            feed.copies["overwrite"] = True
        self.report.carried(self.task, f"as {key}.")
        if self.folder and is_of_windows(feed.copies[key]) and not is_of_windows(self.folder):
            raise Unsupported(
                f"its {key} lies neither in nor beside the source folder. Give it a path of this machine."
            )

    def _path(self, end: str, any_day: bool = False) -> str:
        """Returns the task's path for `end`, which is "Source" or "Destination"."""
        data = data_of(self.task)
        given = self.scope.setting(self.task, end, data.get(f"Task{end}Path"), self.task, any_day)
        if is_true(data.get(f"TaskIs{end}Variable")):
            return self.scope.text(given, self.task, any_day)
        if ntpath.isabs(given):
            return given
        connection = self.scope.connection(given)
        path = self.scope.connection_string(connection, self.task, any_day)
        return path + "\\" * (data_of(connection).get("FileUsageType") in _FOLDER_CONNECTIONS)
