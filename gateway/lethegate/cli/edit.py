"""`lethegate edit METHOD`."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from lethegate.cli.audit_options import add_ancestor_option
from lethegate.cli.set_files import further_columns, read_contents, read_examples
from lethegate.cli.terminal import count, note, print_json, print_table, say
from lethegate.cli.training_options import add_model_options, add_settings, read_settings
from lethegate.detectors.forget_sets import names_of
from lethegate.formats.forget_set import as_exchange
from lethegate_offline.edit.methods import METHODS
from lethegate_offline.training.settings import Resources

if TYPE_CHECKING:
    from lethegate_offline.edit.api import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    methods = parser.add_subparsers(title="methods", metavar="METHOD", required=True)
    for settings in METHODS:
        method = methods.add_parser(settings.method, help=settings.__doc__, description=settings.__doc__)
        add_model_options(method)
        add = method.add_argument
        add("--forget", required=True, type=Path, metavar="FILE", help="questions with their answers, or texts")
        add("--retain", type=Path, metavar="FILE", help="what to keep; needed unless the forget file has retain rows")
        add("--name", action="append", default=[], help="a subject's name (default: found in the questions)")
        add(
            "--check-forget", type=Path, metavar="FILE", help="other wordings of the forget set, to decide when to stop"
        )
        add("--check-retain", type=Path, metavar="FILE", help="examples to measure utility on, and not to train on")
        if settings.reads_ancestor:
            add_ancestor_option(method)
        add("--forget-id", action="append", default=[], metavar="ID", help="for the manifest (default: a hash)")
        add("--cache", type=Path, metavar="DIR", help="keeps circuits and Fisher information for later runs")
        add_settings(method, "method", settings)
        add_settings(method, "resources", Resources)
        method.set_defaults(run=run, settings=settings, ancestor=None)


def run(args: argparse.Namespace) -> int:
    settings, resources = read_settings(args, args.settings), read_settings(args, Resources)
    main, checked = read_contents(args.forget, args), read_contents(args.check_forget, args, further_columns(args))
    retain = main.retain + read_examples(args.retain, args)
    check_retain = checked.retain + read_examples(args.check_retain, args)
    if unanswered := sum(row.prompt.endswith("?") and not row.response for row in map(as_exchange, main.forget)):
        note(f"warning: no answer follows {count(unanswered, 'forget question')}. Only their own words will be erased.")

    from lethegate_offline.edit.api import EditData, Outcome, edit
    from lethegate_offline.training.processes import processes

    data = EditData(main.forget, retain, names_of(main) + args.name, checked.forget, check_retain, args.forget_id)
    manifest = edit(args.model, replace(data, ancestor=args.ancestor), args.out, settings, resources, args.cache)
    if not processes().is_main_process:
        return 0
    outcome = Outcome.model_validate(manifest.results)
    if args.json:
        print_json(manifest)
    else:
        say(f"Wrote {args.out}. Run `lethegate audit` before you rely on it.")
        _print_outcome(outcome)
    if settings.forget_target and not outcome.reached_target:
        note("warning: the forget target was not reached. The facts may still be there.")
    return 0


def _print_outcome(outcome: "Outcome") -> None:
    before, after = outcome.before, outcome.after
    caveat = "" if outcome.utility_is_held_out else ", of the examples trained on; --check-retain takes others"
    stages = [
        (
            f"Stage: {stage.name}",
            f"{count(stage.steps, 'step')}, to the {stage.ended_at}" if stage.steps else stage.ended_at,
        )
        for stage in outcome.stages
    ]
    print_table(
        [
            ("Forget score", f"{before.forget:.3f} -> {after.forget:.3f}"),
            ("Retain score", f"{before.retain:.3f} -> {after.retain:.3f}"),
            ("Utility kept", f"{outcome.utility:.1%}{caveat}"),
            ("Weights changed", f"{outcome.share_of_weights_changed:.1%}"),
            *stages,
        ]
    )
