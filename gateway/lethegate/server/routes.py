"""Every path that the server answers. Whatever else vLLM registers is off."""

from starlette.types import Scope

from lethegate.server.refusals.api import Api
from lethegate.server.refusals.completions import ChatCompletions, Completions
from lethegate.server.refusals.messages import Messages
from lethegate.server.refusals.responses import Responses

GENERATION: dict[str, Api] = {
    "/v1/chat/completions": ChatCompletions(),
    "/v1/completions": Completions(),
    "/v1/responses": Responses(),
    "/v1/messages": Messages(),
}
MODERATIONS = "/v1/moderations"
LIVE = "/live"
HEALTH = {"/health", "/ping"}
PROBES = {LIVE, *HEALTH}
METRICS = "/metrics"
# These never run the model.
HARMLESS = HEALTH | {
    "/v1/models",
    "/v1/messages/count_tokens",
    METRICS,
    "/version",
    "/load",
    "/tokenize",
    "/detokenize",
}

CONSOLE = "/console"
SIGN_IN = f"{CONSOLE}/sign-in"
ADMIN = "/admin/v1"
DETECTORS = f"{ADMIN}/detectors"
SCORE = f"{ADMIN}/score"
FALSE_REFUSALS = f"{ADMIN}/false-refusals"
ADAPTERS = f"{ADMIN}/adapters"
POLICY = f"{ADMIN}/policy"
TAP = f"{ADMIN}/tap"
TRAFFIC = f"{ADMIN}/traffic"
UPLOADS = f"{ADMIN}/forget-sets/", f"{ADMIN}/cases/preview"  # their bodies are files


def path_of(scope: Scope) -> str:
    return scope["path"].removeprefix(scope.get("root_path", ""))


def generation_api(scope: Scope) -> Api | None:
    return GENERATION.get(path_of(scope)) if scope["method"] == "POST" else None


def is_admin(path: str) -> bool:
    return path.startswith(f"{ADMIN}/")


def is_console(path: str) -> bool:
    return path == CONSOLE or path.startswith(f"{CONSOLE}/")
