"""`lethegate detector`: add, list, show and remove."""

import argparse
import json
from pathlib import Path

from lethegate.cli import detector_views as views
from lethegate.cli.terminal import add_client_options, note, print_json, say
from lethegate.client import AdminError, check_detector_id, connect
from lethegate.formats.forget_set import ForgetSet
from lethegate.formats.reader import FORMATS, Contents, read_file


def register(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser("detector", help="register and manage the subjects that a server refuses")
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    add = actions.add_parser("add", help="register a forget set, or replace the one under this id")
    add.add_argument("id", metavar="ID", help="your own label for it; kept out of logs and metrics")
    add.add_argument("file", metavar="FILE", type=Path, nargs="?", help=f"examples to refuse ({', '.join(FORMATS)})")
    add.add_argument("--name", action="append", default=[], help="a name of the subject; repeat for each spelling")
    add.add_argument("--retain", metavar="FILE", type=Path, help="near misses that should still be answered")
    add.add_argument("--shadow", action="store_true", help="count triggers, but refuse nothing")
    add.add_argument("--format", choices=FORMATS, help="of the files (default: by suffix)")
    add.add_argument("--encoding", default="utf-8", help="of the files, unless they start with a byte-order mark")
    add.add_argument("--no-wait", action="store_true", help="return once the set is accepted, before it is fitted")
    add.add_argument("--dry-run", action="store_true", help="print what was read; needs no server")
    listing = actions.add_parser("list", help="list the detectors")
    show = actions.add_parser("show", help="show a detector's status and held-out figures")
    remove = actions.add_parser("remove", help="stop refusing a subject, and delete its forget set")
    for action in (show, remove):
        action.add_argument("id", metavar="ID")
    for action, run in ((add, _add), (listing, _list), (show, _show), (remove, _remove)):
        add_client_options(action)
        action.set_defaults(run=run)


def _add(args: argparse.Namespace) -> int:
    check_detector_id(args.id)
    forget_set = _forget_set(args)
    if args.dry_run:
        (print_json if args.json else views.print_forget_set)(forget_set)
        return 0
    with connect(args.url, args.state_dir) as client:
        detector = client.put_detector(args.id, forget_set)
        if not args.no_wait:
            try:
                with views.fit_progress() as on_progress:
                    detector = client.wait_for_fit(detector, on_progress)
            except KeyboardInterrupt:
                note("The fit goes on in the server. Follow it with `lethegate detector show`.")
                raise
    (print_json if args.json else views.print_detector)(detector)
    if detector.status == "failed":
        raise AdminError(f"The fit failed: {detector.error}")
    return 0


def _forget_set(args: argparse.Namespace) -> ForgetSet:
    if not args.file and not args.name:
        raise ValueError("Give a FILE of examples, a --name, or both.")
    main, near_misses = _read(args.file, args), _read(args.retain, args)
    if near_misses.names or (near_misses.forget and near_misses.retain):
        raise ValueError(f"{args.retain} is a whole forget set. --retain takes a file of near misses only.")
    return ForgetSet(
        names=list(dict.fromkeys(main.names + args.name)),
        forget=main.forget,
        retain=main.retain + near_misses.forget + near_misses.retain,
        mode="shadow" if args.shadow else main.mode,
    )


def _read(path: Path | None, args: argparse.Namespace) -> Contents:
    contents = read_file(path, args.format, args.encoding) if path else Contents()
    for text in contents.notes:
        note(f"{path}: {text}")
    return contents


def _list(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        (print_json if args.json else views.print_detectors)(client.list_detectors())
    return 0


def _show(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        (print_json if args.json else views.print_detector)(client.get_detector(args.id))
    return 0


def _remove(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        client.delete_detector(args.id)
    say(json.dumps({"id": args.id, "deleted": True}) if args.json else f"Removed {args.id}.")
    return 0
