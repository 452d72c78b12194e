"""`lethegate subject`: how far each erasure has come, and the removal of its examples."""

import argparse
import json
from datetime import date
from typing import get_args

from pydantic import BaseModel

from lethegate.cli.terminal import add_client_options, count, moment, note, print_json, print_table, say
from lethegate.client import connect
from lethegate.formats.admin import BLOCKED_IS_NOT_ERASED
from lethegate.formats.history import DueDate, Event, Goal, Subject


class _Shown(BaseModel):
    subject: Subject
    events: list[Event]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    listing = actions.add_parser("list", help="list each subject's state")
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
    say(subject.standing.summary)
    if subject.standing.caution:
        say(f"Caution: {subject.standing.caution}")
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


def _print_subjects(subjects: list[Subject]) -> None:
    rows = [("ID", "STATE", "BLOCKED", "ERASED", "CHECKPOINT", "EXAMPLES", "KEY", "DUE")]
    for subject in subjects:
        held = "deleted" if subject.id is None else "purged" if subject.purged else "held"
        blocked = "yes" if subject.blocked else "no"
        erased = "exact-words" if subject.standing.caution else "yes" if subject.standing.erased else "no"
        due = (
            f"{subject.due.goal} by {subject.due.date}: {subject.due.status.replace('_', ' ')}" if subject.due else "-"
        )
        standing = subject.state, blocked, erased, subject.checkpoint or "-"
        rows.append((subject.id or "-", *standing, held, subject.key, due))
    print_table(rows)
    say()


def _details(event: Event) -> str:
    return " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in event.details.items())
