"""`lethegate checkpoint`: which weights are served."""

import argparse

from lethegate.cli.terminal import add_client_options, count, location, moment, note, print_json, print_table, say
from lethegate.client import AdminClient, AdminError, connect
from lethegate.formats.cases import SwapPreview
from lethegate.formats.checkpoints import BASE, Activation, Checkpoint, CheckpointList, Swap


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    add = actions.add_parser("add", help="verify a checkpoint and make it known; again, to take in newer audits")
    add.add_argument("source", metavar="PLACE", help="a folder or URL inside one of the server's checkpoint stores")
    listing = actions.add_parser("list", help="list the checkpoints and their audits")
    activate = actions.add_parser("activate", help="swap a checkpoint in")
    activate.add_argument("id", metavar="ID", help="or a place with a '/' in it, which is added first")
    rollback = actions.add_parser("rollback", help="swap the previous checkpoint back in")
    remove = actions.add_parser("remove", help="take a checkpoint off the list; its audits and its files stay")
    remove.add_argument("id", metavar="ID")
    for action in (activate, rollback):
        action.add_argument(
            "--override",
            metavar="REASON",
            help="go ahead without a passing audit, or with a subject exposed; name no subject; a purge removes it",
        )
        action.add_argument("--no-wait", action="store_true", help="return once the swap is accepted")
        action.add_argument("--dry-run", action="store_true", help="only say who would no longer be erased")

    runs = {add: _add, listing: _list, activate: _activate, rollback: _rollback, remove: _remove}
    for action, run in runs.items():
        add_client_options(action)
        action.set_defaults(run=run)


def _add(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        added = client.add_checkpoint(location(args.source))
    if args.json:
        print_json(added)
    else:
        say(f"Added checkpoint {added.id}. Audit: {_audit(added)}.")
    return 0


def _list(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        (print_json if args.json else _print_checkpoints)(client.list_checkpoints())
    return 0


def _activate(args: argparse.Namespace) -> int:
    reason = Activation(override=args.override).override
    with connect(args.url, args.state_dir) as client:
        checkpoint = client.add_checkpoint(location(args.id)).id if "/" in args.id else args.id
        preview = _preview(client, checkpoint, args)
        if args.dry_run:
            return 0
        return _follow(client, client.activate_checkpoint(checkpoint, reason, preview.active), args)


def _rollback(args: argparse.Namespace) -> int:
    reason = Activation(override=args.override).override
    with connect(args.url, args.state_dir) as client:
        listing = client.list_checkpoints()
        if listing.previous is None:
            raise AdminError("There is no earlier checkpoint to return to.")
        _preview(client, listing.previous, args)
        return 0 if args.dry_run else _follow(client, client.roll_back(reason, listing.active), args)


def _remove(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        client.remove_checkpoint(args.id)
        if args.json:
            print_json(client.list_checkpoints())
        else:
            say(f"Removed checkpoint {args.id}. Its audits stay on record, and any files are still in their store.")
    return 0


def _preview(client: AdminClient, checkpoint: str, args: argparse.Namespace) -> SwapPreview:
    preview = client.preview_swap(checkpoint)
    if args.dry_run and args.json:
        print_json(preview)
    elif undone := preview.no_longer_erased:
        tell = say if args.dry_run else note
        tell(f"With {checkpoint} served, {count(len(undone), 'subject')} would no longer be erased:")
        for case in undone:
            tell(f"  {case.id or case.key}: {case.label}")
    elif args.dry_run:
        say(f"Everybody who is erased now would still be, with {checkpoint} served.")
    return preview


def _follow(client: AdminClient, swap: Swap, args: argparse.Namespace) -> int:
    try:
        swap = swap if args.no_wait else client.wait_for_swap(swap)
    except KeyboardInterrupt:
        note("The swap goes on in the server. Follow it with `lethegate checkpoint list`.")
        raise
    if args.json:
        print_json(swap)
    if swap.status == "failed":
        raise AdminError(_describe(swap))
    if not args.json:
        say(_describe(swap))
    return 0


def _print_checkpoints(listing: CheckpointList) -> None:
    roles = {listing.previous: "previous", listing.active: "active"}
    rows: list[tuple[str, ...]] = [("ID", "ROLE", "PARENT", "METHOD", "AUDIT", "PASSED", "ADDED", "SOURCE", "FILES")]
    for item in listing.checkpoints:
        cells = roles.get(item.id), item.parent, item.method, _audit(item), str(len(item.erased))
        added = moment(item.added_at) if item.added_at else "-"
        rows.append((item.id, *(cell or "-" for cell in cells), added, item.source, item.files))
    print_table(rows)
    say()
    if listing.swap:
        say(_describe(listing.swap))
    say(f"Checkpoints may come from {', '.join(listing.stores)}.")


def _audit(checkpoint: Checkpoint) -> str:
    if checkpoint.id == BASE:
        return "-"
    return "passed" if checkpoint.audited else "failed" if checkpoint.audits else "none"


def _describe(swap: Swap) -> str:
    opening = f"Swap {swap.number}, from {swap.previous} to {swap.checkpoint},"
    if swap.status == "failed":
        return f"{opening} failed: {swap.error}"
    pause = "" if swap.pause_seconds is None else f", after a pause of {swap.pause_seconds:.2f} s"
    return f"{opening} is {swap.status}{pause}."
