"""The admin API: an app of its own, behind its own key."""

import asyncio
import secrets
from collections.abc import Iterable
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from jinja2 import TemplateError
from pydantic import ValidationError
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException as StarletteHTTPException
from starlette.types import ASGIApp, Receive, Scope, Send
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.serve.engine.protocol import ErrorResponse
from vllm.exceptions import VLLMClientError

from lethegate.control import feedback, report
from lethegate.control.checks import RejectedError
from lethegate.control.jobs import Jobs
from lethegate.control.registry import Registry
from lethegate.engine.link import EngineLink, GateFaultError
from lethegate.formats.admin import MAX_ID_CHARACTERS, Detector, DetectorList, Import, PolicyStatus, Score, ScoreRequest
from lethegate.formats.forget_set import ForgetSet
from lethegate.formats.traffic import Traffic
from lethegate.server.errors import error_response
from lethegate.server.routes import ADMIN, DETECTORS, FALSE_REFUSALS, POLICY, SCORE, TRAFFIC
from lethegate.store.folder import StateError
from lethegate.store.records import Record

NO_SUCH_DETECTOR = "No detector has this id."


class _Anything(PathConvertor):
    regex = r"[\s\S]*"  # line breaks too, so that every bad id reaches `checked_id`


register_url_convertor("anything", _Anything())


def checked_id(id: str) -> str:
    _check_id(id, ("path", "id"))
    return id


def _check_id(id: str, place: tuple[str, ...]) -> None:
    if not (0 < len(id) <= MAX_ID_CHARACTERS and id.isprintable() and id == id.strip() and "/" not in id):
        rule = f"use 1 to {MAX_ID_CHARACTERS} printable characters, with no '/' and no space at either end"
        raise RequestValidationError([{"loc": place, "msg": rule}])


DetectorId = Annotated[str, Depends(checked_id)]


def admin_app(key: str, registry: Registry, jobs: Jobs, link: EngineLink, renderer: Any, has_sae: bool) -> ASGIApp:
    app = FastAPI(
        title="Lethegate admin API",
        openapi_url=f"{ADMIN}/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        strict_content_type=False,  # curl sends none worth the name, and a bearer key already rules out CSRF
    )
    _explain_errors(app)
    tokenizer = link.engine.renderer.get_tokenizer()

    def describe(record: Record) -> Detector:
        return report.describe(record, registry.policy, jobs.progress(record))

    async def listing(records: Iterable[Record]) -> DetectorList:
        return DetectorList(
            policy_version=registry.policy.version,
            columns="sae" if has_sae else "directions",
            detectors=await asyncio.to_thread(lambda: [describe(record) for record in records]),
        )

    @app.get(DETECTORS)
    async def list_detectors() -> DetectorList:
        return await listing(registry.records.values())

    @app.post(DETECTORS, status_code=202)
    async def import_detectors(body: Import) -> DetectorList:
        for detector_id in body.detectors:
            _check_id(detector_id, ("body", "detectors", detector_id[:MAX_ID_CHARACTERS]))
        return await listing(await registry.put(body.detectors))

    @app.put(DETECTORS + "/{id:anything}", status_code=202)
    async def put_detector(detector_id: DetectorId, forget_set: ForgetSet) -> Detector:
        return describe(*await registry.put({detector_id: forget_set}))

    @app.get(DETECTORS + "/{id:anything}")
    async def get_detector(detector_id: DetectorId) -> Detector:
        if detector_id not in registry.records:
            raise HTTPException(404, NO_SUCH_DETECTOR)
        return describe(registry.records[detector_id])

    @app.delete(DETECTORS + "/{id:anything}", status_code=204)
    async def delete_detector(detector_id: DetectorId) -> None:
        if not await registry.delete(detector_id):
            raise HTTPException(404, NO_SUCH_DETECTOR)

    @app.get(POLICY)
    async def policy() -> PolicyStatus:
        return await asyncio.to_thread(report.policy_status, registry, link.settings.gate)

    @app.put(TRAFFIC, status_code=202)
    async def put_traffic(traffic: Traffic) -> PolicyStatus:
        if not traffic.requests:
            raise RejectedError("The sample is empty. DELETE returns to the built-in background.", "requests")
        await registry.put_traffic(traffic)
        return await policy()

    @app.delete(TRAFFIC, status_code=202)
    async def delete_traffic() -> PolicyStatus:
        await registry.put_traffic(Traffic())
        return await policy()

    async def scored(tokens: list[int]) -> Score:
        view = await link.trace(tokens)
        texts = tokenizer.decode(tokens), [tokenizer.decode([token]) for token in tokens]
        records, span = registry.records.values(), link.settings.span
        return await asyncio.to_thread(report.score, records, registry.policy, view, span, *texts)

    @app.post(SCORE)
    async def score(request: ScoreRequest) -> Score:
        return await scored(await _render(renderer, request))

    @app.post(FALSE_REFUSALS, status_code=202)
    async def report_false_refusal(request: ScoreRequest) -> DetectorList:
        tokens = await _render(renderer, request)
        texts = feedback.lessons(
            await scored(tokens), request.text, lambda a, b: tokenizer.decode(tokens[a:b], skip_special_tokens=True)
        )
        return await listing(await registry.add_false_refusals(texts))

    return _behind_key(app, key)


async def _render(renderer: Any, request: ScoreRequest) -> list[int]:
    messages = request.messages or [{"role": "user", "content": request.text}]
    try:
        rendered = await renderer.render_chat(ChatCompletionRequest(messages=messages, max_completion_tokens=1))
    except ValidationError:
        problem = "these are not chat messages, each with a 'role' and a 'content'"
    except (VLLMClientError, ValueError, TemplateError) as error:
        problem = str(error)
    else:
        if isinstance(rendered, ErrorResponse):
            problem = rendered.error.message
        elif (prompt := rendered[1][0])["type"] != "token":
            problem = "only text can be scored"
        else:
            return prompt["prompt_token_ids"]
    raise RequestValidationError([{"loc": ("body", "messages" if request.messages else "text"), "msg": problem}])


def _behind_key(app: ASGIApp, key: str) -> ASGIApp:
    async def check(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and secrets.compare_digest(given.encode("latin-1"), key.encode()):
            return await app(scope, receive, send)
        response = error_response(401, "The admin API needs the admin key as a bearer token.")
        response.headers["WWW-Authenticate"] = "Bearer"
        await response(scope, receive, send)

    return check


def _explain_errors(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        if first.get("type") == "json_invalid":
            return error_response(
                400, f"body: not JSON, at character {first['loc'][1]}: {first['ctx']['error']}", "body"
            )
        field = ".".join(map(str, first["loc"][1:])).encode(errors="replace").decode() or "body"
        return error_response(400, f"{field}: {first['msg'].removeprefix('Value error, ')}", field)

    @app.exception_handler(StarletteHTTPException)
    async def refused(request: Request, error: StarletteHTTPException) -> Response:
        return error_response(error.status_code, error.detail)

    @app.exception_handler(RejectedError)
    async def rejected(request: Request, error: RejectedError) -> Response:
        return error_response(error.status, str(error), error.field)

    for kind, status in {GateFaultError: 500, StateError: 507}.items():
        app.add_exception_handler(kind, lambda request, error, status=status: error_response(status, str(error)))
