"""The admin API: an app of its own, for the staff's roles."""

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException as StarletteHTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from lethegate.control.fleet.admission import CutShortError
from lethegate.control.plane import ControlPlane
from lethegate.control.policy.checks import RejectedError
from lethegate.formats.admin import Error
from lethegate.server.access import sign_in
from lethegate.server.access.control import AccessControl
from lethegate.server.access.redaction import hiding_from_viewers
from lethegate.server.access.roles import admins_unless_stated
from lethegate.server.access.second_person import SecondPerson
from lethegate.server.admin import (
    cases,
    checkpoints,
    decisions,
    detectors,
    erasures,
    evidence,
    keys_and_approvals,
    subjects,
    tap,
    teams,
    uploads,
    workers,
)
from lethegate.server.call import NotAdmittedError
from lethegate.server.errors import error_response
from lethegate.server.routes import ADMIN, is_admin, path_of
from lethegate.store.audit_reports import ReportError
from lethegate.store.connection import UnreachableError
from lethegate.store.erasures.leases import LeaseLostError
from lethegate.store.erasures.transitions import JobStateError
from lethegate.store.folder import StateError
from lethegate.vllm_backend.engine_client import GateFaultError

_STATUSES = {
    ReportError: 400,
    JobStateError: 409,
    LeaseLostError: 410,
    GateFaultError: 500,
    UnreachableError: 503,
    CutShortError: 503,
    StateError: 507,
}


def admin_app(
    access: AccessControl, control: ControlPlane, chat_tokens: detectors.ChatTokens, has_sae: bool
) -> ASGIApp:
    """Also serves the console's sign-in, which alone needs no key."""
    api, signing_in = admin_api(access, control, chat_tokens, has_sae), FastAPI(openapi_url=None)
    _explain_errors(signing_in)
    signing_in.include_router(sign_in.router(access.provider))
    for_staff = hiding_from_viewers(api)

    async def as_json(scope: Scope, receive: Receive, send: Send) -> None:
        # curl calls any body a form, and a bearer key already rules out CSRF.
        MutableHeaders(scope=scope)["content-type"] = "application/json"
        await (for_staff if is_admin(path_of(scope)) else signing_in)(scope, receive, send)

    return as_json


def admin_api(
    access: AccessControl, control: ControlPlane, chat_tokens: detectors.ChatTokens, has_sae: bool
) -> FastAPI:
    # The first only describes what `AccessMiddleware` has checked.
    checks = [Depends(HTTPBearer(auto_error=False)), Depends(admins_unless_stated)]
    if access.second_person:
        checks.append(Depends(SecondPerson(control.registry, access.approvals).check, scope="function"))
    app = FastAPI(
        title="Lethegate admin API",
        openapi_url=f"{ADMIN}/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={status: {"model": Error} for status in ("4XX", "5XX")},
        dependencies=checks,
    )
    _explain_errors(app)
    app.include_router(detectors.router(control, access.keyring, chat_tokens, has_sae))
    app.include_router(checkpoints.router(control))
    app.include_router(cases.router(control))
    app.include_router(subjects.router(control))
    app.include_router(erasures.router(control))
    app.include_router(workers.router(control))
    app.include_router(evidence.router(control))
    app.include_router(teams.router(control))
    app.include_router(decisions.router(control))
    app.include_router(tap.router(control))
    app.include_router(uploads.router)
    app.include_router(keys_and_approvals.router(control, access))
    return app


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
        response = error_response(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(RejectedError)
    async def rejected(request: Request, error: RejectedError) -> Response:
        return error_response(error.status, str(error), error.field, error.hint)

    @app.exception_handler(NotAdmittedError)
    async def not_admitted(request: Request, error: NotAdmittedError) -> Response:
        return error_response(error.failure.status, error.failure.message)

    for kind, status in _STATUSES.items():
        app.add_exception_handler(kind, lambda request, error, status=status: error_response(status, str(error)))
