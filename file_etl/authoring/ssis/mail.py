"""Converts Send Mail Tasks to URLs for `notify`."""

import re
from urllib.parse import urlencode

from file_etl.authoring.ssis.connections import settings_in
from file_etl.authoring.ssis.package import Element, data_of, is_true
from file_etl.authoring.ssis.report import Unsupported
from file_etl.authoring.ssis.scope import Scope

_ADDRESSES = {"from": ("From", "FromLine"), "to": ("To", "ToLine"), "cc": ("CC", "CCLine"), "bcc": ("BCC", "BCCLine")}
_OF_THE_MESSAGE = ("Subject", "MessageSource")


def mail_url(task: Element, scope: Scope) -> str:
    data = data_of(task)
    scope.heeded.update(own for own in task.iterfind("PropertyExpression") if own.get("Name") in _OF_THE_MESSAGE)
    connection = scope.connection(data.get("SMTPServer"))
    server = settings_in(scope.connection_string(connection, task))
    host = scope.setting(connection, "SmtpServer", server.get("smtpserver"), task)
    query = {}
    for key, (saved_as, name) in _ADDRESSES.items():
        if addresses := re.findall(r"[^\s;,<>]+@[^\s;,<>]+", scope.setting(task, name, data.get(saved_as), task)):
            query[key] = ",".join(addresses)
    if not (host and "to" in query and "from" in query):
        raise Unsupported("its server, sender or recipient is not given.")
    if is_true(server.get("usewindowsauthentication")):
        raise Unsupported("it logs in to its mail server as a Windows user. Write a URL with a password under notify.")
    scheme = "mailtos" if is_true(server.get("enablessl")) else "mailto"
    return f"{scheme}://{host}:25?{urlencode(query, safe='@,')}"
