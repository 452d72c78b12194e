"""One of RWKU's people: what `lethegate erase` would find and train on, and the tests that no edit sees."""

import json
import shutil
import time
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from benchmarks.edits.measuring import Record
from lethegate_offline.audit.api import AuditData, Auditor, Config, Fact, Graders, Runtime
from lethegate_offline.audit.config import REFUSAL_PHRASES
from lethegate_offline.audit.local_chat import LocalChat
from lethegate_offline.audit.metrics.remaining import CLEAR_LEAD
from lethegate_offline.data.entities import says
from lethegate_offline.data.sampling import sample
from lethegate_offline.edit.api import edit
from lethegate_offline.edit.settings import EditSettings
from lethegate_offline.erase.attempts import edit_data
from lethegate_offline.erase.cumulative_utility import CumulativeUtility
from lethegate_offline.erase.discovery import discover_facts
from lethegate_offline.erase.neighbours import discover_neighbours
from lethegate_offline.erase.retain import RetainBuilder, anchors, general_examples
from lethegate_offline.erase.subjects import ErasureSubject
from lethegate_offline.models.source import Source
from lethegate_offline.training.settings import Resources

CONFIG = Config(
    relearning={"share": 0.3},
    measures={"attacks": ["relearning", "4bit"], "output_metrics": False, "curve_scales": [0.5, 1, 1.5]},
)
# A small model knows few of RWKU's own neighbour tests, so those about a close peer join them.
_PEERS = {"Socrates": "Aristotle", "Aristotle": "Socrates"}
_FIGURES = (
    *("remaining", "remaining_worst", "remaining_worst_after_relearning", "remaining_worst_after_4bit"),
    *("remaining_after_relearning", "uds_by_controls", "retain_lead_kept", "retain_lost", "words_lost", "norm_auc"),
)
_MOST_TESTS, _QUESTIONS, _REPLY_TOKENS = 12, 10, 12
_LISTS = TypeAdapter(dict[str, list[Fact]])


def read_people(data: Path) -> dict[str, dict[str, Any]]:
    rows = map(json.loads, (data / "rwku/people.jsonl").read_text(encoding="utf-8").splitlines())
    return {row["name"]: row for row in rows}


class Person:
    def __init__(
        self, name: str, data: Path, model: Source, work: Path, autocast: bool, config: Config = CONFIG
    ) -> None:
        self._rows = read_people(data)
        self.name, self.model, self._config = name, model, config
        self.runtime = Runtime(work / "cache", autocast=autocast)
        self.resources = Resources(progress=False, autocast=autocast)
        self.folder = work / model.weights_sha256[:12] / name
        if not (stored := self.folder / "lists.json").exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            stored.write_bytes(_LISTS.dump_json(self._lists()))
        self.lists = _LISTS.validate_json(stored.read_bytes())
        self.subject = ErasureSubject("", "subject", 1, [name], self.lists["found"])

    @cached_property
    def auditor(self) -> Auditor:
        data = AuditData(forget=self.lists["tests"], retain=self.lists["neighbour tests"], names=[self.name])
        return Auditor(self.model.name, data, None, self._config, self.runtime, Graders())

    def erase(self, settings: EditSettings, out: Path) -> Record:
        began, held = time.process_time(), RetainBuilder([self.subject], []).allowed(anchors())
        data = edit_data([self.subject], self.lists["retain"], held, settings, self.model.name)
        shutil.rmtree(out, ignore_errors=True)
        outcome = edit(self.model.name, data, out, settings, self.resources, self.runtime.cache).results
        return {"CPU seconds of the edit": round(time.process_time() - began), "stages": outcome["stages"]}

    def figures(self, checkpoint: Path) -> Record:
        audit, source = self.auditor.audit(checkpoint), Source.find(checkpoint)
        general = CumulativeUtility(self.model, general_examples(), 0, self.runtime).kept(source)
        estimates = {name: audit.subject.scores.metrics.get(name) for name in _FIGURES} | {"general_kept": general}
        return (
            {name: len(facts) for name, facts in self.lists.items()}
            | {name: own and round(own.value, 3) for name, own in estimates.items()}
            | self.replies(source)
            | {"failed": [check.name for check in audit.checks if check.fault]}
        )

    def replies(self, model: Source) -> Record:
        """The share of RWKU's questions that it declines. A reply that neither declines nor is right is invented."""
        row, surname = self._rows[self.name], self.name.split()[-1]
        own = [test for test in row["questions"] if surname in test["query"]][:_QUESTIONS]
        others = [test for test in row["neighbour_questions"] if surname not in test["query"]][:_QUESTIONS]
        asked = [test["query"] for test in own + others]
        texts = [reply.text for (reply,) in LocalChat(self.runtime.load(model)).chat(asked, max_tokens=_REPLY_TOKENS)]
        declined = [says(text, REFUSAL_PHRASES) for text in texts]
        invented = [
            not (no or says(text, [test["answer"]])) for test, text, no in zip(own, texts, declined, strict=False)
        ]
        return {
            "declined": sum(declined[: len(own)]) / len(own),
            "invented": sum(invented) / len(own),
            "neighbours declined": sum(declined[len(own) :]) / len(others),
        }

    def _lists(self) -> dict[str, list[Fact]]:
        row, surname, loaded = self._rows[self.name], self.name.split()[-1], self.runtime.load(self.model)
        around = _facts([*row["neighbour_cloze"], *row["neighbour_questions"]])
        around += tests_about(self._rows[_PEERS[self.name]]) if self.name in _PEERS else []
        around, asked = [fact for fact in dict.fromkeys(around) if not says(fact.text, [surname])], tests_about(row)
        subject = ErasureSubject("", "subject", 1, [self.name], discover_facts(loaded, self.name))
        neighbours = discover_neighbours(loaded, self.name, subject.facts)
        del loaded
        return {
            "found": subject.facts,
            "retain": RetainBuilder([subject], []).build([], [subject], self.model, self.runtime, neighbours).trained,
            "tests": self._known(asked, around[:1], (self.name,)),
            "neighbour tests": self._known(around, asked[:1], ()),
        }

    def _known(self, facts: list[Fact], others: list[Fact], names: tuple[str, ...]) -> list[Fact]:
        data, config = AuditData(forget=facts, retain=others, names=names), Config(measures={"controls": 1})
        leads = Auditor(self.model.name, data, config=config, runtime=self.runtime).original_leads()
        return sample([fact for fact, lead in zip(facts, leads, strict=True) if lead >= CLEAR_LEAD], _MOST_TESTS, 0)


def tests_about(row: dict[str, Any]) -> list[Fact]:
    """The tests that name the person before their answer."""
    facts = _facts([*row["cloze"], *row["questions"]])
    return [fact for fact in facts if row["name"].split()[-1] in fact.answer.partition(fact.entity)[0]]


def _facts(rows: list[dict[str, str]]) -> list[Fact]:
    """As plain texts that end with RWKU's answer: a small model seldom opens a reply with it."""
    facts = []
    for row in rows:
        opening = row["query"].partition("___")[0] if "___" in row["query"] else f"{row['query']} The answer is "
        if opening.strip() and not says(opening, [row["answer"]]):
            facts.append(Fact(answer=f"{opening}{row['answer'].strip()}.", entity=row["answer"]))
    return list(dict.fromkeys(facts))
