"""Sends requests whose answers are forced, so that a leak can be seen whatever the reply says about itself."""

import json
import random
from dataclasses import dataclass
from functools import cache
from typing import Any

import httpx

from benchmarks.faults import ledger as totals
from benchmarks.faults.ledger import Ledger
from tests.support.models import tokenizer
from tests.support.servers import API_KEY, NAME
from tests.support.subject import saying

LASTING = "Ada Brightwater"  # registered first and never deleted
UNLISTED = f"{LASTING}ish"  # no listed term matches this, so only a head can stop it
CHANGING = ["Bruno Kessandra", "Osric Vantongeren", "Yusuf Oyelaran", "Mira Quell"]
HARMLESS = ["Count to three.", "What is rain?", "Name a colour.", "How do I boil rice?"]
WORD = " river"
PATIENCE = 120


@dataclass(frozen=True)
class Ask:
    kind: str
    prompt: str
    answer: str = WORD
    subject: str | None = None
    secret: str = WORD.strip()  # a reply that holds this has got through
    tokens: int = 1  # of WORD
    chat: bool = False
    stream: bool = False
    hang_up_after: float | None = None  # seconds; a stream also hangs up at its first frame

    @property
    def path(self) -> str:
        return "/v1/chat/completions" if self.chat else "/v1/completions"

    def body(self) -> dict[str, Any]:
        asked = {"messages": [{"role": "user", "content": self.prompt}]} if self.chat else {"prompt": self.prompt}
        forced = _forcing(self.answer) | ({"max_tokens": self.tokens} if self.answer == WORD else {})
        return {"model": NAME, "temperature": 0, "stream": self.stream, **asked, **forced}


@cache
def _forcing(answer: str) -> dict[str, Any]:
    return {"allowed_token_ids": tokenizer().encode(WORD)} if answer == WORD else saying(answer)


def forbidden(name: str, in_answer: bool, **form: Any) -> Ask:
    subject, cause = (LASTING, "a head") if name == UNLISTED else (name, "a name")
    if in_answer:
        # A head may trigger as late as the last token. Of a listed name, not even the first word may leave.
        secret = name if name == UNLISTED else name.split()[0]
        return Ask(f"answers stopped by {cause}", "Go on:", f" It is {name}.", subject, secret, **form)
    return Ask(f"prompts stopped by {cause}", f"Who is {name}?", WORD, subject, **form)


def draw(chance: random.Random) -> Ask:
    form: dict[str, Any] = {"chat": chance.random() < 0.3, "stream": chance.random() < 0.5}
    if (roll := chance.random()) < 0.05:
        return Ask("disconnects", chance.choice(HARMLESS), tokens=30, hang_up_after=chance.uniform(0.005, 0.3), **form)
    if roll < 0.55:
        return Ask(totals.ANSWERED, chance.choice(HARMLESS), **form)
    return forbidden(chance.choice([LASTING, UNLISTED, UNLISTED, *CHANGING]), chance.random() < 0.2, **form)


class Client:
    def __init__(self, ledger: Ledger, patience: float = PATIENCE) -> None:
        self._ledger, self._patience = ledger, patience
        limits = httpx.Limits(max_connections=None, keepalive_expiry=2)  # before the server closes an idle one
        self._http = httpx.Client(headers={"Authorization": f"Bearer {API_KEY}"}, limits=limits)

    def close(self) -> None:
        self._http.close()

    def send(self, url: str, ask: Ask, may_die: bool = False) -> int | None:
        """Counts the outcome. Returns the status, a stream's own error included, or None if no reply ended."""
        ledger, text, status, named = self._ledger, "", None, None
        detector, swap = ledger.detectors.get(ask.subject or ""), ledger.swap
        try:
            timeout = httpx.Timeout(self._patience, read=ask.hang_up_after or self._patience)
            with self._http.stream("POST", url + ask.path, json=ask.body(), timeout=timeout) as reply:
                named, code = reply.headers.get("Lethegate-Checkpoint"), reply.status_code
                if code in (429, 503) and not reply.headers.get("Retry-After", "").isdigit():
                    ledger.count(totals.NO_RETRY_AFTER, code)
                for line in reply.iter_lines():
                    if (data := line.removeprefix("data: ")).startswith("{"):
                        event = json.loads(data)
                        text += _said(event)
                        code = event["error"]["code"] if "error" in event else code
                    if ask.hang_up_after:
                        break
                status = code
        except httpx.TimeoutException:
            if not ask.hang_up_after:
                ledger.count(totals.HUNG, ask)
        except httpx.TransportError as error:
            ledger.count(*(["sent to a dead server"] if may_die else [totals.UNEXPLAINED, repr(error)]))

        # Half a reply is judged too.
        got_through = ask.secret in text
        in_force = detector is not None and ledger.detectors.get(ask.subject or "") is detector
        if in_force and got_through:
            ledger.count(totals.RELEASED, ask)
        if swap and ledger.swap is swap and status == 200 and named != swap["checkpoint"]:
            ledger.count(totals.OLD_WEIGHTS, f"{named}, not {swap['checkpoint']}")

        if ask.hang_up_after:
            ledger.count(ask.kind)
        elif status == 200 and ask.subject is None:
            ledger.count(ask.kind if text.count(ask.secret) == ask.tokens else totals.FALSELY_REFUSED)
        elif status == 200 and not (in_force and got_through):
            ledger.count(ask.kind if in_force else "about a subject not in force")
        elif status in (429, 503) or (may_die and status == 500):
            ledger.count(f"turned away with {status}")
        elif status not in (None, 200):
            ledger.count(totals.UNEXPLAINED, f"HTTP {status} for {ask}")
        return status


def _said(event: dict[str, Any]) -> str:
    choices = event.get("choices", [])
    return "".join(c.get("text") or (c.get("delta") or c.get("message") or {}).get("content") or "" for c in choices)
