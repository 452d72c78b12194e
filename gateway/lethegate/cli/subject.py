"""`lethegate subject`: how well each subject is protected, changes to many at once, and the removal of examples."""

import argparse
import json
import sys
from datetime import date
from typing import get_args

from pydantic import BaseModel

from lethegate.cli.terminal import add_client_options, count, moment, note, print_json, print_table, say
from lethegate.client import connect
from lethegate.client.admin import check_detector_id
from lethegate.formats.admin import BLOCKED_IS_NOT_ERASED, MAX_DETECTORS
from lethegate.formats.cases import BulkAction, Case, CaseOrder, CaseSearch, Concern, Protection
from lethegate.formats.history import DueDate, Event, Goal

_BULK: dict[BulkAction, str] = {
    "block": "make subjects' detectors refuse",
    "shadow": "make subjects' detectors only count their triggers",
    "delete": "delete subjects' detectors, which lifts their blocks",
}


class _Shown(BaseModel):
    subject: Case
    events: list[Event]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    listing = actions.add_parser("list", help="list each subject's state")
    queue = actions.add_parser("queue", help="list the cases that need attention first, with the reasons")
    queue.add_argument("search", nargs="*", metavar="WORD", help="of an id or a name, in any order")
    queue.add_argument("--protection", action="append", default=[], choices=get_args(Protection), help="only these")
    queue.add_argument("--concern", action="append", default=[], choices=get_args(Concern), help="only these")
    queue.add_argument("--sort", choices=get_args(CaseOrder), default="attention", help="(default: attention)")
    queue.set_defaults(run=_queue)
    add_client_options(queue)
    for name, words in _BULK.items():
        bulk = actions.add_parser(name, help=f"{words}; all or none")
        bulk.add_argument("ids", nargs="+", metavar="ID", help="detectors' ids or keys, or '-' to read one a line")
        bulk.set_defaults(run=_change, action=name)
        add_client_options(bulk)
    show = actions.add_parser("show", help="show a subject's state, and who did what")
    purge = actions.add_parser("purge", help="remove a subject's examples from the server, and keep the block")
    purge.add_argument("--confirm", action="store_true", help="without it, only say what a purge would cost")
    due = actions.add_parser("due", help="set the day by which a subject must be erased or blocked")
    for action in (show, purge, due):
        action.add_argument("id", metavar="ID", help="a detector's id or key")
    due.add_argument("date", type=_day, metavar="DATE", help="as YYYY-MM-DD, ending at midnight UTC; or 'none'")
    due.add_argument(
        "--goal", choices=get_args(Goal), default="erased", help="what must be true by then (default: erased)"
    )
    for action, run in {listing: _list, show: _show, purge: _purge, due: _due}.items():
        add_client_options(action)
        action.set_defaults(run=run)


def _list(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        listing = client.list_subjects()
    if args.json:
        print_json(listing)
        return 0
    _print_subjects(listing.subjects)
    say(f"{count(len(listing.subjects), 'subject')}. {BLOCKED_IS_NOT_ERASED}")
    return 0


def _queue(args: argparse.Namespace) -> int:
    wanted = {name: getattr(args, name) for name in ("protection", "concern", "sort")}
    with connect(args.url, args.state_dir) as client:
        page = client.list_cases(CaseSearch(search=" ".join(args.search), limit=MAX_DETECTORS, **wanted))
    if args.json:
        print_json(page)
        return 0
    rows = [("ID", "PROTECTION", "REFUSED", "IN SHADOW", "WHY IT NEEDS ATTENTION")]
    for case in page.cases:
        reasons = " ".join(reason.text for reason in case.reasons) or "-"
        counts = f"{case.requests['refused']:,}", f"{case.requests['shadow']:,}"
        rows.append((case.id or case.key, case.label, *counts, reasons))
    print_table(rows)
    say()
    say(f"{len(page.cases):,} of {count(page.totals.cases, 'case')}. {page.totals.summary}")
    return 0


def _change(args: argparse.Namespace) -> int:
    ids = [line.strip() for line in sys.stdin if line.strip()] if args.ids == ["-"] else args.ids
    if not 0 < len(ids) <= MAX_DETECTORS:
        raise ValueError(f"Give 1 to {MAX_DETECTORS:,} ids.")
    for own in ids:
        check_detector_id(own)
    with connect(args.url, args.state_dir) as client:
        result = client.change_cases(args.action, ids)
    if args.json:
        print_json(result)
    elif args.action == "delete":
        say(f"Deleted {count(result.changed, 'subject')}.")
    else:
        say(f"Set {count(result.changed, 'subject')} to {args.action}; {result.unchanged:,} needed no change.")
    return 0


def _show(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        subject = client.get_subject(args.id)
        events = client.get_history(subject.key).events
    if args.json:
        print_json(_Shown(subject=subject, events=events))
        return 0
    _print_subjects([subject])
    rows = [(moment(event.at), event.actor, event.action, event.checkpoint or "-", _details(event)) for event in events]
    print_table([("WHEN", "WHO", "WHAT", "CHECKPOINT", "DETAILS"), *rows])
    say()
    say(f"{subject.label}. {subject.summary}")
    for reason in subject.reasons:
        say(" ".join(["Caution:", reason.text, *reason.details]))
    if not subject.standing.erased:
        say(BLOCKED_IS_NOT_ERASED)
    return 0


def _purge(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        purge = client.purge(args.id)
        for consequence in purge.consequences:
            note(f"warning: {consequence}")
        if args.confirm:
            purge = client.purge(args.id, confirm=True)
    examples = count(purge.examples, "example")
    if args.json:
        print_json(purge)
    else:
        say(f"Purged {examples}." if purge.done else f"Nothing was removed. To purge {examples}, add --confirm.")
    for remainder in purge.remains:
        note(f"lethegate: error: {remainder}")
    return 1 if purge.remains else 0


def _due(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        subject = client.set_due_date(args.id, DueDate(date=args.date, goal=args.goal) if args.date else None)
    if args.json:
        print_json(subject)
    else:
        _print_subjects([subject])
    return 0


def _day(text: str) -> date | None:
    try:
        return None if text == "none" else date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError("give a day as YYYY-MM-DD, or 'none'") from None


def _print_subjects(subjects: list[Case]) -> None:
    rows = [("ID", "STATE", "BLOCKED", "ERASED", "CHECKPOINT", "EXAMPLES", "KEY", "DUE", "PROTECTION")]
    for subject in subjects:
        held = "deleted" if subject.id is None else "purged" if subject.purged else "held"
        blocked = "yes" if subject.blocked else "no"
        erased = "exact-words" if subject.standing.caution else "yes" if subject.standing.erased else "no"
        due = (
            f"{subject.due.goal} by {subject.due.date}: {subject.due.status.replace('_', ' ')}" if subject.due else "-"
        )
        standing = subject.state, blocked, erased, subject.checkpoint or "-"
        rows.append((subject.id or "-", *standing, held, subject.key, due, subject.label))
    print_table(rows)
    say()


def _details(event: Event) -> str:
    return " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in event.details.items())
