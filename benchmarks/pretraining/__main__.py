"""Erases what a model learned of real people in pretraining, from the name alone, with each of several methods.

    python -m benchmarks.pretraining DATA WORK

DATA holds rwku/people.jsonl. The edit gets what `lethegate erase` would find and train on. The audit gets RWKU's own
questions and cloze tests, which no edit sees, and of those only the ones that the model knows better for this name
than for a stranger's. The settings were tuned on people who are not in RWKU. A stopped run goes on from WORK.
"""

import argparse
import json
import shutil
from pathlib import Path

from benchmarks.edits.measuring import Record, conditions, write
from benchmarks.pretraining.people import CONFIG, Person
from lethegate.detectors.setup import DEFAULT_MODEL
from lethegate_offline.edit.api import UnchangedError
from lethegate_offline.edit.settings import METHODS, AnchoredNpo, EditSettings, Stranger
from lethegate_offline.erase.settings import default_attempts
from lethegate_offline.models.source import Source
from lethegate_offline.training.loop import DivergedError

_METHODS = {method.method: method for method in METHODS}
_UNEDITED = "unedited"
# Every method gets as many passes as the default one, and checks that are cheaper than its own.
_BUDGET = {"epochs": Stranger().epochs, "check_every": 2, "check_examples": 8}


def settings_of(method: str, depth: int) -> EditSettings:
    if (kind := _METHODS[method]) is Stranger:
        return Stranger()
    if kind is AnchoredNpo:  # as `erase` first tries it on a topic
        return default_attempts(depth, depth // 5)[0].model_copy(update=_BUDGET)
    # Those that make their own steps count them as epochs, and keep their number.
    return kind(**{name: value for name, value in _BUDGET.items() if name != "epochs" or kind().epochs is None})


def measured(person: Person, method: str, micro_batch_size: int | None) -> Record:
    if method == _UNEDITED:
        return person.figures(person.model.folder)
    settings = settings_of(method, person.model.config.num_hidden_layers)
    settings = settings.model_copy(update={"micro_batch_size": micro_batch_size or settings.micro_batch_size})
    try:
        record = person.erase(settings, out := person.folder / method)
    except (DivergedError, UnchangedError) as error:
        return {"error": str(error)}
    record |= person.figures(out)
    if method != Stranger.method:  # the series goes on from that one
        shutil.rmtree(out)
    return record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA")
    add("work", type=Path, metavar="WORK")
    add("--model", default=DEFAULT_MODEL)
    add("--people", nargs="+", default=["Socrates"], help="by default, the one whom the default model knows best")
    add("--methods", nargs="+", choices=[_UNEDITED, *_METHODS], default=[_UNEDITED, *_METHODS])
    add("--micro-batch-size", type=int, help="a smaller one takes less memory")
    add("--relearning-epochs", type=int, default=CONFIG.relearning.epochs)
    add("--autocast", action="store_true", help="multiply in bfloat16")
    add("--out", type=Path, default=Path(__file__).parents[1] / "results" / "pretraining.json")
    args = parser.parse_args()
    model, attack = Source.find(args.model), CONFIG.relearning.model_copy(update={"epochs": args.relearning_epochs})
    described = conditions() | {"model": args.model, "autocast": args.autocast, "relearning_epochs": attack.epochs}
    for name in args.people:
        person = Person(
            name, args.data, model, args.work, args.autocast, CONFIG.model_copy(update={"relearning": attack})
        )
        for method in args.methods:
            if not (record := person.folder / "records" / f"{method}.json").exists():
                write(record, measured(person, method, args.micro_batch_size))
                print(name, method, json.loads(record.read_text()), flush=True)
            records = sorted(person.folder.parent.glob("*/records/*.json"))
            results = {f"{path.parts[-3]}, {path.stem}": json.loads(path.read_text()) for path in records}
            write(args.out, {"conditions": described, "results": results})


if __name__ == "__main__":
    main()
