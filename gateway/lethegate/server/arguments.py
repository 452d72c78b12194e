"""The flags of `lethegate serve`: vLLM's, and ours beside them."""

import argparse
from collections.abc import Callable
from pathlib import Path

from lethegate.control.decisions.recorder import DEFAULT_RETENTION_DAYS
from lethegate.detectors.scoring.calibration import DEFAULT_BUDGET, smallest_budget
from lethegate.formats.state_dir import DATABASE_VARIABLE, default_state_dir
from lethegate.server.access.flags import add_access_flags, check_access_flags
from lethegate.server.cpu_defaults import CPU_DEFAULTS
from lethegate.vllm_backend.config import UnsupportedOptionError
from lethegate.vllm_backend.frontend import flags


def parse(argv: list[str]) -> argparse.Namespace:
    parser = flags.serve_parser(
        _add_own_flags,
        prog="lethegate serve",
        usage="lethegate serve MODEL [options]",
        description="Serve a model on vLLM behind the gate. Our flags: --help=lethegate. All of vLLM's: --help=all.",
    )
    parser.set_defaults(host="127.0.0.1", **(CPU_DEFAULTS if flags.on_cpu() else {}))
    args = parser.parse_args(argv)
    if args.model_tag is None and args.model == parser.get_default("model"):
        parser.error("name the MODEL to serve")
    args.model = args.model_tag or args.model
    if not args.refusal.strip():
        parser.error("--refusal must not be blank")
    if fault := check_access_flags(args):
        parser.error(fault)
    if args.api_server_count is None:
        args.api_server_count = args.data_parallel_size
    flags.configure_process(args)
    if uncovered := _uncovered(args):
        raise UnsupportedOptionError(uncovered)
    if revealing := flags.options_that_log_text(args):
        parser.error(f"{', '.join(revealing)} would write what clients ask, and so the names to forget, to the log")
    if args.gate == "aria":  # its statistics need every token of the prompt
        args.enable_prefix_caching = False
    if not args.allow_media:
        args.language_model_only = True
    flags.validate(parser, args)
    return args


def _add_own_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("Lethegate").add_argument
    add(
        "--state-dir",
        type=Path,
        default=default_state_dir(),
        help="Where detectors and the generated admin key are kept.",
    )
    add("--sae", help="A sae-lens folder, RELEASE/SAE_ID, or 'none'. The default model comes with its own.")
    add("--tap-layer", type=_within(int, 0, 10_000), help="The decoder layer to read when there is no SAE.")
    add("--gate", choices=["span", "aria"], default="span", help="'aria' serves the published form, for comparison.")
    add("--span", type=_within(int, 2, 128), default=32, help="The gate sees at least this many tokens together.")
    add(
        "--false-refusal-budget",
        type=_within(float, smallest_budget(), 0.5),
        default=DEFAULT_BUDGET,
        help="The share of background requests that heads may refuse. Surname heads are counted apart.",
    )
    add("--listed-terms", action=argparse.BooleanOptionalAction, default=True, help="Also match each set's names.")
    add(
        "--context-mentions",
        choices=["refuse", "remove"],
        default="refuse",
        help="'remove' leaves out a sentence of a system prompt or of retrieved text that triggers, and answers. "
        "A detector's or a team's own choice comes first.",
    )
    add(
        "--hold-back",
        type=_within(int, 0, 10**6),
        help="Scored tokens to keep back from a stream. Default: 1 while names are listed, to even its pace; or 0.",
    )
    add("--refusal", default="I don't know.", help="What a refused request is told.")
    add(
        "--refusal-style",
        choices=["filter", "discreet"],
        default="filter",
        help="'discreet' finishes like an ordinary answer, and 'filter' says that a content filter acted.",
    )
    add("--allow-media", action="store_true", help="Accept images, audio and embeddings. Output stays gated.")
    add(
        "--allow-failed-adapters",
        action="store_true",
        help="Serve a LoRA adapter even if a detector loses recall under it. Listed terms still apply.",
    )
    add("--max-columns", type=_within(int, 1, 2**17), default=40_960, help="Room for the policy's distinct columns.")
    add("--fit-device", help="Fit on a second copy of the early layers, such as on cuda:1, instead of on the engine.")
    add(
        "--checkpoint-store",
        action="append",
        metavar="PLACE",
        help="A folder or fsspec URL that checkpoints may come from; may be repeated. Default: STATE_DIR/checkpoints.",
    )
    add("--reset-checkpoint", action="store_true", help="Start on MODEL if the active checkpoint cannot be loaded.")
    add(
        "--drain-deadline",
        type=_within(float, 0, 86_400),
        default=30,
        help="Seconds for which a swap or SIGTERM waits for requests in flight.",
    )
    add("--max-pending-requests", type=_within(int, 1, 10**6), default=1_024, help="More than this get HTTP 429.")
    add(
        "--database", metavar="URL", help=f"PostgreSQL, to share the policy among replicas. Or set {DATABASE_VARIABLE}."
    )
    add(
        "--lease",
        type=_within(float, 2, 3_600),
        default=10,
        help="Seconds for which a replica serves on without its database.",
    )
    add(
        "--decision-retention",
        type=_within(float, 0.001, 36_500),
        default=DEFAULT_RETENTION_DAYS,
        metavar="DAYS",
        help="Days for which a decision record is kept. Each detector's counts stay.",
    )
    add(
        "--decision-spans",
        type=_http_url,
        metavar="URL",
        help="Also send each decision record as a span to this OTLP/HTTP endpoint, which usually ends in /v1/traces.",
    )
    add_access_flags(add, _within)
    add("--replica-name", help="What the history calls this replica. Default: its host name and port.")


def _within(kind: type[int] | type[float], low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= (value := kind(text)) <= high:
            raise argparse.ArgumentTypeError(f"must be between {low:g} and {high:g}")
        return value

    return number


def _http_url(text: str) -> str:
    if not text.startswith(("http://", "https://")):
        raise argparse.ArgumentTypeError("must start with http:// or https://")
    return text


def _uncovered(args: argparse.Namespace) -> list[str]:
    """What can be refused before any model is read."""
    checks = {
        "--enable-prefix-caching under --gate aria": args.gate == "aria" and args.enable_prefix_caching,
        "--load-format dummy (fitting cannot read those weights)": args.load_format == "dummy",
        "--enable-prompt-embeds without --allow-media": args.enable_prompt_embeds and not args.allow_media,
    }
    return flags.ungated_front_ends(args) + [option for option, present in checks.items() if present]
