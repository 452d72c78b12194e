"""`lethegate team`: shows the teams in the policy, and sets a team's own choice."""

import argparse

from lethegate.cli.detector_policy import CONTEXT_CHOICES
from lethegate.cli.terminal import add_client_options, print_json, print_table, say
from lethegate.client import connect
from lethegate.formats.detector_policy import TeamList, TeamPolicy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    listing = actions.add_parser("list", help="list the teams that have a choice, or that a detector names")
    change = actions.add_parser("set", help="choose what happens to a mention in the context of a team's requests")
    change.add_argument("name", metavar="TEAM")
    change.add_argument(
        "--context-mentions", choices=CONTEXT_CHOICES, required=True, help="'default' leaves it to the server"
    )
    for action, run in {listing: _list, change: _set}.items():
        add_client_options(action)
        action.set_defaults(run=run)


def _list(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        (print_json if args.json else _print)(client.list_teams())
    return 0


def _set(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        if args.context_mentions == "default":
            client.reset_team(args.name)
        else:
            client.put_team(args.name, TeamPolicy(context_mentions=args.context_mentions))
    return _list(args)


def _print(listing: TeamList) -> None:
    rows = [(team.name, team.context_mentions or "default", f"{team.detectors:,}") for team in listing.teams]
    if rows:
        print_table([("TEAM", "CONTEXT MENTIONS", "OWN DETECTORS"), *rows])
    else:
        say("One policy holds for every team.")
