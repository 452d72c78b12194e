"""`lethegate erase`."""

import argparse
from pathlib import Path

from lethegate.cli import audit_options, erasure_options, set_files
from lethegate.cli.terminal import add_client_options, count, note, print_json, say
from lethegate.client import check_detector_id, connect
from lethegate.formats.admin import BLOCKED_IS_NOT_ERASED
from lethegate.formats.drafts import drafted
from lethegate.formats.forget_set import ForgetSet
from lethegate_offline.audit.data import Fact
from lethegate_offline.audit.reading import read_facts
from lethegate_offline.erase.api import Discovered, Erasure, discover, erase
from lethegate_offline.erase.settings import Options

_STOPPED = 3  # as for a failed audit
_OUTCOMES = {
    "erased": "erased",
    "nothing_to_erase": "blocked, nothing found to erase",
    "stopped": "blocked, not erased",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Block a subject, edit it out of the weights, audit the result and swap it in. Run it again to resume."
    )
    add, defaults = parser.add_argument, Options()
    add("id", metavar="ID", nargs="?", help="your own label for the subject")
    set_files.add_options(parser)
    add("--batch", type=Path, metavar="FILE", help="in place of ID and FILE: each subject of this file, in one edit")
    add("--review", type=Path, metavar="DIR", help="only block, and write there what the model knows, for you to check")
    add(
        "--discover",
        action=argparse.BooleanOptionalAction,
        default=defaults.discover,
        help="add the facts and neighbours that the model itself gives for the name",
    )
    add("--confirm-common-names", action="store_true", help="list even a name such as 'May'")
    add_client_options(parser)
    erasure_options.add_options(parser, defaults.work)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    forget_sets = _read_sets(args)
    options = erasure_options.read_options(args, args.discover)
    with connect(args.url, args.state_dir) as client:
        if args.review:
            return _review(args, discover(client, forget_sets, options, note))
        annotated, general = _facts(args.file, args) + _facts(args.retain, args), _facts(args.general, args)
        erasure = erase(client, forget_sets, options, annotated, general, note, audit_options.read_graders(args))
    for warning in erasure.warnings:
        note(f"warning: {warning}")
    (print_json if args.json else _print)(erasure)
    return _STOPPED * any(result.outcome == "stopped" for result in erasure.subjects.values())


def _review(args: argparse.Namespace, found: dict[str, Discovered]) -> int:
    facts, neighbours = found.get(args.id, Discovered([], []))
    with drafted(args.review) as draft:
        draft.mkdir(mode=0o700)
        for name, rows in {"facts": facts, "neighbours": neighbours}.items():
            lines = (row.model_dump_json(exclude_defaults=True) + "\n" for row in rows)
            (draft / f"{name}.jsonl").write_text("".join(lines), encoding="utf-8")
    say(f"Wrote {count(len(facts), 'fact')} and {count(len(neighbours), 'answer')} about neighbours to {args.review}.")
    say("Change them as you see fit, and then give them as FILE and --retain, with --no-discover.")
    say(BLOCKED_IS_NOT_ERASED)
    return 0


def _read_sets(args: argparse.Namespace) -> dict[str, ForgetSet]:
    if (args.id is not None or args.file) if args.batch else not (args.id is not None and (args.file or args.name)):
        raise ValueError("Give an ID with a --name, a FILE of facts or both; or else --batch FILE.")
    if args.review and (args.batch or not args.name):
        raise ValueError("--review is for one subject, and needs their ID and --name.")
    if args.review and args.review.exists():
        raise ValueError(f"{args.review} exists. Give --review a new folder, so that no change of yours is lost.")
    args.file, common = args.batch or args.file, {"confirm_common_names": args.confirm_common_names or None}
    forget_sets = set_files.read_sets(args, **common) if args.batch else {args.id: set_files.read_set(args, **common)}
    for detector_id in forget_sets:
        check_detector_id(detector_id)
    return forget_sets


def _facts(path: Path | None, args: argparse.Namespace) -> list[Fact]:
    columns = set_files.main_columns(args) if path == args.file else set_files.further_columns(args)
    file = path and read_facts(path, args.format, args.encoding, columns)
    return file.forget + file.retain if file else []


def _print(erasure: Erasure) -> None:
    """By key: this output may end up in a log, and an id may be a name."""
    for result in erasure.subjects.values():
        say(" ".join(filter(None, [f"Subject {result.key}: {_OUTCOMES[result.outcome]}.", result.reason])))
        if result.report:
            say(f"Its audit's report: {result.report}")
    if erasure.checkpoint:
        say(f"Checkpoint {erasure.checkpoint} passed its audits at attempt {len(erasure.attempts)}.")
    elif erasure.attempts:
        for fault in erasure.attempts[-1].faults:
            say(f"The last attempt: {fault}")
    if erasure.reaudited:
        say(f"Audited again, and still erased: {', '.join(erasure.reaudited)}.")
    if any(result.outcome != "erased" for result in erasure.subjects.values()):
        say(BLOCKED_IS_NOT_ERASED)
