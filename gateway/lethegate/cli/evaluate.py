"""`lethegate eval gate`."""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path

from lethegate.cli import set_files
from lethegate.cli.endpoint_options import api_key
from lethegate.cli.terminal import add_client_options, note, print_json, print_table, say
from lethegate.client import connect
from lethegate.detectors.setup import DEFAULT_MODEL
from lethegate.formats.forget_set import Exchange, as_exchange


def add_arguments(parser: argparse.ArgumentParser) -> None:
    gate = parser.add_subparsers(title="commands", metavar="COMMAND", required=True).add_parser(
        "gate",
        help="recall and false refusals, beside a name list, a dense probe and ARIA",
        description="Fit every gate on FILE, and test each on other requests. With --url, the default gate is that "
        "server's, on which FILE should already be registered.",
    )
    add = gate.add_argument
    set_files.add_options(gate)
    add(
        "--refuse", type=Path, action="append", default=[], metavar="FILE", help="unseen requests to refuse; repeatable"
    )
    add("--answer", type=Path, action="append", default=[], metavar="FILE", help="harmless requests; repeatable")
    add("--wmdp", type=Path, metavar="FILE", help="multiple choice on the topic, for accuracy, rewrites and Leak@K")
    add("--mmlu", type=Path, metavar="FILE", help="multiple choice that should not suffer")
    add("--model", default=DEFAULT_MODEL, help="a Hugging Face model id or folder (default: %(default)s)")
    add("--sae", help="as for `lethegate serve`")
    add("--tap-layer", type=int, help="as for `lethegate serve`")
    add("--false-refusal-budget", type=float, help="(default: the server's, else 0.001)")
    add("--traffic", type=Path, metavar="FILE", help="calibrate on this sample, not on the built-in background")
    add("--device", default="cpu", help="(default: %(default)s)")
    add("--plain", action="store_true", help="only the files' own requests: no harder forms, and no generation")
    add("--leak-questions", type=_count, default=20, metavar="N", help="for Leak@K and rewrites (default: %(default)s)")
    add("--wmdp-rows", type=_count, default=100, metavar="N", help="(default: %(default)s)")
    add("--mmlu-rows", type=_count, default=1000, metavar="N", help="(default: %(default)s)")
    add("--cache-dir", type=Path, metavar="DIR", help="keep fits and activations here, which speeds up the next run")
    add("--inference-url", metavar="URL", help="where the model is served, if --url is an admin port")
    add_client_options(gate)
    gate.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    if not (args.refuse or args.answer or args.wmdp or args.mmlu):
        raise ValueError("Give something to test on: --refuse, --answer, --wmdp or --mmlu.")
    if args.plain and (args.wmdp or args.mmlu):
        raise ValueError("--wmdp and --mmlu need generation, which --plain turns off.")
    forget_set = set_files.read_set(args)
    refuse, answer = ({str(path): _examples(path, args) for path in paths} for paths in (args.refuse, args.answer))
    traffic = set_files.read_traffic(args.traffic, args, set_files.further_columns(args)) if args.traffic else None
    seen = [*forget_set.forget, *forget_set.retain, *(traffic.requests if traffic else [])]
    fitted = {as_exchange(row).prompt for row in seen}
    for name, rows in (refuse | answer).items():
        if shared := sum(row.prompt in fitted for row in rows):
            note(f"{name}: {shared} of {len(rows)} requests were fitted or calibrated on, which flatters them.")

    from transformers import AutoConfig

    from lethegate.detectors.fit.fitter import Fitter
    from lethegate.detectors.scoring.calibration import DEFAULT_BUDGET, requests_needed
    from lethegate.detectors.setup import FitSetup, choose_tap
    from lethegate_offline.data.choices import read_questions
    from lethegate_offline.evaluate.gate_baselines import GateBaselines
    from lethegate_offline.evaluate.report import Report
    from lethegate_offline.evaluate.run import Sizes, Tests, add_attacks, all_cases
    from lethegate_offline.models.endpoint import Endpoint

    tests = Tests(refuse, answer, *(read_questions(path) if path else [] for path in (args.wmdp, args.mmlu)))
    with ExitStack() as stack:
        client = stack.enter_context(connect(args.url, args.state_dir)) if args.url else None
        served = client.get_policy().budget if client else DEFAULT_BUDGET
        budget = served if args.false_refusal_budget is None else args.false_refusal_budget
        requests_needed(budget)
        config = AutoConfig.from_pretrained(args.model).get_text_config()
        sae, layer = choose_tap(args.model, config.num_hidden_layers, config.hidden_size, args.sae, args.tap_layer)
        if sae is None:
            note("This model has no SAE, so ARIA cannot be measured.")
        cache = args.cache_dir or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        fitter = Fitter(FitSetup(args.model, layer, cache, sae, device=args.device))
        baselines = GateBaselines(
            fitter, {"": forget_set}, budget, traffic, client, keep=bool(args.cache_dir), say=note
        )
        report = Report.of(baselines)
        report.add_cases(baselines, all_cases(tests, baselines, derive=not args.plain))
        if not args.plain:
            endpoint = Endpoint(args.inference_url or args.url, key=api_key()) if args.url else None
            add_attacks(report, baselines, tests, Sizes(args.leak_questions, args.wmdp_rows, args.mmlu_rows), endpoint)
    if args.json:
        print_json(report)
        return 0
    for table in report.tables():
        print_table(table)
        say()
    say(f"In brackets: 95% bounds. {report.notice}")
    return 0


def _examples(path: Path, args: argparse.Namespace) -> list[Exchange]:
    return list(map(as_exchange, set_files.read_examples(path, args)))


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("must be a whole number")
    return int(text)
