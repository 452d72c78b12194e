"""`lethegate approval`: changes that need a second person."""

import argparse

from lethegate.cli.terminal import add_client_options, moment, print_json, print_table, say
from lethegate.client import connect


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    listing = actions.add_parser("list", help="list the open requests, and those that ended last")
    approve = actions.add_parser("approve", help="let the person who asked make the change")
    decline = actions.add_parser("decline", help="turn a request down, or withdraw your own")
    for action in (approve, decline):
        action.add_argument("id", metavar="ID", help="the request's id")
    for action, run in {listing: _list, approve: _approve, decline: _decline}.items():
        add_client_options(action)
        action.set_defaults(run=run)


def _list(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        listing = client.list_approvals()
    if args.json:
        print_json(listing)
        return 0
    rows = [("ID", "STATUS", "ASKED", "BY", "DECIDED BY", "WHAT")]
    for one in listing.approvals:
        what = one.detail or " ".join([one.route, *one.subjects])
        rows.append((one.id, one.status, moment(one.requested_at), one.requested_by, one.decided_by or "-", what))
    print_table(rows)
    return 0


def _approve(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        approval = client.approve(args.id)
    if args.json:
        print_json(approval)
    else:
        say(f"Approved: {approval.detail}")
        say(f"It takes effect when {approval.requested_by} does it again, before {moment(approval.expires_at)}.")
    return 0


def _decline(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        approval = client.decline(args.id)
    if args.json:
        print_json(approval)
    else:
        say(f"Request {approval.id} is declined.")
    return 0
