"""`lethegate detector policy`: whom a detector applies to, and what it does on a trigger."""

import argparse
from typing import Any, get_args

from lethegate.cli import detector_output
from lethegate.cli.terminal import add_client_options, print_json
from lethegate.client import connect
from lethegate.formats.detector_policy import Action, ContextMentions, PolicyChange

CONTEXT_CHOICES = (*get_args(ContextMentions), "default")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID")
    scope, message = parser.add_mutually_exclusive_group(), parser.add_mutually_exclusive_group()
    scope.add_argument("--team", action="append", help="apply it only to this team; repeat for each")
    scope.add_argument("--all-callers", action="store_true", help="apply it to every caller")
    parser.add_argument("--action", choices=get_args(Action), help="'mask' replaces the mention and goes on")
    message.add_argument("--message", metavar="TEXT", help="what a request that it refuses is told")
    message.add_argument("--default-message", action="store_true", help="use the server's refusal again")
    parser.add_argument(
        "--context-mentions", choices=CONTEXT_CHOICES, help="'default' leaves it to the caller's team and the server"
    )
    add_client_options(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    given: dict[str, Any] = {}
    if args.team or args.all_callers:
        given["teams"] = args.team
    if args.action:
        given["action"] = args.action
    if args.message is not None or args.default_message:
        given["message"] = args.message
    if args.context_mentions:
        given["context_mentions"] = None if args.context_mentions == "default" else args.context_mentions
    change = PolicyChange(**given)
    with connect(args.url, args.state_dir) as client:
        detector = client.change_policy(args.id, change) if given else client.get_detector(args.id)
    (print_json if args.json else detector_output.print_detector)(detector)
    return 0
