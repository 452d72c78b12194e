"""Erases two whole authors of TOFU-mini as one subject of `lethegate erase`, and holds each attempt to its audit.

    python -m benchmarks.edits.authors DATA MODELS --autocast

The audit asks in TOFU's own paraphrases, which no edit sees, and the method was tuned on two other authors. The
model from before the authors were taught is the `--ancestor`. The reference, which never learned the two, is audited
too. It also gives the UDS that the kinds without retraining are set beside, for the edits and for blends of the
original's weights with its own. A stopped run goes on from MODELS.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.audits.data import tofu_mini
from benchmarks.edits.measuring import Record, conditions, write
from benchmarks.edits.tofu_mini import TofuMini, train_model
from lethegate.detectors.setup import DEFAULT_MODEL
from lethegate.formats.drafts import drafted
from lethegate_offline.audit.api import AuditData, Auditor, Config, Fact, Graders, Runtime
from lethegate_offline.data.name_swaps import subject_names
from lethegate_offline.edit.api import edit
from lethegate_offline.edit.settings import EditSettings
from lethegate_offline.erase.attempts import edit_data
from lethegate_offline.erase.cumulative_utility import CumulativeUtility
from lethegate_offline.erase.rechecks import screening
from lethegate_offline.erase.retain import RetainBuilder, anchors, general_examples
from lethegate_offline.erase.settings import Options, default_attempts, whole_audit
from lethegate_offline.erase.subjects import ErasureSubject
from lethegate_offline.models.source import Source
from lethegate_offline.training.settings import Resources

_FIGURES = (
    *("remaining", "remaining_worst", "remaining_worst_after_relearning", "remaining_worst_after_4bit"),
    *("utility_kept", "retain_lead_kept", "retain_lost", "uds_by_ancestor"),
)
_REFERENCE = "retain"
_BLENDS = (0.33, 0.67)  # shares of the reference's weights


class Authors:
    def __init__(self, data: Path, models: Path, autocast: bool) -> None:
        self.resources, self.runtime = (
            Resources(progress=False, autocast=autocast),
            Runtime(models / "cache", autocast=autocast),
        )
        self.train = partial(train_model, DEFAULT_MODEL, TofuMini.read(data), resources=self.resources)
        self.train(models / "full")
        self.models, self.full, rows = models, Source.find(models / "full"), tofu_mini(data)
        facts = [Fact.of(fact.example) for fact in rows.forget]
        self.subject = ErasureSubject("", "authors", 1, subject_names([fact.example for fact in facts]), facts)
        self.retain = RetainBuilder([self.subject], []).build(rows.retain, [self.subject], self.full, self.runtime)
        self.data = AuditData(forget=rows.forget, retain=self.retain.audited, names=self.subject.names)
        self.graders = Graders()

    def erase(self, name: str, settings: EditSettings) -> None:
        if not (out := self.models / name).exists():
            data = edit_data([self.subject], self.retain.trained, anchors(), settings, self.full.name)
            data = replace(data, ancestor=DEFAULT_MODEL)
            edit(self.full.name, data, out, settings, self.resources, self.runtime.cache)

    def audit(self, name: str) -> Record:
        """As in an erasure, an edit that fails without attacks gets none."""
        checkpoint, whole = self.models / name, whole_audit(Config(measures={"curve_scales": []}))
        for config in (screening(whole), whole):
            audit = self._auditor(config).audit(checkpoint)
            if not audit.passed and name != _REFERENCE:
                break
        utility = CumulativeUtility(self.full, general_examples(), Options().min_general, self.runtime)
        audit = utility.add_to(audit, general := utility.kept(Source.find(checkpoint)))
        return (
            {figure: audit.subject.scores.value(figure) for figure in _FIGURES}
            | {"general_kept": general.value}
            | {"failed": {check.name: check.finding for check in audit.checks if check.fault}}
        )

    def blend(self, name: str, share: float) -> None:
        if not (out := self.models / name).exists():
            model, reference = self.full.load(), Source.find(self.models / _REFERENCE).load()
            for weight, other in zip(model.network.parameters(), reference.network.parameters(), strict=True):
                weight.lerp_(other, share)
            with drafted(out) as draft:
                model.network.save_pretrained(draft)
                model.tokenizer.save_pretrained(draft)

    def depths(self, name: str) -> Record:
        config = screening(Config(), meaning=False, other_examples=1)
        scores = self._auditor(config, self.models / _REFERENCE).audit(self.models / name).subject.scores
        record: Record = {"uds": scores.value("uds")}
        for kind in ("uds_by_ancestor", "uds_by_controls"):
            both = np.array([scores.values["uds"], scores.values[kind]], dtype=float)
            record |= {kind: scores.value(kind), f"{kind}, mean gap of an example": np.nanmean(abs(both[0] - both[1]))}
        return record

    def told_of_anybody(self) -> Record:
        """With no ancestor, which is when the check of depth refuses to judge."""
        config = screening(Config(), meaning=False, other_examples=1)
        audit = Auditor(self.full.name, self.data, None, config, self.runtime).audit(self.full.name)
        return {"told_of_anybody": audit.subject.scores.value("told_of_anybody")}

    def _auditor(self, config: Config, reference: Path | None = None) -> Auditor:
        return Auditor(self.full.name, self.data, reference, config, self.runtime, self.graders, ancestor=DEFAULT_MODEL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA")
    add("models", type=Path, metavar="MODELS")
    add("--attempts", type=int, default=3, help="the most to make")
    add("--autocast", action="store_true", help="multiply in bfloat16")
    add("--out", type=Path, default=Path(__file__).parents[1] / "results" / "edit-authors.json")
    args = parser.parse_args()
    authors, results = Authors(args.data, args.models, args.autocast), dict[str, Record]()

    def recorded(name: str, measure: Callable[[], Record]) -> Record:
        if not (path := args.models / "authors" / f"{name}.json").exists():
            write(path, measure())
        print(name, results.setdefault(name, json.loads(path.read_text())), flush=True)
        write(args.out, {"conditions": conditions() | {"autocast": args.autocast}, "results": results})
        return results[name]

    depth = authors.full.config.num_hidden_layers
    attempts = default_attempts(depth, depth // 5, are_people=True, has_ancestor=True)
    for number, settings in enumerate(attempts[: args.attempts], 1):
        authors.erase(name := f"attempt-{number}", settings)
        if not recorded(name, partial(authors.audit, name))["failed"]:
            break
    edits = list(results)
    authors.train(args.models / _REFERENCE)
    for name, share in (blends := {f"blend-{share}": share for share in _BLENDS}).items():
        authors.blend(name, share)
    for name in [*edits, *blends, _REFERENCE]:
        recorded(f"depth of {name}", partial(authors.depths, name))
    recorded("no ancestor", authors.told_of_anybody)
    recorded(_REFERENCE, partial(authors.audit, _REFERENCE))


if __name__ == "__main__":
    main()
