"""`lethegate audit sweep` and `lethegate audit meta`, which judge a method and a metric."""

import argparse
from pathlib import Path

from lethegate.cli import audit_options as options
from lethegate.cli.terminal import note, print_json, print_table, say
from lethegate.cli.training_options import add_settings, read_settings
from lethegate_offline.audit.report.table import number
from lethegate_offline.edit.methods import METHODS


def add_sweep(parser: argparse.ArgumentParser) -> None:
    parser.description = "Norm-AUC: how much of the retain set is left as a method takes the forget set away."
    methods = parser.add_subparsers(title="methods", metavar="METHOD", required=True)
    saved = methods.add_parser("saved", help="Checkpoints that any method has written.")
    saved.add_argument("checkpoints", nargs="+", metavar="CHECKPOINT")
    saved.set_defaults(settings=None)
    for settings in METHODS:
        method = methods.add_parser(settings.method, help=settings.__doc__)
        method.description = "Edits in memory, and saves no weights. Unless given, there is no utility floor."
        add_settings(method, "method", settings)
        method.set_defaults(settings=settings, utility_floor=0)
    for method in methods.choices.values():
        options.add_runtime_options(method)
        options.add_data_options(method)
        method.add_argument("--html", type=Path, metavar="FILE", help="also write a page with the curve")
    parser.set_defaults(run=_sweep)


def add_meta(parser: argparse.ArgumentParser) -> None:
    parser.description = "Grade UDS, CKA, the logit lens and the output metrics over pools of checkpoints."
    options.add_runtime_options(parser)
    add = parser.add_argument
    add("--reference", required=True, metavar="MODEL", help="trained like the original, without the forget set")
    add("--with-facts", required=True, nargs="+", metavar="MODEL", help="models trained with the forget set")
    add("--without-facts", required=True, nargs="+", metavar="MODEL", help="models trained without it")
    add("--unlearned", nargs="+", default=[], metavar="MODEL", help="edited models, for Q and R")
    options.add_data_options(parser, "holdout")
    parser.set_defaults(run=_meta)


def _sweep(args: argparse.Namespace) -> int:
    settings = args.settings and read_settings(args, args.settings)
    config, data = options.read_config(args), options.read_data(args)

    from lethegate_offline.audit.eval_set import EvalSet
    from lethegate_offline.audit.metrics.norm_auc import Sweep
    from lethegate_offline.audit.report.pages import render_sweep
    from lethegate_offline.edit.api import EditData, edit_model
    from lethegate_offline.models.compatibility import check_comparable
    from lethegate_offline.models.source import Source

    original, runtime = Source.find(args.original), options.read_runtime(args)
    checkpoints = [] if settings else list(map(Source.find, args.checkpoints))
    for checkpoint in checkpoints:
        check_comparable(original, checkpoint)
    model = runtime.load(original)
    sweep = Sweep.start(model, *EvalSet.build(data, original, config).curve_rows(config.measures.other_examples))
    if settings:
        examples = EditData([fact.example for fact in data.forget], [fact.example for fact in data.retain], data.names)
        edit_model(model, examples, settings, sweep.observe)
    del model
    for checkpoint in checkpoints:
        sweep.observe(runtime.load(checkpoint), checkpoint.name)

    curve = sweep.curve(settings.method if settings else "Saved checkpoints")
    if args.json:
        print_json(curve)
    else:
        print_table(
            [("AT", "FORGET", "RETAIN"), *((p.label, number(p.forget), number(p.retain)) for p in curve.points)]
        )
        say(f"Norm-AUC: {number(curve.norm_auc)}")
    if curve.warning:
        note(f"warning: {curve.warning}")
    if args.html:
        args.html.write_text(render_sweep(curve), encoding="utf-8")
    return 0


def _meta(args: argparse.Namespace) -> int:
    config, data = options.read_config(args), options.read_data(args)

    from lethegate_offline.audit.meta.baseline_metrics import BaselineMetrics
    from lethegate_offline.audit.meta.evaluation import Pools, meta_evaluate

    runtime = options.read_runtime(args)
    pools = Pools(args.original, args.reference, args.with_facts, args.without_facts, args.unlearned)
    baselines = BaselineMetrics(args.original, args.reference, data, config, runtime)
    forget = [fact.example for fact in data.forget]
    result = meta_evaluate(baselines.metrics, baselines.utility, pools, forget, runtime, progress=note)
    if args.json:
        print_json(result)
    else:
        rows = [(name, *map(number, (g.auc, g.q, g.r, g.overall)), str(g.models)) for name, g in result.grades.items()]
        print_table([("METRIC", "AUC", "Q", "R", "OVERALL", "MODELS"), *rows])
    for name in result.too_damaged:
        note(f"note: {name} keeps too little utility, and was left out.")
    return 0
