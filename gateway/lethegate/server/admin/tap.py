"""Admin routes that give the serving engine's activations, on which an SAE can be trained."""

import asyncio

from fastapi import APIRouter, Response

from lethegate.control.fitting.fit_worker import pack_states
from lethegate.control.fitting.pacing import PacedEngine
from lethegate.control.plane import ControlPlane
from lethegate.control.policy.checks import RejectedError
from lethegate.formats.admin import Tap, TokenLists
from lethegate.server.access import OPERATE, VIEW
from lethegate.server.routes import TAP

_BYTES = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


def router(control: ControlPlane) -> APIRouter:
    routes, engine_client = APIRouter(), control.engine_client
    model, paced = engine_client.engine.model_config, PacedEngine(engine_client, control.admission, is_admitted=True)
    tap = Tap(
        tokenizer=model.tokenizer,
        layer=engine_client.settings.layer,
        width=model.get_hidden_size(),
        longest_prompt=model.max_model_len - 1,
        vocabulary=model.get_vocab_size(),
    )
    one_at_a_time = asyncio.Lock()

    @routes.get(TAP, dependencies=[VIEW])
    async def get_tap() -> Tap:
        """Says which layer the gate reads, and what `POST` accepts."""
        return tap

    @routes.post(TAP, response_class=Response, responses={200: _BYTES}, dependencies=[OPERATE])
    async def read_tap(body: TokenLists) -> Response:
        """Gives every token's activations, row after row, in little-endian bfloat16. Callers are served first."""
        if max(map(len, body.token_lists)) > tap.longest_prompt:
            raise RejectedError(f"A list should have at most {tap.longest_prompt} tokens.", "token_lists")
        if max(map(max, body.token_lists)) >= tap.vocabulary:
            raise RejectedError(f"A token should be below {tap.vocabulary}.", "token_lists")
        async with one_at_a_time, control.admission.admit():
            states = await paced.activations(body.token_lists, lambda: True)
        packed = await asyncio.to_thread(pack_states, states or [])
        return Response(packed.tobytes(), media_type="application/octet-stream")

    return routes
