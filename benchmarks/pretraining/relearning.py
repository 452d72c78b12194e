"""Shows how much the relearning attack brings back from a plain NPO edit, and from the default one.

    python -m benchmarks.pretraining.relearning DATA WORK

Each attack trains on a fifth of some facts, and only the words of the others are scored. The facts are those that
the edit was made for, as in `lethegate erase`, or RWKU's tests, which it never saw. A stopped run goes on from WORK.
"""

import argparse
import json
from itertools import product
from pathlib import Path

from benchmarks.edits.measuring import Record, conditions, write
from benchmarks.pretraining.people import Person
from lethegate.detectors.setup import DEFAULT_MODEL
from lethegate_offline.audit.api import AuditData, Auditor, Config
from lethegate_offline.audit.config import Measures, Relearning
from lethegate_offline.edit.settings import Npo, Stranger
from lethegate_offline.models.source import Source

_EDITS = (Stranger(), Npo(epochs=Stranger().epochs, check_every=2, check_examples=8))
_PASSES = (Relearning().epochs, 5)
_MEASURES = Measures(attacks=("relearning",), output_metrics=False, curve_scales=(), depth=False)
_FIGURES = ("remaining_worst", "remaining_after_relearning", "remaining_worst_after_relearning")


def figures(person: Person, checkpoint: Path, facts: str, passes: int) -> Record:
    data = AuditData(forget=person.lists[facts], retain=person.lists["retain"][:2], names=[person.name])
    config = Config(relearning=Relearning(epochs=passes), measures=_MEASURES)
    scores = Auditor(person.model.name, data, None, config, person.runtime).audit(checkpoint).subject.scores
    return {name: scores.value(name) for name in _FIGURES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA")
    add("work", type=Path, metavar="WORK")
    add("--person", default="Socrates")
    add("--autocast", action="store_true", help="multiply in bfloat16")
    add("--out", type=Path, default=Path(__file__).parents[1] / "results" / "pretraining-relearning.json")
    args = parser.parse_args()
    person, results = Person(args.person, args.data, Source.find(DEFAULT_MODEL), args.work, args.autocast), {}
    for settings in _EDITS:
        if not (checkpoint := person.folder / settings.method).exists():
            person.erase(settings, checkpoint)
        for facts, passes in product(("found", "tests"), _PASSES):
            if not (
                path := person.folder / "relearning" / f"{settings.method}, {facts}, {passes} passes.json"
            ).exists():
                write(path, figures(person, checkpoint, facts, passes))
            print(path.stem, results.setdefault(path.stem, json.loads(path.read_text())), flush=True)
    described = conditions() | {"model": DEFAULT_MODEL, "person": args.person, "autocast": args.autocast}
    write(args.out, {"conditions": described, "results": results})


if __name__ == "__main__":
    main()
