"""`lethegate key`: the keys of callers and staff."""

import argparse
from datetime import UTC, datetime, timedelta
from typing import Any, get_args

from lethegate.cli.terminal import add_client_options, moment, note, print_json, print_table, say
from lethegate.client import AdminClient, connect
from lethegate.formats.access import Key, KeyChange, KeySettings, NewKey, Role

_NONE = "none"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    create = actions.add_parser("create", help="make a key, and print its secret once")
    create.add_argument("name", metavar="NAME", help="its holder, as the history will call them")
    create.add_argument("--role", choices=get_args(Role), required=True, help="what it may do")
    change = actions.add_parser("change", help="change a key's settings, and keep its secret")
    revoke = actions.add_parser("revoke", help="end a key on every replica")
    listing = actions.add_parser("list", help="list the stored keys")
    whoami = actions.add_parser("whoami", help="say whose key or token is in use")
    for action in (change, revoke):
        action.add_argument("key", metavar="KEY", help="a key's id, or its name if only one key in force has it")
    for action in (create, change):
        _add_settings(action)
    for action, run in {create: _create, change: _change, revoke: _revoke, listing: _list, whoami: _whoami}.items():
        add_client_options(action)
        action.set_defaults(run=run)


def _add_settings(parser: argparse.ArgumentParser) -> None:
    switch = argparse.BooleanOptionalAction
    parser.add_argument("--team", help=f"the caller's team, or '{_NONE}'")
    parser.add_argument("--exempt", action=switch, help="do not refuse its requests, and record each such use")
    parser.add_argument("--may-probe", action=switch, help="never slow it for probing, as an audit needs")
    parser.add_argument("--requests-per-minute", metavar="N", help=f"its rate limit, or '{_NONE}'")
    parser.add_argument(
        "--expires",
        dest="expires_at",
        type=_expiry,
        metavar="WHEN",
        help=f"a number of days such as 90d, a date or time in UTC such as 2030-01-31, or '{_NONE}'",
    )


def _expiry(text: str) -> datetime | str:
    try:
        if text.endswith("d"):
            return datetime.now(UTC) + timedelta(days=float(text[:-1]))
        at = text if text == _NONE else datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError("give a number of days such as 90d, or a date such as 2030-01-31") from None
    return at if isinstance(at, str) or at.tzinfo else at.replace(tzinfo=UTC)


def _settings(args: argparse.Namespace) -> dict[str, Any]:
    given = {name: value for name in KeySettings.model_fields if (value := getattr(args, name)) is not None}
    return {name: None if value == _NONE else value for name, value in given.items()}


def _create(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        key = client.create_key(NewKey(name=args.name, role=args.role, **_settings(args)))
    for warning in key.warnings:
        note(f"warning: {warning}")
    if args.json:
        print_json(key)
    else:
        note(f"Made key {key.id} for {key.name}. Its secret follows, and cannot be shown again.")
        say(key.secret)
    return 0


def _change(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        return _show(client.change_key(_id_of(client, args.key), KeyChange(**_settings(args))), args.json)


def _revoke(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        return _show(client.revoke_key(_id_of(client, args.key)), args.json)


def _list(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        listing = client.list_keys()
    if args.json:
        print_json(listing)
    else:
        _print_keys(listing.keys)
    return 0


def _whoami(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        identity = client.identify()
    if args.json:
        print_json(identity)
    else:
        say(f"{identity.name}: {', '.join(identity.roles)}")
    return 0


def _id_of(client: AdminClient, given: str) -> str:
    keys = client.list_keys().keys
    named = [key.id for key in keys if key.id == given] or [
        k.id for k in keys if (k.name, k.status) == (given, "active")
    ]
    if len(named) != 1:
        raise ValueError(
            f"Give one of the ids {', '.join(named)}." if named else "No key in force has this id or name."
        )
    return named[0]


def _show(key: Key, as_json: bool) -> int:
    if as_json:
        print_json(key)
    else:
        _print_keys([key])
    return 0


def _print_keys(keys: list[Key]) -> None:
    rows = [("ID", "NAME", "ROLE", "STATUS", "TEAM", "PER MINUTE", "EXPIRES", "ALLOWANCES")]
    for key in keys:
        allowances = ",".join(["exempt"] * key.exempt + ["may-probe"] * key.may_probe) or "-"
        limit, expiry = str(key.requests_per_minute or "-"), moment(key.expires_at) if key.expires_at else "-"
        rows.append((key.id, key.name, key.role, key.status, key.team or "-", limit, expiry, allowances))
    print_table(rows)
