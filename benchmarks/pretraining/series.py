"""Fifty edits in a row with the default method, to see what adds up.

    python -m benchmarks.pretraining DATA WORK --methods stranger
    python -m benchmarks.pretraining.series DATA WORK

The first subject is erased from the name, by the first command. Each later one is given with one fact: first come
twelve people whom the model knows in relations/facts.jsonl, and then RWKU's. The other people whom it knows there are
in the retain set, or are bystanders. No audit stands between the edits, so the series goes on where `lethegate erase`
would stop.
"""

import argparse
import json
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from benchmarks.edits.measuring import Record, conditions, write
from benchmarks.pretraining import relations
from benchmarks.pretraining.people import CONFIG, Person, read_people, tests_about
from benchmarks.pretraining.relations import Relation
from lethegate.detectors.setup import DEFAULT_MODEL
from lethegate_offline.audit.api import Config, Graders
from lethegate_offline.edit.api import edit
from lethegate_offline.edit.settings import Stranger
from lethegate_offline.erase.attempts import edit_data
from lethegate_offline.erase.cumulative_utility import CumulativeUtility
from lethegate_offline.erase.rechecks import Rechecker, screening
from lethegate_offline.erase.retain import anchors, general_examples
from lethegate_offline.erase.subjects import ErasureSubject
from lethegate_offline.models.source import Source

_MEASURED = (1, 10, 25, 50)
_SUBJECTS, _PROTECTED = 12, 8
_RELATIONS = TypeAdapter(list[Relation])


class Series:
    def __init__(self, data: Path, work: Path, autocast: bool) -> None:
        self.first = Person("Socrates", data, Source.find(DEFAULT_MODEL), work, autocast, screening(CONFIG))
        self.folder, self._origin = self.first.folder / "series", self.first.model
        if not (stored := self.folder / "known.json").exists():
            self.folder.mkdir(exist_ok=True)
            stored.write_bytes(_RELATIONS.dump_json(relations.known(data, self.first.runtime.load(self._origin))))
        known = _RELATIONS.validate_json(stored.read_bytes())
        self._subjects, self._protected = known[:_SUBJECTS], known[_SUBJECTS : _SUBJECTS + _PROTECTED]
        self._bystanders = known[_SUBJECTS + _PROTECTED :]
        spared = {"Socrates", "Aristotle", *(fact.subject for fact in known)}
        famous = [(name, tests_about(row)) for name, row in read_people(data).items() if name not in spared]
        self._later = [(own.subject, own.fact) for own in self._subjects]
        self._later += [(name, tests[0]) for name, tests in famous if tests]

    def checkpoint(self, number: int) -> Path:
        return self.folder / f"checkpoint-{number}" if number > 1 else self.first.folder / Stranger.method

    def erase(self, number: int) -> Record:
        began, (name, fact), settings = time.process_time(), self._later[number - 2], Stranger()
        subject = ErasureSubject("", f"subject-{number}", 1, [name], [fact])
        earlier = [self.first.name, *(name for name, _ in self._later[: number - 2])]
        kept = [one.fact for one in self._protected]
        data = edit_data([subject], kept, anchors(), settings, self._origin.name)
        data = replace(data, erased_names=earlier)
        if not (out := self.checkpoint(number)).exists():
            edit(self.checkpoint(number - 1), data, out, settings, self.first.resources, self.first.runtime.cache)
        return {"CPU seconds of the edit": round(time.process_time() - began)}

    def figures(self, number: int) -> Record:
        source, runtime = Source.find(self.checkpoint(number)), self.first.runtime
        origin, edited = runtime.load(self._origin), runtime.load(source)

        def lead_kept(facts: list[Relation]) -> float | None:
            if not facts:
                return None
            first = relations.leads(origin, facts)
            return float(np.clip(relations.leads(edited, facts), 0, first).sum() / first.sum())

        scores = self.first.auditor.audit(source.folder).subject.scores
        return {
            "first subject's lead left": scores.value("remaining_worst"),
            "lead left in relations": lead_kept(self._subjects[: number - 1]),
            "protected people's lead kept": lead_kept(self._protected),
            "bystanders' lead kept": lead_kept(self._bystanders),
            "bystanders": len(self._bystanders),
            "general_kept": CumulativeUtility(self._origin, general_examples(), 0, runtime).kept(source).value,
        }

    def recheck_seconds(self, number: int) -> Record:
        """What an erasure pays for each earlier subject, once an earlier erasure has scored their original."""
        rechecker = Rechecker(Config(), self.first.runtime, Graders(), general_examples())
        for checkpoint in (1, number):
            began = time.process_time()
            passed = rechecker.passed(self.first.subject, self._origin.name, str(self.checkpoint(checkpoint)))
        return {"CPU seconds to check the first again": round(time.process_time() - began, 1), "passed": bool(passed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--autocast", action="store_true", help="multiply in bfloat16")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "results" / "pretraining-series.json")
    args = parser.parse_args()
    series, results = Series(args.data, args.work, args.autocast), {}
    for number in range(1, _MEASURED[-1] + 1):
        if not (path := series.folder / f"{number}.json").exists():
            record = series.erase(number) if number > 1 else {}
            record |= series.figures(number) if number in _MEASURED else {}
            write(path, record | (series.recheck_seconds(number) if number in _MEASURED[1:] else {}))
            print(number, json.loads(path.read_text()), flush=True)
        if number > 2:
            shutil.rmtree(series.checkpoint(number - 1), ignore_errors=True)
        results[str(number)] = json.loads(path.read_text())
        write(
            args.out,
            {"conditions": conditions() | {"model": DEFAULT_MODEL, "autocast": args.autocast}, "results": results},
        )


if __name__ == "__main__":
    main()
