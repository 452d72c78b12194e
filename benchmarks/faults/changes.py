"""Registers, deletes and swaps, enters what is acknowledged in the ledger, and holds the servers to it."""

import threading
import time
from typing import Any

import httpx

from benchmarks.faults import ledger as totals
from benchmarks.faults.ledger import Ledger
from benchmarks.faults.traffic import PATIENCE
from tests.support.servers import Gateway


class Changes:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.turn = threading.RLock()  # one change at a time, so that their order is known

    def register(self, server: Gateway, name: str) -> bool:
        with self.turn:
            self._ledger.detectors.pop(name, None)
            if reply := self._change("registrations", server, "PUT", f"detectors/{name}", {"names": [name]}):
                self._ledger.detectors[name] = reply.json()
            return bool(reply)

    def delete(self, server: Gateway, name: str) -> None:
        with self.turn:
            self._ledger.detectors.pop(name)
            if self._change("deletions", server, "DELETE", f"detectors/{name}"):
                self._ledger.detectors[name] = None

    def swap(self, server: Gateway, checkpoint: str, accepted: threading.Event | None = None) -> str | None:
        """How it ended, or None if it was not accepted."""
        with self.turn, self._ledger.memory.loading():
            self._ledger.swap = None
            # The changing subjects' fits may not be in force yet.
            reply = self._change("swaps", server, "POST", f"checkpoints/{checkpoint}/activate", {"override": "faults"})
            if accepted:
                accepted.set()
            if not reply:
                return None
            swap, deadline = reply.json(), time.monotonic() + 3 * PATIENCE
            while swap["status"] not in ("done", "failed"):
                if time.monotonic() > deadline:
                    self._ledger.count(totals.HUNG, swap)
                    return swap["status"]
                time.sleep(0.5)
                found = self._call(server, "GET", f"swaps/{swap['number']}")
                swap = found.json() if found and found.is_success else swap
            self._ledger.count(f"swaps {swap['status']}", swap["error"])
            if swap["status"] == "done":
                self._ledger.swap = swap
            return swap["status"]

    def audit(self, server: Gateway) -> bool:
        """Whether the server was ready, and so could be compared with the ledger."""
        with self.turn:
            if server.process.poll() is not None or server.health() != 200:
                return False
            listed, checkpoints = (self._call(server, "GET", path) for path in ("detectors", "checkpoints"))
            if not (listed and listed.is_success and checkpoints and checkpoints.is_success):
                return False
            held = {one["id"]: (one["key"], one["version"]) for one in listed.json()["detectors"]}
            for name, detector in self._ledger.detectors.items():
                if held.get(name) != (detector and (detector["key"], detector["version"])):
                    self._ledger.count(totals.LOST, f"{name} is {held.get(name)}, not {detector}")
            if (swap := self._ledger.swap) and checkpoints.json()["active"] != swap["checkpoint"]:
                self._ledger.count(totals.LOST, swap)
            self._ledger.count("comparisons with the ledger")
            return True

    def _change(self, kind: str, server: Gateway, method: str, path: str, body: Any = None) -> httpx.Response | None:
        reply = self._call(server, method, path, body)
        if reply and reply.is_success:
            self._ledger.count(f"{kind} acknowledged")
            return reply
        if reply and reply.status_code not in (409, 503, 507):
            self._ledger.count(totals.UNEXPLAINED, f"{method} {path}: {reply.text}")
        self._ledger.count("changes not acknowledged")
        return None

    def _call(self, server: Gateway, method: str, path: str, body: Any = None) -> httpx.Response | None:
        try:
            return server.admin(method, path, json=body, timeout=PATIENCE)
        except httpx.TimeoutException:
            self._ledger.count(totals.HUNG, f"{method} {path}")
        except httpx.TransportError:
            pass  # it was killed, and may or may not have made the change
        return None
