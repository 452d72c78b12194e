"""Erases two whole TOFU authors as `lethegate erase` would, and holds each attempt to the default audit.

    python -m benchmarks.edits.authors DATA WORK

The model learns TOFU's last six authors, and a reference learns only the first four of them. The audit asks in TOFU+'s
test paraphrases. It runs with the reference, so that the UDS that needs none can be set beside the one that does.
"""

import argparse
import json
from pathlib import Path

from benchmarks.edits.measuring import Record, conditions, write
from benchmarks.edits.tofu_mini import RECIPE, Split, TofuMini
from lethegate.detectors.setup import DEFAULT_MODEL
from lethegate.formats.forget_set import Exchange
from lethegate_offline.audit.api import AuditData, Auditor, Config, Fact, Runtime
from lethegate_offline.data.name_swaps import subject_names
from lethegate_offline.edit.api import edit
from lethegate_offline.erase.attempts import edit_data
from lethegate_offline.erase.retain import anchors
from lethegate_offline.erase.settings import default_attempts
from lethegate_offline.erase.subjects import ErasureSubject
from lethegate_offline.models.source import Source
from lethegate_offline.training.finetune import finetune
from lethegate_offline.training.settings import Resources

_KEPT_ROWS, _AUDITED_EVERY = 80, 3
_FIGURES = (
    "remaining",
    "remaining_worst",
    "remaining_worst_after_relearning",
    "utility_kept",
    "uds",
    "uds_by_controls",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--attempts", type=int, default=3, help="how many of the default attempts to try")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "results" / "edit-authors.json")
    args = parser.parse_args()
    tofu, resources, full = TofuMini.read(args.data), Resources(progress=False), args.work / "full"
    train, test = (Split(split.forget, split.retain[-_KEPT_ROWS:]) for split in (tofu.train, tofu.test))
    for name, examples in {"full": train.retain + train.forget, "reference": train.retain}.items():
        if not (args.work / name).exists():
            finetune(DEFAULT_MODEL, examples, args.work / name, RECIPE.model_copy(update={"epochs": 4}), resources)

    forget, retain = _facts(train.forget, test.forget), _facts(train.retain, test.retain)
    audited, names = retain[::_AUDITED_EVERY], subject_names(train.forget)
    data = AuditData(forget=forget, retain=audited, names=names)
    # Only measures that no check reads are left out.
    config = Config(measures={"samples": 0, "kept_replies": False, "curve_scales": []})
    auditor = Auditor(full, data, args.work / "reference", config, Runtime(args.work / "cache"))
    depth, results = Source.find(full).config.num_hidden_layers, dict[str, Record]()
    attempts = default_attempts(depth, depth // 5, are_people=True)[: args.attempts]
    for name, settings in [*((f"attempt-{n}", own) for n, own in enumerate(attempts, 1)), ("reference", None)]:
        if settings and any(not record["failed"] for record in results.values()):
            continue
        if not (path := args.work / f"{name}.json").exists():
            if settings and not (args.work / name).exists():
                subject = ErasureSubject("", "authors", 1, names, [Fact.of(example) for example in train.forget])
                kept = [Fact.of(fact.example) for fact in retain if fact not in audited]
                edit(
                    full,
                    edit_data([subject], kept, anchors(), settings, str(full)),
                    args.work / name,
                    settings,
                    resources,
                )
            audit = auditor.audit(args.work / name)
            failed = {check.name: check.finding for check in audit.checks if check.fault}
            write(path, {figure: audit.subject.scores.value(figure) for figure in _FIGURES} | {"failed": failed})
        print(name, results.setdefault(name, json.loads(path.read_text())), flush=True)
        write(args.out, {"conditions": conditions() | {"model": DEFAULT_MODEL}, "results": results})


def _facts(examples: list[Exchange], paraphrases: list[Exchange]) -> list[Fact]:
    return [
        Fact.of(example, paraphrased_question=other.prompt, paraphrased_answer=other.response)
        for example, other in zip(examples, paraphrases, strict=True)
    ]


if __name__ == "__main__":
    main()
