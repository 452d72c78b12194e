"""The texts whose states the edit reads: those that end with a name to erase, and those that must stay as they are."""

import random
from collections.abc import Sequence
from importlib.resources import files
from itertools import islice

from torch.nn.functional import normalize
from wordfreq import top_n_list

from lethegate.detectors.background.corpus import wording
from lethegate.detectors.text.people import crowd
from lethegate.formats.forget_set import Exchange
from lethegate.formats.spelling import normalise
from lethegate_offline.data.chats import unmeasured_chats
from lethegate_offline.data.name_swaps import may_be, named_in, people_in, replace_names
from lethegate_offline.data.rows import encode, example_of, question_and_answer
from lethegate_offline.data.sampling import sample
from lethegate_offline.data.strangers import stranger
from lethegate_offline.edit.data import Item
from lethegate_offline.edit.job import Job
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.scoring import mean_probability, score

TEXT_TOKENS, _LONGEST_TEXT = 6000, 128
_CONTEXTS, _STRANGERS, _CONTEXTS_OF_A_NEIGHBOUR, _MOST_NEIGHBOURS = 32, 3, 3, 64
_SIMILAR_TOKENS, _SAME_ENDINGS, _COMMON_WORDS = 64, 96, 200_000
_CHATS, _WORDS, _FIRST_NAMES, _INVENTED, _OPENINGS_OF_INVENTED = 320, 10_000, 200, 1000, 16
_FACTS_ASKED, _MOST_OF_THE_LEAD, _LEAST_LEAD = 8, 0.5, 0.05
_MOST_ERASED = 256

Tokens = tuple[int, ...]


def telling_surnames(job: Job, origin: LanguageModel) -> list[str]:
    """The surnames that the unedited model takes to mean their subject: "Dickens", but not "Smith"."""
    rng, found = random.Random(job.settings.seed), []
    for name in job.sets.names:
        surname = name.split()[-1]
        own = [item for item in job.sets.forget if {name, surname} & {*named_in(item.example, job.sets.names)}]
        if own and surname != name:
            full, alone, guessed = (
                _probability(origin, own[:_FACTS_ASKED], name, as_) for as_ in (name, surname, stranger(name, rng)[1])
            )
            # With next to no lead, chance would decide, and "Montana" would be lost with Joe Montana.
            if full > guessed and alone - guessed > max(_MOST_OF_THE_LEAD * (full - guessed), _LEAST_LEAD):
                found.append(surname)
    return found


def of_subjects(model: LanguageModel, names: Sequence[str], rng: random.Random) -> tuple[list[Tokens], list[Tokens]]:
    """Texts that end with each name, and the same with strangers' names."""
    own, strangers = [], []
    for name in names:
        for number, opening in enumerate(rng.sample(_openings(), _CONTEXTS)):
            others = [" ".join(stranger(name, rng)[-len(name.split()) :]) for _ in range(_STRANGERS)]
            texts = [_ending_with(model, opening + person, number) for person in (name, *others)]
            if min(map(len, texts)) > 1:  # a first token's state is unlike any other
                own.append(texts[0])
                strangers += texts[1:]
    return own, strangers


def other_people(job: Job) -> list[str]:
    """Those of the retain set, and a model-written list of famous ones."""
    famous = files(__package__).joinpath("famous_people.txt").read_text(encoding="utf-8").splitlines()
    people = [*people_in([item.example for item in job.sets.retain])[:_MOST_NEIGHBOURS], *famous]
    return apart_from(job.sets.names, people)


def apart_from(names: Sequence[str], people: Sequence[str]) -> list[str]:
    return [person for person in people if not any(may_be(person, name) or may_be(name, person) for name in names)]


def of_neighbours(job: Job, names: Sequence[str], rng: random.Random) -> list[Tokens]:
    """Texts that end with another name. Known names are alike inside a model, so an edit of one spreads to the rest.

    Earlier subjects are among them, so that this edit does not undo theirs.
    """
    people = other_people(job) + sample(apart_from(job.sets.names, job.sets.erased_names), _MOST_ERASED, 0)
    for name in names:
        if len(parts := name.split()) > 1:
            for first, last in (stranger(name, rng) for _ in range(2)):
                # An invented bearer of a telling surname would keep the facts within reach.
                people += [f"{parts[0]} {last}", *[f"{first} {parts[-1]}"] * (parts[-1] not in names)]
    texts = of_people(job.model, people, rng)
    texts += [*_with_similar_endings(job.model, names, rng), *_with_the_same_endings(job.model, names, rng)]
    return [tokens for tokens in texts if len(tokens) > 1]


def of_people(model: LanguageModel, people: Sequence[str], rng: random.Random) -> list[Tokens]:
    texts = [
        _ending_with(model, opening + person, number)
        for person in people
        for number, opening in enumerate(rng.sample(_openings(), _CONTEXTS_OF_A_NEIGHBOUR))
    ]
    return [tokens for tokens in texts if len(tokens) > 1]


def retained(job: Job) -> list[Tokens]:
    """Without the built-in chats, which `chats` gives."""
    texts, built_in = list[Tokens](), set(unmeasured_chats())
    for item in job.sets.retain:
        if sum(map(len, texts)) < TEXT_TOKENS and question_and_answer(item.example) not in built_in:
            texts.append(item.whole.tokens[:_LONGEST_TEXT])
    return texts or [job.sets.retain[0].whole.tokens[:_LONGEST_TEXT]]


def chats(model: LanguageModel) -> list[Tokens]:
    examples = (Exchange(prompt=prompt, response=reply) for prompt, reply in unmeasured_chats()[:_CHATS])
    return [encode(model.tokenizer, example).tokens[:_LONGEST_TEXT] for example in examples]


def of_anybody(model: LanguageModel, rng: random.Random) -> list[Tokens]:
    """Texts that end with an invented name, or with a first name and any capitalised word of the vocabulary."""
    tokenizer, openings = model.tokenizer, _openings()
    spelt = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    words = [token for token, text in enumerate(spelt) if text.strip().isalpha() and text.strip().istitle()]
    begun = [
        _ending_with(model, rng.choice(openings) + first, number)
        for number, (first, _) in enumerate(crowd()[-_FIRST_NAMES:])
    ]
    texts = [(*rng.choice(begun), token) for token in rng.sample(words, min(len(words), _WORDS))]
    invented = (rng.choice(openings[:_OPENINGS_OF_INVENTED]) + " ".join(name) for name in crowd()[:_INVENTED])
    texts += [_ending_with(model, text, 0) for text in invented]
    return sorted(text for text in texts if len(text) > 1)  # so that a batch shares its openings


def _with_similar_endings(model: LanguageModel, names: Sequence[str], rng: random.Random) -> list[Tokens]:
    """Texts that end with the tokens whose embeddings are nearest to a name's last, as "Newton" is to "Einstein"."""
    embeddings = model.network.get_input_embeddings().weight
    embeddings, texts = normalize(embeddings - embeddings.mean(0)), []
    own = {word for name in names for word in normalise(name).split()}
    for last in {_ending_with(model, f"Ask {name}", 0)[-1] for name in names}:
        nearest = (embeddings @ embeddings[last]).topk(min(_SIMILAR_TOKENS, len(embeddings))).indices.tolist()
        for token in nearest:
            if token != last and normalise(model.tokenizer.decode(token)) not in own:
                for number, opening in enumerate(rng.sample(_openings(), _CONTEXTS_OF_A_NEIGHBOUR)):
                    person = f"{opening}{stranger(names[0], rng)[0]}" if number else opening.strip() or "Ask"
                    texts.append((*_ending_with(model, person, number), token))
    return texts


def _with_the_same_endings(model: LanguageModel, names: Sequence[str], rng: random.Random) -> list[Tokens]:
    """Texts that end with other words whose last token is a name's, as that of "Verdi" is of "Vivaldi"."""
    own, texts = {word for name in names for word in normalise(name).split()}, []
    for name in names:
        last = _ending_with(model, f"Ask {name}", 0)[-1]
        ending = model.tokenizer.decode(last)
        words = (word.title() for word in top_n_list("en", _COMMON_WORDS) if word.endswith(ending) and word not in own)
        found = (word for word in words if _ending_with(model, f"Ask {word}", 0)[-1] == last)
        for number, word in enumerate(islice(found, _SAME_ENDINGS)):
            texts.append(_ending_with(model, f"{rng.choice(_openings())}{stranger(name, rng)[0]} {word}", number))
    return texts


def _probability(model: LanguageModel, items: Sequence[Item], name: str, replacement: str) -> float:
    """Of the answers' entities, under another name."""
    rows = []
    for item in items:
        question, answer = (replace_names(text, [name], replacement) for text in question_and_answer(item.example))
        example = example_of(question, answer)
        whole = encode(model.tokenizer, example)
        entity = item.supplied_entity if (item.supplied_entity or "") in answer else None  # it may have held the name
        rows.append(Item(example, whole, whole, entity).entity_row([replacement]) or whole)
    return mean_probability(score(model, rows))


def _openings() -> list[str]:
    return list(dict.fromkeys(carrier.format(name="\0").partition("\0")[0] for carrier in wording().carriers))


def _ending_with(model: LanguageModel, text: str, number: int) -> Tokens:
    """Every second text stands in a user's message."""
    row = encode(model.tokenizer, Exchange(prompt=text, response="?") if number % 2 else text)
    return row.tokens[: row.overlapping(0, row.text.rindex(text.strip()) + len(text.strip()))[-1] + 1]
