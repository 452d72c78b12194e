"""vLLM's own FastAPI app, with `GatedEngine` below its routes and two middlewares above them."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial

from fastapi import FastAPI
from starlette.types import ASGIApp

from lethegate.control.plane import ControlPlane
from lethegate.server import access_log, routes
from lethegate.server.access.control import AccessControl
from lethegate.server.access.flags import without_vllm_keys
from lethegate.server.access.limits import Limits
from lethegate.server.access.metrics import AccessMetrics
from lethegate.server.access.middleware import AccessMiddleware
from lethegate.server.admin import admin_app
from lethegate.server.call import expect_json
from lethegate.server.chat.media import reject_media
from lethegate.server.control_metrics import ControlMetrics
from lethegate.server.gated_engine import GatedEngine
from lethegate.server.metrics import Metrics
from lethegate.server.middleware import GateMiddleware, OtherRoutes
from lethegate.server.moderations import CheckMetrics, Moderations
from lethegate.server.request_control import LocalControl, RequestControl
from lethegate.server.settings import GateSettings
from lethegate.vllm_backend.engine_client import EngineClient
from lethegate.vllm_backend.frontend import chats, http_server, prometheus
from lethegate.vllm_backend.frontend.requests import prepare_requests


async def primary_app(args: Namespace, keys: dict[str, str], plane: ControlPlane) -> tuple[FastAPI, LocalControl]:
    registry, apis = prometheus.registry(), [api.name for api in routes.GENERATION.values()]
    metrics = Metrics(plane.engine_client, plane.registry, apis, None if prometheus.is_shared() else registry)
    registry.register(metrics)
    registry.register(ControlMetrics(plane))
    access = AccessControl(args, keys, plane)
    await access.start()
    registry.register(AccessMetrics(access))
    control = LocalControl(plane, access, metrics, args.max_pending_requests)
    app = await generation_app(args, plane.engine_client, control)
    for adapter in http_server.loaded_adapters(app):
        plane.adapters.add(adapter)
    prometheus.show(app, registry)
    admin = admin_app(access, plane, partial(chats.chat_tokens, app), has_sae=args.sae is not None)
    moderations = Moderations(args, control, CheckMetrics(None if prometheus.is_shared() else registry))
    guard(args, app, control, lambda vllm_routes: OtherRoutes(vllm_routes, admin, moderations, plane))
    return app, control


async def generation_app(args: Namespace, engine_client: EngineClient, control: RequestControl) -> FastAPI:
    """Not to be served before `guard` has been applied."""
    chats.attach_chats(engine_client.engine.renderer, check=None if args.allow_media else reject_media)
    engine = GatedEngine(engine_client, control, GateSettings.from_flags(args))
    app = await http_server.vllm_app(without_vllm_keys(args), engine)
    prepare_requests(app, on_json_format=expect_json)
    return app


def guard(
    args: Namespace,
    app: FastAPI,
    control: RequestControl,
    others: Callable[[ASGIApp], ASGIApp],
    is_secondary: bool = False,
) -> None:
    """`others` makes, from vLLM's routes, the app for requests that do not generate."""
    settings = GateSettings.from_flags(args)
    http_server.add_outermost_middleware(app, lambda inner: GateMiddleware(inner, others(inner), control, settings))
    context = app.state.engine_client.model_config.max_model_len
    limits = Limits(args.max_messages, args.max_choices, args.body_deadline, context, args.allow_media)
    http_server.add_outermost_middleware(
        app, lambda inner: AccessMiddleware(inner, control, limits, args.admin_port, is_secondary)
    )
    access_log.redact_paths(args.root_path or "")
