"""Start-up, in order: claim the state, start vLLM with the gate inside, test it, enforce the policy, listen."""

import asyncio
import logging
import os
import signal
import socket
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import uvloop

from lethegate.control.checkpoints.checkpoint_cache import BaseCheckpoint, CheckpointCache
from lethegate.control.checkpoints.verification import CheckpointError
from lethegate.control.decisions.spans import sending_spans
from lethegate.control.fitting.fit_process import FitProcess
from lethegate.control.plane import ControlOptions, ControlPlane
from lethegate.control.policy import checks
from lethegate.control.policy.evidence import signing_key
from lethegate.detectors.setup import ARIA_NEEDS_SAE, FitSetup, choose_tap
from lethegate.formats.checkpoints import BASE
from lethegate.formats.state_dir import DATABASE_VARIABLE
from lethegate.server import app, arguments
from lethegate.server.access.admin_port import AdminPort, bind_admin_port
from lethegate.server.admin.keys import admin_keys
from lethegate.server.cpu_defaults import cpu_variables
from lethegate.server.processes.primary import Secondaries
from lethegate.store import folder
from lethegate.store.database import Database
from lethegate.vllm_backend.config import add_gate
from lethegate.vllm_backend.engine_client import EngineClient
from lethegate.vllm_backend.frontend import engines, flags, http_server, prometheus

logger = logging.getLogger(f"vllm.{__name__}")


def serve(argv: list[str]) -> None:
    """Returns once the server has been told to stop. Raises with the cause if it cannot start."""
    args = arguments.parse(argv)
    if flags.on_cpu():
        os.environ.update(cpu_variables(args.enforce_eager))
    if args.api_server_count > 1:
        prometheus.share_between_processes()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until uvicorn takes over
    with folder.claim(args.state_dir):
        uvloop.run(_run(args))


async def _run(args: Namespace) -> None:
    # The default pool has six threads on two cores, and a lease must not wait behind uploads and hashing.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(64))
    url = vars(args).pop("database") or os.environ.get(DATABASE_VARIABLE) or None  # vLLM logs its arguments
    keys = admin_keys(args.state_dir, is_shared=url is not None, inference_keys=flags.inference_keys(args))
    database = Database(args.state_dir, url)
    signer = signing_key(database)
    checkpoint_cache = _checkpoint_cache(args)
    checkpoint = _point_at_active_checkpoint(args, database, checkpoint_cache)
    with ExitStack() as stack:
        listener = stack.enter_context(closing(http_server.bind(args)))
        admin_socket = stack.enter_context(bind_admin_port(args))
        secondaries = stack.enter_context(closing(Secondaries(args, listener)))
        config = engines.engine_config(args)
        fit_setup = _gate_config(args, config, checkpoint_cache.base.name)
        fitter = stack.enter_context(closing(FitProcess(fit_setup, reads_engine=args.fit_device is None)))
        warming_up = asyncio.get_running_loop().run_in_executor(None, checks.warm_up)  # while the engine starts
        engine = stack.enter_context(engines.running_engine(args, config, secondaries.spawn))

        engine_client = EngineClient(engine, client_index=0, client_count=args.api_server_count)
        name = args.replica_name or f"{socket.gethostname()}:{args.port}"
        options = ControlOptions(
            args.false_refusal_budget,
            args.listed_terms,
            name,
            args.lease,
            args.drain_deadline,
            args.allow_failed_adapters,
            args.decision_retention,
        )
        control = await ControlPlane.start(
            database, engine_client, fitter, checkpoint_cache, checkpoint, options, signer
        )
        if args.decision_spans:
            stack.enter_context(sending_spans(control.recorder, args.decision_spans))
        await warming_up
        application, request_control = await app.primary_app(args, keys, control)
        await secondaries.connect(request_control, application)
        await control.fleet.refresh()
        logger.info(
            "The gate passed its self-test at layer %d. Lethegate is listening on %s",
            engine_client.settings.layer,
            listener.address,
        )
        await _serve_until_stopped(args, application, listener, admin_socket, control, secondaries)


async def _serve_until_stopped(
    args: Namespace,
    application: Any,
    listener: http_server.Listener,
    admin_socket: socket.socket | None,
    control: ControlPlane,
    secondaries: Secondaries,
) -> None:
    working = asyncio.create_task(control.run())
    http = await http_server.HttpServer.start(args, application, listener, index=0)
    admin = AdminPort(admin_socket, application.state.server)
    await asyncio.wait([working, http.serving, http.signalled, secondaries.died], return_when=asyncio.FIRST_COMPLETED)
    dead = "An API server" if secondaries.died.done() else "vLLM's engine"
    asked_by = http.signalled.result() if http.signalled.done() else None

    await control.stop(at_once=asked_by != signal.SIGTERM)
    failure = working.exception() if working.done() else None
    working.cancel()
    await asyncio.gather(working, return_exceptions=True)  # or it could renew the lease once more
    await control.fleet.leave()
    await asyncio.gather(http.stop(), admin.stop(), secondaries.stop())
    await control.recorder.flush()
    if asked_by is None:
        died = ChildProcessError(f"{dead} died. The log above says why.")
        raise failure if failure and not control.engine_client.engine.errored else died


def _checkpoint_cache(args: Namespace) -> CheckpointCache:
    base = BaseCheckpoint(
        args.model, args.revision, args.tokenizer, args.download_dir, args.trust_remote_code, args.hf_token
    )
    if not args.checkpoint_store:
        (args.state_dir / "checkpoints").mkdir(exist_ok=True)
    return CheckpointCache(
        base, args.checkpoint_store or [str(args.state_dir / "checkpoints")], args.state_dir / "weights"
    )


def _point_at_active_checkpoint(args: Namespace, database: Database, checkpoint_cache: CheckpointCache) -> str:
    """Never falls back to the base model, which still knows what was erased."""
    if (active := database.swaps.rollback_path()[-1]) != BASE:
        try:
            weights = checkpoint_cache.fetch(database.checkpoints.all()[active])
        except CheckpointError as error:
            if args.reset_checkpoint:
                logger.warning("Checkpoint %s cannot be loaded, so MODEL's own weights are served. %s", active, error)
                database.swaps.reset()
                return BASE
            raise CheckpointError(
                f"The active checkpoint, {active}, cannot be loaded. {error} "
                "--reset-checkpoint serves MODEL's own weights instead, from which nothing is erased."
            ) from None
        args.served_model_name, args.model = args.served_model_name or [args.model], str(weights)
    return active


def _gate_config(args: Namespace, config: Any, base_name: str) -> FitSetup:
    """Put the gate into vLLM's configuration, and return the matching set-up for fitting."""
    model = config.model_config
    shape = model.get_total_num_hidden_layers(), model.get_hidden_size()
    args.sae, layer = choose_tap(base_name, *shape, args.sae, args.tap_layer)
    if args.sae is None and args.gate == "aria":
        raise ValueError(ARIA_NEEDS_SAE)
    if args.sae is None:
        logger.warning(
            "This model is served without an SAE, on fitted directions. See --sae and `lethegate sae train`."
        )
    add_gate(config, layer, args.span, args.max_columns, args.gate)
    return FitSetup(
        model=model.model,
        layer=layer,
        cache_dir=args.state_dir / "cache",
        sae=args.sae,
        span=args.span,
        device=args.fit_device or "cpu",
        revision=getattr(model.revision, "resolved", args.revision),  # the commit that vLLM loads
        # A checkpoint's copy is deleted in time, and the next one brings the same tokeniser.
        tokenizer=None if model.tokenizer == model.model and Path(model.model).is_dir() else model.tokenizer,
        chat_template=engines.chat_template(args),
        trust_remote_code=args.trust_remote_code,
        gate=args.gate,
        tokenizer_revision=getattr(model.tokenizer_revision, "resolved", args.tokenizer_revision),
        download_dir=args.download_dir,
        model_weights=model.model_weights,
        hf_token=args.hf_token,
        hf_overrides=args.hf_overrides or {},
        chat_template_kwargs=args.default_chat_template_kwargs or {},
        engine_precision={
            flag: value
            for flag in ("quantization", "quantization_config", "kv_cache_dtype")
            if (value := getattr(args, flag)) not in (None, "auto")
        },
    )
