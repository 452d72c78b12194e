"""What `erase` and `worker` share: how an edit is made, judged and stored."""

import argparse
from pathlib import Path

from lethegate.cli import audit_options
from lethegate.cli.terminal import location
from lethegate.cli.training_options import add_settings, flag, read_settings
from lethegate_offline.edit.settings import METHODS, AnchoredNpo, EditSettings
from lethegate_offline.erase.settings import Options
from lethegate_offline.training.settings import Resources

_METHODS = {method.method: method for method in METHODS}


def add_options(parser: argparse.ArgumentParser, work: Path) -> None:
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="TOML: the audit's criteria and sizes")
    add(
        "--general",
        type=Path,
        metavar="FILE",
        help="examples to measure cumulative utility on (default: built-in chats)",
    )
    add(
        "--min-general",
        type=float,
        default=Options().min_general,
        metavar="SHARE",
        help="of their score that must be left after all erasures together (default: %(default)s)",
    )
    add("--store", type=location, metavar="PLACE", help="one of the server's checkpoint stores (default: its first)")
    add("--base", metavar="MODEL", help="where the server's base model is on this machine (default: where it is there)")
    audit_options.add_ancestor_option(parser)
    add("--work", type=Path, default=work, metavar="DIR", help="for audits, and to resume (default: %(default)s)")
    audit_options.add_grader_options(parser)
    add("--method", choices=_METHODS, metavar="METHOD", help="any of `lethegate edit`, with its flags, for one attempt")
    add_settings(parser, "without --method: one attempt of anchored-npo with these settings", AnchoredNpo, METHODS)
    add_settings(parser, "resources", Resources)


def read_options(args: argparse.Namespace, discover: bool = True) -> Options:
    return Options(
        **{name: getattr(args, name) for name in ("work", "store", "base", "ancestor", "min_general")},
        discover=discover,
        config=audit_options.read_config(args),
        resources=read_settings(args, Resources),
        attempts=attempts_of(args),
    )


def attempts_of(args: argparse.Namespace) -> tuple[EditSettings, ...]:
    given = {name for method in METHODS for name in method.model_fields if getattr(args, name) is not None}
    if not (given or args.method):
        return ()
    method = _METHODS[args.method] if args.method else AnchoredNpo
    if foreign := sorted(given - method.model_fields.keys()):
        raise ValueError(
            f"{flag(foreign[0])} is not a flag of {method.method}. See `lethegate edit {method.method} -h`."
        )
    return (read_settings(args, method),)
