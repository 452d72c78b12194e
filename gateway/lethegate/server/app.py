"""vLLM's own FastAPI app, with the choke point below its routes and the front door above them."""

from argparse import Namespace
from typing import Any, NoReturn

from fastapi import FastAPI
from vllm.entrypoints.launchers.api_server.app_state import init_app_state
from vllm.entrypoints.launchers.app import build_app
from vllm.exceptions import VLLMValidationError
from vllm.v1.metrics.prometheus import get_prometheus_registry

from lethegate.control.plane import ControlPlane
from lethegate.server import routes
from lethegate.server.admin import admin_app
from lethegate.server.choke_point import ChokePoint
from lethegate.server.control_metrics import ControlMetrics
from lethegate.server.conversations import remember_chats
from lethegate.server.front_door import FrontDoor
from lethegate.server.media import refuse_media
from lethegate.server.metrics import Metrics
from lethegate.server.settings import Settings


async def build(args: Namespace, keys: dict[str, str], control: ControlPlane) -> FastAPI:
    link, registry = control.link, control.registry
    discreet, remove_mentions = args.refusal_style == "discreet", args.context_mentions == "remove"
    settings = Settings(args.refusal, discreet, args.hold_back, args.allow_media, remove_mentions)
    metrics = Metrics(link, registry, [api.name for api in routes.GENERATION.values()], get_prometheus_registry())
    get_prometheus_registry().register(ControlMetrics(control))
    remember_chats(link.engine.renderer)
    if not settings.allow_media:
        refuse_media(link.engine.renderer)
    app = build_app(args, ("generate",), link.engine.model_config)
    await init_app_state(ChokePoint(link, registry, settings, metrics), app.state, args, ("generate",))
    app.state.openai_serving_chat.beam_search = app.state.openai_serving_completion.beam_search = _no_beam_search
    admin = admin_app(keys, control, app.state.online_renderer, has_sae=args.sae is not None)
    # vLLM has built its stack by now, after which `add_middleware` is refused.
    stack = app.middleware_stack or app.build_middleware_stack()
    app.middleware_stack = FrontDoor(stack, admin, control, settings, metrics, args.max_pending_requests)
    return app


def _no_beam_search(*args: Any, **kwargs: Any) -> NoReturn:
    # It builds its answer from log-probabilities, whose tokens the gate has not seen.
    raise VLLMValidationError("Lethegate does not serve beam search.", parameter="use_beam_search")
