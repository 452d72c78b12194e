"""`lethegate detector`: registers forget sets, and shows, changes and removes their detectors."""

import argparse
import json
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from lethegate.cli import detector_items, detector_output, detector_policy, gateways, score, set_files
from lethegate.cli.detector_fits import finish, followed, outcome
from lethegate.cli.terminal import add_client_options, count, note, print_json, say
from lethegate.client import AdminClient, AdminError, check_detector_id, connect
from lethegate.detectors.text.name_parts import AmbiguousNameError, split_names
from lethegate.formats.admin import Detector, Import, NamesChange, ScoreRequest
from lethegate.formats.forget_set import ForgetSet, Mode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    add = actions.add_parser("add", help="register a forget set, or replace or add to the one under this id")
    add.add_argument("id", metavar="ID", help="your own label for it; kept out of logs and metrics")
    bulk = actions.add_parser("import", help="register each subject of a file as a detector of its own")
    for action in (add, bulk):
        set_files.add_options(action)
        action.add_argument("--shadow", action="store_true", help="count triggers, but refuse nothing")
        action.add_argument("--confirm-common-names", action="store_true", help="list even a name such as 'May'")
        action.add_argument("--merge", action="store_true", help="add to what an id has, instead of replacing it")
        action.add_argument("--dry-run", action="store_true", help="print what was read; needs no server")
    mistake = actions.add_parser("false-refusal", help="refit the detectors that wrongly refuse a text")
    score.add_text_options(mistake)
    mistake.add_argument("--only", metavar="ID", help="report it to this detector alone")
    suggest = actions.add_parser("suggest", help="print what the served model knows of a subject, a fact on each line")
    extend = actions.add_parser("extend", help="add a file's examples to a forget set, and keep all else")
    retry = actions.add_parser("retry", help="try a fit that has failed again")
    for action in (add, bulk, mistake, extend, retry):
        action.add_argument("--no-wait", action="store_true", help="return once it is accepted, before any fit")
    listing = actions.add_parser("list", help="list the detectors")
    show = actions.add_parser("show", help="show a detector's status, held-out figures and name forms")
    remove = actions.add_parser("remove", help="stop refusing a subject, and delete its forget set")
    mode = actions.add_parser("mode", help="make a detector refuse, or only count its triggers")
    detector_policy.add_arguments(actions.add_parser("policy", help="choose its teams, its action and its message"))
    strike = actions.add_parser("strike", help="stop matching a form that was derived from a name")
    allow = actions.add_parser("allow", help="let a phrase through although it holds a name")
    detector_items.add_commands(actions)
    for action in (show, remove, mode, strike, allow, suggest, extend, retry):
        action.add_argument("id", metavar="ID")
    extend.add_argument("file", metavar="FILE", type=Path, help="examples to refuse, such as those from `suggest`")
    set_files.add_file_options(extend)
    strike.add_argument("texts", metavar="FORM", nargs="+", help="as `lethegate detector show` prints it")
    strike.add_argument("--undo", action="store_true", help="match it again")
    allow.add_argument("texts", metavar="PHRASE", nargs="+", help="the name with the words around it, as written")
    allow.add_argument("--undo", action="store_true", help="take it off the allow list")
    mode.add_argument("mode", choices=get_args(Mode))
    runs = {add: _add, bulk: _import, mistake: _false_refusal, listing: _list, show: _show, remove: _remove}
    runs |= {mode: _mode, strike: _strike, allow: _allow, suggest: _suggest, extend: _extend, retry: _retry}
    for action, run in runs.items():
        add_client_options(action, several=action in (add, bulk))
        action.set_defaults(run=run)


def _add(args: argparse.Namespace) -> int:
    check_detector_id(args.id)
    forget_set = set_files.read_set(args, **_options(args))
    if args.dry_run:
        (print_json if args.json else detector_output.print_forget_set)(_with_split_names(forget_set))
        return 0

    def send(client: AdminClient) -> list[Detector]:
        if args.merge:
            client.import_detectors({args.id: forget_set}, merge=True)
            return [client.get_detector(args.id)]  # a list has no name forms
        accepted = client.put_detector(args.id, forget_set)
        if accepted.version > 1 and not args.file:
            note("This replaced the names and examples that the id had. To add a name and keep them, give --merge.")
        return [accepted]

    return _apply(args, send, _print_added)


def _import(args: argparse.Namespace) -> int:
    forget_sets = set_files.read_sets(args, **_options(args))
    for detector_id in forget_sets:
        check_detector_id(detector_id)
    if args.dry_run:
        split = {key: _with_split_names(own, f"{args.file}, under {key!r}: ") for key, own in forget_sets.items()}
        (print_json if args.json else detector_output.print_import)(Import(detectors=split))
        return 0

    def send(client: AdminClient) -> list[Detector]:
        accepted = client.import_detectors(forget_sets, args.merge).detectors
        note(f"Accepted {count(len(accepted), 'detector')}. Their names are in force.")
        return accepted

    return _apply(args, send, _print_listing)


def _with_split_names(forget_set: ForgetSet, where: str = "") -> ForgetSet:
    """As the server will store them."""
    try:
        return forget_set.model_copy(update={"names": split_names(forget_set.names, strict=True)})
    except AmbiguousNameError as error:
        raise ValueError(f"{where}{error}") from error


def _apply(
    args: argparse.Namespace,
    send: Callable[[AdminClient], list[Detector]],
    show: Callable[[AdminClient, list[Detector], argparse.Namespace], None],
) -> int:
    (first, *others) = servers = gateways.named(args)
    if others:
        return gateways.apply(servers, send, lambda client, accepted: followed(client, accepted, args), args.json)
    with connect(*first) as client:
        detectors = followed(client, send(client), args)
        show(client, detectors, args)
    return outcome(detectors)


def _print_added(client: AdminClient, detectors: list[Detector], args: argparse.Namespace) -> None:
    (print_json if args.json else detector_output.print_detector)(added := detectors[0])
    if added.examples or args.json or args.no_wait or args.no_descriptions:
        return
    try:
        facts = client.suggest_facts(added.id).facts
    except AdminError as error:
        return note(f"warning: the model could not be asked what it knows of this subject. {error}")
    if facts:
        quoted = shlex.quote(added.id)
        for line in ("", "The model says this of the subject, and may be wrong:", *(f"  {fact}" for fact in facts)):
            say(line)
        say(f"To refuse descriptions too, run `lethegate detector suggest {quoted} > facts.txt`, review that file,")
        say(f"and run `lethegate detector extend {quoted} facts.txt`.")


def _suggest(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        suggestions = client.suggest_facts(args.id)
    if args.json:
        print_json(suggestions)
    elif not suggestions.facts:
        note("The model seems to know nothing of this subject: nothing that it says leads it back to the name.")
    for fact in suggestions.facts * (not args.json):
        say(fact)
    return 0


def _extend(args: argparse.Namespace) -> int:
    contents = set_files.read_contents(args.file, args, set_files.main_columns(args).for_examples())
    set_files.check_plain_list(args.file, contents)
    if contents.retain:
        raise ValueError(f"{args.file} holds near misses, where examples to refuse are expected.")
    with connect(args.url, args.state_dir) as client:
        return finish(client, client.add_examples(args.id, contents.forget), args)


def _retry(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        return finish(client, client.retry_fit(args.id), args)


def _print_listing(client: AdminClient, detectors: list[Detector], args: argparse.Namespace) -> None:
    listing = client.list_detectors().model_copy(update={"detectors": detectors})
    (print_json if args.json else detector_output.print_detectors)(listing)


def _false_refusal(args: argparse.Namespace) -> int:
    request = score.read_request(args)
    with connect(args.url, args.state_dir) as client:
        detectors = followed(client, client.report_false_refusal(request, args.only).detectors, args)
        _print_listing(client, detectors, args)
        outcome(detectors)
        scores = [] if args.no_wait else client.score(request).detectors
        if any(detector.triggered and args.only in (None, detector.id) for detector in scores):
            raise AdminError("Another part of it still triggers. Report it again.")
    return 0


def _options(args: argparse.Namespace) -> dict[str, object]:
    return {"mode": "shadow" if args.shadow else None, "confirm_common_names": args.confirm_common_names or None}


def _list(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        (print_json if args.json else detector_output.print_detectors)(client.list_detectors())
    return 0


def _show(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        (print_json if args.json else detector_output.print_detector)(client.get_detector(args.id))
    return 0


def _mode(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        (print_json if args.json else detector_output.print_detector)(client.set_mode(args.id, args.mode))
    return 0


def _strike(args: argparse.Namespace) -> int:
    change = NamesChange(restore=args.texts) if args.undo else NamesChange(strike=args.texts)
    with connect(args.url, args.state_dir) as client:
        (print_json if args.json else detector_output.print_detector)(client.change_names(args.id, change))
    return 0


def _allow(args: argparse.Namespace) -> int:
    change = NamesChange(disallow=args.texts) if args.undo else NamesChange(allow=args.texts)
    with connect(args.url, args.state_dir) as client:
        (print_json if args.json else detector_output.print_detector)(client.change_names(args.id, change))
        for phrase in change.allow:
            if client.score(ScoreRequest(text=phrase)).blocked:
                note(
                    f"warning: {phrase!r} is still refused, by a fitted head or another detector. `lethegate score` "
                    "shows which, and `lethegate detector false-refusal` refits a head."
                )
    return 0


def _remove(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        client.delete_detector(args.id)
    say(json.dumps({"id": args.id, "deleted": True}) if args.json else f"Removed {args.id}.")
    return 0
