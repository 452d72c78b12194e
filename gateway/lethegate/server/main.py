"""Start-up, in order: claim the state, start vLLM with the gate inside, prove it, enforce the policy, listen."""

import asyncio
import logging
import os
import signal
from argparse import Namespace
from contextlib import ExitStack, closing
from typing import Any

import uvloop
from vllm import AsyncEngineArgs, envs
from vllm.entrypoints.launchers.launcher import serve_http, setup_server
from vllm.entrypoints.launchers.utils.server_utils import get_uvicorn_log_config
from vllm.entrypoints.serve.utils.api_utils import cli_env_setup
from vllm.platforms import current_platform
from vllm.renderers.chat_utils import load_chat_template
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM

from lethegate.control.fit_process import FitProcess
from lethegate.control.jobs import Jobs
from lethegate.control.proof import prove
from lethegate.control.registry import Registry
from lethegate.detectors.setup import ARIA_NEEDS_SAE, FitSetup, choose_tap
from lethegate.engine.link import EngineLink
from lethegate.engine.options import add_gate
from lethegate.server import access_log, app, arguments
from lethegate.server.cpu_defaults import cpu_variables
from lethegate.store import folder
from lethegate.store.database import Database

logger = logging.getLogger(f"vllm.{__name__}")


def serve(argv: list[str]) -> None:
    """Returns once the server has been told to stop. Raises with the cause if it cannot start."""
    cli_env_setup()
    args = arguments.parse(argv)
    if current_platform.is_cpu():
        os.environ.update(cpu_variables(args.enforce_eager))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until uvicorn takes over
    with folder.claim(args.state_dir):
        uvloop.run(_run(args))


async def _run(args: Namespace) -> None:
    key = folder.admin_key(args.state_dir)
    if key in (args.api_key or [envs.VLLM_API_KEY]):
        raise ValueError("The admin key must differ from every inference key.")
    database = Database(args.state_dir)
    with ExitStack() as stack:
        address, listener = setup_server(args, reuse_port=False)
        stack.callback(listener.close)
        config = AsyncEngineArgs.from_cli_args(args).create_engine_config(UsageContext.OPENAI_API_SERVER)
        fitter = stack.enter_context(closing(FitProcess(_gate_config(args, config))))
        engine = AsyncLLM.from_vllm_config(
            config,
            usage_context=UsageContext.OPENAI_API_SERVER,
            aggregate_engine_logging=args.aggregate_engine_logging,
            disable_log_stats=args.disable_log_stats,
        )
        stack.callback(engine.shutdown, timeout=config.shutdown_timeout)
        config.model_config.max_model_len -= 1  # the engine's own copy keeps the gate's extra token

        link = EngineLink(engine)
        registry = Registry(database, link, await prove(link, fitter), args.false_refusal_budget, args.listed_terms)
        await registry.load()
        jobs = Jobs(registry, fitter, link)
        application = await app.build(args, key, link, registry, jobs)
        access_log.redact_paths(args.root_path or "")
        fitting = asyncio.create_task(jobs.run())
        fitting.add_done_callback(_stop_unless_cancelled)
        logger.info("The gate is proven at layer %d. Lethegate is listening on %s", link.settings.layer, address)
        stopping = await serve_http(application, listener, args.enable_ssl_refresh, **_uvicorn_options(args))
        fitting.cancel()
    await stopping
    if fitting.done() and not fitting.cancelled():
        fitting.result()


def _stop_unless_cancelled(fitting: asyncio.Task[None]) -> None:
    """Only a bug or a dead engine ends the fit loop. A restart resumes the accepted fits."""
    if not fitting.cancelled():
        signal.raise_signal(signal.SIGTERM)


def _gate_config(args: Namespace, config: Any) -> FitSetup:
    """Put the gate into vLLM's configuration, and return the matching set-up for fitting."""
    model = config.model_config
    shape = model.get_total_num_hidden_layers(), model.get_hidden_size()
    args.sae, layer = choose_tap(args.model, *shape, args.sae, args.tap_layer)
    if args.sae is None and args.gate == "aria":
        raise ValueError(ARIA_NEEDS_SAE)
    if args.sae is None:
        logger.warning(
            "This model is served without an SAE, on fitted directions. See --sae and `lethegate sae train`."
        )
    add_gate(config, layer, args.span, args.max_columns, args.gate)
    return FitSetup(
        model=args.model,
        layer=layer,
        cache_dir=args.state_dir / "cache",
        sae=args.sae,
        span=args.span,
        device=args.fit_device,
        revision=args.revision,
        tokenizer=args.tokenizer,
        chat_template=load_chat_template(args.chat_template),
        trust_remote_code=args.trust_remote_code,
        gate=args.gate,
    )


def _uvicorn_options(args: Namespace) -> dict[str, Any]:
    same = ("host", "port", "ssl_keyfile", "ssl_certfile", "ssl_ca_certs", "ssl_cert_reqs", "ssl_ciphers")
    options = {name: getattr(args, name) for name in (*same, "h11_max_incomplete_event_size", "h11_max_header_count")}
    if log_config := get_uvicorn_log_config(args):
        options["log_config"] = log_config
    return options | {
        "log_level": args.uvicorn_log_level,
        "access_log": not args.disable_uvicorn_access_log,
        "timeout_keep_alive": envs.VLLM_HTTP_TIMEOUT_KEEP_ALIVE,
        "ws": "none",  # no route uses them, and uvicorn logs their paths elsewhere
    }
