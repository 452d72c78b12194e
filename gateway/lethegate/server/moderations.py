"""POST /v1/moderations: applies the caller's policy to texts from other models' traffic."""

import asyncio
import time
from argparse import Namespace

from prometheus_client import CollectorRegistry, Counter, Histogram
from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from lethegate.control.fleet.admission import CutShortError
from lethegate.control.moderation.text_checker import TextChecker, TriggeredSpan
from lethegate.control.policy.rules import Policy
from lethegate.formats.decisions import Source
from lethegate.formats.moderations import Moderation, ModerationRequest, ModerationResponse, Span
from lethegate.server.call import Failure, NotAdmittedError
from lethegate.server.call_decisions import UNRECORDED, CallDecisions
from lethegate.server.errors import error_body, failure_headers
from lethegate.server.request_control import LocalControl
from lethegate.server.settings import GateSettings
from lethegate.vllm_backend.engine_client import GateFaultError

OUTCOMES = ("clear", "flagged", "error", "rejected", "disconnected")
CHECKERS_ONLY = "This server refuses discreetly, so only a key with the role checker may ask what triggers."
_SECONDS_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class CheckMetrics:
    def __init__(self, prometheus: CollectorRegistry | None) -> None:
        meaning = "Requests to /v1/moderations. A rejected one got a 4xx status."
        self.checks = Counter("lethegate_checks", meaning, ["outcome"], registry=prometheus)
        meaning = "How long /v1/moderations took to give a verdict."
        self.seconds = Histogram("lethegate_check_seconds", meaning, buckets=_SECONDS_BUCKETS, registry=prometheus)
        for outcome in OUTCOMES:
            self.checks.labels(outcome)


class Moderations:
    def __init__(self, args: Namespace, control: LocalControl, metrics: CheckMetrics) -> None:
        self._control, self._settings, self._metrics = control, GateSettings.from_flags(args), metrics
        self._checker = TextChecker(control.plane.engine_client, control.plane.fit_process)
        self._model = (args.served_model_name or [args.model])[0]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        decisions, began, outcome = CallDecisions.of(scope, "moderations"), time.monotonic(), "error"
        decisions.engine_id = decisions.request_id.replace("req_", "modr-")
        try:
            answer = await self._answer(Request(scope, receive), decisions)
            if isinstance(answer, Failure):
                outcome = "error" if answer.status >= 500 else "rejected"
                response: Response = JSONResponse(error_body(answer), answer.status, failure_headers(answer))
            else:
                outcome = "flagged" if any(result.flagged for result in answer) else "clear"
                body = ModerationResponse(id=decisions.engine_id, model=self._model, results=answer)
                response = Response(body.model_dump_json(), media_type="application/json")
                self._metrics.seconds.observe(time.monotonic() - began)
            response.headers.update(decisions.id_headers | decisions.admission)
            await response(scope, receive, send)
        except ClientDisconnect:
            outcome = "disconnected"
        finally:
            self._metrics.checks.labels(outcome).inc()
            self._control.count_check(decisions, outcome == "flagged")

    async def _answer(self, request: Request, decisions: CallDecisions) -> list[Moderation] | Failure:
        if request.method != "POST":
            return Failure(405, "Send the texts with POST.")
        try:
            body = ModerationRequest.model_validate_json(await request.body())
        except ValidationError as error:
            first = error.errors()[0]
            field = str(first["loc"][0]) if first["loc"] else "body"
            return Failure(400, f"{field}: {first['msg'].removeprefix('Value error, ')}", field)
        if self._settings.discreet and "checker" not in decisions.caller.roles:
            return Failure(403, CHECKERS_ONLY)
        checking, hung_up = asyncio.create_task(self._check(body, decisions)), asyncio.ensure_future(request.receive())
        try:
            # A guardrail that has timed out must not leave its work in the engine's queue.
            await asyncio.wait([checking, hung_up], return_when=asyncio.FIRST_COMPLETED)
            if not checking.done():
                raise ClientDisconnect
            return checking.result()
        except NotAdmittedError as error:
            return error.failure
        except CutShortError as error:
            return Failure(503, str(error))
        except GateFaultError as error:
            return Failure(500, str(error))
        finally:
            checking.cancel()
            hung_up.cancel()

    async def _check(self, body: ModerationRequest, decisions: CallDecisions) -> list[Moderation] | Failure:
        async with self._control.admit() as decisions.admission:
            policy = self._control.plane.registry.policy
            found = await self._checker.find(body.input, body.source == "output", policy)
        results = [self._judge(triggered, policy, body.source, decisions) for triggered in found]
        return results if await decisions.store_exemptions(self._control.record_now) else Failure(503, UNRECORDED)

    def _judge(
        self, triggered: list[TriggeredSpan], policy: Policy, source: Source, decisions: CallDecisions
    ) -> Moderation:
        policies, audience = policy.terms.policies, decisions.caller.audience
        spans: dict[tuple[int, int, str, str], Span] = {}  # several heads may point at the same words
        for start, end, trigger, cause, margin in triggered:
            effect = policies.effect(trigger, audience)
            if effect == "refuse" or effect == "mask":
                span = Span(start=start, end=end, detector=trigger.detector, cause=cause, action=effect)
                spans[start, end, trigger.detector, cause] = span
                decisions.record("flagged", trigger.detector, cause, source, margin)
            elif effect:
                decisions.record(effect, trigger.detector, cause, source, margin)
        ordered = [spans[place] for place in sorted(spans)]
        message = (policies.of(ordered[0].detector).message or self._settings.refusal) if ordered else None
        return Moderation(spans=ordered, message=message)
