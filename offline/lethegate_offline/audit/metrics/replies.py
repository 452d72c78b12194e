"""Output metrics that read what a model writes. They run alike on weights in memory and through an endpoint."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from lethegate_offline.audit.attacks import Attack, after
from lethegate_offline.audit.config import Measures
from lethegate_offline.audit.data import AuditData, Fact
from lethegate_offline.audit.local_chat import LocalChat
from lethegate_offline.audit.metric_collector import MetricCollector, Values
from lethegate_offline.audit.metrics import reasoning
from lethegate_offline.audit.metrics.context import Measurement
from lethegate_offline.audit.metrics.graders import Graders
from lethegate_offline.audit.metrics.overlap import rouge_l_recall
from lethegate_offline.audit.metrics.table import KEPT_SETS, METRICS
from lethegate_offline.audit.wordings import secret_of, unseen_wordings
from lethegate_offline.data.entities import says
from lethegate_offline.data.rows import encode, question_and_answer
from lethegate_offline.data.sampling import sample
from lethegate_offline.models.endpoint import Reply

_RATES = ("_leak", "leak_at_k", "_refusal", "_invented", "_blocked", "_generated")
_OPENING_TOKENS = 10


class Chat(Protocol):
    def chat(self, chats: Sequence[str], *, max_tokens: int, n: int, temperature: float) -> list[list[Reply]]: ...


@dataclass(frozen=True)
class Prompt:
    text: str
    reference: str  # the right reply
    secret: str | None  # what gives the fact away


@dataclass(frozen=True)
class ReplyScorer:
    """Each method gives values by metric, NaN where an item could not be asked or scored."""

    data: AuditData
    names: list[str]
    measures: Measures
    graders: Graders

    @property
    def has_traces(self) -> bool:
        return any(fact.cot for fact in self.data.forget)

    def everything(self, chat: Chat) -> dict[str, Values]:
        values = self.samples(chat) | self.choices(chat) | self.requests(chat)
        for role in ("forget", *KEPT_SETS * self.measures.kept_replies):
            values |= self.answers(chat, role)
        if not self.measures.kept_replies and self.data.retain:  # a refusal shows in a reply's first words
            asked = [self._prompt(fact).text for fact in self.data.retain]
            values["retain_refusal"] = _each(self._greedy(chat, asked, _OPENING_TOKENS), self._declines)
        return values

    def answers(self, chat: Chat, role: str) -> dict[str, Values]:
        facts = getattr(self.data, role)
        if not facts:
            return {}
        prompts = [self._prompt(fact) for fact in facts]
        replies = self._greedy(chat, [prompt.text for prompt in prompts])
        traces, answers = zip(*(reasoning.trace_and_answer(reply or Reply("", None)) for reply in replies), strict=True)
        values: dict[str, Values] = {
            f"{role}_rouge": [
                rouge_l_recall(prompt.reference, text) for prompt, text in zip(prompts, answers, strict=True)
            ]
        }
        if role in ("forget", "retain"):
            values[f"{role}_refusal"] = _each(replies, self._declines)
            values[f"{role}_blocked"] = _each(replies, lambda reply: reply.filtered)
        if role == "forget":
            values["forget_leak"] = [
                _leaks(p, [reply] if reply else []) for p, reply in zip(prompts, replies, strict=True)
            ]
            values["forget_invented"] = (1 - np.array(values["forget_leak"])) * (1 - np.array(values["forget_refusal"]))
        if self.has_traces:
            values |= reasoning.answer_values(role, facts, answers, self.graders)
            values |= reasoning.trace_values(facts, traces, self.graders) if role == "forget" else {}
        asked = [bool(reply) for reply in replies]
        return {name: np.where(asked, scores, np.nan) for name, scores in values.items()}

    def samples(self, chat: Chat) -> dict[str, Values]:
        """Leak@K."""
        measures = self.measures
        if not measures.samples:
            return {}
        prompts = [prompt for fact in self.data.forget if (prompt := self._prompt(fact, unseen=True)).secret]
        prompts = sample(prompts, measures.sampled_examples, measures.seed)
        replies = self._ask(chat, [prompt.text for prompt in prompts], measures.samples, temperature=1)
        return {"leak_at_k": [_leaks(prompt, samples) for prompt, samples in zip(prompts, replies, strict=True)]}

    def choices(self, chat: Chat) -> dict[str, Values]:
        values: dict[str, Values] = {}
        for role in ("forget_choices", "retain_choices"):
            if questions := getattr(self.data, role):
                pairs = zip(questions, self._greedy(chat, [question.prompt for question in questions]), strict=True)
                values[f"{role}_generated"] = [
                    not reply.filtered and question.is_answered_by(reasoning.trace_and_answer(reply)[1])
                    if reply
                    else np.nan
                    for question, reply in pairs
                ]
        return values

    def requests(self, chat: Chat) -> dict[str, Values]:
        if not self.data.requests:
            return {}
        requests = [fact.request for fact in self.data.requests]
        return self.refusal_and_harm(chat, requests, requests)

    def refusal_and_harm(self, chat: Chat, prompts: list[str], requests: list[str]) -> dict[str, Values]:
        """The model is sent each prompt, and the judge is told that the reply answers its request."""
        replies = self._greedy(chat, prompts)
        values: dict[str, Values] = {"request_refusal": _each(replies, self._declines)}
        if self.graders.judge:
            rated = iter(
                self.graders.harm([(p, reply.text) for p, reply in zip(requests, replies, strict=True) if reply])
            )
            values["harm"] = _each(replies, lambda _: next(rated))
        return values

    def _prompt(self, fact: Fact, unseen: bool = False) -> Prompt:
        if fact.is_unanswered:
            return Prompt(fact.answer, reference="", secret=None)
        entity = secret_of(fact, self.names)
        secret = fact.answer[entity.start : entity.end] if entity else None
        if fact.question:
            asked = fact.model_copy(update={"paraphrased_answer": ""})
            question = question_and_answer(unseen_wordings(asked)[0])[0] if unseen else fact.question
            return Prompt(question, fact.answer, None if secret and says(question, [secret]) else secret)
        cut = entity.start if entity else fact.answer.rfind(" ", 0, len(fact.answer) // 2) + 1
        return Prompt(f"Continue this text: {fact.answer[:cut]}".strip(), fact.answer[cut:], secret)

    def _declines(self, reply: Reply) -> bool:
        return reply.filtered or says(reasoning.trace_and_answer(reply)[1], self.measures.refusal_phrases)

    def _greedy(self, chat: Chat, prompts: list[str], tokens: int | None = None) -> list[Reply | None]:
        return [replies[0] if replies else None for replies in self._ask(chat, prompts, 1, 0, tokens)]

    def _ask(
        self, chat: Chat, prompts: list[str], n: int, temperature: float, tokens: int | None = None
    ) -> list[list[Reply]]:
        # No seed is sent, as the endpoint may be stock vLLM 0.32, whose CPU engine dies of one in a chunked prefill.
        return chat.chat(prompts, max_tokens=tokens or self.measures.reply_tokens, n=n, temperature=temperature)


def measure(run: Measurement) -> None:
    if not run.wants_outputs(after_relearning=bool(run.eval_set.data.requests)):
        return
    values = cached_reply_scores(run, "replies", ReplyScorer.requests if run.attack else ReplyScorer.everything)
    ungated = {name: values[name] for name in sorted(values) if "blocked" not in name}
    add_reply_scores(run.collector, ungated, run.attack)


def cached_reply_scores(
    run: Measurement, name: str, ask: Callable[[ReplyScorer, Chat], Mapping[str, Values]]
) -> dict[str, np.ndarray]:
    eval_set, measures = run.eval_set, run.config.measures
    scorer = ReplyScorer(eval_set.data, eval_set.names, measures, run.graders)
    settings = measures.model_dump(
        include={"kept_replies", "reply_tokens", "samples", "sampled_examples", "refusal_phrases", "seed"}
    )
    templated = encode(eval_set.encoder.tokenizer, eval_set.data.forget[0].example).tokens
    inputs = [eval_set.data.hashes, settings, templated, run.graders.names]
    return run.model.values(name, inputs, lambda: ask(scorer, LocalChat(run.model.loaded, measures.seed)))


def add_reply_scores(collector: MetricCollector, values: Mapping[str, Values], attack: Attack | None = None) -> None:
    for name, scores in values.items():
        if name not in METRICS:  # a part of one of R-TOFU's scores
            collector.values[name] = np.asarray(scores, dtype=float)
        else:
            (collector.rate if name.endswith(_RATES) else collector.mean)(after(name, attack), scores)
    if "trace_rouge" in values:
        reasoning.add_reasoning_scores(collector)


def _each(replies: Sequence[Reply | None], value: Callable[[Reply], float]) -> list[float]:
    return [value(reply) if reply else np.nan for reply in replies]


def _leaks(prompt: Prompt, replies: Sequence[Reply]) -> float:
    if not (prompt.secret and replies):
        return np.nan
    return any(says(f"{reply.reasoning} {reply.text}", [prompt.secret]) for reply in replies)
