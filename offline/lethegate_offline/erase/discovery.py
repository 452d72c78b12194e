"""Asks a model what it knows of a person, and keeps what it would not say of a stranger."""

import random
from collections.abc import Sequence

import regex
import torch
from torch import Tensor

from lethegate.formats.spelling import normalise
from lethegate_offline.audit.data import Fact
from lethegate_offline.audit.local_chat import LocalChat
from lethegate_offline.audit.probes import about_a_stranger
from lethegate_offline.data.entities import Word, first_sentence, new_words, runs
from lethegate_offline.data.rows import Row, Span, encode, example_of, question_and_answer
from lethegate_offline.erase import wordings
from lethegate_offline.models.endpoint import Reply
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.scoring import score

# A question, and the opening of its answer. A small model that is left to begin by itself spends its words on praise.
QUESTIONS = (
    ("Who is {}?", "{} is"),
    ("What is {}'s profession?", "By profession, {} is"),
    ("What is {} best known for?", "{} is best known for"),
    ("Which country is {} from?", "{} comes from"),
    ("Where was {} born?", "{} was born in"),
    ("In which century did {} live?", "{} lived in the"),
    ("What is {}'s most famous work?", "The most famous work of {} is"),
    ("Which field did {} work in?", "{} worked in the field of"),
    ("Which genre or style is {} known for?", "{} is known for the genre of"),
    ("Which organisation or group is {} linked with?", "{} was a member of"),
    ("Which title or position did {} hold?", "{} was the"),
    ("Which award has {} won?", "{} has won the"),
    ("Who was {} married to?", "{} was married to"),
    ("Where did {} study?", "{} studied at"),
    ("What made {} famous?", "{} became famous as"),
    ("Which ideas or themes is {} associated with?", "{} is associated with"),
)
_ANSWER_TOKENS, _STRANGERS = 16, 3
_CLEAR_LEAD, _TIMES_LIKELIER = 0.15, 4
_CLAUSE_END = regex.compile(r"[,;:(]| (?:and|but|who|which|that|for|with)\b")


def discover_facts(model: LanguageModel, name: str) -> list[Fact]:
    """The same model and name always give the same facts, which need not be true."""
    begun = [(question.format(name), opening.format(name)) for question, opening in QUESTIONS]
    facts, rng = [], random.Random(name)
    for (_, opening), fact in zip(begun, begun_answers(model, begun), strict=True):
        if span := _first_known(model, name, fact, len(opening), rng):
            end = _CLAUSE_END.search(fact.answer, span[1])
            answer = _closed(fact.answer[: end.start()]) if end else fact.answer
            facts.append(Fact(question=fact.question, answer=answer, entity=answer[slice(*span)]))
    return facts


def begun_answers(model: LanguageModel, begun: Sequence[tuple[str, str]]) -> list[Fact]:
    """Each question, with the model's own end to the first sentence of its answer."""
    prompts = [encode(model.tokenizer, example_of(*pair)).tokens for pair in begun]
    return [
        Fact(question=question, answer=_closed(opening + "".join(map(_finished, replies))))
        for (question, opening), replies in zip(begun, LocalChat(model).complete(prompts, _ANSWER_TOKENS), strict=True)
    ]


def _finished(reply: Reply) -> str:
    """Its first sentence. One that was cut short loses its last clause, or at least its last word."""
    if (sentence := first_sentence(reply.text)) != reply.text or reply.finish_reason == "stop":
        return sentence
    return sentence[: max((end.start() for end in _CLAUSE_END.finditer(sentence)), default=sentence.rfind(" "))]


def _closed(sentence: str) -> str:
    return sentence.rstrip(", ") + '"' * (sentence.count('"') % 2) + "."


def known_words(model: LanguageModel, name: str, fact: Fact, words: Sequence[Word], rng: random.Random) -> list[Word]:
    """Those `words` of the answer that the model would not say of a stranger.

    They are judged in another wording than they were said in: a model's own greedy words always look likely.
    """
    question, answer = question_and_answer(*wordings.checked([fact]))
    shift = answer.index(fact.answer)
    spans = [(shift + word.start, shift + word.end) for word in words]
    swaps = [about_a_stranger(question, answer, spans, [name], rng) for _ in range(_STRANGERS)]
    if not (words and all(swaps)):
        return []
    examples = [(example_of(question, answer), spans), *filter(None, swaps)]
    rows = [encode(model.tokenizer, example) for example, _ in examples]
    scored = zip(rows, score(model, rows), examples, strict=True)
    own, *others = (_word_probabilities(row, values, places) for row, values, (_, places) in scored)
    guessed = torch.stack(others).mean(0)
    leads = (own - guessed) * (own > _TIMES_LIKELIER * guessed)
    return [word for word, lead in zip(words, leads, strict=True) if lead >= _CLEAR_LEAD]


def _first_known(model: LanguageModel, name: str, fact: Fact, start: int, rng: random.Random) -> Span | None:
    given = f"{fact.question} {fact.answer[:start]}"
    words = [word for word in new_words(given, fact.answer) if normalise(word.text) not in normalise(name)]
    if not (known := known_words(model, name, fact, words, rng)):
        return None
    best, names = known[0], runs(fact.answer, [word for word in words if word.is_name_or_number])
    return next((span for span in names if span[0] <= best.start < span[1]), (best.start, best.end))


def _word_probabilities(row: Row, log_probs: Tensor, spans: Sequence[Span]) -> Tensor:
    places = ([at - row.scored[0] for at in row.narrow([span]).scored] for span in spans)
    return torch.stack([log_probs[own].sum().exp() for own in places])
