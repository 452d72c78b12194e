"""`lethegate decision`: why a request was refused, and the export of such records."""

import argparse
import sys
from pathlib import Path
from typing import get_args

from lethegate.cli.terminal import add_client_options, count, moment, note, print_json, print_table, say
from lethegate.client import AdminClient, connect
from lethegate.formats.decisions import MAX_PAGE, OUTCOMES, DecisionFilter, ExportFormat
from lethegate.formats.drafts import drafted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    show = actions.add_parser("show", help="say what the gate did about one request, and why")
    show.add_argument("request_id", metavar="REQUEST_ID", help="the reply's id, or its X-Request-Id or Request-Id")
    listing = actions.add_parser("list", help="list the newest records")
    listing.add_argument("--limit", type=int, default=50, help=f"how many, up to {MAX_PAGE:,} (default: %(default)s)")
    export = actions.add_parser("export", help="write every matching record, newest first")
    export.add_argument(
        "--format", choices=get_args(ExportFormat), default="jsonl", help="JSON Lines, or OpenTelemetry spans"
    )
    export.add_argument("--out", type=Path, metavar="FILE", help="default: standard output")
    for action in (listing, export):
        action.add_argument("--detector", metavar="ID", help="a detector's id or key")
        action.add_argument("--key", metavar="KEY_ID", help="the id of a caller's key")
        action.add_argument("--outcome", choices=OUTCOMES, help="what the gate did")
        action.add_argument("--since", metavar="TIME", help="such as 2027-01-31 or 2027-01-31T09:00+01:00; UTC if bare")
        action.add_argument("--until", metavar="TIME", help="the first moment to leave out")
    counts = actions.add_parser("counts", help="count each detector's decisions, expired records included")
    for action, run in {show: _show, listing: _list, export: _export, counts: _counts}.items():
        add_client_options(action)
        action.set_defaults(run=run)


def _show(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        page, ids = client.list_decisions(DecisionFilter(request_id=args.request_id.strip()), MAX_PAGE), _ids(client)
    if not page.decisions:
        raise ValueError(
            f"No record has this request id. No detector acted on it, or it is over {page.retention_days:g} days old."
        )
    if args.json:
        print_json(page)
        return 0
    for decision in page.decisions:
        say(decision.reason)
        fields = {
            "Time": moment(decision.at),
            "Request": f"{decision.request_id} ({decision.api})",
            "Key": decision.key + (f" (team {decision.team})" if decision.team else ""),
            "Detector": ids.get(decision.detector, decision.detector),
            "Margin": "-" if decision.margin is None else f"{decision.margin:.2f}",
            "Policy": str(decision.policy_version),
            "Checkpoint": decision.checkpoint,
        }
        print_table((f"  {name}", value) for name, value in fields.items())
    return 0


def _list(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        page, ids = client.list_decisions(_wanted(args), args.limit), _ids(client)
    if args.json:
        print_json(page)
        return 0
    rows = [
        (moment(d.at), d.request_id, d.key, d.outcome, ids.get(d.detector, d.detector), d.cause or "-", d.source or "-")
        for d in page.decisions
    ]
    print_table([("WHEN", "REQUEST", "KEY", "OUTCOME", "DETECTOR", "CAUSE", "SOURCE"), *rows])
    say()
    say(f"{count(len(rows), 'record')}{', and there are older ones' if page.next else ''}.")
    return 0


def _export(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        if args.out is None:
            client.export_decisions(sys.stdout.buffer, _wanted(args), args.format)
            return 0
        with drafted(args.out) as draft, draft.open("wb") as file:
            client.export_decisions(file, _wanted(args), args.format)
    note(f"Wrote {args.out}.")
    return 0


def _counts(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        found, ids = client.count_decisions(), _ids(client)
    if args.json:
        print_json(found)
        return 0
    rows = [(ids.get(key, "-"), key, *(f"{own[kind]:,}" for kind in OUTCOMES)) for key, own in found.counts.items()]
    print_table([("ID", "KEY", *map(str.upper, OUTCOMES)), *sorted(rows)])
    return 0


def _wanted(args: argparse.Namespace) -> DecisionFilter:
    return DecisionFilter.model_validate(vars(args))


def _ids(client: AdminClient) -> dict[str, str]:
    return {detector.key: detector.id for detector in client.list_detectors().detectors if detector.id}
