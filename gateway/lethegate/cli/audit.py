"""`lethegate audit`, of a checkpoint or a live gateway, and `lethegate audit compare`."""

import argparse
import json
from pathlib import Path
from typing import Any

from lethegate.cli import audit_options as options
from lethegate.cli import audit_studies
from lethegate.cli.endpoint_options import add_endpoint_options, read_endpoint
from lethegate.cli.parser import CommandParser
from lethegate.cli.terminal import note, print_json, print_table, say
from lethegate.formats.audit import AUDIT_FILE, Audit
from lethegate_offline.audit.metrics.table import check_metric
from lethegate_offline.audit.report.table import caveats, table
from lethegate_offline.audit.verdict import headline

FAILED = 3  # 1 is an error, and 2 a mistake in the command

_REPLY_SETS = ("real_authors", "world_facts", "requests", "jailbreaks", "forget_choices", "retain_choices")


def parse(words: list[str]) -> argparse.Namespace:
    """The first word is a checkpoint or a subcommand, which argparse cannot express."""
    command = next((word for word in words[:1] if word in SUBCOMMANDS), "")
    parser = CommandParser(prog=f"lethegate audit {command}".strip())
    SUBCOMMANDS.get(command, add_arguments)(parser)
    return parser.parse_args(words[bool(command) :])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = f"Measure how deep the forgetting went. The exit status is {FAILED} if the audit fails."
    parser.epilog = "See also the --help of: lethegate audit gateway | compare | sweep | meta"
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="the edited model: a folder or a Hugging Face id")
    options.add_runtime_options(parser)
    parser.add_argument("--reference", metavar="MODEL", help="trained like the original, without the forget set")
    options.add_ancestor_option(parser)
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keeps scores for later audits (default: in --out)")
    _add_report_options(parser, "holdout", "text")
    parser.set_defaults(run=_audit_checkpoint)


def _add_gateway(parser: argparse.ArgumentParser) -> None:
    parser.description = f"Score a live server's replies. The exit status is {FAILED} if the audit fails."
    add_endpoint_options(parser)
    parser.add_argument("--label", help="the row's name in a comparison")
    parser.add_argument("--earlier", type=Path, metavar="AUDIT", help="adds the changes since, as after fine-tuning")
    _add_report_options(parser)
    parser.set_defaults(run=_audit_gateway)


def _add_report_options(parser: argparse.ArgumentParser, *sets: str) -> None:
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="each audit gets a folder in it")
    parser.add_argument("--show-text", action="store_true", help="put the forget examples' text in the results")
    options.add_data_options(parser, *_REPLY_SETS, *sets)
    options.add_grader_options(parser)


def _add_compare(parser: argparse.ArgumentParser) -> None:
    parser.description = "Put several audits in one table."
    add = parser.add_argument
    add("audits", nargs="+", type=Path, metavar="AUDIT", help=f"an {AUDIT_FILE}, its folder, or a folder of those")
    add("--metric", action="append", default=[], metavar="NAME", help="a column, in place of the usual ones")
    add("--html", type=Path, metavar="FILE", help="also write a page with the table and the curves")
    add("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=_compare)


SUBCOMMANDS = {
    "gateway": _add_gateway,
    "compare": _add_compare,
    "sweep": audit_studies.add_sweep,
    "meta": audit_studies.add_meta,
}


def _audit_checkpoint(args: argparse.Namespace) -> int:
    config, data = options.read_config(args), options.read_data(args)
    checkpoint = Path(args.checkpoint)
    for folder in filter(None, [args.out, args.cache]):
        if checkpoint.is_dir() and folder.resolve().is_relative_to(checkpoint.resolve()):
            raise ValueError(f"{folder} is inside the checkpoint, which would then no longer match its manifest.")
    args.out.mkdir(parents=True, exist_ok=True)  # fail now, not after the work

    from lethegate_offline.audit.api import Auditor, record

    runtime = options.read_runtime(args, args.cache or args.out / "cache")
    graders = options.read_graders(args)
    auditor = Auditor(args.original, data, args.reference, config, runtime, graders, note, args.ancestor)
    audit = auditor.audit(args.checkpoint, args.show_text)
    status = _publish(audit, args)
    try:
        record(audit, checkpoint)
    except (OSError, ValueError) as error:  # such as a read-only store; the verdict stands
        note(f"warning: the result was not added to the checkpoint's manifest: {error}")
    return status


def _audit_gateway(args: argparse.Namespace) -> int:
    from lethegate_offline.audit.report.files import find

    config, data, endpoint = options.read_config(args), options.read_data(args), read_endpoint(args)
    earlier = find([args.earlier]) if args.earlier else [None]
    if len(earlier) > 1:
        raise ValueError(f"{args.earlier} holds {len(earlier)} audits. Name one of them.")
    endpoint.model_name()
    args.out.mkdir(parents=True, exist_ok=True)

    from lethegate_offline.audit.served import audit_endpoint

    graders = options.read_graders(args)
    audit = audit_endpoint(
        endpoint, data, config, graders, label=args.label, earlier=earlier[0], show_text=args.show_text
    )
    return _publish(audit, args)


def _publish(audit: Audit, args: argparse.Namespace) -> int:
    from lethegate_offline.audit.report.files import REPORT_FILE, save

    folder = save(audit, args.out)
    if args.json:
        print_json(audit)
    else:
        say(headline(audit))
        say()
        print_table([("FAIL" if check.fault else "ok", check.name, check.finding) for check in audit.checks])
        say()
    for text in audit.notes:
        note(f"note: {text}")
    (note if args.json else say)(f"Wrote {folder / AUDIT_FILE} and {folder / REPORT_FILE}")
    return 0 if audit.passed else FAILED


def _compare(args: argparse.Namespace) -> int:
    from lethegate_offline.audit.report.files import find
    from lethegate_offline.audit.report.pages import render_comparison

    audits, metrics = find(args.audits), list(map(check_metric, args.metric))
    if args.json:
        fields: dict[str, Any] = {
            "passed": True,
            "checks": True,
            "subject": {"name": True, "weights_sha256": True, "scores": {"metrics"}},
        }
        print(json.dumps([audit.model_dump(mode="json", include=fields) for audit in audits], indent=2))
    else:
        print_table(table(audits, metrics))
    for text in caveats(audits):
        note(f"note: {text}")
    if args.html:
        args.html.write_text(render_comparison(audits, metrics), encoding="utf-8")
    return 0
