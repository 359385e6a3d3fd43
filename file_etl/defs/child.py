"""Runs one of Dagster's programs for `up`, with authentication added: `python -m file_etl.defs.child MODULE ...`.

Dagster has no hook to guard its code server or its UI. So each guard wraps a function of Dagster's, and test_up.py
fails if that stops working.
"""

import hmac
import json
import os
import runpy
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import grpc
from dagster._grpc.client import DagsterGrpcClient

SECRET_VARIABLE = "FILE_ETL_CODE_SERVER_SECRET"
UI_VARIABLE = "FILE_ETL_UI_GUARD"  # the arguments of TokenGuard, as JSON
_SECRET_HEADER = "file-etl-secret"


class _NeedsSecret(grpc.ServerInterceptor):
    """Rejects each gRPC call that lacks the secret."""

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()

    def intercept_service(self, continuation: Callable[[Any], Any], handler_call_details: Any) -> Any:
        given = dict(handler_call_details.invocation_metadata).get(_SECRET_HEADER, "")
        if hmac.compare_digest(given.encode(), self._secret):
            return continuation(handler_call_details)
        return grpc.unary_unary_rpc_method_handler(
            lambda _, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, "This server belongs to file-etl up.")
        )


@cache
def guard_code_server() -> None:
    """Makes the code servers of `up` answer only its own processes. On Windows their ports are open to any user."""
    if not (secret := os.environ.get(SECRET_VARIABLE)):
        return
    grpc.server = partial(grpc.server, interceptors=[_NeedsSecret(secret)])
    make_client = DagsterGrpcClient.__init__

    def with_secret(client: DagsterGrpcClient, *arguments: Any, **options: Any) -> None:
        options["metadata"] = [*(options.get("metadata") or ()), (_SECRET_HEADER, secret)]
        make_client(client, *arguments, **options)

    DagsterGrpcClient.__init__ = with_secret  # type: ignore[method-assign, assignment]


def _guard_ui() -> None:
    """Patches Dagster's web server so that the UI requires the token."""
    import dagster_webserver.cli

    from file_etl.defs.ui_guard import TokenGuard

    make_app = dagster_webserver.cli.create_app_from_workspace_process_context
    guard = json.loads(os.environ.pop(UI_VARIABLE))

    def guarded(*arguments: Any, **options: Any) -> Any:
        return TokenGuard(make_app(*arguments, **options), **guard)

    dagster_webserver.cli.create_app_from_workspace_process_context = guarded


if __name__ == "__main__":
    guard_code_server()
    sys.argv = sys.argv[1:]
    if sys.argv[0] == "dagster_webserver":
        _guard_ui()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
