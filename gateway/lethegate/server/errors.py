"""Error bodies in OpenAI's shape."""

from starlette.responses import JSONResponse

from lethegate.server.call import Failure

RETRY_HEADERS = {429: {"Retry-After": "1"}, 503: {"Retry-After": "2"}}  # by status
NOT_SERVED = "Lethegate does not serve this route."

_HEADERS = RETRY_HEADERS | {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}}
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(failure: Failure) -> dict[str, dict[str, object]]:
    kind = "server_error" if failure.status >= 500 else _TYPES.get(failure.status, "invalid_request_error")
    return {"error": {"message": failure.message, "type": kind, "param": failure.param, "code": failure.status}}


def failure_headers(failure: Failure) -> dict[str, str]:
    return {"Retry-After": str(failure.retry_after)} if failure.retry_after else _HEADERS.get(failure.status, {})


def error_response(status: int, message: str, param: str | None = None, hint: str | None = None) -> JSONResponse:
    body = error_body(Failure(status, message, param))
    body["error"] |= {"hint": hint} if hint else {}
    return JSONResponse(body, status)
