"""The admin routes for workers."""

import time
from http import HTTPStatus

import httpx
from pydantic import BaseModel

from lethegate.client.admin import AdminClient, AdminError
from lethegate.formats.audit_reports import NewReport
from lethegate.formats.erasure_jobs import Claim, Claimed, Heartbeat, Lease, LeaseNote, LeaseResult
from lethegate.formats.history import Note

_RETRY_SECONDS = 2
_PASSING = (
    None,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)


def may_pass(error: AdminError) -> bool:
    """Whether it is what a restart of the server looks like."""
    return error.status in _PASSING


class WorkerClient(AdminClient):
    def claim(self, claim: Claim) -> Lease | None:
        return self._parse(Claimed, self._send("POST", "leases", claim)).lease

    def heartbeat(self, lease: str, beat: Heartbeat) -> None:
        """HTTP 410 once the lease is lost."""
        self._send("POST", f"leases/{lease}/heartbeat", beat)

    def leave(self, worker: str) -> None:
        self._send("DELETE", f"workers/{worker}")

    def under(self, lease: str) -> "LeaseClient":
        """A client with connections of its own, so that a child process can use it."""
        return LeaseClient(self._url, self._http.headers["Authorization"].removeprefix("Bearer "), lease)


class LeaseClient(AdminClient):
    """Takes the admin client's place in an erasure. It writes under the lease, and waits out a server's restart."""

    def __init__(self, url: str, key: str, lease: str) -> None:
        super().__init__(url, key)
        self._lease = f"leases/{lease}"

    def add_note(self, subject: str, action: Note) -> None:
        if action == "erasure_started" or action == "attempt_failed":  # the server notes how a job ends
            self._send("POST", f"{self._lease}/history", LeaseNote(key=subject, action=action))

    def add_audit_report(self, subject: str, report: NewReport) -> None:
        self._send("POST", f"{self._lease}/audits/{subject}", report)

    def finish(self, result: LeaseResult) -> None:
        self._send("POST", f"{self._lease}/result", result)

    def _send(self, method: str, path: str, body: BaseModel | None = None, file: bytes | None = None) -> httpx.Response:
        while True:
            try:
                return super()._send(method, path, body, file)
            except AdminError as error:
                if not may_pass(error):
                    raise
            time.sleep(_RETRY_SECONDS)
