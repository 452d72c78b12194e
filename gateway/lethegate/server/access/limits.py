"""How much one request may ask for. It is checked before vLLM sees the request, and before it takes a place."""

import hashlib
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lethegate.formats.admin import MAX_BODY_BYTES
from lethegate.server import routes
from lethegate.server.access import json_body
from lethegate.server.access.caller import Demand
from lethegate.server.access.json_body import bad_request

_COMPLETIONS = "/v1/completions"
_SPARE_BYTES, _BYTES_PER_TOKEN = 2**20, 32  # JSON takes six bytes for an escaped letter
_SPARE_VALUES, _VALUES_PER_MESSAGE = 2**15, 8
_SIGN_IN_BYTES = 2**16
_UPLOAD_FACTOR = 10
_WHOLE_NUMBER: TypeAdapter[int] = TypeAdapter(int)  # like vLLM's own fields, it takes "128" and 128.0


@dataclass(frozen=True)
class Limits:
    messages: int
    choices: int
    body_seconds: float
    context: int  # the model's, in tokens
    allow_media: bool = False

    @property
    def values(self) -> int:
        """Tools, content parts and the like cost as much to read as messages do."""
        return _SPARE_VALUES + _VALUES_PER_MESSAGE * self.messages

    def body_bytes(self, path: str) -> int:
        """A text that is far longer than the context would keep the tokeniser from everyone else."""
        if routes.is_console(path):
            return _SIGN_IN_BYTES
        if self.allow_media or not (path in routes.GENERATION or path in routes.HARMLESS):
            return MAX_BODY_BYTES
        return min(MAX_BODY_BYTES, _SPARE_BYTES + _BYTES_PER_TOKEN * self._tokens(path))

    def seconds(self, path: str) -> float:
        return self.body_seconds * (_UPLOAD_FACTOR if routes.is_admin(path) else 1)

    def check(self, path: str, data: bytes) -> Demand:
        """Raises `NotAdmittedError`. What is wrong in other ways is left for the route to explain."""
        if not data or path.startswith(routes.UPLOADS):
            return Demand()
        found = json_body.outline(data)
        json_body.check_depth(found)
        if routes.is_admin(path) and path not in (routes.SCORE, routes.FALSE_REFUSALS):  # these have their own limits
            if json_body.may_hold_surrogate(data):
                json_body.parse(data)
            return Demand()
        if found.containers > self.values or found.values > self.values + self._tokens(path):
            raise self._too_many_values()
        if not isinstance(body := json_body.parse(data), dict):
            raise bad_request("send a JSON object")
        for field in ("messages", "input") if path != routes.MODERATIONS else ():
            if isinstance(messages := body.get(field), list) and len(messages) > self.messages:
                raise bad_request(f"send at most {self.messages:,} messages, not {len(messages):,}", field)
        prompts = _prompts(body.get("tokens" if path == "/detokenize" else "prompt"))
        takes_tokens = path in (_COMPLETIONS, "/detokenize")
        if found.values - takes_tokens * sum(len(one) for one in prompts if _is_token_ids(one)) > self.values:
            raise self._too_many_values()
        if (choices := _choices(body) * (len(prompts) if path == _COMPLETIONS else 1)) > self.choices:
            cause = f"ask for at most {self.choices:,} choices in one request, counting those of every prompt"
            raise bad_request(cause, "n" if _choices(body) > 1 else "prompt")
        return Demand(max(choices, 1), _end_user(body), hashlib.sha256(data).digest())

    def _tokens(self, path: str) -> int:
        return self.context * (self.choices if path == _COMPLETIONS else 1)

    def _too_many_values(self) -> Exception:
        return bad_request(
            f"send at most {self.messages:,} messages, and {self.values:,} JSON values besides token ids"
        )


def _prompts(prompt: Any) -> list[Any]:
    return prompt if isinstance(prompt, list) and not _is_token_ids(prompt) else [prompt]


def _is_token_ids(prompt: Any) -> bool:
    return isinstance(prompt, list) and set(map(type, prompt)) == {int}


def _choices(body: dict[str, Any]) -> int:
    try:
        n = _WHOLE_NUMBER.validate_python(body.get("n"))
    except ValidationError:
        n = 1
    embeddings = body.get("prompt_embeds")
    return n * (len(embeddings) if isinstance(embeddings, list) and embeddings else 1)


def _end_user(body: dict[str, Any]) -> str:
    """As OpenAI's and Anthropic's clients name one."""
    metadata = body.get("metadata")
    name = body.get("safety_identifier") or body.get("user") or (isinstance(metadata, dict) and metadata.get("user_id"))
    return hashlib.sha256(name.encode()).hexdigest()[:16] if name and isinstance(name, str) else ""
