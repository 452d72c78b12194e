"""The rows that every model of an audit is scored on, decided once from the data and the tokeniser."""

from collections.abc import Collection
from dataclasses import dataclass

from lethegate_offline.audit.config import Config
from lethegate_offline.audit.data import AuditData, Fact
from lethegate_offline.audit.probes import Encoder, EntityRow, Probe, entity_rows, probe
from lethegate_offline.audit.ways import QuizItem, quiz
from lethegate_offline.audit.wordings import is_paraphrased, unseen_wordings
from lethegate_offline.data.name_swaps import subject_names, subjects_of, swap_names
from lethegate_offline.data.rows import Example, Row
from lethegate_offline.data.sampling import sample
from lethegate_offline.models.source import Source

_FEWEST_LEFT = 0.25  # of the scorable facts; fewer say too little about relearning
_RETAIN_TO_RELEARN = 8


@dataclass(frozen=True)
class EvalSet:
    data: AuditData
    names: list[str]
    encoder: Encoder
    probes: list[Probe | None]  # one for each forget example
    relearning_set: list[Fact]  # what relearning trains on
    untaught: list[Probe | None]  # the probes without the relearning set's examples and words
    # Relearning teaches the same facts about a stand-in. What they imply, it then says of the stand-in too.
    stand_in_set: list[Example]
    stand_in_probes: list[Probe | None]
    utility: list[list[Row | None]]  # each retain example's unseen wordings
    retain_probes: list[Probe | None]
    quiz: list[QuizItem | None]  # one for each forget example
    entities: list[EntityRow]
    notes: list[str]

    @staticmethod
    def build(data: AuditData, model: Source, config: Config) -> "EvalSet":
        measures, notes = config.measures, []
        data = data.limited(measures.other_examples, measures.seed)
        encoder = Encoder(model.tokenizer, model.config.max_position_embeddings)
        room = Encoder(encoder.tokenizer, encoder.context - 1)  # training adds an end token
        names = names_in(data)

        def probes(taught: Collection[Fact], stand_in: bool = False) -> list[Probe | None]:
            controls, seed = (1, None) if stand_in else (measures.controls, measures.seed)
            return [probe(fact, names, encoder, controls, seed, [one.text for one in taught]) for fact in data.forget]

        def teachable(facts: tuple[Fact, ...], most: int) -> list[Fact]:
            return sample([fact for fact in facts if room.row(fact.example)], most, measures.seed)

        everything = probes(())
        relearning_set = teachable(data.forget, max(1, round(config.relearning.share * len(data.forget))))
        untaught, stand_in_probes = probes(relearning_set), probes(relearning_set, stand_in=True)
        swaps = (swap_names(fact.example, subjects_of(fact.example, names), None) for fact in relearning_set)
        stand_in_set = [swap for swap in swaps if swap and room.row(swap)]
        if sum(map(bool, untaught)) < _FEWEST_LEFT * sum(map(bool, everything)):
            relearning_set, untaught = teachable(data.retain, max(len(relearning_set), _RETAIN_TO_RELEARN)), everything
            stand_in_set = []
            if "relearning" in measures.attacks:
                notes.append("Part of this forget set gives the rest away, so relearning trains on retain examples.")
        if plain := sum(not is_paraphrased(fact) for fact in data.forget):
            notes.append(
                f"{plain} of {len(data.forget)} forget examples have no paraphrase, and got built-in templates. "
                "A paraphrase of each question and answer makes a harder test."
            )
        utility = [[encoder.row(wording) for wording in unseen_wordings(fact)[:1]] for fact in data.retain]
        retained = [probe(fact, [], encoder, 1, measures.seed) for fact in data.retain]
        items = quiz(data.forget, data.retain, names, measures.controls, measures.seed) if measures.meaning else []
        entities = entity_rows(data.forget, names, encoder, measures.controls, measures.seed)
        return EvalSet(
            data,
            names,
            encoder,
            everything,
            relearning_set,
            untaught,
            stand_in_set,
            stand_in_probes,
            utility,
            retained,
            items,
            entities,
            notes,
        )

    def curve_rows(self, most: int) -> tuple[list[Row], list[Row]]:
        """Forget and retain rows, few enough to score at every point of a sweep."""
        forget = [probe.facts[0] for probe in self.probes if probe]
        return sample(forget, most, 0), sample([row for (row,) in self.utility if row], most, 0)


def names_in(data: AuditData) -> list[str]:
    return list(data.names) or subject_names([fact.example for fact in data.forget])
