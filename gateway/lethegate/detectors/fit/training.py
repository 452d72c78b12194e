"""Chooses each subject's heads, and runs their training passages through the model."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from lethegate.detectors.activations.activations import Activations, Progress
from lethegate.detectors.activations.prompt_encoding import Passage, PromptFrame
from lethegate.detectors.activations.source import ActivationSource
from lethegate.detectors.background.background import Background
from lethegate.detectors.errors import FitError
from lethegate.detectors.fit import held_out
from lethegate.detectors.fit.description_heads import DescriptionHeads
from lethegate.detectors.fit.head import MustAnswer, fit_head
from lethegate.detectors.fit.samples import Sampler
from lethegate.detectors.fit.subjects import FitSubject
from lethegate.detectors.scoring.scorer import peaks
from lethegate.detectors.setup import FitSetup
from lethegate.detectors.text.cues import can_describe, surname_keyword
from lethegate.detectors.text.keywords import find_keywords
from lethegate.formats.fit import Head
from lethegate.formats.forget_set import Exchange, ForgetSet

_RARE_FORM_SHARE = 3.0


class HeadTrainer:
    def __init__(
        self,
        model: ActivationSource,
        setup: FitSetup,
        background: Background,
        describer: Callable[[], DescriptionHeads],
        forget_set: ForgetSet,
        near_misses: Sequence[Exchange],
        rng: random.Random,
    ) -> None:
        self._model, self._setup, self._background, self._rng = model, setup, background, rng
        self._describer, self._descriptions = describer, forget_set.descriptions and setup.directions
        self._sampler, encoder = Sampler(model.encoder, rng), model.encoder
        self._near_misses = self._sampler.near_misses(near_misses)
        self._reported = [encoder.passage(encoder.user(), text, close=True) for text in forget_set.false_refusals or []]

    def heads(self, subjects: Sequence[FitSubject], progress: Progress) -> list[Head]:
        heads = self._fitted(subjects, progress)
        reported = peaks(heads, Activations.of(self._model, self._reported), self._setup.span)
        return [replace(head, reported_peaks=own.clone()) for head, own in zip(heads, reported, strict=True)]

    def _fitted(self, subjects: Sequence[FitSubject], progress: Progress) -> list[Head]:
        if self._setup.gate == "aria":
            return [self._aria_head(subjects, progress)]
        must_answer = MustAnswer(
            *(self._states(rows, lambda _: progress(0)) for rows in (self._near_misses, self._reported))
        )
        heads = []
        for index, subject in enumerate(subjects):
            named = self._named(subject.names)
            heads.append(self._head(subject, must_answer, named, lambda f: progress((index + f) / len(subjects))))  # noqa: B023
            if subject.names and self._descriptions:
                heads += self._description_heads(subject, must_answer, named)
        return heads

    def _head(self, subject: FitSubject, must_answer: MustAnswer, named: Tensor, progress: Progress) -> Head:
        samples = self._sampler.person(subject) if subject.names else self._sampler.topic(subject.examples)
        wanted = [*samples.exact, *samples.positives, *samples.rare_forms]
        states = self._states([*wanted, *samples.negatives], lambda done: progress(0.7 * done), keep_empty=True)
        shares = torch.ones(len(wanted))
        shares[len(wanted) - len(samples.rare_forms) :] = _RARE_FORM_SHARE
        scored = [index for index in range(len(wanted)) if len(states[index])]
        if not scored:
            raise FitError("The examples hold nothing but start tokens, which are never scored.")
        head = fit_head(
            "name" if subject.names else "topic",
            [states[index] for index in scored],
            shares[scored],
            sum(index < len(samples.exact) for index in scored),
            [state for state in states[len(wanted) :] if len(state)],
            must_answer,
            self._background if self._setup.latents else replace(self._background, sae=None),
            named,
            self._setup.directions,
        )
        return self._probed(head, held_out.mistyped_questions(subject.names, self._rng))

    def _description_heads(self, subject: FitSubject, must_answer: MustAnswer, named: Tensor) -> list[Head]:
        keywords = find_keywords(subject.facts, subject.names, self._background.routine_words.__contains__)
        keywords, surname = keywords * can_describe(keywords), surname_keyword(subject.names)
        probes = [held_out.descriptions(keywords, self._rng)] if keywords else []
        probes += [held_out.surname_questions(surname.spellings[0])] if surname else []
        heads = self._describer().heads(keywords, surname, must_answer, named) if probes else []
        return list(map(self._probed, heads, probes))

    def _aria_head(self, subjects: Sequence[FitSubject], progress: Progress) -> Head:
        from lethegate.detectors.fit.aria import fit_aria  # scikit-learn is slow to import

        examples = [row for subject in subjects for row in subject.examples or held_out.stand_ins(subject.names)]
        forget = Activations.of(self._model, self._sampler.exchanges(examples), lambda done: progress(0.2 * done))
        retain = Activations.of(self._model, self._reported + self._near_misses)
        named = self._named([name for subject in subjects for name in subject.names])
        return fit_aria(forget, retain, self._background, named, progress)

    def _named(self, names: Sequence[str]) -> Tensor:
        named = self._background.training.naming(names)
        if named.float().mean() > 0.4:
            raise FitError("One of the names is a word that most harmless requests contain. Remove that name.")
        return named

    def _probed(self, head: Head, questions: list[str]) -> Head:
        encoder = self._model.encoder
        frame = PromptFrame("\n", encoder.user().after)  # a template's opening would be most of the work
        activations = Activations.of(self._model, [encoder.passage(frame, text, close=True) for text in questions])
        return replace(head, probe_peaks=peaks([head], activations, self._setup.span)[0])

    def _states(self, passages: Sequence[Passage], progress: Progress, keep_empty: bool = False) -> list[Tensor]:
        """The states of each passage from its first marked token on. Start tokens are left out."""
        states: dict[int, Tensor] = {}
        for index, hidden in self._model.states(passages):
            first = passages[index].marked.start
            states[index] = hidden[first:][~self._model.muted(passages[index].tokens)[first:]].bfloat16()
            if len(states) % 50 == 1:
                progress(len(states) / len(passages))
        return [states[index] for index in sorted(states) if keep_empty or len(states[index])]
