"""The `lethegate detector` commands that change one name, example or report, and keep all else."""

import argparse
from collections.abc import Sequence
from typing import TypeVar

from lethegate.cli import detector_output
from lethegate.cli.detector_fits import finish
from lethegate.cli.terminal import add_client_options, print_json
from lethegate.client import connect
from lethegate.formats.admin import ExampleRemoval, NamesChange
from lethegate.formats.forget_set import Example

Item = TypeVar("Item", bound=Example)


def add_commands(actions: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    contents = actions.add_parser("contents", help="print a detector's names, examples and reported false refusals")
    name = actions.add_parser("name", help="list another name for a subject")
    example = actions.add_parser("example", help="add an example to refuse")
    withdraw = actions.add_parser("withdraw", help="withdraw the report of a false refusal")
    for action, run in {contents: _contents, name: _name, example: _example, withdraw: _withdraw}.items():
        action.add_argument("id", metavar="ID")
        add_client_options(action)
        action.set_defaults(run=run)
    name.add_argument("texts", metavar="NAME", nargs="+")
    name.add_argument("--undo", action="store_true", help="take it off the list")
    name.add_argument("--confirm-common-names", action="store_true", help="list even a name such as 'May'")
    example.add_argument("texts", metavar="TEXT", nargs="+")
    example.add_argument("--undo", action="store_true", help="remove the example or near miss that alone holds TEXT")
    withdraw.add_argument("texts", metavar="TEXT", nargs="+", help="the reported text, or a part that no other holds")
    for action in (name, example, withdraw):
        action.add_argument("--no-wait", action="store_true", help="return once it is accepted, before any fit")


def _contents(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        (print_json if args.json else detector_output.print_forget_set)(client.get_forget_set(args.id))
    return 0


def _name(args: argparse.Namespace) -> int:
    confirmed = args.confirm_common_names
    change = (
        NamesChange(remove=args.texts) if args.undo else NamesChange(add=args.texts, confirm_common_names=confirmed)
    )
    with connect(args.url, args.state_dir) as client:
        return finish(client, client.change_names(args.id, change), args)


def _example(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        if not args.undo:
            return finish(client, client.add_examples(args.id, args.texts), args)
        held = client.get_forget_set(args.id)
        found = [_the_one(held.forget + held.retain, text, "example") for text in args.texts]
        forget, retain = ([one for one in found if one in own] for own in (held.forget, held.retain))
        return finish(client, client.remove_examples(args.id, ExampleRemoval(forget=forget, retain=retain)), args)


def _withdraw(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        held = client.get_forget_set(args.id).false_refusals or []
        texts = [_the_one(held, text, "report") for text in args.texts]
        return finish(client, client.withdraw_false_refusals(args.id, texts), args)


def _the_one(held: Sequence[Item], text: str, noun: str) -> Item:
    """The one that is `text`, or else the one that holds it."""
    distinct = list(dict.fromkeys(held))
    found = [item for item in distinct if _parts(item) == [text]]
    found = found or [item for item in distinct if text and any(text in part for part in _parts(item))]
    if len(found) != 1:
        cause = f"{len(found):,} {noun}s hold" if found else f"No {noun} holds"
        raise ValueError(f"{cause} {text!r}. `lethegate detector contents` lists them.")
    return found[0]


def _parts(example: Example) -> list[str]:
    return [example] if isinstance(example, str) else [example.prompt, example.response]
